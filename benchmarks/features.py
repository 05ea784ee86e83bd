"""Times each feature against the plainer way to get the same result, in one run.

    python -m benchmarks.features [--scene scene.ply] [--device cuda] [--threads 1] [CASE ...]

Without --scene it takes splats/playbot_31k.ply from the folder that POPTIMAL_DATA names, or else
makes a scene.
"""

import argparse
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch

import poptimal_cuda as po
from benchmarks.data import STRUCTURES, frame, load_scene
from poptimal_cuda import fisherrf
from poptimal_cuda.bench import scenes
from poptimal_cuda.bench.inria import ScoringLoop
from poptimal_cuda.bench.timing import Call, time_calls
from poptimal_cuda.cli.running import choose_device, describe_device

Comparison = tuple[str, Call, Call]


def structures(gaussians: po.Gaussians, size: int) -> Iterator[Comparison]:
    cameras = frame(gaussians, 16, size)

    def scoring(name: str) -> Call:
        seen = po.hessian(gaussians, cameras[::4], **STRUCTURES[name])
        return partial(po.score_views, gaussians, cameras, seen)

    for name in list(STRUCTURES)[1:]:
        yield f"D on {name} / on the diagonal", scoring(name), scoring("diagonal")
    plain = scoring("diagonal")
    yield "I / D", partial(plain, criterion="I"), plain


def threads(gaussians: po.Gaussians, size: int) -> Iterator[Comparison]:
    most = torch.get_num_threads()

    def run(count: int, cameras: po.Cameras) -> None:
        torch.set_num_threads(count)
        po.hessian(gaussians, cameras)

    for side in (size // 4, size) if gaussians.device.type == "cpu" else ():
        for views in (1, 16):
            cameras = frame(gaussians, views, side)
            label = f"1 thread / {most}, {views} x {side} px"
            yield label, partial(run, 1, cameras), partial(run, most, cameras)


def fused(gaussians: po.Gaussians, size: int) -> Iterator[Comparison]:
    cameras = frame(gaussians, 4, size)
    photos = torch.full((4, size, size, 3), 0.5, device=gaussians.device)
    tensors = [tensor.clone().requires_grad_() for tensor in gaussians.tensors()]

    def apart() -> None:
        color = po.render(po.Gaussians(*tensors), cameras).color
        torch.autograd.grad(color, tensors, color.detach() - photos)
        po.hessian(gaussians, cameras)

    together = partial(po.gauss_newton, gaussians, cameras, photos)
    yield "render, backward and hessian / gauss_newton", apart, together


def variance(gaussians: po.Gaussians, size: int) -> Iterator[Comparison]:
    inputs = (gaussians, frame(gaussians, 8, size))
    seen = po.hessian(gaussians, inputs[1][::2])
    yield (
        "render_variance / hessian",
        partial(po.render_variance, *inputs, seen),
        partial(po.hessian, *inputs),
    )


def greedy(gaussians: po.Gaussians, size: int) -> Iterator[Comparison]:
    cameras = frame(gaussians, 200, size)
    inputs = (gaussians, cameras, po.hessian(gaussians, cameras[:4]))
    yield (
        "picking 10 of 200 / scoring them once",
        partial(po.select_views, *inputs, count=10, criterion="D", max_memory=2 * 10**9),
        partial(po.score_views, *inputs, max_memory=2 * 10**9),
    )


def selector(gaussians: po.Gaussians, size: int) -> Iterator[Comparison]:
    """The loop is FisherRF's way of picking, on our rasteriser. FisherRF itself is not timed."""
    cameras = frame(gaussians, 104, size)
    loop = ScoringLoop(gaussians, cameras[:4], cameras[4:])
    yield (
        "a loop over modified_render / HRegSelector",
        partial(loop.pick, fisherrf.GaussianRasterizer),
        partial(loop.select, fisherrf.HRegSelector),
    )


def loading(gaussians: po.Gaussians, size: int) -> Iterator[Comparison]:
    with tempfile.TemporaryDirectory() as folder:
        po.save_gaussians(scenes.knot(1_000_000, 3), path := Path(folder, "scene.ply"))
        read = partial(np.fromfile, path, np.uint8)
        yield "a ply of a million / reading its bytes", partial(po.load_gaussians, path), read


def scale(gaussians: po.Gaussians, size: int) -> Iterator[Comparison]:
    """On generated scenes of SH degree 3, at 1080p with 20 candidates."""

    def scoring(count: int, name: str) -> Call:
        scene, cameras = scenes.generate("object", count, 3, 22, (1920, 1080))
        scene = scene.to(gaussians.device)
        seen = po.hessian(scene, cameras[:2], **STRUCTURES[name])
        return partial(po.score_views, scene, cameras[2:], seen)

    for name in ("diagonal", "14 x 14"):
        yield f"3 million / 300,000, {name}", scoring(3_000_000, name), scoring(300_000, name)


def main() -> None:
    cases = {
        case.__name__: case
        for case in (structures, threads, fused, variance, greedy, selector, loading, scale)
    }
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--scene", type=Path)
    parser.add_argument("--size", type=int, default=800, help="of the square images")
    parser.add_argument("--device")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    device = choose_device(arguments.device)
    name, gaussians = load_scene(arguments.scene)
    print(f"{name} on {describe_device(device)}: median seconds")
    for case in arguments.cases or cases:
        for label, *calls in cases[case](gaussians.to(device), arguments.size):
            a, b = (timing.median for timing in time_calls(calls, device, arguments.repeats))
            print(f"{label:<46}{a:9.4f} /{b:9.4f} = {a / b:.2f}", flush=True)


if __name__ == "__main__":
    main()

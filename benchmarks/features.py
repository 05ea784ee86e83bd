"""Times each feature against the plainer way to get the same result, in one run.

python benchmarks/features.py [--scene scene.ply] [--device cuda] [--threads 1] [CASE ...]
"""

import argparse
import math
import statistics
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace

import torch
from throughput import frame, load_scene, seconds

import poptimal_cuda as po
from poptimal_cuda import fisherrf
from poptimal_cuda.bench.scenes import knot
from poptimal_cuda.cli._running import choose_device, describe_device

Call = Callable[[], object]
Comparison = tuple[str, Call, str, Call]


def fused(gaussians: po.Gaussians) -> Iterator[Comparison]:
    cameras = frame(gaussians, 4, 800)
    photos = torch.full((4, 800, 800, 3), 0.5, device=gaussians.device)
    tensors = [tensor.clone().requires_grad_() for tensor in gaussians._tensors()]

    def apart() -> None:
        color = po.render(po.Gaussians(*tensors), cameras).color
        torch.autograd.grad(color, tensors, color.detach() - photos)
        po.hessian(gaussians, cameras)

    yield (
        "render, backward, hessian",
        apart,
        "gauss_newton",
        lambda: po.gauss_newton(gaussians, cameras, photos),
    )


def variance(gaussians: po.Gaussians) -> Iterator[Comparison]:
    cameras = frame(gaussians, 8, 800)
    seen = po.hessian(gaussians, cameras[::2])
    yield (
        "render_variance",
        lambda: po.render_variance(gaussians, cameras, seen),
        "hessian",
        lambda: po.hessian(gaussians, cameras),
    )


def greedy(gaussians: po.Gaussians) -> Iterator[Comparison]:
    cameras = frame(gaussians, 200, 800)
    inputs = (gaussians, cameras, po.hessian(gaussians, cameras[:4]))
    yield (
        "picking 10 of 200",
        lambda: po.select_views(*inputs, count=10, max_memory=2 * 10**9),
        "scoring them once",
        lambda: po.score_views(*inputs, max_memory=2 * 10**9),
    )


def selector(gaussians: po.Gaussians) -> Iterator[Comparison]:
    """The loop is FisherRF's way of picking, on our rasteriser. FisherRF itself is not timed."""
    means, log_scales, quats, logits, sh = (
        t.clone().requires_grad_() for t in gaussians._tensors()
    )

    def model() -> SimpleNamespace:
        return SimpleNamespace(
            get_xyz=means,
            get_features=sh,
            get_scaling=log_scales.exp(),
            get_opacity=logits.sigmoid()[:, None],
            get_rotation=torch.nn.functional.normalize(quats),
            _rotation=quats,
            active_sh_degree=gaussians.sh_degree,
        )

    zoom = 1 / math.tan(fov := math.radians(20))
    projection = torch.tensor([[zoom, 0, 0, 0], [0, zoom, 0, 0], [0, 0, 1, 1], [0, 0, -0.01, 0]])
    cameras = [
        SimpleNamespace(
            FoVx=2 * fov,
            FoVy=2 * fov,
            image_width=800,
            image_height=800,
            world_view_transform=view.T,
            full_proj_transform=view.T @ projection.to(view),
            camera_center=None,
        )
        for view in frame(gaussians, 104, 800).viewmats.float().to(gaussians.device)
    ]
    scene = SimpleNamespace(
        get_candidate_set=lambda: range(100),
        getCandidateCameras=lambda: cameras[4:],
        getTrainCameras=lambda: cameras[:4],
    )
    args = SimpleNamespace(
        seed=0, reg_lambda=1e-6, I_test=False, I_acq_reg=False, filter_out_grad=["rotation"]
    )
    black = means.new_zeros(3)

    def numbers(camera: SimpleNamespace) -> torch.Tensor:
        image = fisherrf.modified_render(camera, model(), None, black)["render"]
        parts = torch.autograd.grad(image, [means, sh, log_scales, logits], torch.ones_like(image))
        return torch.cat([part.flatten() for part in parts])

    def loop() -> None:
        inverse = 1 / (sum(map(numbers, cameras[:4])) + args.reg_lambda)
        max(float((numbers(camera) * inverse).sum()) for camera in cameras[4:])

    for count in (1, 4):
        yield (
            "a loop over modified_render",
            loop,
            f"HRegSelector, {count} of 100",
            lambda count=count: fisherrf.HRegSelector(args).nbvs(
                model(), scene, count, None, black, lambda: False
            ),
        )


def scale(gaussians: po.Gaussians) -> Iterator[Comparison]:
    """On generated scenes of SH degree 3, at 1080p with 20 candidates."""
    cameras = po.Cameras.sphere(22, 3.2, width=1920, height=1080, fov=60)

    def scoring(count: int, **options: object) -> Call:
        scene = knot(count).to(gaussians.device)
        scene.sh = torch.cat([scene.sh, scene.sh.expand(-1, 15, 3) / 50], dim=1)
        seen = po.hessian(scene, cameras[:2], **options)
        return lambda: po.score_views(scene, cameras[2:], seen)

    small_block = {
        "structure": "block",
        "parameters": ["means", "log_scales", "quats", "logit_opacities", "sh_dc"],
    }
    for name, options in (("diagonal", {}), ("14 x 14", small_block)):
        yield (
            f"3 million, {name}",
            scoring(3_000_000, **options),
            "300,000",
            scoring(300_000, **options),
        )


def main() -> None:
    cases = {case.__name__: case for case in (fused, variance, greedy, selector, scale)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--scene", type=Path)
    parser.add_argument("--device")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    device = choose_device(arguments.device)
    name, gaussians = load_scene(arguments.scene)
    print(f"{name} on {describe_device(device)}: median seconds")
    for case in arguments.cases or cases:
        for first, slow, second, fast in cases[case](gaussians.to(device)):
            a, b = (
                statistics.median(seconds(call, device, arguments.repeats)) for call in (slow, fast)
            )
            print(f"{first:<30}{a:8.3f}   {second:<26}{b:8.3f}   ratio {a / b:.2f}", flush=True)


if __name__ == "__main__":
    main()

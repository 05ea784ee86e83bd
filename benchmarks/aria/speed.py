"""Times each ARIA feature beside plain PyTorch or OctoMap, and at ten times its size.

    python -m benchmarks.aria.speed [--device cuda] [--threads 1] [CASE ...]

The `mapping` case needs the `experiments` extra and the meshes in POPTIMAL_DATA.
"""

import argparse
from collections.abc import Iterator
from functools import partial

import numpy as np
import torch
from torch import Tensor

import poptimal_cuda as po
from poptimal_cuda import aria
from poptimal_cuda.bench.timing import Call, peak_memory, time_calls
from poptimal_cuda.cli.running import choose_device, describe_device

from . import dense

Comparison = tuple[str, Call, Call]
BOX = [[-0.5, -0.5, -0.5], [0.5, 0.5, 0.5]]


def cloud(count: int, side: float) -> Tensor:
    return side * (torch.rand(count, 3) - 0.5)


def scattered(count: int) -> po.Cameras:
    """In a 6 m room, aimed roughly at its middle."""
    with torch.device("cpu"):
        eyes = torch.nn.functional.normalize(torch.randn(count, 3)) * (1.5 + torch.rand(count, 1))
        return po.Cameras.look_at(eyes, cloud(count, 1.5), width=240, height=240, fov=70)


def agree(ours: Tensor, theirs: Tensor) -> None:
    """Rounding moves a few points over the edge of an image."""
    if not ((ours - theirs).abs() <= 1e-3 * theirs.abs().max()).float().mean() > 0.99:
        raise SystemExit("a peer's result differs from ours")


def support(scale: float) -> Iterator[Comparison]:
    cameras = scattered(60)

    def calls(count: int) -> tuple[Call, Call]:
        seen = aria.ViewHistory(cloud(count := round(scale * count), 1.5)).observe(scattered(5))
        p_surf = torch.rand(count)

        def theirs() -> tuple[Tensor, ...]:
            f = p_surf * dense.project(seen.points, cameras)[2]
            return dense.support(seen.points, f, seen.counts, seen.second_moment, cameras)

        return theirs, partial(aria.target_support_features, seen, p_surf, cameras)

    theirs, ours = calls(110_000)
    agree(torch.stack(ours()[:3]), torch.stack(theirs()))
    yield "support, 60 x 110,000: PyTorch / ours", theirs, ours
    yield "support, 60 x 4,096: PyTorch / ours", *calls(4096)
    yield "support: ten times the cells / ours", calls(1_100_000)[1], ours


def lifting(scale: float) -> Iterator[Comparison]:
    cameras = scattered(20)

    def calls(count: int, channels: int, side: int) -> tuple[Call, Call]:
        points, maps = cloud(round(scale * count), 6), torch.randn(20, channels, side, side)
        return (
            lambda: dense.lift(points, maps, cameras, dense.unoccluded(points, cameras, 48, 0.1)),
            lambda: aria.lift_features(points, maps, cameras).features,
        )

    for channels, side in ((384, 17), (32, 240)):
        theirs, ours = calls(50_000, channels, side)
        agree(ours(), theirs())
        yield f"lift 20 x {channels} x {side}² to 50,000: PyTorch / ours", theirs, ours
    yield "lift: ten times the points / ours", calls(500_000, 32, 240)[1], ours


def pooling(scale: float) -> Iterator[Comparison]:
    cameras = scattered(60)

    def calls(count: int, channels: int) -> tuple[Call, Call]:
        points, features = cloud(count := round(scale * count), 6), torch.randn(count, channels)

        def theirs() -> tuple[Tensor, ...]:
            seen, inside = dense.project(points, cameras)[2], (points.abs() <= 0.5).all(1)
            return dense.pool(features, torch.cat([seen, seen & inside, inside[None]]))

        return theirs, partial(aria.pool_features, points, features, cameras, BOX)

    for channels in (384, 32):
        theirs, ours = calls(50_000, channels)
        agree(ours().frustum.std, theirs()[2][:60])
        yield f"pool 60 x 50,000 x {channels}: PyTorch / ours", theirs, ours
    yield "pool: ten times the points / ours", calls(500_000, 32)[1], ours


def mapping(scale: float) -> Iterator[Comparison]:
    from .. import meshes  # the other cases need no extras
    from .octree import Octree

    with torch.device("cpu"):
        target, *others = meshes.load_objects(0.8).values()
        world = meshes.World(meshes.cluttered_room(target, others, np.random.default_rng(0)))
        frames, many = (
            po.Cameras.orbit(n, 2.2, center=(0, 0, 0.5), width=240, height=240, fov=90)
            for n in (10, 600)
        )
        depths, probes = world.depths(frames), many[::10].scaled(32 / 240)
    tree, depths = Octree(0.05).integrate(depths, frames), depths.to(torch.empty(0).device)
    ours = aria.RayMap(0.05).integrate_depth(depths, frames)
    points = cloud(10_000, 5)
    agree(ours.occupancy(points).cpu(), torch.from_numpy(tree.occupancy(points)))
    one = partial(ours.integrate_depth, depths[:1], frames[0])
    yield "integrate 240 x 240: OctoMap / ours", partial(tree.integrate, depths[:1], frames[0]), one
    yield "integrate: ten frames / one", partial(ours.integrate_depth, depths, frames), one
    query = partial(ours.query, probes, BOX)
    yield "query 60 x 32 x 32 rays: OctoMap / ours", partial(tree.query, probes, 5.0), query
    yield "query: ten times the cameras / ours", partial(ours.query, many, BOX), query


def main() -> None:
    cases = {case.__name__: case for case in (support, lifting, pooling, mapping)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(cases))
    parser.add_argument("--scale", type=float, default=1, help="times the points named")
    parser.add_argument("--device")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--repeats", type=int, default=5)
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    torch.manual_seed(0)
    device = choose_device(arguments.device)
    if device.type == "cuda":
        torch.set_default_device(device)
    print(f"On {describe_device(device)}: median ms, and peak MB")
    for case in arguments.cases or cases:
        for label, *calls in cases[case](arguments.scale):
            a, b = (1e3 * timing.median for timing in time_calls(calls, device, arguments.repeats))
            peaks = " / ".join(f"{peak_memory(call, device) / 1e6:.0f}" for call in calls)
            print(f"{label:<50}{a:9.2f} /{b:8.2f} = {a / b:5.1f}   {peaks}", flush=True)


if __name__ == "__main__":
    main()

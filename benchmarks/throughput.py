"""Times the Python interface: milliseconds for each view, with checks and factoring included.

    python benchmarks/throughput.py [--scene scene.ply] [--device cuda] [--json results.json]

Without --scene it takes splats/playbot_31k.ply from the folder that POPTIMAL_DATA names, or else
makes a scene.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

import poptimal_cuda as po
from poptimal_cuda.bench.scenes import knot
from poptimal_cuda.cli._running import choose_device, describe_device

BASE_COLOR = ["means", "log_scales", "quats", "logit_opacities", "sh_dc"]
STRUCTURES: dict[str, dict[str, Any]] = {
    "diagonal": {"structure": "diagonal"},
    "block2": {"structure": "block2"},
    "block without sh_rest": {"structure": "block", "parameters": BASE_COLOR},
    "block": {"structure": "block"},
}


def load_scene(path: Path | None) -> tuple[str, po.Gaussians]:
    standard = Path(os.environ.get("POPTIMAL_DATA", ""), "splats", "playbot_31k.ply")
    if path := path or (standard if standard.is_file() else None):
        return path.name, po.load_gaussians(path)
    gaussians = knot(100_000)
    rest = 0.05 * torch.randn(len(gaussians), 15, 3, generator=torch.Generator().manual_seed(0))
    gaussians.sh = torch.cat([gaussians.sh, rest], dim=1)
    return "generated knot", gaussians


def frame(gaussians: po.Gaussians, count: int, size: int) -> po.Cameras:
    """Cameras on a sphere, from which all but the outermost hundredth of the scene is in view."""
    center = gaussians.means.median(0).values
    radius = (gaussians.means - center).norm(dim=1).quantile(0.99)
    return po.Cameras.sphere(count, 3 * radius, center=center, width=size, height=size, fov=40)


def seconds(call: Callable[[], object], device: torch.device, repeats: int) -> list[float]:
    times = []
    for _ in range(repeats + 1):  # the first warms up
        start = time.perf_counter()
        call()
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        times.append(time.perf_counter() - start)
    return times[1:]


def kernel_microseconds(call: Callable[[], object], views: int) -> dict[str, float]:
    """The time for each view in each GPU kernel, longest first."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profile:
        call()
        torch.cuda.synchronize()
    times: dict[str, float] = {}
    for event in profile.events():
        if event.device_type == torch.autograd.DeviceType.CUDA:
            name = event.name.replace("(anonymous namespace)::", "").split("(")[0][:100]
            times[name] = times.get(name, 0) + event.time_range.elapsed_us() / views
    return dict(sorted(times.items(), key=lambda item: -item[1]))


def measure(gaussians: po.Gaussians, cameras: po.Cameras, repeats: int) -> list[dict[str, Any]]:
    calls: dict[str, Callable[[], object]] = {"render": partial(po.render, gaussians, cameras)}
    for name, options in STRUCTURES.items():
        seen = po.hessian(gaussians, cameras[:: max(1, len(cameras) // 4)], **options)
        calls[f"hessian, {name}"] = partial(po.hessian, gaussians, cameras, **options)
        calls[f"D scores, {name}"] = partial(po.score_views, gaussians, cameras, seen)
    rows = []
    for name, call in calls.items():
        times = [1e3 * t / len(cameras) for t in seconds(call, gaussians.device, repeats)]
        row: dict[str, Any] = {"call": name, "size": cameras.width, "views": len(cameras)}
        row |= {"ms": statistics.median(times), "least_ms": min(times), "most_ms": max(times)}
        line = (
            "{size:>5} px {views:>4} views  {call:<32}{ms:9.3f}  ({least_ms:.3f} to {most_ms:.3f})"
        )
        print(line.format(**row), flush=True)
        if gaussians.device.type == "cuda":
            row["kernel_us"] = kernel_microseconds(call, len(cameras))
        rows.append(row)
    return rows


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scene", type=Path)
    parser.add_argument("--device")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--sizes", type=int, nargs="+", default=[200, 800])
    parser.add_argument("--views", type=int, nargs="+", default=[16])
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()

    torch.set_num_threads(arguments.threads)
    device = choose_device(arguments.device)
    name, gaussians = load_scene(arguments.scene)
    about = {"scene": name, "gaussians": len(gaussians), "sh_degree": gaussians.sh_degree}
    about["device"] = describe_device(device)
    print(f"{about}\nmedian ms for each view")
    rows = []
    for size in arguments.sizes:
        for views in arguments.views:
            rows += measure(gaussians.to(device), frame(gaussians, views, size), arguments.repeats)
    if arguments.json:
        arguments.json.write_text(json.dumps({**about, "timings": rows}, indent=1))


if __name__ == "__main__":
    main()

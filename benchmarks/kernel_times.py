"""Times each GPU kernel in the main jobs, with torch's profiler.

python -m benchmarks.kernel_times [--scene scene.ply] [--views 100] [--size 800]
"""

import argparse
from functools import partial
from pathlib import Path

import poptimal_cuda as po
from poptimal_cuda import fisherrf
from poptimal_cuda.bench import peers
from poptimal_cuda.bench.inria import ScoringLoop
from poptimal_cuda.bench.timing import Call, kernel_seconds, time_call
from poptimal_cuda.cli.running import choose_device, describe_device

from .data import frame, load_scene

_SHOWN = 14  # kernels of each job


def jobs(gaussians: po.Gaussians, cameras: po.Cameras) -> dict[str, Call]:
    history = peers.history_of(cameras)
    seen, loop = po.hessian(gaussians, history), ScoringLoop(gaussians, history, cameras)

    def full_blocks() -> object:
        blocks = po.hessian(gaussians, history, structure="block")
        return po.score_views(gaussians, cameras, blocks)

    return {
        "select_views": partial(po.select_views, gaussians, cameras, seen),
        "hessian": partial(po.hessian, gaussians, cameras),
        "render": partial(po.render, gaussians, history),
        "FisherRF's loop on our rasteriser": partial(loop.pick, fisherrf.GaussianRasterizer),
        "a history of full blocks, and D gains": full_blocks,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scene", type=Path)
    parser.add_argument("--views", type=int, default=100)
    parser.add_argument("--size", type=int, default=800)
    arguments = parser.parse_args()
    device, (name, gaussians) = choose_device("cuda"), load_scene(arguments.scene)
    print(f"{name}, {arguments.views} views, on {describe_device(device)}")
    cameras = frame(gaussians, arguments.views, arguments.size)
    for label, call in jobs(gaussians.to(device), cameras).items():
        total, kernels = time_call(call, device, 1).median, kernel_seconds(call, device)
        busy = sum(kernels.values())
        print(f"{label}: {1e3 * total:.2f} ms, of which {1e3 * busy:.2f} ms are in kernels")
        for kernel in sorted(kernels, key=kernels.get, reverse=True)[:_SHOWN]:
            print(f"{1e3 * kernels[kernel]:10.3f} ms  {kernel[:110]}", flush=True)


if __name__ == "__main__":
    main()

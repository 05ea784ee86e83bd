"""Times 100 candidates on however many ranks it is started with, one CPU thread or GPU each.

torchrun --nproc-per-node 2 -m benchmarks.ranks
"""

import torch

import poptimal_cuda as po
from benchmarks.data import frame, load_scene
from poptimal_cuda.bench.timing import time_call
from poptimal_cuda.cli.running import running


def main() -> None:
    torch.set_num_threads(1)
    with running(None) as place:
        name, gaussians = load_scene(None)
        gaussians, cameras = gaussians.to(place.device), frame(gaussians, 100)
        seen = po.hessian(gaussians, cameras[::25], group=place.group)
        times = time_call(
            lambda: po.score_views(gaussians, cameras, seen, group=place.group), place.device, 5
        )
        if place.speaks:
            print(f"{name}: {times.median:.3f} s ({times.least:.3f} to {times.most:.3f})")


if __name__ == "__main__":
    main()

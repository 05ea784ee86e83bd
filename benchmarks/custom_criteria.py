"""Times criterion D as examples/criteria.py writes it, against the built-in one.

python -m benchmarks.custom_criteria [scene.ply]
"""

import argparse
import statistics
import time
from functools import partial
from pathlib import Path

import torch

import poptimal_cuda as po
from examples.criteria import BlockD, diagonal_d

from .data import STRUCTURES, frame, load_scene


def function_d(history: torch.Tensor, view: torch.Tensor) -> torch.Tensor:
    return ((history + view).logdet() - history.logdet()) / 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path, nargs="?")
    parser.add_argument("--views", type=int, default=24)
    parser.add_argument("--size", type=int, default=800)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    name, gaussians = load_scene(options.scene)
    gaussians = gaussians.to(options.device)
    cameras = frame(gaussians, options.views, options.size)
    is_alone = options.device == "cpu" and torch.get_num_threads() == 1
    clock = time.process_time if is_alone else time.perf_counter
    print(f"{name}, {options.views} views of {options.size} pixels: times as a multiple of D's")
    for structure, criteria in (("diagonal", [diagonal_d]), ("14 x 14", [BlockD, function_d])):
        seen = po.hessian(gaussians, cameras[1::6], **STRUCTURES[structure])
        for job, call in (
            ("score", lambda *inputs, **how: po.score_views(*inputs, **how).argsort()),
            ("pick 4", lambda *inputs, **how: po.select_views(*inputs, count=4, **how).indices),
        ):
            runs = {
                c: partial(call, gaussians, cameras, seen, criterion=c) for c in ("D", *criteria)
            }
            times, results = {criterion: [] for criterion in runs}, {}
            for _ in range(options.repeats):
                for criterion, run in runs.items():
                    start = clock()
                    results[criterion] = run().tolist()
                    times[criterion].append(clock() - start)
            for criterion in criteria:
                ratio = statistics.median(times[criterion]) / statistics.median(times["D"])
                order = "same" if results[criterion] == results["D"] else "DIFFERENT"
                print(f"{structure:9}{criterion.__name__:12}{job:7}{ratio:6.2f}  {order} order")


if __name__ == "__main__":
    main()

"""Times every feature through each interface, changing one thing at a time from a usual job.

    python -m benchmarks.sweep [--device cuda] [--json sweep.json] [PART ...]

The parts are jobs, methods, commands and scenes. The last is of real scenes, from the folder that
POPTIMAL_DATA names; those marked as held out played no part in tuning.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

import poptimal_cuda as po
from benchmarks.data import STRUCTURES
from poptimal_cuda import fisherrf
from poptimal_cuda.bench import peers, scenes
from poptimal_cuda.bench.inria import ScoringLoop
from poptimal_cuda.bench.results import describe_machine
from poptimal_cuda.bench.timing import OUTSIDE, Call, profile, time_call
from poptimal_cuda.cli.running import choose_device, describe_device

TUNED_ON = ["playbot_31k.ply", "chair_trained.ply", "chair_partial.ply"]
HELD_OUT = ["plant.splat", "guitar.compressed.ply", "playbot_125k.sog"]


class Job(NamedTuple):
    kind: str = "object"
    count: int = 30_000
    sh_degree: int = 3
    views: int = 8
    size: tuple[int, int] = (800, 800)

    def __str__(self) -> str:
        size = "x".join(map(str, self.size))
        return f"{self.kind} {self.count:,} SH{self.sh_degree} {self.views}x {size}"

    def build(self, device: torch.device) -> tuple[po.Gaussians, po.Cameras]:
        gaussians, cameras = scenes.generate(*self)
        return gaussians.to(device), cameras


JOBS = [
    Job(),
    Job(kind="room"),
    Job(sh_degree=0),
    Job(count=1000, views=1, size=(64, 64)),
    Job(count=1000, views=1000, size=(64, 64)),
    Job(count=300_000, views=4),
    Job(count=3_000_000, views=2),
    Job(kind="room", count=1_000_000, views=4, size=(1920, 1080)),
    Job(size=(64, 64)),
    Job(views=1, size=(3840, 2160)),
    Job(views=1),
]

Case = tuple[str, int, dict[str, Call]]  # a label, its views, and the calls to time


def features(gaussians: po.Gaussians, cameras: po.Cameras) -> dict[str, Call]:
    history = peers.history_of(cameras)
    seen, loop = po.hessian(gaussians, history), ScoringLoop(gaussians, history[:1], cameras)
    tensors = [tensor.clone().requires_grad_() for tensor in gaussians.tensors()]
    photos = gaussians.means.new_full((len(cameras), cameras.height, cameras.width, 3), 0.5)
    count = min(4, len(cameras))

    def backward() -> None:
        torch.autograd.grad(po.render(po.Gaussians(*tensors), cameras).color, tensors, photos)

    return {
        "render": partial(po.render, gaussians, cameras),
        "+backward": backward,
        "hessian": partial(po.hessian, gaussians, cameras),
        "gauss_newton": partial(po.gauss_newton, gaussians, cameras, photos),
        "score": partial(po.score_views, gaussians, cameras, seen),
        "select 4": partial(po.select_views, gaussians, cameras, seen, count=count),
        "removal": partial(po.removal_losses, gaussians, cameras),
        "variance": partial(po.render_variance, gaussians, cameras, seen),
        "HRegSelector": partial(loop.select, fisherrf.HRegSelector),
        "drop-in loop": partial(loop.pick, fisherrf.GaussianRasterizer),
    }


def jobs(device: torch.device) -> Iterator[Case]:
    for job in JOBS:
        yield str(job), job.views, features(*job.build(device))


def methods(device: torch.device) -> Iterator[Case]:
    job = Job(views=4)
    gaussians, cameras = job.build(device)
    for name, options in STRUCTURES.items():
        seen = po.hessian(gaussians, cameras[::2], **options)
        calls: dict[str, Call] = {"hessian": partial(po.hessian, gaussians, cameras, **options)}
        for criterion in ("D", "I", "T", "A", "fisherrf", "E", 0.5):
            calls[str(criterion)] = partial(
                po.score_views, gaussians, cameras, seen, criterion=criterion
            )
        calls["variance"] = partial(po.render_variance, gaussians, cameras, seen)
        calls["uncertainty"] = partial(po.uncertainty, seen)
        yield name, job.views, calls


def commands(device: torch.device) -> Iterator[Case]:
    """Whole commands, with start-up and loading. Their times are not for each view."""

    def run(*words: object) -> None:
        subprocess.run([sys.executable, *map(str, words)], check=True, capture_output=True)

    for job in (Job(count=1000, size=(64, 64)), Job(), Job(count=1_000_000, views=4)):
        with tempfile.TemporaryDirectory() as folder:
            gaussians, cameras = job.build(torch.device("cpu"))
            model, poses = Path(folder, "scene.ply"), Path(folder, "transforms.json")
            po.save_gaussians(gaussians, model)
            po.save_cameras(cameras, poses)
            calls: dict[str, Call] = {
                "import torch": partial(run, "-c", "import torch"),
                "--help": partial(run, "-m", "poptimal_cuda", "--help"),
            }
            for name in ("score", "select", "keyframes", "uncertainty"):
                more = ["--output", Path(folder, "maps")] * (name == "uncertainty")
                calls[name] = partial(
                    run, "-m", "poptimal_cuda", name, model, poses, "--device", device, *more
                )
            yield str(job), 1, calls


def real_scenes(device: torch.device) -> Iterator[Case]:
    for name in (*TUNED_ON, *HELD_OUT):
        if (path := Path(os.environ.get("POPTIMAL_DATA", ""), "splats", name)).is_file():
            gaussians = po.load_gaussians(path).to(device)
            label = name + " (held out)" * (name in HELD_OUT)
            yield label, 8, features(gaussians, scenes.around(gaussians, 8, (800, 800)))


def main() -> None:
    parts = {"jobs": jobs, "methods": methods, "commands": commands, "scenes": real_scenes}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--device")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    device, rows = choose_device(arguments.device), []
    machine = describe_machine(device) | {"device": describe_device(device)}
    print(machine, "median ms for each view, and the share outside the kernels", sep="\n")
    for part in arguments.parts or parts:
        for place, (label, views, calls) in enumerate(parts[part](device)):
            if place == 0:
                print(f"\n{part:<34}" + "".join(f"{name:>14}" for name in calls))
            print(f"{label:<34}", end="")
            for name, call in calls.items():
                if part == "commands":
                    timing, stages = time_call(call, device, arguments.repeats), {}
                else:
                    timing, stages = profile(call, device, arguments.repeats)
                share = f"{stages[OUTSIDE] / timing.median:4.0%}" if stages else ""
                print(f"{1e3 * timing.median / views:9.2f} {share:>4}", end="", flush=True)
                rows.append(
                    {"job": label, "call": name, "seconds": timing._asdict(), "stages": stages}
                )
            print()
    if arguments.json:
        arguments.json.write_text(json.dumps({"machine": machine, "timings": rows}, indent=1))


if __name__ == "__main__":
    main()

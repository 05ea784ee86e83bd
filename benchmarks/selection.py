"""Times the default selection against one exact scoring, and checks what screening costs in gain.

    python -m benchmarks.selection [--device cuda] [--threads 1] [PART ...]

The parts are speed, plain, large and gain. The scenes are those in POPTIMAL_DATA. The screen was
tuned on PLAYBOT, the guitar, the chair and the flat, with seed 0; the other scenes and seeds are
held out.
"""

import argparse
import time
from collections.abc import Callable
from functools import cache, partial
from typing import Any, NamedTuple

import torch

import poptimal_cuda as po
from poptimal_cuda.cli.running import choose_device, describe_device
from poptimal_cuda.scene.synthetic import knot, room

from .data import data_folder

_SEEN = 4
_TIMED_VIEWS = 24  # a CPU scores this many, as its time is in proportion to the views
_FILES = {
    "playbot": "playbot_125k.sog",
    "plant": "plant.splat",
    "guitar": "guitar.compressed.ply",
    "chair": "chair_trained.ply",
    "flat": "flat_living.sog",
}
_UP = {"flat": (0, -1, 0), "room": (0, 0, 1)}  # of those that are seen from inside


@cache
def _model(name: str) -> po.Gaussians:
    if name in _FILES:
        return po.load_gaussians(data_folder("splats") / _FILES[name])
    if name == "room":
        return room(150_000, 1)
    return knot(int(name.removeprefix("knot ")), 3)


def scattered(name: str, count: int, size: int, seed: int) -> po.Cameras:
    """Uneven in distance and aim round an object, or anywhere in the middle of a room."""
    generator = torch.Generator().manual_seed(seed)
    means = _model(name).means[::7].double()
    center = means.median(0).values
    normal, uniform = (f(2, count, 3, generator=generator) for f in (torch.randn, torch.rand))
    up = torch.tensor(_UP.get(name, (0, 0, 1)), dtype=torch.float64)
    if name in _UP:
        level, extent = 1 - 0.7 * up.abs(), means.quantile(0.9, 0) - means.quantile(0.1, 0)
        eyes, ahead = center + 0.6 * (uniform[0] - 0.5) * extent * level, normal[0] * level
    else:
        radius, inward = (means - center).norm(dim=1).quantile(0.99), normal[0]
        inward = inward / inward.norm(dim=1, keepdim=True)
        eyes = center - inward * radius * (1.6 + 2 * uniform[0, :, :1])
        ahead = inward + 0.15 * normal[1]
    lens = {"width": size, "height": size, "fov": 75 if name in _UP else 40}
    return po.Cameras.look_at(eyes, eyes + ahead, up=up, **lens)


class Job(NamedTuple):
    gaussians: po.Gaussians
    candidates: po.Cameras
    seen: po.Hessian

    @classmethod
    def of(cls, name: str, device: torch.device, count: int, size: int, seed: int) -> "Job":
        gaussians, cameras = _model(name).to(device), scattered(name, _SEEN + count, size, seed)
        return cls(gaussians, cameras[_SEEN:], po.hessian(gaussians, cameras[:_SEEN]))

    def box(self, seed: int) -> torch.Tensor:
        """A mask of the fiftieth of the Gaussians round one that the candidates see."""
        sample = po.hessian(self.gaussians, self.candidates[:12].scaled(0.2), parameters="sh_dc")
        chances, generator = sample.diagonal()[:, 0].cpu(), torch.Generator().manual_seed(seed)
        middle = self.gaussians.means[int(torch.multinomial(chances, 1, generator=generator))]
        distances = (self.gaussians.means - middle).abs().amax(1)
        return distances < distances.quantile(0.02)


def _seconds(call: Callable[[], Any], device: torch.device) -> float:
    """One thread is timed by the processor's clock, which other programs do not disturb."""
    if device.type == "cuda":
        call(), torch.cuda.synchronize()
    is_alone = device.type == "cpu" and torch.get_num_threads() == 1
    clock = time.process_time if is_alone else time.perf_counter
    start = clock()
    call()
    if device.type == "cuda":
        torch.cuda.synchronize()
    return clock() - start


def _time(device: torch.device, name: str, count: int, picks: int, **options: Any) -> None:
    job = Job.of(name, device, count, 800, 1)
    some = job.candidates[: _TIMED_VIEWS if device.type == "cpu" else count]
    scoring = _seconds(partial(po.score_views, *job._replace(candidates=some)), device)
    scoring *= count / len(some)
    if picks >= 100:
        call = partial(po.select_keyframes, *job[:2], count=picks)
    else:
        call = partial(po.select_views, *job, count=picks, **options)
    picking = _seconds(call, device)
    label = f"{name}, {len(job.gaussians):,} Gaussians, {picks} of {count}"
    print(f"{label:<50}{picking:8.3f} s /{scoring:8.3f} s = {picking / scoring:.2f}", flush=True)


def speed(device: torch.device) -> None:
    for name in ("playbot", "plant", "flat"):
        _time(device, name, 100, 4)
    for name in ("plant", "flat"):
        _time(device, name, 2000, 10)


def plain(device: torch.device) -> None:
    for name in ("playbot", "plant", "flat"):
        _time(device, name, 100, 4, screening=False)


def large(device: torch.device) -> None:
    _time(device, "flat", 2000, 100)
    for count in (30_000, 300_000, 3_000_000):
        _time(device, f"knot {count}", 100, 4)


def gain(device: torch.device) -> None:
    shares = []
    for name in ("playbot", "plant", "guitar", "chair", "flat", "room"):
        for seed in range(1, 5):
            job, is_boxed = Job.of(name, device, 100, 400, seed), seed == 4
            options = {"count": 4, "weights": job.box(seed) if is_boxed else None}
            quick = po.select_views(*job, **options)
            exact = po.select_views(*job, screening=False, max_memory=4 * 10**9, **options)
            shares.append(float(quick.gains.sum() / exact.gains.sum()))
            same = "the same picks" if quick.indices.equal(exact.indices) else ""
            print(f"{name}, seed {seed}{', a box' * is_boxed}: {shares[-1]:.2%} {same}", flush=True)
    print(f"mean {sum(shares) / len(shares):.2%}, least {min(shares):.2%}")


def main() -> None:
    parts = {part.__name__: part for part in (speed, plain, large, gain)}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(parts))
    parser.add_argument("--device")
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    arguments = parser.parse_args()
    torch.set_num_threads(arguments.threads)
    device = choose_device(arguments.device)
    print(describe_device(device))
    for name in arguments.parts or parts:
        parts[name](device)


if __name__ == "__main__":
    main()

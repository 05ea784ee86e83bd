"""The figures of docs/poses.md. Times are a process's own, so use one thread or a GPU.

python -m benchmarks.poses [information] [scatter] [paths] [refinement] [--device cuda] [--seeds 3]
"""

import argparse
import math
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from scipy.stats import chi2

import poptimal_cuda as po
from poptimal_cuda.scene.synthetic import around, room
from poptimal_cuda.views.gauge import Gauge
from poptimal_cuda.views.legs import distinct_views

from .data import data_folder
from .paired import markdown

IN_THE_FLAT = (2.66, -6.26, 0.8)


def load(name: str, device: str) -> po.Gaussians:
    return po.load_gaussians(data_folder("splats") / name).to(device)


def timed(device: str, work: Callable[..., Any], *inputs: Any, **options: Any) -> tuple[Any, float]:
    clock, wait = time.process_time, lambda: None
    if device != "cpu":
        clock, wait = time.perf_counter, torch.cuda.synchronize
    wait()
    start = clock()
    result = work(*inputs, **options)
    wait()
    return result, clock() - start


def looking_about(count: int, size: tuple[int, int], first: float = 0.0) -> po.Cameras:
    angles = first + torch.arange(count) * 2 * math.pi / count
    eyes = torch.tensor(IN_THE_FLAT).expand(count, 3)
    gazes = torch.stack([angles.cos(), angles.sin(), torch.full_like(angles, -0.2)], dim=1)
    return po.Cameras.look_at(eyes, eyes + gazes, width=size[0], height=size[1], fov=70)


def views_of(name: str, gaussians: po.Gaussians, count: int, size: tuple[int, int]) -> po.Cameras:
    return looking_about(count, size) if "flat" in name else around(gaussians, count, size)


def information(device: str, seeds: int) -> str:
    rows = []
    for name, size in (
        ("playbot_31k.ply", (200, 200)),
        ("playbot_31k.ply", (800, 800)),
        ("playbot_125k.sog", (800, 800)),
        ("chair_trained.ply", (800, 800)),
        ("plant.splat", (800, 800)),
        ("flat_living.sog", (640, 480)),
    ):
        gaussians = load(name, device)
        cameras = views_of(name, gaussians, 3 if device == "cpu" else 32, size)
        photos = po.render(gaussians, cameras).color
        calls = [(po.hessian,), (po.pose_information,), (po.pose_gauss_newton, photos)]
        times = np.array(
            [
                [timed(device, call, gaussians, cameras, *more)[1] for call, *more in calls]
                for _ in range(1 + seeds)
            ][1:]
        )
        ratios = np.median(times[:, 1:] / times[:, :1], axis=0)
        label = f"{name}, SH degree {gaussians.sh_degree}"
        rows.append([label, "{} x {}".format(*size), *(f"{ratio:.2f}" for ratio in ratios)])
    return markdown(["Scene", "Size", "`pose_information`", "`pose_gauss_newton`"], rows)


def twists_between(cameras: po.Cameras, truth: po.Cameras) -> torch.Tensor:
    """To first order."""
    motions = (cameras.viewmats @ truth.viewmats.inverse()).cpu()
    turns = (motions - motions.mT)[:, [2, 0, 1], [1, 2, 0]] / 2
    return torch.cat([motions[:, :3, 3], turns], dim=1)


def scatter(device: str, seeds: int) -> str:
    """Each start is five predicted deviations off, in a random direction."""
    rows, trials, generator = [], 20 * seeds, torch.Generator().manual_seed(0)
    low, high = chi2.ppf([0.025, 0.975], 6 * trials) / trials
    for name in ("playbot_31k.ply", "chair_trained.ply"):
        gaussians = load(name, device)
        truth = views_of(name, gaussians, 3, (96, 96))[1]
        photo, matrix = po.render(gaussians, truth).color, po.pose_information(gaussians, truth)
        for noise in (0.02, 0.1):
            root = torch.linalg.cholesky(matrix[0].cpu()) / noise
            draws = torch.randn(trials, 6, generator=generator).double()
            cameras = po.apply_twists(truth[[0] * trials], 5 * draws @ root.inverse())
            errors = torch.randn(trials, *photo.shape[1:], generator=generator)
            photos = photo + noise * errors.to(device)
            for _ in range(4):
                fit = po.pose_gauss_newton(gaussians, cameras, photos)
                cameras = po.apply_twists(cameras, fit.step())
            squares = (twists_between(cameras, truth) @ root).square().sum(1)
            inside = (squares < chi2.ppf(0.95, 6)).double().mean()
            rows.append([name, f"{noise}", f"{squares.mean():.2f}", f"{inside:.0%}"])
    heading = ["Scene", "Noise", f"Mean square ({low:.2f} to {high:.2f})", "In the 95% ellipsoid"]
    return markdown(heading, rows)


def routes_of(shape: str, random: np.random.Generator) -> list[list[int]]:
    """100 paths of 20 views, as numbers of views. A new view has the next number."""
    if shape == "lattice":  # any of ten views at each step
        return (10 * np.arange(20) + random.integers(10, size=(100, 20))).tolist()
    routes, made = [list(range(20))], 20
    while len(routes) < 100:  # each leaves an earlier one, as in a random tree
        start = routes[random.integers(len(routes))][: random.integers(5, 20)]
        routes.append(start + list(range(made, made := made + 20 - len(start))))
    return routes


def walks(routes: list[list[int]], random: np.random.Generator) -> po.Cameras:
    """From the middle of `room`. Each view is a short step and a turn from one before it."""
    poses = {-1: np.zeros(3)}  # x, y and heading
    for route in routes:
        for last, view in zip([-1, *route], route, strict=False):
            x, y, heading = poses[last] + [0, 0, random.normal(0, 0.4)]
            step = [x + 0.12 * math.cos(heading), y + 0.12 * math.sin(heading), heading]
            poses.setdefault(view, np.array(step))
    x, y, heading = torch.tensor(np.array([poses[view] for view in range(len(poses) - 1)])).T
    eyes = torch.stack([x, y, 0 * x], dim=1)
    gazes = torch.stack([heading.cos(), heading.sin(), 0 * x], dim=1)
    return po.Cameras.look_at(eyes, eyes + gazes, width=160, height=120, fov=70)


def paths(device: str, seeds: int) -> str:
    rows = []
    for name, shape, criterion in (
        ("room", "tree", "D"),
        ("room", "lattice", "D"),
        ("room", "tree", "explore"),
        ("playbot_31k.ply", "tree", "D"),
    ):
        routes = routes_of(shape, random := np.random.default_rng(0))
        if name == "room":
            gaussians, pool = room(20_000).to(device), walks(routes, random)
        else:
            gaussians = load(name, device)
            pool = around(gaussians, int(np.max(routes)) + 1, (160, 120))
        ways, seen = [pool[route] for route in routes], po.hessian(gaussians, pool[:2])
        views, options = distinct_views(ways)[0], {"criterion": criterion}
        po.score_paths(gaussians, [ways[0][:2]], seen, **options)
        alone = timed(device, po.score_views, gaussians, views, seen, **options)[1]
        gains, joint = timed(device, po.score_paths, gaussians, ways, seen, **options)
        scorer, total = Gauge(gaussians, views, seen, **options).branch(ways[-1]), 0.0
        summed = scorer.gains(range(20)).sum() / gains[-1]
        for index in range(20):
            total += scorer.gains([index]).item()
            scorer.add(index)
        error = abs(gains[-1] / total - 1)
        figures = [f"{len(views):,}", f"{joint / alone:.2f}", f"{error:.0e}", f"{summed:.1f}"]
        rows.append([name, shape, criterion, *figures])
        print(*rows[-1], file=sys.stderr)
    return markdown(["Scene", "Paths", "Criterion", "Views", "Time", "Error", "Plain sum"], rows)


def refinement(device: str, seeds: int) -> str:
    rows = []
    for name, size, criterion in (
        ("playbot_31k.ply", (200, 200), "D"),
        ("chair_trained.ply", (400, 400), "explore"),
        ("flat_living.sog", (320, 240), "D"),
        ("flat_living.sog", (320, 240), "explore"),
    ):
        gaussians = load(name, device)
        runs = [refine_once(name, gaussians, size, criterion, 1 + seed) for seed in range(seeds)]
        cells = [", ".join(f"{x:.2f}" for x in column) for column in zip(*runs, strict=True)]
        rows.append([name, "{} x {}".format(*size), criterion, *cells])
        print(*rows[-1], file=sys.stderr)
    return markdown(["Scene", "Size", "Criterion", "Best of 20", "Refined", "Time"], rows)


def refine_once(
    name: str, gaussians: po.Gaussians, size: tuple[int, int], criterion: str, seed: int
) -> list[float]:
    """The best gain of 20 candidates, before and after, and the time: all over those of 200."""
    device, every = gaussians.device.type, views_of(name, gaussians, 12, size)
    past = every[np.random.default_rng(seed).choice(12, 4, replace=False).tolist()]
    seen, options = po.hessian(gaussians, past), {"criterion": criterion}
    many, few = (po.propose_views(gaussians, past, count=n, seed=seed) for n in (200, 20))
    gains, slow = timed(device, po.score_views, gaussians, many, seen, **options)

    def refine() -> po.Cameras:
        better = po.refine_views(gaussians, few, seen, **options)
        return better[int(po.score_views(gaussians, better, seen, **options).argmax())]

    best, quick = timed(device, refine)
    gauge = Gauge(gaussians, many, seen, **options)  # one measure for both
    return [*(float(gauge.gains(c).max() / gains.max()) for c in (few, best)), quick / slow]


def main() -> None:
    parts = {part.__name__: part for part in (information, scatter, paths, refinement)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=list(parts), metavar="|".join(parts))
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--seeds", type=int, default=3, help="or repeats. Scatter has 20 for each")
    arguments = parser.parse_args()
    for name in arguments.parts:
        print(parts[name](arguments.device, arguments.seeds), end="\n\n", flush=True)


if __name__ == "__main__":
    main()

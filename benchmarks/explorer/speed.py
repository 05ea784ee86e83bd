"""Times `Explorer.step` at 320 x 240, with 1% depth noise, as a robot crosses the whole office.

    python -m benchmarks.explorer.speed [--frames 1200] [--robot drone] [--clock process_time]

The last row is for the frames of the first, given again with fresh noise to the grown map.
"""

import argparse
import math
import time

import numpy as np
import psutil
from numpy.typing import NDArray

import poptimal_cuda as po
from poptimal_cuda.explorer.motion import poses_at

from .. import meshes
from ..paired import markdown
from ..rooms.world import room_of
from .course import ROBOTS, cameras_at, collisions, lens, shares_within

ROOM, WIDTH, NOISE, PART = "office", 320, 0.01, 200
HEADING = ["Frames", "Metres", "Median, ms", "Mean", "Longest", "Gaussians", "Process, MB"]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--frames", type=int, default=1200)
    parser.add_argument("--robot", choices=list(ROBOTS), default="ground")
    parser.add_argument("--clock", choices=["perf_counter", "process_time"], default="perf_counter")
    options = parser.parse_args(argv)
    world, robot, clock = room_of(ROOM).world, ROBOTS[options.robot], getattr(time, options.clock)
    explorer, random = po.Explorer(lens(WIDTH), robot), np.random.default_rng(0)
    rays = meshes.pixel_rays(cameras_at(np.eye(4)[None], WIDTH))[1].astype("f4")
    grey, seconds = np.full(rays.shape, 128, np.uint8), []

    def step(pose: NDArray[np.float64]) -> NDArray[np.float64]:
        depth = world.cast(pose[:3, 3], rays @ pose[:3, :3].T.astype("f4")).lengths
        depth = depth * (1 + NOISE * random.standard_normal(depth.shape, "f4"))
        start = clock()
        plan = explorer.step(grey, depth, pose)
        seconds.append(clock() - start)
        return plan.path[0] if len(plan.path) else pose

    def report(label: str, metres: str) -> None:
        times = [f"{1e3 * f(seconds[-PART:]):.0f}" for f in (np.median, np.mean, max)]
        megabytes = psutil.Process().memory_info().rss / 1e6
        row = [label, metres, *times, f"{len(explorer.gaussians):,}", f"{megabytes:.0f}"]
        print(f"| {' | '.join(row)} |", flush=True)

    print(markdown(HEADING, []))
    poses = [poses_at(np.array([0, 2, getattr(robot, "camera_height", 1.2)]), np.zeros(2))]
    for first in range(0, options.frames, PART):
        for _ in range(PART):
            poses.append(step(poses[-1]))
        places = np.array(poses)[:, :3, 3]
        metres = sum(map(math.dist, places[1:], places[:-1]))
        report(f"{first + 1} to {first + PART}", f"{metres:.0f}")
    near, far = shares_within(ROOM, explorer.gaussians)
    for pose in poses[:PART]:
        step(pose)
    report(f"1 to {PART} again", "")
    print(f"\n{collisions(ROOM, robot, poses)} collisions")
    print(f"{near}% of the Gaussians are within 5 cm of the surface, and {far}% within 20 cm")


if __name__ == "__main__":
    main()

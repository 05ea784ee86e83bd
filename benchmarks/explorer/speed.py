"""Times `Explorer.step` at 320 x 240 with its default options, as it crosses the office.

python -m benchmarks.explorer.speed [--frames 600] [--robot drone] [--clock process_time]
"""

import argparse
import time

import numpy as np
import psutil

import poptimal_cuda as po
from poptimal_cuda.explorer.motion import poses_at

from ..paired import markdown
from ..rooms.world import room_of
from .course import ROBOTS, cameras_at, lens

WIDTH, NOISE, PARTS = 320, 0.01, 4


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--frames", type=int, default=600)
    parser.add_argument("--robot", choices=list(ROBOTS), default="ground")
    parser.add_argument("--clock", choices=["perf_counter", "process_time"], default="perf_counter")
    options = parser.parse_args(argv)
    room, robot, clock = room_of("office"), ROBOTS[options.robot], getattr(time, options.clock)
    explorer, random = po.Explorer(lens(WIDTH), robot), np.random.default_rng(0)
    pose = poses_at(np.array([0, 2, getattr(robot, "camera_height", 1.2)]), np.zeros(2))
    grey, rows = np.full((WIDTH * 3 // 4, WIDTH, 3), 128, np.uint8), []
    for frames in np.array_split(np.arange(options.frames) + 1, PARTS):
        seconds = []
        for _ in frames:
            depth = room.capture(cameras_at(pose[None], WIDTH), colored=False).depth
            depth *= 1 + NOISE * random.standard_normal(depth.shape, "f4")
            start = clock()
            plan = explorer.step(grey, depth, pose)
            seconds.append(clock() - start)
            pose = plan.path[0] if len(plan.path) else pose
        times = [f"{1e3 * t:.0f}" for t in (np.median(seconds), np.mean(seconds), max(seconds))]
        megabytes = psutil.Process().memory_info().rss / 1e6
        sizes = [f"{len(explorer.gaussians):,}", f"{megabytes:.0f}"]
        rows.append([f"{frames[0]} to {frames[-1]}", *times, *sizes, plan.status])
    heading = ["Frames", "Median, ms", "Mean", "Longest", "Gaussians", "Process, MB", "Status"]
    print(markdown(heading, rows))


if __name__ == "__main__":
    main()

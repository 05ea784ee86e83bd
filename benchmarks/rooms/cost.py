"""Times explore against criterion I, and a frame of a SpaceMap as the map grows, on one thread.

python -m benchmarks.rooms.cost
"""

import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch

import poptimal_cuda as po

from ..selection import Job
from . import run
from .world import RANGE

_FRAMES = 400


def _seconds(call: Callable[[], object]) -> float:
    start = time.process_time()
    call()
    return time.process_time() - start


def _compare(label: str, job: Job, count: int, repeats: int) -> None:
    calls = [partial(po.select_views, *job, count=count, criterion=c) for c in ("explore", "I")]
    ours, theirs = np.min([list(map(_seconds, calls)) for _ in range(repeats)], axis=0)
    sizes = f"{len(job.gaussians):,} Gaussians, {len(job.seen.cameras)} seen"
    picks = f"{count} of {len(job.candidates)} at {job.candidates.width} pixels"
    print(f"{label}, {sizes}, {picks}: {ours:.2f} s / {theirs:.2f} s = {ours / theirs:.2f}")


def main() -> None:
    torch.set_num_threads(1)
    robot, random = run.start("house", 0)
    for camera in robot.room.poses(40, random):
        robot.look(camera)
    for width in (96, 640):
        seen, pool = robot.seen.scaled(width / 96), robot.room.poses(40, random).scaled(width / 96)
        _compare("house", Job(robot.model, pool, po.hessian(robot.model, seen)), 1, 3)
    for name in ("chair", "flat"):
        _compare(name, Job.of(name, torch.device("cpu"), 100, 800, 1), 4, 1)

    space, times = po.SpaceMap(0.2, max_range=RANGE), []
    for camera in robot.room.poses(_FRAMES, random):
        depth = torch.from_numpy(robot.room.capture(camera, colored=False).depth)
        times.append(_seconds(partial(space.add, camera, depth=depth[None])))
    first, last = (1000 * np.median(part) for part in (times[:50], times[-50:]))
    print(f"SpaceMap.add: {first:.1f} ms for the first 50 of {_FRAMES} frames, then {last:.1f} ms")


if __name__ == "__main__":
    main()

"""Explores rooms with each method, adds to the JSON file, and prints the tables.

    python -m benchmarks.rooms.run [--rooms flat7 office] [--methods explore emptiest] [--seeds 0 1]

A seed gives every method the same first frames and the same candidates at each step.
"""

import argparse
from pathlib import Path

import numpy as np
import torch

from .. import store
from . import tables
from .fusion import psnr
from .methods import Robot, pick
from .world import PATCH, room_of

TUNED, HELD_OUT = ("flat0", "shop0", "house"), ("flat7", "shop7", "office")
# The settings after the colons did best in the rooms for tuning.
BASELINES = ("random", "farthest:1.5", "emptiest", "voxels:2.5", "COVER", "frontier:0.1")
METHODS = (*BASELINES, "FisherRF", "D", "I", "explore", "explore+depth", "oracle")
CANDIDATES = 40
AREA_PER_STEP = 12  # square metres: a run is long enough for the best baselines to pass 70%
PSNR_EVERY = 4  # steps
COVERED, REFINING_STEPS = 0.9, 15


def start(name: str, seed: int) -> tuple[Robot, np.random.Generator]:
    robot, random = Robot(room_of(name)), np.random.default_rng(seed)
    for camera in robot.room.poses(3, random):
        robot.look(camera)
    return robot, random


def step(method: str, robot: Robot, random: np.random.Generator) -> None:
    pool = robot.room.poses(CANDIDATES, random)
    robot.look(pool[pick(method, robot, pool)])


def explore(key: store.Key) -> store.Record:
    """The coverage in percent and the PSNR after each step. PSNRs are interpolated."""
    name, seed, method = key
    (robot, random), coverage, psnrs = start(name, seed), [], {}
    count = round(len(robot.room.surface) * PATCH**2 / AREA_PER_STEP)
    for done in range(count):
        step(method, robot, random)
        coverage.append(round(100 * robot.coverage, 1))
        if (count - 1 - done) % PSNR_EVERY == 0:
            psnrs[done] = psnr(robot.model, *robot.room.tests)
    curve = np.interp(range(count), list(psnrs), list(psnrs.values()))
    return {"coverage": coverage, "psnr": curve.round(2).tolist()}


def refine(key: store.Key) -> store.Record:
    """The PSNR after more steps from a map that covers the room, which is the same for all."""
    name, seed, method = key
    robot, random = start(name, seed)
    while robot.coverage < COVERED:
        step("random", robot, random)
    before = psnr(robot.model, *robot.room.tests)
    for _ in range(REFINING_STEPS):
        step(method, robot, random)
    return {"before": round(before, 3), "psnr": round(psnr(robot.model, *robot.room.tests), 3)}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--refine", action="store_true", help="go on from a covered room")
    parser.add_argument("--rooms", nargs="+", default=HELD_OUT)
    parser.add_argument("--methods", nargs="+")
    parser.add_argument("--seeds", nargs="+", type=int, default=range(3))
    parser.add_argument("--results", type=Path, default=store.FOLDER / "rooms")
    parser.add_argument("--jobs", type=int, default=torch.get_num_threads())
    options = parser.parse_args(argv)
    work = refine if options.refine else explore
    methods = options.methods or (("I", "explore") if options.refine else METHODS)
    results = store.Results(options.results / f"{work.__name__}.json", "rooms")
    keys = [(room, seed, m) for room in options.rooms for seed in options.seeds for m in methods]
    results.complete(keys, work, options.jobs)
    table = tables.refining if options.refine else tables.exploring
    for title, rooms in (("Used for tuning", TUNED), ("Held out", None)):
        records = [r for r in results.read() if (r["case"] in TUNED) == bool(rooms)]
        if records:
            print(f"{title}:\n\n{table(records)}\n")


if __name__ == "__main__":
    main()

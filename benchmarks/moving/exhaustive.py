"""The planner's oracle and peer: a search by A* for each view and each time.

    python -m benchmarks.moving.exhaustive

It uses the floor map only to ask what is free and what is in sight.
"""

import heapq
import math
import time

import numpy as np
import torch

import poptimal_cuda as po
from poptimal_cuda import moving
from poptimal_cuda.bench.scenes import knot

from .sensor import Sensor
from .simulator import Episode, Simulator

_MOVES = [(1, 0), (1, 1), (0, 1), (-1, 1), (-1, 0), (-1, -1), (0, -1), (1, -1)]


def a_star(
    free: set, start: tuple, goal: tuple, cell_steps: float, turn: float, limit: int
) -> float:
    """Poses are (cell x, cell y, heading). `turn` is in radians."""

    def turning(a: float, b: float) -> float:
        return abs(math.remainder(a - b, math.tau)) / turn

    def push(steps: float, x: int, y: int, way: int) -> None:
        heapq.heappush(queue, (steps + math.dist((x, y), goal[:2]) * cell_steps, steps, x, y, way))

    queue, settled = [], set()
    for way in range(8):
        push(turning(start[2], way * math.pi / 4), *start[:2], way)
    while queue and queue[0][0] <= limit:
        _, steps, x, y, way = heapq.heappop(queue)
        if way < 0:
            return steps
        if (x, y, way) in settled:
            continue
        settled.add((x, y, way))
        if (x, y) == goal[:2]:
            push(steps + turning(goal[2], way * math.pi / 4), x, y, -1)
        for side in (-1, 1):
            push(steps + math.pi / 4 / turn, x, y, (way + side) % 8)
        dx, dy = _MOVES[way]
        if {(x + dx, y + dy), (x + dx, y), (x, y + dy)} <= free:
            push(steps + math.hypot(dx, dy) * cell_steps, x + dx, y + dy, way)
    return math.inf


def least_cost(
    gains: list[float],
    candidates: po.Cameras,
    future: np.ndarray,
    camera: np.ndarray,
    floor: moving.FloorMap,
    costs: moving.Costs,
) -> float:
    """For a floor whose origin is 0, and that is at most 200 cells wide."""

    def on_grid(pose: np.ndarray) -> tuple[int, int, float]:
        x, y = (math.floor(value / floor.cell_size) for value in pose[:2, 3])
        return x, y, math.atan2(pose[1, 2], pose[0, 2])

    cells = np.indices((200, 200)).reshape(2, -1).T
    free = set(map(tuple, cells[floor.is_free((cells + 0.5) * floor.cell_size)].tolist()))
    moves = (floor.cell_size / floor.robot.stride, math.radians(floor.robot.turn), len(future) - 1)
    least = math.inf
    for when, pose in enumerate(future):
        for gain, viewmat in zip(gains, candidates.viewmats.numpy(), strict=True):
            view = pose @ np.linalg.inv(viewmat)
            if gain and on_grid(view)[:2] in free and floor.is_clear(view[:2, 3], pose[:2, 3]):
                steps = a_star(free, on_grid(camera), on_grid(view), *moves)
                cost = costs.sync * abs(steps - when) + costs.time * when
                least = min(least, cost - costs.information * gain / max(gains))
    return least


def main() -> None:
    world = Simulator(Episode("office", "box", "curved", 0), Sensor(8))
    motion = moving.PoseFilter(world.object_pose)
    for _ in range(5):
        world.act(moving.Action.WAIT)
        motion.predict()
        motion.update(world.object_pose)
    gaussians, candidates = knot(3000, 0), moving.ring_views(0.9, size=40)
    gaussians.means *= 0.4
    seen, future = po.hessian(gaussians, candidates[:3]), motion.forecast(60)
    for _ in range(2):  # the first builds the floor's lattice
        start = time.perf_counter()
        plan = moving.plan_view(gaussians, candidates, seen, future, world.camera_pose, world.floor)
    middle, gains = time.perf_counter(), po.score_views(gaussians, candidates, seen).tolist()
    least = least_cost(gains, candidates, future, world.camera_pose, world.floor, moving.Costs())
    ours, theirs = middle - start, time.perf_counter() - middle
    print(f"{len(candidates)} views x {len(future)} times, {torch.get_num_threads()} threads")
    print(f"plan_view: cost {plan.cost:.6f} in {1e3 * ours:.1f} ms, with its scoring")
    print(
        f"A* for each: cost {least:.6f} in {theirs:.1f} s, which is {theirs / ours:.0f} times that"
    )


if __name__ == "__main__":
    main()

"""Paths as a tree of legs, so that what they share is worked on once."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..scene.cameras import Cameras

Route = list[int]
"""A path, as indices into the distinct views."""


class Leg(NamedTuple):
    """A stretch between forks. Legs come depth first, so a stack of saved states can walk them."""

    views: Route
    resumes: bool  # it starts from the latest saved fork, and not where the last leg ended
    closes: bool  # it is that fork's last branch
    forks: bool
    ends: list[int]  # the paths that end with it


def distinct_views(paths: Sequence[Cameras]) -> tuple[Cameras, list[Route]]:
    """Views are the same if their poses, lenses and sizes are exactly equal."""
    every = Cameras.join(paths)
    viewmats, Ks = every.matrices()
    table = np.hstack([viewmats.reshape(-1, 16), Ks.reshape(-1, 9), every.sizes]) + 0.0  # no -0
    numbers: dict[bytes, int] = {}
    views = np.array([numbers.setdefault(row.tobytes(), len(numbers)) for row in table], int)
    routes = np.split(views, np.cumsum([len(path) for path in paths]))[:-1]
    return every[np.unique(views, return_index=True)[1].tolist()], [r.tolist() for r in routes]


def common_first(routes: list[Route]) -> list[Route]:
    """Where order does not matter, paths that meet later on can share a start too."""
    uses = Counter(view for route in routes for view in set(route))
    return [sorted(route, key=lambda view: (-uses[view], view)) for route in routes]


def plan_legs(routes: list[Route]) -> list[Leg]:
    """A fork's largest branch comes last, so at most log2(paths) states are saved at a time."""
    legs, waiting = [], [(0, list(range(len(routes))), False, False)]
    while waiting:
        start, paths, resumes, closes = waiting.pop()
        first, end = routes[paths[0]], start
        while end < len(first) and all(routes[p][end : end + 1] == [first[end]] for p in paths):
            end += 1
        by_next: dict[int | None, list[int]] = defaultdict(list)
        for path in paths:
            by_next[routes[path][end] if end < len(routes[path]) else None].append(path)
        ends = by_next.pop(None, [])
        branches = sorted(by_next.values(), key=len, reverse=True)
        forks = len(branches) > 1
        legs.append(Leg(first[start:end], resumes, closes, forks, ends))
        waiting += [
            (end, branch, place < len(branches) - 1, forks and place == 0)
            for place, branch in enumerate(branches)
        ]
    return legs

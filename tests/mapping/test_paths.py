"""The search, against a plain Dijkstra that shares nothing with it."""

import heapq
import itertools
import math

import numpy as np
import pytest

from poptimal_cuda.mapping.paths import Lattice


def reference(free, start):
    costs, queue = {}, [(0.0, start)]
    while queue:
        cost, cell = heapq.heappop(queue)
        if cell in costs:
            continue
        costs[cell] = cost
        for to in itertools.product(*((i - 1, i, i + 1) for i in cell)):
            box = tuple(slice(min(pair), max(pair) + 1) for pair in zip(cell, to, strict=True))
            is_move = to[:2] == cell[:2] or to[2:] == cell[2:]
            if is_move and min(to) >= 0 and max(to) < len(free) and free[box].all():
                heapq.heappush(queue, (cost + math.dist(cell, to), to))
    return costs


@pytest.mark.parametrize("shape", [(16, 16), (7, 7, 7)])
@pytest.mark.parametrize("seed", range(3))
def test_costs_and_paths_are_the_shortest(shape, seed):
    free = np.random.default_rng(seed).random(shape) > 0.25
    free[start := (3,) * len(shape)] = True
    lattice, expected = Lattice(free, 0.5, np.full(len(shape), -2.0)), reference(free, start)
    routes = lattice.search(np.full(len(shape), -0.25))
    for cell in np.ndindex(shape):
        place = 0.5 * np.array(cell) - 1.75
        cost, path = routes.cost_to(place), routes.path_to(place)
        assert cost == pytest.approx(0.5 * expected.get(cell, math.inf), abs=1e-9)
        assert bool(len(path)) == (cell in expected)
        if len(path):
            assert np.linalg.norm(np.diff(path, axis=0), axis=1).sum() == pytest.approx(
                cost, abs=1e-9
            )
    straight = lattice.straightened(path := routes.path_to(0.5 * np.array([*expected][-1]) - 1.75))
    assert np.array_equal(straight[[0, -1]], path[[0, -1]])
    assert lattice.is_clear(straight[:-1], straight[1:]).all()


def test_turns_cost_their_angle_and_limits_and_discs_hold():
    lattice = Lattice(np.ones((9, 9), bool), 1, np.full(2, -4.5), turning=2)
    origin, east = np.zeros(2), np.array([4.0, 0])
    assert lattice.search(origin, np.pi / 2).cost_to(east, np.pi) == pytest.approx(4 + 3 * np.pi)
    assert lattice.search(origin, limit=3).cost_to(east) == math.inf
    around = lattice.search(origin, avoid=(east / 2, 1.2)).path_to(east)
    assert np.linalg.norm(around - east / 2, axis=1).min() >= 1.2
    outside = np.array([5.0, 0])
    assert lattice.search(outside).cost_to(east) == math.inf
    assert lattice.search(outside, snap=1.5).cost_to(east) < 1e-9


def test_no_free_cell_gives_no_way():
    routes = Lattice(np.zeros((3, 3), bool), 1, np.zeros(2)).search(np.ones(2), snap=9)
    assert routes.cost_to(np.ones(2)) == math.inf
    assert len(routes.path_to(np.ones(2))) == 0


def test_a_roadmap_is_exact_between_neighbours_and_goes_round_walls():
    free = np.ones((12, 12, 1), bool)
    free[6, :10] = False
    lattice = Lattice(free, np.array([0.5, 0.5, 2]), np.zeros(3))
    places = np.array([[1.25, 1.25, 1], [5.25, 1.25, 1], [3.25, 5.25, 1]])
    roadmap = lattice.roadmap(lattice.rows(places)).toarray()
    assert roadmap[0, 1] == 0
    assert np.allclose(roadmap[2, :2], lattice.search(places[2]).cost_to(places[:2]))

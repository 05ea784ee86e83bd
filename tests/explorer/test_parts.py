"""The planner's parts, each against a slow and plain version."""

import itertools

import numpy as np
import pytest
from scipy import integrate, ndimage, sparse
from scipy.spatial.distance import cdist

from poptimal_cuda.explorer.gain import expected_gain
from poptimal_cuda.explorer.surroundings import Sight, _dilated
from poptimal_cuda.explorer.tours import best_tour


@pytest.mark.parametrize(("radius", "step"), [(0.5, 1), (2, 1), (3.7, 1), (9, 3), (8.1, 3)])
def test_obstacles_grow_by_a_disc(radius, step):
    marks = np.random.default_rng(0).random((45, 60)) < 0.004
    expected = ndimage.distance_transform_edt(~marks) <= radius
    assert np.array_equal(
        _dilated(marks, radius, step), expected[step // 2 :: step, step // 2 :: step]
    )


def test_the_gain_in_the_unknown_is_its_integral_and_a_known_surface_earns_ever_less():
    def gain(*ray, resolved=1e9):
        return expected_gain(Sight(*map(np.array, ray)), resolved, path=1.5, detail=0.25, beyond=1)

    area, _ = integrate.quad(lambda u: (2 + u) ** 2 * np.exp(-u / 1.5) / 1.5, 0, 3)
    assert gain(2, 3, 5, False, 0) == pytest.approx(2 * area / 1.16)
    assert gain(2, 3, 5, False, 0, resolved=3) < gain(2, 3, 5, False, 0) / 2
    known = [gain(2, 0, 2, True, weight) for weight in (1, 4, 30)]
    assert known[0] > known[1] > 10 * known[2] > 0


def test_a_tour_is_near_the_best_and_counts_each_target_once():
    found, best = [], []
    for seed in range(12):
        random = np.random.default_rng(seed)
        apart = cdist(*[random.uniform(0, 8, (7, 2))] * 2)
        finds = random.uniform(0, 5, (7, 9)) * (random.random((7, 9)) < 0.3)
        finds[0], finds[6] = 0, finds[5]

        def profit(tour, apart=apart, finds=finds):
            stops = [0, *tour]
            return finds[stops].max(0).sum() - apart[stops[:-1], stops[1:]].sum() - 0.5 * len(tour)

        tour = best_tour(sparse.csr_matrix(finds), apart.__getitem__, 1, 0.5, [])
        assert not {5, 6} <= set(tour)
        found.append(profit(tour))
        orders = (itertools.permutations(range(1, 7), n) for n in range(5))
        best.append(max(map(profit, itertools.chain(*orders))))
    assert sum(found) > 0.93 * sum(best)


def test_a_tie_between_two_far_goals_goes_to_the_one_chosen_before():
    apart, finds = cdist(*[[[0], [-5], [5]]] * 2), sparse.csr_matrix(np.diag([0, 50, 50.0]))
    for before in ([1, 2], [2, 1]):
        assert best_tour(finds, apart.__getitem__, 1, 0.5, before) == before

"""A tour of the places whose joint gain pays for the way: prize-collecting, by insertion."""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from ..mapping.rgbd import Array

_MOST_STOPS = 16
_HOPE = 0.5  # of the rate: a far place may pay once its neighbours share the way


def best_tour(
    gains: sparse.csr_matrix,
    distances: Callable[[int], Array],
    rate: float,
    stop_cost: float,
    before: list[int],
) -> list[int]:
    """The places to visit in order after place 0. The tour does not come back.

    Args:
        gains: [places, targets]: what each place would find of each target. A target counts once,
            at the most that any stop finds of it.
        distances: From one place to all.
        rate: The gain that a unit of distance must bring.
        stop_cost: The distance that a stop is as bad as.
        before: An earlier tour. Starting from it keeps a robot from changing its mind over a tie.
    """
    count, owners = gains.shape[0], np.repeat(np.arange(gains.shape[0]), np.diff(gains.indptr))
    tour = [0, *before[: _MOST_STOPS - 4]]
    found = gains[tour].toarray().max(0)
    while len(tour) <= _MOST_STOPS:
        extra = np.bincount(owners, np.maximum(gains.data - found[gains.indices], 0), count)
        costs = np.array([distances(stop) for stop in tour])
        costs[:-1] += costs[1:] - costs[np.arange(len(tour) - 1), tour[1:], None]
        ratios = extra / (costs.min(0) + stop_cost + 1e-9)
        ratios[tour] = 0
        if ratios[best := int(ratios.argmax())] <= _HOPE * rate:
            break
        tour.insert(int(costs[:, best].argmin()) + 1, best)
        run = slice(*gains.indptr[best : best + 2])
        found[gains.indices[run]] = np.maximum(found[gains.indices[run]], gains.data[run])

    stops = np.array(tour)
    apart, finds = np.array([distances(stop)[stops] for stop in tour]), gains[stops].toarray()
    finds[0], order = 0, list(range(len(tour)))
    while len(order := _untangled(order, apart)) > 1:
        top = np.sort(finds[order], axis=0)[-2:]
        losses = ((finds[order[1:]] == top[1]) * (top[1] - top[0])).sum(1)
        savings = apart[order[:-1], order[1:]]
        savings[:-1] += savings[1:] - apart[order[:-2], order[2:]]
        ratios = losses / (savings + stop_cost + 1e-9)
        if ratios.min() >= rate:
            break
        del order[int(ratios.argmin()) + 1]
    return [tour[index] for index in order[1:]]


def _untangled(order: list[int], apart: Array) -> list[int]:
    """2-opt: stretches are reversed for as long as that shortens the tour."""
    while len(order) > 2:
        near = np.pad(apart[np.ix_(order, order)], (0, 1))  # the open end is free to reach
        legs = near.diagonal(1)
        savings = np.triu(legs[:, None] + legs - near[:-1, :-1] - near[1:, 1:], 2)
        i, j = np.unravel_index(savings.argmax(), savings.shape)
        if savings[i, j] < 1e-6:
            break
        order = order[: i + 1] + order[j:i:-1] + order[j + 1 :]
    return order

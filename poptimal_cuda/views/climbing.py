"""A search for many maxima at once, without derivatives. Each round is one batch of trials."""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]

_FIRST_STEP = 0.8
_AFTER_A_RISE, _AFTER_A_MISS = 0.85, 0.55  # the next step, over the last
_ROUND = 20  # trials, unless there are too many climbers for that
_THINNING = 3  # one climber in this many goes on to the next round
_RIDGE = 0.05


def climb(
    count: int,
    is_free: Array,
    limit: Callable[[Array, Array], Array],
    measure: Callable[[Array, Array], Array],
    rounds: int,
    finalists: int,
) -> Array:
    """The best point [count, k] that each climber finds from 0, in a range of about -1 to 1.

    `limit` and `measure` take the climbers' indices [n] and points [n, k]. Only the coordinates
    that `is_free` [k] marks are changed. The same problem always gets the same answer.
    """
    random, size = np.random.default_rng(0), int(is_free.sum())
    active, best = np.arange(count), np.zeros((count, len(is_free)))
    points, values = best[:, None].copy(), measure(active, best)[:, None]  # the active ones' trials
    lengths = np.full((count, 1, 1), _FIRST_STEP)
    for number in range(rounds):
        step, before = lengths[active], values.max(1)
        pairs = min(max(2 if number else 1, _ROUND // len(active) // 2), size + 1)
        # Opposite steps along axes at right angles tell the most about the slope.
        axes = np.linalg.qr(random.standard_normal((len(active), size, size)))[0]
        steps = np.zeros((len(active), pairs, 2, len(is_free)))
        steps[..., is_free] = axes[:, np.arange(pairs) % size, None] * [[1], [-1]]
        if number:
            uphill = _uphill(points - best[active, None], values, step)
            steps[:, -1] = uphill[:, None] * [[1], [2]]
        rows = active.repeat(2 * pairs)
        trials = limit(rows, best[rows] + (step[..., None] * steps).reshape(len(rows), -1))
        points = np.hstack([points, trials.reshape(len(active), 2 * pairs, -1)])
        values = np.hstack([values, measure(rows, trials).reshape(len(active), -1)])
        best[active] = points[np.arange(len(active)), values.argmax(1)]
        has_missed = (values.max(1) <= before) & (pairs > 1)  # one pair says little
        lengths[active] *= np.where(has_missed, _AFTER_A_MISS, _AFTER_A_RISE)[:, None, None]
        kept = np.argsort(-values.max(1), kind="stable")
        kept = kept[: max(finalists, -(-len(active) // _THINNING))]
        active, points, values = active[kept], points[kept], values[kept]
    return best


def _uphill(offsets: Array, values: Array, step: Array) -> Array:
    """[n, k]: unit vectors, from a plane fitted to the trials that lie nearest."""
    nearness = np.exp(-0.25 * (offsets**2).sum(2, keepdims=True) / step**2)
    terms = np.dstack([offsets / step, np.ones_like(values)])
    rises = (values - values.max(1, keepdims=True))[:, :, None]
    weighted = (nearness * terms).swapaxes(1, 2)
    normal = weighted @ terms + _RIDGE * np.eye(terms.shape[2])
    slopes = np.linalg.solve(normal, weighted @ rises)[:, :-1, 0]
    directions: Array = slopes / np.linalg.norm(slopes, axis=1, keepdims=True).clip(min=1e-300)
    return directions

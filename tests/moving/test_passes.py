import math

import numpy as np
import pytest

from poptimal_cuda.moving import Action, FloorMap
from poptimal_cuda.moving.passes import best_pass
from poptimal_cuda.moving.steering import Stance

RADII, ANGLES = np.array([1.0, 1.4, 2.0]), np.arange(30) * math.tau / 30
OPEN = FloorMap(np.zeros((100, 100), bool), 0.1, (-5, -5))


def chosen(side, floor=OPEN, velocity=(0, 0), place=(-1.633, 0.021)):
    """For an object at the origin whose gain is all at that angle."""
    future = np.tile(np.eye(4), (61, 1, 1))
    future[:, :2, 3] = np.outer(np.arange(61), velocity)
    gains = np.tile(np.exp(4 * np.cos(ANGLES - side)), (3, 1))
    stance = Stance(floor, np.array(place, float), 0.0)
    return best_pass(gains, RADII, future, stance, 0.4, math.pi / 2, 60), stance


@pytest.mark.parametrize("sign", [-1, 1])
def test_it_drives_to_the_side_that_has_the_gain(sign):
    found, stance = chosen(sign * math.pi / 2)
    assert sign * found.path[1, 1] > 0.5
    for _ in range(found.steps):
        if (action := found.act(stance)) is None:
            break
        way = 0.15 * np.array([math.cos(stance.heading), math.sin(stance.heading)])
        stance = stance._replace(
            place=stance.place + way * {Action.FORWARD: 1, Action.BACKWARD: -1}.get(action, 0),
            heading=stance.heading
            + math.radians({Action.LEFT: 10, Action.RIGHT: -10}.get(action, 0)),
        )
    np.testing.assert_allclose(stance.place, found.path[1], atol=1e-9)


@pytest.mark.parametrize("seed", range(12))
def test_a_pass_keeps_clear_of_the_obstacles_and_the_moving_object(seed):
    random = np.random.default_rng(seed)
    occupied = np.kron(random.random((20, 20)) < 0.06, np.ones((5, 5))) > 0
    occupied[28:56, 44:56] = False
    floor, velocity = FloorMap(occupied, 0.1, (-5, -5)), random.uniform(-0.04, 0.04, 2)
    found, _ = chosen(random.uniform(0, math.tau), floor, velocity)
    strides, turns = (
        round(math.dist(*found.path) / 0.15),
        round(abs(math.degrees(found.heading)) / 10),
    )
    places = np.linspace(*found.path, strides + 1)
    assert floor.is_free(places).all()
    centers = np.outer(turns + np.arange(strides + 1), velocity)
    assert np.linalg.norm(places - centers, axis=1).min() > 0.6


def test_behind_a_wall_there_is_no_pass():
    occupied = np.zeros((100, 100), bool)
    occupied[40] = True
    found, _ = chosen(0, FloorMap(occupied, 0.1, (-5, -5)))
    assert not found
    assert "view of the object" in found.reason

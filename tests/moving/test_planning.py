import numpy as np
import pytest

import poptimal_cuda as po
from benchmarks.moving.exhaustive import least_cost
from benchmarks.moving.simulator import pose_of
from poptimal_cuda import moving

from .. import scenes

AHEAD = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 1], [0, 0, 0, 1]])
RING = moving.ring_views(1, radii=(1.1,), count=9, size=24)


def drifting(steps):
    return np.stack([pose_of((1.53 + 0.04 * i, 2.11), 0.03 * i) for i in range(steps + 1)])


def room(*walls):
    occupied = np.zeros((25, 20), bool)
    for wall in walls:
        occupied[wall] = True
    return moving.FloorMap(occupied, 0.2, robot=moving.Robot(radius=0.15, turn=20))


@pytest.mark.parametrize("seed", range(4))
def test_the_least_cost_is_that_of_a_star_for_each_view_and_time(seed):
    random = np.random.default_rng(seed)
    floor = room(np.s_[12:14, :8], np.s_[random.integers(5, 20), 13:15])
    camera, gains = pose_of((3.91, 0.73), random.uniform(0, 6)) @ AHEAD, random.random(9)
    gains[seed % 2 :: 2] = 0
    costs, future = moving.Costs(*random.uniform(0, 1, 3) * [30, 2, 0.5]), drifting(35)
    plan = moving.synchronize(gains, RING, future, camera, floor, costs=costs)
    assert plan.cost == pytest.approx(
        least_cost(gains.tolist(), RING, future, camera, floor, costs)
    )
    np.testing.assert_allclose(
        plan.camera_pose @ RING.viewmats[plan.view].numpy(), future[plan.time], atol=1e-9
    )
    assert np.abs(plan.path[[0, -1]] - [camera[:2, 3], plan.camera_pose[:2, 3]]).max() <= 0.1 + 1e-9
    assert np.abs(np.diff(plan.path, axis=0)).max() < 0.21
    assert floor.is_free(plan.path).all()


@pytest.mark.parametrize("criterion", ["D", "I", "fisherrf"])
def test_without_other_costs_the_view_is_the_one_of_most_gain(device, criterion):
    gaussians = scenes.random_gaussians(0, 40).to(device)
    views = moving.ring_views(0.1, radii=(1.3,), count=9, size=24)
    seen, camera = po.hessian(gaussians, views[:2]), pose_of((4, 1), 0) @ AHEAD
    plan = moving.plan_view(
        gaussians,
        views,
        seen,
        drifting(60),
        camera,
        room(),
        criterion=criterion,
        costs=moving.Costs(1, 0, 0),
    )
    gains = po.score_views(gaussians, views, seen, criterion=criterion)
    assert (plan.view, plan.gain) == (gains.argmax(), pytest.approx(float(gains.max())))


def test_the_path_goes_round_the_object():
    camera, gains = pose_of((2.9, 2.11), np.pi) @ AHEAD, np.eye(9)[4]
    still, floor = np.tile(pose_of((1.53, 2.11), 0), (61, 1, 1)), room()
    gaps = [
        np.linalg.norm(
            moving.synchronize(gains, RING, still, camera, floor, object_radius=r).path
            - (1.53, 2.11),
            axis=1,
        ).min()
        for r in (0, 0.6)
    ]
    assert gaps[0] < 0.5 < 0.75 <= gaps[1]


@pytest.mark.parametrize(
    ("walls", "gains", "reason"),
    [
        ([np.s_[17]], np.ones(9), "can be reached within 3 steps"),
        ([np.s_[:]], np.ones(9), "can be reached"),
        ([], np.zeros(9), "no view has any gain"),
    ],
)
def test_with_no_view_it_says_why(walls, gains, reason):
    plan = moving.synchronize(gains, RING, drifting(3), pose_of((4.3, 1), 0) @ AHEAD, room(*walls))
    assert not plan
    assert reason in plan.reason


def test_a_hidden_object_and_bad_arguments():
    camera, still = pose_of((4.3, 1), 0) @ AHEAD, np.tile(drifting(0), (61, 1, 1))
    assert (
        "hide" in moving.synchronize(np.eye(9)[0], RING, still, camera, room(np.s_[9, 8:13])).reason
    )
    with pytest.raises(ValueError, match="gains"):
        moving.synchronize(np.full(9, np.nan), RING, still, camera, room())
    with pytest.raises(ValueError, match="object_poses"):
        moving.synchronize(np.ones(9), RING, 2 * still, camera, room())
    with pytest.raises(ValueError, match="1,000,000 cells"):
        moving.FloorMap(np.zeros((2000, 2000), bool), 0.1)

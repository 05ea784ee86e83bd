import math

import numpy as np
import pytest
import torch

from benchmarks.moving.sensor import FAULTS
from benchmarks.moving.simulator import pose_of
from poptimal_cuda.moving import Confidence, se3
from poptimal_cuda.moving.alignment import align
from poptimal_cuda.moving.frames import Frame
from poptimal_cuda.moving.loops import drift_of
from poptimal_cuda.moving.model import Model
from poptimal_cuda.moving.tracking import Tracker
from poptimal_cuda.moving.unseen import UnseenSpace

SPACING, CPU = 0.012, torch.device("cpu")


def shot(world, angle, plain=False):
    """The crate from 1.3 m, once it has turned by that angle."""
    world.object_pose, world.place, world.heading = (
        pose_of((5, 2.5), angle),
        np.array([3.7, 2.5]),
        0,
    )
    rgb, depth, mask, camera = world.observe()
    return Frame(0 * rgb if plain else rgb, depth, mask, world.K, camera, world.floor, SPACING)


def off_the_crate(places):
    return np.abs((np.abs(places - [0, 0, 0.3]) - [0.3, 0.2, 0.3]).max(1))


def test_the_measure_is_exact_on_a_box_and_noise_cannot_win_it(crate):
    random = np.random.default_rng(0)
    assert len(crate.visible) / len(crate.surface) == pytest.approx(1.44 / 1.68, abs=0.02)
    points = crate.visible[:500] * [1.05, 1, 1]
    np.testing.assert_allclose(crate.distances(points), off_the_crate(points), atol=0.004)
    half = crate.quality(crate.visible[crate.visible[:, 0] > 0])
    cloud = crate.quality(random.uniform([-0.4, -0.3, 0], [0.4, 0.3, 0.7], (100_000, 3)))
    assert (half.coverage, half.precision) == (pytest.approx(50, abs=3), 100)
    assert cloud.coverage > half.coverage
    assert cloud.f_score < 20 < 60 < half.f_score


@pytest.mark.parametrize("fault", FAULTS)
def test_a_wrong_first_mask_is_outgrown(trial_of, fault):
    trial = trial_of("tracking only", seed=FAULTS.index(fault), wrong_masks=1e-9)
    assert trial.world.fault == fault
    list(trial.steps(5))
    assert trial.mapper.registered
    assert len(places := trial.points()) > 1000
    assert np.quantile(off_the_crate(places), 0.99) < 0.015


@pytest.mark.parametrize("plain", [False, True])
def test_a_flat_face_is_aligned_with_or_without_a_texture(trial_of, plain):
    world = trial_of().world
    model = Model(shot(world, 0, plain), true := world.object_pose, SPACING, CPU)
    starts = true @ np.stack([pose_of((0.05, 0.06), 0.1), pose_of((-0.04, -0.07), -0.1)])
    found = align(shot(world, 0, plain), model.sample(700), starts, (8, 5, 3, 2, 2, 2), SPACING, 0)
    assert np.abs(found.poses - true).max() < 0.012
    assert (np.linalg.eigvalsh(found.information) > 0).all()


def test_a_side_that_shares_nothing_is_scanned_apart_and_joined_later(trial_of):
    world, tracker = trial_of().world, Tracker(SPACING, CPU, Confidence())
    for angle in np.arange(12) * 0.04:
        tracker.update(shot(world, angle))
    first = tracker.tracks[0]
    to_mesh = np.linalg.inv(world.object_pose) @ first.filter.pose
    for _ in range(20):
        tracker.coast()
    problems = [tracker.update(shot(world, 3.2 - 0.17 * step)) for step in range(18)]
    assert "does not fit" in problems[0]
    assert (problems[-1], len(tracker.tracks)) == (None, 1)
    if tracker.tracks[0] is not first:
        to_mesh = np.linalg.inv(world.object_pose) @ tracker.tracks[0].filter.pose
    places = se3.transform(to_mesh, tracker.tracks[0].model.map.surfels.positions)
    assert np.quantile(off_the_crate(places), 0.95) < 0.015
    assert min((places[:, 0] > 0.29).sum(), (places[:, 0] < -0.29).sum()) > 1000


@pytest.mark.parametrize("drift", [0, 1])
def test_closing_the_loop_takes_drift_out_and_leaves_a_sound_model_alone(trial_of, drift):
    world, model = trial_of(noise=0.003).world, None
    for share in np.arange(16) / 16:
        frame, error = shot(world, share * math.tau), drift * (share - 15 / 32)
        pose = world.object_pose @ pose_of((0.04 * error, 0.02 * error), 0.1 * error)
        if model is None:
            model = Model(frame, pose, SPACING, CPU)
        assert share > 0.8 or not model.is_surrounded
        model.add(frame, pose)
    assert model.is_surrounded
    before, twists = off_the_crate(model.map.surfels.positions).mean(), drift_of(model)
    assert bool(twists) == bool(drift)
    if twists:
        model.correct(twists)
        assert off_the_crate(model.map.surfels.positions).mean() < 0.6 * before


def test_unseen_space_is_behind_the_object_until_that_is_seen(trial_of):
    world = trial_of().world
    model = Model(shot(world, 0), world.object_pose, SPACING, CPU)
    space, eyes = UnseenSpace(model), np.array([[-1.3, 0, 0.9], [0, 1.3, 0.9], [1.3, 0, 0.9]])
    front, side, back = space.new_area(eyes, 0, 1)
    assert 3 * front < min(side, back)
    for angle in np.arange(1, 8) * math.tau / 8:
        model.add(shot(world, angle), world.object_pose)
    assert space.new_area(eyes, 0, 1).max() < back / 3

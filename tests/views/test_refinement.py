"""Moving views to better poses."""

import functools
import math

import numpy as np
import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.scene.synthetic import knot
from poptimal_cuda.views.climbing import climb
from poptimal_cuda.views.gauge import Gauge
from poptimal_cuda.views.miniature import Miniature

from .. import scenes
from ..compare import assert_close
from . import places


@functools.cache
def lone_object():
    gaussians = scenes.random_gaussians(0, 40, 1, scales=(0.05, 0.15))
    cameras = po.Cameras.orbit(6, 4, elevation=10, width=16, height=12, fov=30)
    return gaussians, cameras[2:4], po.hessian(gaussians, cameras[:2])


def pitches(cameras):
    return cameras.viewmats[:, 2, 2].asin().rad2deg()


def test_gains_rise_and_the_rest_is_kept(device):
    gaussians, cameras, seen = lone_object()
    cameras = cameras.replace(viewmats=cameras.viewmats.float()).to(device)
    better = po.refine_views(gaussians.to(device), cameras, seen, radius=1, turn=20, rounds=2)
    before, after = (po.score_views(gaussians, c, seen) for c in (cameras, better))
    assert (after > 1.02 * before).all()
    assert (better.viewmats.dtype, better.viewmats.device) == (torch.float32, device)
    assert (better.names, better.width) == (cameras.names, cameras.width)
    assert torch.equal(better.Ks, cameras.Ks)
    assert (better.centers - cameras.centers).norm(dim=1).max() < 1.0001
    assert (pitches(better) - pitches(cameras)).abs().max() < 20.01
    assert better.viewmats[:, 0, 2].abs().max() < 1e-5  # no roll


@pytest.mark.parametrize(
    "criterion", ["explore", "I", "fisherrf", lambda history, view: view / history]
)
def test_other_criteria_and_a_search_in_smaller_images(criterion):
    gaussians, cameras, _ = lone_object()
    cameras = cameras.scaled(12)
    seen = po.hessian(gaussians, po.Cameras.orbit(2, 4, width=192, height=144, fov=30))
    better = po.refine_views(gaussians, cameras, seen, criterion=criterion, rounds=2)
    gauge = Gauge(gaussians, cameras, seen, criterion=criterion)
    before, after = gauge.gains(cameras), gauge.gains(better)
    assert (after >= before).all()
    assert after.sum() > 1.01 * before.sum()


@pytest.mark.parametrize("criterion", ["D", "explore"])
@pytest.mark.parametrize("place", ["cpu", "cuda"])
def test_a_miniature_ranks_views_as_the_real_scene_does(fake_gpu, place, criterion):
    gaussians, cameras = knot(8000), po.Cameras.sphere(10, 3, width=128, height=96)
    seen = po.hessian(gaussians, cameras[:2])
    options = {"criterion": criterion, "targets": None, "weights": gaussians.means[:, 0] > 0}
    real, rough = (
        kind(gaussians.to(place), cameras, seen, **options).gains(cameras).cpu()
        for kind in (Gauge, Miniature)
    )
    assert np.corrcoef(real, rough)[0, 1] > 0.95


def test_a_robots_limits_hold_in_any_frame():
    gaussians, cameras, _ = lone_object()
    up = torch.tensor([0.0, -0.6, 0.8]).double()
    cameras = po.Cameras.orbit(5, 4, elevation=10, up=up, width=16, height=12, fov=30)
    seen, cameras = po.hessian(gaussians, cameras[:2]), cameras[2:]
    better = po.refine_views(gaussians, cameras, seen, fixed_height=True, pitch=(0, 0))
    assert (better.centers - cameras.centers).norm(dim=1).median() > 0.1
    assert_close(better.centers @ up, cameras.centers @ up, atol=1e-5)
    assert_close(better.viewmats[:, 1, :3], -up.expand(3, 3), atol=1e-5)


def test_a_camera_that_may_only_turn_finds_the_object():
    gaussians, _, seen = lone_object()
    askew = po.Cameras.look_at([[-4, 0, 0]], (0, 1.7, 0), width=16, height=12, fov=30)
    better = po.refine_views(gaussians, askew, seen, radius=0)
    assert_close(better.centers, askew.centers, atol=1e-6)
    assert better.viewmats[0, 2, 0] > math.cos(math.radians(8))
    same = po.refine_views(gaussians, askew, seen, radius=0, turn=0)
    assert torch.equal(same.viewmats, askew.viewmats)


def test_no_camera_crosses_a_wall_to_the_unseen_room_behind_it():
    gaussians, past = places.two_rooms(door=0), places.looking_about([[2, 0, 1.2], [3.5, 0, 1.2]])
    seen, cameras = po.hessian(gaussians, past), places.looking_about([[1, 0, 1.2]])[2:5]
    cheat = po.refine_views(gaussians, cameras, seen, radius=3, allowed=lambda p: p[:, 0] < 9)
    assert cheat.centers[:, 0].min() < 0
    centers = po.refine_views(gaussians, cameras, seen, radius=3, clearance=0.4).centers
    assert (centers != cameras.centers).any()
    assert (centers > torch.tensor([0.2, -1.8, 0.2])).all()
    assert (centers < torch.tensor([4.8, 1.8, 2.4])).all()


def test_a_move_stops_before_what_is_forbidden_even_if_there_is_room_beyond():
    gaussians, cameras, seen = lone_object()

    def allowed(points):
        return (points.norm(dim=1) - 3.5).abs() > 0.2

    better = po.refine_views(gaussians, cameras, seen, radius=2, allowed=allowed)
    assert 3.7 <= better.centers.norm(dim=1).min() < 3.99


def test_the_search_finds_a_smooth_peak_and_spends_most_on_the_best():
    peak, spent = np.array([0.5, -0.3, 0.0, 0.4, 0.2]), np.zeros(9)

    def measure(rows, points):
        np.add.at(spent, rows, 1)
        return 3.0 * rows - ((points - peak) ** 2).sum(1)

    best = climb(9, peak != 0, lambda _, points: points, measure, 8, 1)
    assert np.linalg.norm(best[8] - peak) < 0.2
    assert not best[:, 2].any()
    assert spent[0] == 3 < spent[7] < spent[8]


def test_nothing_to_refine_or_to_see():
    gaussians, cameras, seen = lone_object()
    assert not len(po.refine_views(gaussians, cameras[:0], seen))
    away = scenes.facing_away()
    assert torch.equal(po.refine_views(gaussians, away, seen, rounds=1).viewmats, away.viewmats)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"pitch": (10, -10)}, ValueError, "the lowest and then the highest"),
        ({"pitch": (-100, 0)}, ValueError, "pitch must be from -90 to 90"),
        ({"radius": -1}, ValueError, "radius must be from 0"),
        ({"allowed": True}, TypeError, "allowed must be a function"),
        ({"allowed": lambda points: points > 0}, ValueError, r"allowed must give a mask \[n\]"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        po.refine_views(*lone_object(), **options)

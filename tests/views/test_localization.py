"""Whether a camera could find its pose."""

import functools
import math

import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.views.selection import choose_views

from ..compare import assert_close
from ..raster.test_extremes import moved
from . import places


@functools.cache
def wall():
    """At x = 2: speckled for y under -2, and white elsewhere."""
    means, scales, _ = places.slab((2, -6, -1.2), (2, 6, 1.2), 0.1)
    speckles = torch.rand(len(means), generator=torch.Generator().manual_seed(0))
    shades = torch.where(means[:, 1] < -2, speckles, 0.85)
    eyes = torch.tensor([[0.0, -4, 0], [0, 0, 0], [0, 5.8, 0], [0, -3.5, 0], [9, 0, 0]])
    ahead = eyes + torch.tensor([1.0, 0, 0])
    cameras = po.Cameras.look_at(eyes, ahead, width=32, height=24, fov=60)
    return places.model([(means, scales, shades[:, None].expand(-1, 3))]), cameras


def test_a_blank_wall_its_unmapped_end_and_nothing_at_all_leave_a_pose_open(device):
    gaussians, cameras = wall()
    errors = po.pose_errors(gaussians.to(device), cameras)
    assert errors.position[[0, 3]].max() < 0.02
    assert errors.position[[1, 2]].min() > 0.1
    assert errors.position[4] == errors.rotation[4] == math.inf
    reasons = errors.reasons(0.05)
    assert list(reasons) == [1, 2, 4]
    assert "too little detail" in reasons[2]
    assert "sees nothing" in reasons[4]


def test_level_stripes_leave_a_sideways_move_open():
    means, scales, _ = places.slab((2, 0, -1.2), (2, 0, 1.2), 0.05)
    shades = 0.5 + 0.4 * torch.sin(12 * means[:, 2:]).expand(-1, 3)
    stripes = places.model([(means, scales * torch.tensor([1, 1e4, 2]), shades)])
    errors = po.pose_errors(stripes, wall()[1][1])
    assert errors.direction[0, 0].abs() > 0.99
    assert "mostly sideways, and the limit is 0.05" in errors.reasons(0.05)[0]


def test_errors_follow_the_noise_and_the_unit_but_not_the_resolution():
    gaussians, cameras = wall()[0], wall()[1][[0, 3]]
    usual = po.pose_errors(gaussians, cameras)
    assert_close(po.pose_errors(gaussians, cameras.scaled(40)).position, usual.position, 1e-3)
    other = po.pose_errors(*moved(gaussians, cameras, 100, 0.0), noise=0.1)
    assert_close(other.position, 200 * usual.position, 0.02)
    assert_close(other.rotation, 2 * usual.rotation, 0.02)
    assert (po.pose_errors(gaussians, cameras, depth_weight=4).position < usual.position).all()


@pytest.mark.parametrize("criterion", ["explore", "D"])
def test_selection_passes_over_them(device, criterion):
    gaussians, cameras = wall()
    inputs = gaussians.to(device), cameras, po.hessian(gaussians, cameras[0])
    assert po.select_views(*inputs, criterion=criterion).indices.item() in (1, 2)
    best = po.select_views(*inputs, count=2, criterion=criterion, max_pose_error=0.05)
    assert best.indices.tolist() == [3, 0]


def test_selection_says_why():
    gaussians, cameras = wall()
    inputs = gaussians, cameras, po.hessian(gaussians, cameras[0])
    choice = choose_views(*inputs, count=1, max_pose_error=0.05)
    assert list(choice.lost) == [1, 2, 4]
    assert choice.first_gains[1] == 0
    with pytest.raises(ValueError, match=r"leaves 2 of the 5 .* count is 3.*too little detail"):
        po.select_views(*inputs, count=3, max_pose_error=0.05)
    with pytest.raises(ValueError, match="max_pose_error must be from 0"):
        po.select_views(*inputs, max_pose_error=-1)

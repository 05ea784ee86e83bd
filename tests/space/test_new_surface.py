"""The kernels of the criterion explore, against closed forms and dense sums in float64."""

import math

import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.space.depth import DepthViews
from poptimal_cuda.space.framing import HIDDEN, Framing
from poptimal_cuda.space.new_surface import NewSurface, expected_new_area

from ..compare import assert_close
from .rooms import depth_of, looking

AHEAD = looking((0, 0, 0))


def mapped(device, **options):
    return po.SpaceMap(0.1, max_range=5, **options).add(AHEAD, depth=depth_of(AHEAD).to(device))


def blind(cameras, space, device):
    """Views in which the model shows nothing."""
    depth = torch.full((len(cameras), 9, 12), math.inf, device=device)
    return DepthViews.of(cameras, depth, space.origin)


def test_a_ray_expects_the_integral_of_its_squared_length(device):
    space = mapped(device)
    views = blind(looking((-0.5, 0, 180)), space, device)
    path = NewSurface(space).unknown.path
    r = torch.linspace(0, 5, 5001, dtype=torch.float64)
    integral = torch.trapezoid(r**2 * torch.exp(-r / path) / path, r)
    slants = views.rays().norm(dim=2).cpu()
    expected = 2 * integral * views.pixel_area().cpu()[:, None] / slants**3
    assert_close(expected_new_area(views, space), expected, rtol=0.01)


def test_a_repeat_finds_nothing_and_a_walls_other_side_is_new(device):
    space, behind = mapped(device), looking((5, 0, 180))
    repeat = DepthViews.of(AHEAD, depth_of(AHEAD, 32, 24).to(device), space.origin)
    facing = DepthViews.of(behind, torch.full((1, 24, 32), 2.0, device=device), space.origin)
    facing = facing._replace(depth=-2 / facing.rays()[..., 0].view(1, 24, 32))
    back = float(expected_new_area(facing, space).sum())
    # All of its rays end within 2 m, and most of them at 2 m, where the frame covers 5.9 m^2.
    assert 2 * 5.9 * 0.4 < back < 2 * 5.9
    assert expected_new_area(repeat, space).sum() < 0.02 * back


def test_little_is_expected_beyond_the_places_and_nothing_outside_the_box(device):
    space, cameras = mapped(device), looking((-8, 0, 0), (-8, 0, 180))
    views = blind(cameras, space, device)
    inward, outward = expected_new_area(views, space, cameras + AHEAD).sum(1).tolist()
    assert inward > 5 * outward > 0
    boxed = mapped(device, box=[(-12, -1, 0), (-10, 1, 2)])
    inward, outward = expected_new_area(views, boxed).sum(1).tolist()
    assert inward == 0 < outward


def test_a_pick_claims_all_from_its_copy_and_some_from_a_view_across_it(device):
    space = mapped(device)
    cameras = looking((-1, 0, 180), (-1, 0, 180), (-3, -2, 90), (-1, 9, 90))
    views, new = blind(cameras, space, device).packed(), NewSurface(space)
    finds = new.prospect(views)
    left = new.left_by(views, finds, range(1), views, finds).areas
    _, copy, across, apart = (left.sum(1) / finds.areas.sum(1)).tolist()
    assert copy < 1e-6
    assert 0.6 < across < 0.95
    assert apart == 1


def told_by(views, focals, weights, samples):
    """[C, K], by the formula."""
    views, samples = DepthViews(*(t.double() for t in views)), samples.double()
    points, directions, sharpness = samples.split([3, 3, 1], dim=1)
    is_seen, z, pixels = views.see(points, HIDDEN)
    rays = torch.nn.functional.normalize(points - views.centers[:, None], dim=2)
    side = 0.3 + 0.7 * torch.exp(2 * ((rays * directions).sum(2) - 1))
    detail = (focals[:, None] / z / sharpness.T).clamp(0, 1).sqrt()
    return (side * detail * weights.flatten(1).gather(1, pixels)).where(is_seen, 0)


def test_framing_follows_its_formula(device):
    cameras = looking((0, 0, 0), (-2, 1, 340), (1, -1, 40), (0, 0, 180))
    views = DepthViews.of(cameras, depth_of(cameras, 32, 24), torch.zeros(3))
    focals = torch.tensor([30.0, 30, 15, 30])
    weights = torch.rand(4, 24, 32, generator=torch.Generator().manual_seed(0))
    there = DepthViews(*(part.to(device) for part in views))
    packed = there.packed(focals.to(device), weights.to(device))
    framing = Framing.of_pixels(there, focals.to(device)).after(packed, range(1))
    told = told_by(views, focals, weights, framing.samples.cpu())
    before = 0.1 + told[0]
    expected = (0.1 / before - 0.1 / (before + told)).mean(1)
    rows = torch.tensor([3, 1, 2, 0])
    assert_close(framing.gains(packed, rows.to(device)), expected[rows], rtol=2e-3)
    assert framing.share_told() == pytest.approx((told[0] > 0).double().mean().item(), abs=2e-3)

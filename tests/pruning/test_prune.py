"""Pruning, judged at views that it knows nothing of."""

import functools
import math

import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.pruning import refit
from poptimal_cuda.pruning.targets import Targets
from poptimal_cuda.pruning.viewpoints import Viewpoints, choose_viewpoints
from poptimal_cuda.scene.synthetic import knot, room

from .. import scenes
from ..compare import assert_close

KNOT = knot(600, 1)
CAMERAS, NEW = scenes.sphere(20, 32, 32), scenes.sphere(13, 32, 32)


def psnr_of(pruned, original=KNOT, cameras=NEW, background=(0, 0, 0)):
    settings = po.RenderSettings(background)
    a, b = (po.render(g.to("cpu"), cameras, settings=settings).color for g in (pruned, original))
    return -10 * math.log10((a.clamp(0, 1) - b.clamp(0, 1)).square().mean())


@functools.cache
def quarter():
    return po.prune(KNOT, CAMERAS, keep=0.25, effort=0.57)


def test_fitting_beats_removal_alone_on_any_background():
    removed = po.prune(KNOT, CAMERAS, count=150, effort=0)
    assert len(quarter()) == len(removed) == 150
    assert (removed.means[:, None] == KNOT.means).all(2).any(1).all()
    at_once = KNOT[po.importance(KNOT, CAMERAS).topk(150).indices]
    assert psnr_of(removed) > psnr_of(at_once) + 1
    for background in ((0, 0, 0), (1, 1, 1)):
        how = {"background": background}
        assert psnr_of(quarter(), **how) > psnr_of(removed, **how) + 8


def test_each_back_end_prunes_alike(device):
    gaussians, cameras = knot(64), scenes.sphere(4, 12, 12)
    options = {"count": 40, "effort": 0.06}
    pruned = po.prune(gaussians.to(device), cameras, **options)
    assert (len(pruned), pruned.device) == (40, device)
    removed = gaussians[po.importance(gaussians, cameras).topk(40).indices]
    assert psnr_of(pruned, gaussians, cameras) > psnr_of(removed, gaussians, cameras) + 1


def test_levels_keep_the_psnr_that_is_asked_for_and_little_more():
    calls = []
    levels = po.levels_of_detail(
        KNOT, CAMERAS, psnr=[30, 36], effort=0.43, progress=lambda *at: calls.append(at)
    )
    assert len(levels[0].gaussians) < len(levels[1].gaussians) < 400
    for level, goal in zip(levels, (30, 36), strict=True):
        assert goal <= level.psnr < goal + 1.5
        assert psnr_of(level.gaussians) >= goal - 1
        assert_close(psnr_of(level.gaussians, cameras=level.cameras), level.psnr, atol=0.02)
    assert calls == sorted(set(calls))
    assert calls[-1][0] == calls[-1][1]


def test_little_is_lost_when_only_what_is_hidden_goes():
    hidden = scenes.random_gaussians(0, 100, 1, spread=0.1)
    hidden.logit_opacities[:] = -9
    pruned = po.prune(hidden + KNOT, CAMERAS, count=600, effort=0.28)
    assert psnr_of(pruned) > 55


def test_units_origin_and_memory_change_nothing():
    origin = torch.tensor([4e6, -3e6, 100], dtype=torch.float64)
    moved = KNOT.replace(
        means=100 * KNOT.means.double() + origin, log_scales=KNOT.log_scales + math.log(100)
    )
    similarity = torch.eye(4, dtype=torch.float64) * torch.tensor([100, 100, 100, 1])
    similarity[:3, 3] = origin
    cameras, new = (views.transformed(similarity.numpy()) for views in (CAMERAS, NEW))
    pruned = po.prune(moved, cameras, keep=0.25, effort=0.57, max_memory=1_000_000)
    assert_close(psnr_of(pruned, moved, new), psnr_of(quarter()), atol=0.5)


def test_the_callers_state_is_left_alone():
    gaussians = knot(80).replace(settings=scenes.COLORED)
    gaussians.logit_opacities[:2] = torch.tensor([torch.inf, -torch.inf])
    gaussians.log_scales[2:4, :2] = gaussians.log_scales[3, 2] = -torch.inf
    gaussians.means.requires_grad_()
    before, state = gaussians.detach().clone(), torch.get_rng_state()
    mixed = scenes.sphere(2, 20, 12) + scenes.sphere(1, 9, 15) + scenes.facing_away()
    with torch.inference_mode():
        whole, most = po.levels_of_detail(gaussians, mixed, count=[500, 79], effort=0.06)
    assert torch.equal(torch.get_rng_state(), state)
    assert (whole.psnr, len(most.gaussians)) == (math.inf, 79)
    assert most.psnr > 40
    assert most.gaussians.settings == scenes.COLORED
    for given, old, copy in zip(
        *(g.tensors() for g in (gaussians, before, whole.gaussians)), strict=True
    ):
        assert torch.equal(given, old)
        assert torch.equal(copy, old)
        assert copy.data_ptr() != given.data_ptr()


def test_in_a_place_what_few_views_see_counts_for_more():
    """Twins, of which one batch sees the first from near, and twelve see the second from afar."""
    twins = KNOT[[0, 0]].clone()
    twins.means[1, 0] += 50
    eyes = twins.means[[0] + [1] * 12] + torch.tensor([[0, -2, 0]] + [[0, -4, 0]] * 12)
    cameras = po.Cameras.look_at(eyes, twins.means[[0] + [1] * 12], width=64, height=64)
    targets = Targets(twins, Viewpoints(cameras, cameras, 1, 0.1, 1.0), po.RenderSettings(), None)
    model = refit.surveyed(refit.Model.of(targets.original.scene), targets, lambda: None)
    assert_close(model.rarity, torch.tensor([1, 1 / 12]), rtol=1e-3)
    assert model.best_rows(1, is_place=False).tolist() == [1]
    assert model.best_rows(1, is_place=True).tolist() == [0]


def test_a_sample_of_pixels_has_the_colors_of_the_full_image():
    gaussians, camera = knot(1000), scenes.sphere(1, 3 * 203, 3 * 202)
    targets = Targets(
        gaussians, Viewpoints(camera, camera, 1, 1.0, 0.178), po.RenderSettings(), None
    )
    sample = targets.images(0)
    assert sample.shape == (1, 202, 203, 3)
    full = po.render(gaussians, camera).color
    assert (sample - full[:, 1::3, 1::3]).abs().mean() < 1e-5


def test_views_near_the_cameras_are_new_and_show_the_same():
    views = choose_viewpoints(KNOT, CAMERAS, 0)
    assert torch.cdist(views.check.centers, (CAMERAS + views.fit).centers).min() > 0.01
    assert torch.cdist(CAMERAS.centers, views.fit.centers).amin(1).median() < 0.6
    shown, usual = (po.render(KNOT, c).alpha.mean((1, 2)) for c in (views.fit, CAMERAS))
    assert shown.min() > 0.5 * usual.min()


def test_with_no_cameras_a_room_is_seen_from_inside():
    gaussians = room(4000)
    views = choose_viewpoints(gaussians, None, 0)
    assert (views.fit.centers.abs() < torch.tensor([4, 3, 1.5])).all()
    shows = po.importance(gaussians, views.fit[::2].scaled(0.03)) > 0
    for axis, wall in enumerate((4, 3, 1.5)):
        for side in (-1, 1):
            assert shows[side * gaussians.means[:, axis] > wall - 0.03].double().mean() > 0.8


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "one of keep, count and psnr must be given, got none"),
        ({"keep": 0.5, "psnr": 30}, "got keep and psnr"),
        ({"keep": 20}, "up to 1, got 20 .a number of Gaussians goes in count"),
        ({"keep": 0}, "keep must be a share above 0"),
        ({"keep": [0.5, 0.2]}, "keep must be a number"),
        ({"count": 2.5}, "count must be a whole number"),
        ({"psnr": math.nan}, "psnr must be from 1 to 70"),
        ({"keep": 0.5, "effort": -1}, "effort must be from 0"),
        ({"keep": 0.5, "cameras": scenes.facing_away()}, "none of the cameras sees a Gaussian"),
        ({"keep": 0.5, "cameras": CAMERAS[:0]}, "at least one camera or be None"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        po.prune(KNOT, **{"cameras": CAMERAS, **options})

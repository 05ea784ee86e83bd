"""Criterion I."""

import dataclasses
import math

import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.engine.pipeline import Pipeline

from .. import scenes
from ..compare import assert_close
from ..raster.test_hessians import STRUCTURES
from ..reference.criteria import integrated_gains
from .weighted import DEPTH_WEIGHT, weighted_views


@pytest.mark.parametrize(
    ("name", "groups"),
    [
        ("degree0", None),
        ("degree3", None),
        ("needles", None),
        ("sub_pixel", None),
        ("opaque", None),
        ("off_center", ["means"]),
        ("degree2", ["quats", "logit_opacities", "sh_rest"]),
        ("degree1", ["sh_rest"]),
    ],
)
@pytest.mark.parametrize("structure", STRUCTURES)
def test_gains_match_the_dense_formula(device, structure, name, groups):
    case = scenes.case(name)
    gaussians, cameras, blocks = case.gaussians.to(device), case.cameras, case.blocks
    seen = po.hessian(
        gaussians, cameras[:2], structure=structure, parameters=groups, settings=case.settings
    )
    found = po.score_views(gaussians, cameras[2:], seen, criterion="I")
    expected = integrated_gains(blocks[:2].sum(0), blocks[2:], blocks[2:], structure, groups)
    assert_close(found, expected, rtol=1e-4)
    options = {"regularization": 0.3, "weights": torch.arange(len(gaussians)) % 3}
    found = po.score_views(
        gaussians, cameras[2:], seen, criterion="I", targets=cameras[1:3], **options
    )
    expected = integrated_gains(
        blocks[:2].sum(0), blocks[2:], blocks[1:3], structure, groups, **options
    )
    assert_close(found, expected, rtol=1e-4)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_picks_are_greedy_on_the_dense_formula(device, structure):
    case = scenes.case("degree1")
    gaussians, blocks = case.gaussians.to(device), case.blocks
    best = po.select_keyframes(
        gaussians, case.cameras, count=3, criterion="I", structure=structure, settings=case.settings
    )
    for rank, pick in enumerate(picks := best.indices.tolist()):
        gains = integrated_gains(blocks[picks[:rank]].sum(0), blocks, blocks, structure)
        gains[picks[:rank]] = -1
        assert pick == gains.argmax()
        assert_close(best.gains[rank], gains.max(), rtol=1e-4)


@pytest.mark.parametrize("name", ["inside", "needles", "sub_pixel", "opaque"])
@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("is_cached", [True, False], ids=["cached", "rendered again"])
def test_picks_with_depth_and_pixel_weights(device, monkeypatch, is_cached, structure, name):
    if not is_cached:
        monkeypatch.setattr(Pipeline, "keep_moments", lambda *arguments, **options: None)
    case, (cameras, weights, blocks) = scenes.case(name), weighted_views(name)
    gaussians, making = case.gaussians.to(device), {"structure": structure}
    making |= {"settings": case.settings, "depth_weight": DEPTH_WEIGHT}
    seen = po.hessian(gaussians, cameras[0], pixel_weights=weights[0], **making)
    best = po.select_views(
        gaussians, cameras[1:], seen, count=2, criterion="I", pixel_weights=weights[1:]
    )
    history, views = blocks[0], blocks[1:]
    for rank, pick in enumerate(picks := best.indices.tolist()):
        gains = integrated_gains(history + views[picks[:rank]].sum(0), views, views, structure)
        gains[picks[:rank]] = -1
        assert pick == gains.argmax()
        assert_close(best.gains[rank], gains.max(), rtol=1e-4)


def test_removal_losses_are_gains_given_the_others():
    case = scenes.case("degree1")
    losses = po.removal_losses(case.gaussians, case.cameras, criterion="I", settings=case.settings)
    for view, loss in enumerate(losses):
        others = case.blocks.sum(0) - case.blocks[view]
        assert_close(
            loss, integrated_gains(others, case.blocks, case.blocks, "diagonal")[view], 1e-4
        )


def in_other_units(gaussians, cameras, factor, structure):
    viewmats = cameras.viewmats.clone()
    viewmats[:, :3, 3] *= factor
    cameras = po.Cameras(viewmats, cameras.Ks, cameras.width, cameras.height)
    scene = dataclasses.replace(
        gaussians,
        means=gaussians.means * factor,
        log_scales=gaussians.log_scales + math.log(factor),
    )
    settings = po.RenderSettings((1, 1, 1), near=0.01 * factor)
    seen = po.hessian(scene, cameras[:2], structure=structure, settings=settings)
    return po.select_views(scene, cameras[2:], seen, count=8, criterion="I")


@pytest.mark.parametrize("structure", STRUCTURES)
def test_metres_and_centimetres_give_the_same_picks(structure):
    scene = scenes.random_gaussians(0, 200, 1), scenes.sphere(30)
    metres, centimetres = (in_other_units(*scene, factor, structure) for factor in (1, 100))
    assert metres.indices.equal(centimetres.indices)
    assert_close(metres.gains, centimetres.gains, rtol=1e-3)


@pytest.mark.slow
def test_so_they_do_on_a_real_scene(data):
    gaussians = po.load_gaussians(data / "splats/chair_partial.ply")
    cameras = po.load_cameras(data / "captures/chair/transforms_train.json").scaled(0.5)
    picks = [
        in_other_units(gaussians, cameras, f, "diagonal").indices.tolist() for f in (1, 100, 1e-3)
    ]
    assert picks[0] == picks[1] == picks[2]


def test_with_targets_a_gain_does_not_depend_on_the_other_candidates():
    gaussians, cameras = scenes.random_gaussians(0, 50), scenes.sphere(6)
    options = {"seen": po.hessian(gaussians, cameras[:1]), "criterion": "I", "targets": cameras}
    alone = torch.cat([po.score_views(gaussians, camera, **options) for camera in cameras])
    assert_close(alone, po.score_views(gaussians, cameras, **options), rtol=1e-6)
    for change in ({"criterion": "D"}, {"targets": cameras[:0]}):
        with pytest.raises(ValueError, match="targets must be"):
            po.score_views(gaussians, cameras, **options | change)


def test_picks_explore_by_default_and_scores_are_d():
    gaussians, cameras = scenes.random_gaussians(0, 50), scenes.sphere(6)
    inputs = (gaussians, cameras, po.hessian(gaussians, cameras[:1]))
    assert po.select_views(*inputs).gains[0] == po.score_views(*inputs, criterion="explore").max()
    assert po.score_views(*inputs).equal(po.score_views(*inputs, criterion="D"))


def test_cameras_that_see_nothing_have_no_gain(device):
    gaussians = scenes.random_gaussians(0, 20).to(device)
    away = po.Cameras.look_at(torch.tensor([[9.0, 0, 0]]), (20, 0, 0), width=16, height=16)
    seen = po.hessian(gaussians, scenes.sphere(2))
    assert po.score_views(gaussians, away, seen, criterion="I").tolist() == [0]
    assert po.score_views(gaussians, away[:0], seen, criterion="I").shape == (0,)
    with pytest.raises(ValueError, match="none of them sees"):
        po.select_views(gaussians, away, seen, criterion="I")
    with pytest.raises(ValueError, match="scores only views"):
        po.uncertainty(seen, criterion="I")

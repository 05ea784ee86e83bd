"""Weights on pixels, on depth and on Gaussians, costs, and pixel variance."""

import functools
import math

import pytest
import torch

import poptimal_cuda as po

from .. import scenes
from ..compare import assert_blocks_close, assert_close, dense
from ..raster.test_gradients import noise
from ..raster.test_hessians import STRUCTURES
from ..reference import criteria, renderer
from .test_scoring import REGULARIZATIONS, tolerance_for
from .weighted import DEPTH_WEIGHT, weighted_views


@pytest.mark.parametrize("name", ["degree0", "inside"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_pixel_and_depth_weights(device, structure, name):
    case, (cameras, weights, blocks) = scenes.case(name), weighted_views(name)
    gaussians, blocks = case.gaussians.to(device), criteria.restrict(blocks, structure)
    seen = po.hessian(
        gaussians,
        cameras[:2],
        structure=structure,
        settings=case.settings,
        pixel_weights=weights[:2],
        depth_weight=DEPTH_WEIGHT,
    )
    assert_blocks_close(dense(seen), blocks[:2].sum(0), 1e-4)
    for regularization in REGULARIZATIONS:
        for criterion in ("D", "T", "A", "fisherrf", 2):
            gains = po.score_views(
                gaussians,
                cameras[2:],
                seen,
                criterion=criterion,
                regularization=regularization,
                pixel_weights=weights[2:],
            )
            assert_close(
                gains,
                criteria.gains(blocks[:2].sum(0), blocks[2:], criterion, regularization),
                rtol=tolerance_for(structure, regularization),
            )


def test_one_mask_serves_all_cameras(device):
    gaussians, cameras, mask = (
        scenes.random_gaussians(0, 30).to(device),
        scenes.sphere(3),
        noise(0, 21, 26) > 0.5,
    )
    inside, outside = (po.hessian(gaussians, cameras, pixel_weights=m) for m in (mask, ~mask))
    assert_blocks_close(dense(inside + outside), dense(po.hessian(gaussians, cameras)), 1e-5)


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("criterion", ["D", "T", "A", "fisherrf", 2, -math.inf])
def test_a_weight_counts_a_gaussian_that_many_times(device, structure, criterion):
    case = scenes.case("degree1")
    gaussians, weights = case.gaussians.to(device), torch.arange(len(case.gaussians)) % 3
    blocks = criteria.restrict(case.blocks, structure).repeat_interleave(weights, dim=1)
    seen = po.hessian(gaussians, case.cameras[0], structure=structure, settings=case.settings)
    options = {"criterion": criterion, "regularization": 0.1, "weights": weights}
    best = po.select_views(gaussians, case.cameras[1:], seen, count=2, **options)
    picks, gains = criteria.greedy(blocks[0], blocks[1:], 2, criterion, 0.1)
    assert best.indices.tolist() == picks
    assert_close(best.gains, gains, rtol=1e-4)
    if criterion != "fisherrf":
        expected = criteria.log_uncertainty(
            criteria.log_variances(blocks[0], 0.1).flatten(), criterion
        )
        assert_close(po.uncertainty(seen, **options), expected.exp(), rtol=1e-4)


def test_a_box_makes_its_object_the_target():
    gaussians = scenes.random_gaussians(0, 60, scales=(0.03, 0.1), spread=0.3)
    gaussians.means[:10, 0] += 10
    cameras = po.Cameras.join(
        po.Cameras.orbit(1, 2, center=(x, 0, 0), width=30, height=30) for x in (0, 10)
    )
    target = gaussians.in_box((9, -1, -1), (11, 1, 1))
    assert target.sum() == 10
    assert po.select_keyframes(gaussians, cameras, count=1).indices.tolist() == [0]
    assert po.select_keyframes(gaussians, cameras, count=1, weights=target).indices.tolist() == [1]


def test_costs_rank_by_gain_for_each_unit():
    gaussians, cameras = scenes.random_gaussians(0, 40), scenes.sphere(8)
    seen, costs = po.hessian(gaussians, cameras[0]), 0.1 + noise(0, 8)
    gains = po.score_views(gaussians, cameras, seen)
    assert_close(po.score_views(gaussians, cameras, seen, costs=costs), gains / costs, rtol=1e-12)
    best = po.select_views(gaussians, cameras, seen, count=2, criterion="D", costs=costs)
    assert best.indices[0] == (gains / costs).argmax() != gains.argmax()
    assert best.gains[0] == gains[best.indices[0]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": torch.zeros(5)}, "only zeros"),
        ({"weights": torch.ones(4)}, r"weights must have shape \[5\]"),
        ({"weights": [1, 1, -1, 1, 1]}, r"weights\[2\] must be from 0"),
        ({"costs": [1, 0]}, r"costs\[1\] must be finite and above 0"),
        ({"pixel_weights": torch.ones(2, 26, 21)}, r"pixel_weights must have shape \[2, 21, 26\]"),
        ({"pixel_weights": torch.full((21, 26), math.nan)}, r"pixel_weights\[0\] must be from 0"),
    ],
)
def test_bad_weights(options, message):
    gaussians, cameras = scenes.random_gaussians(0, 5), scenes.sphere(2)
    with pytest.raises(ValueError, match=message):
        po.score_views(gaussians, cameras, po.hessian(gaussians, cameras), **options)


@functools.cache
def color_jacobian(name, index):
    case = scenes.case(name)
    return renderer.jacobian(case.gaussians, case.cameras[index], case.settings)[:, :3]


@pytest.mark.parametrize(
    ("name", "groups"),
    [("degree3", None), ("sub_pixel", None), ("needles", None), ("opaque", ["means", "sh_rest"])],
)
@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("regularization", [0.1, 1e-6])
@pytest.mark.parametrize("index", [1, 2], ids=["seen", "new"])
def test_variance_matches_float64(device, index, regularization, structure, name, groups):
    """From a view in the history nearly all of Sigma must cancel, which is the harder case."""
    # Here H + lambda I has a condition number of 7e11, so its float32 factor keeps under 3 digits.
    is_worst = (name, structure, regularization, index) == ("needles", "block", 1e-6, 1)
    case = scenes.case(name)
    gaussians, history = (
        case.gaussians.to(device),
        criteria.restrict(case.blocks[:2].sum(0), structure, groups),
    )
    seen = po.hessian(
        gaussians, case.cameras[:2], structure=structure, parameters=groups, settings=case.settings
    )
    J = color_jacobian(name, index)
    J = J[..., renderer.columns(groups, J.shape[-1])]
    sigma = torch.linalg.inv(history + regularization * torch.eye(J.shape[-1]).double())
    images = po.render_variance(gaussians, case.cameras[1:3], seen, regularization=regularization)
    expected = (J @ sigma[:, None] * J).sum((0, 1, 3))
    assert_close(images[index - 1].flatten(), expected, rtol=1e-2 if is_worst else 2e-3)

"""`importance` against really removing each Gaussian."""

import dataclasses
import functools

import pytest
import torch

import poptimal_cuda as po

from .. import scenes
from ..compare import assert_close
from ..reference import renderer


def removal_errors(gaussians, cameras, settings, weights=1):
    def images(rows):
        views = renderer.render(gaussians[rows], cameras, settings)
        return torch.stack([view.color for view in views])

    rows = torch.arange(len(gaussians))
    whole = images(rows)
    return torch.stack(
        [((images(rows != i) - whole).square().sum(3) * weights).sum() for i in rows]
    )


@functools.cache
def removal_case(antialiased):
    settings = dataclasses.replace(scenes.COLORED, antialiased=antialiased)
    case = scenes.Case(scenes.random_gaussians(0, 12, 1), scenes.sphere(2), settings)
    weights = torch.rand(21, 26, generator=torch.Generator().manual_seed(0))
    return case, weights, removal_errors(case.gaussians, case.cameras, settings, weights)


@pytest.mark.parametrize("antialiased", [False, True])
def test_it_is_the_error_of_removing_one(device, antialiased):
    case, weights, expected = removal_case(antialiased)
    found = po.importance(
        case.gaussians.to(device), case.cameras, settings=case.settings, pixel_weights=weights
    )
    assert_close(found, expected, 1e-4)


@pytest.mark.parametrize("logit", [6, 30, torch.inf])
def test_an_opaque_gaussian_counts_in_full(logit):
    """It fills the frame at the cap on alpha, where the Hessian itself is zero."""
    gaussians, cameras = scenes.random_gaussians(1, 2, logits=(-2, -1)), scenes.sphere(2)
    gaussians.logit_opacities[0], gaussians.log_scales[0] = logit, 3
    expected = removal_errors(gaussians, cameras, scenes.COLORED)
    assert_close(po.importance(gaussians, cameras, settings=scenes.COLORED), expected, 0.021)


def test_what_does_not_show_has_none():
    gaussians = scenes.random_gaussians(2, 4)
    gaussians.logit_opacities[1] = -torch.inf
    assert (po.importance(gaussians, scenes.sphere(2)) > 0).tolist() == [True, False, True, True]
    assert po.importance(gaussians, scenes.facing_away()).tolist() == [0] * 4

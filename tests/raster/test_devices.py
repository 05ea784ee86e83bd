"""Inputs on other devices than the Gaussians', and torch's deterministic mode."""

import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.scene.synthetic import around, knot

from .. import scenes
from ..compare import assert_close, assert_near_largest

pytestmark = pytest.mark.gpu


def test_screen_points_on_the_cpu_get_their_gradient():
    gaussians, cameras = scenes.random_gaussians(0, 20), scenes.sphere(2)
    points = [torch.zeros(2, 20, 2, requires_grad=True) for _ in "ab"]
    for device, given in zip(("cpu", "cuda"), points, strict=True):
        po.render(gaussians.to(device), cameras, screen_points=given).color.sum().backward()
    assert points[0].grad.any()
    assert_near_largest(points[1].grad, points[0].grad, 1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_a_whole_job_runs_in_deterministic_mode(deterministic, tmp_path, dtype):
    def gains(device):
        gaussians = po.Gaussians(*(tensor.to(device, dtype) for tensor in knot(300).tensors()))
        cameras = around(gaussians, 4, (24, 24)).to(device)
        po.hessian(gaussians, cameras).save(tmp_path / "seen")
        seen = po.Hessian.load(tmp_path / "seen")
        alone = po.propose_views(gaussians, count=3).scaled(0.03)
        more = po.propose_views(gaussians, cameras, count=3)
        return po.select_views(gaussians, alone + more, seen)

    assert_close(gains("cuda").gains, gains("cpu").gains, rtol=1e-2)

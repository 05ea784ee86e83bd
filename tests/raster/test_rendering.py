import dataclasses

import pytest
import torch

import poptimal_cuda as po

from .. import scenes
from ..compare import assert_close


@pytest.mark.parametrize("name", scenes.BUILDERS)
def test_images_match_float64(device, name):
    case = scenes.case(name)
    for camera, expected in zip(case.cameras, case.views, strict=True):
        images = po.render(case.gaussians.to(device), camera, settings=case.settings)
        assert images.color.device == device
        assert_close(images.color[0], expected.color, atol=2e-5)
        assert_close(images.alpha[0], expected.alpha, atol=2e-5)
        assert_close(images.depth[0], expected.depth, atol=1e-4)


def test_a_batch_is_its_views_one_by_one(device):
    gaussians, cameras = scenes.random_gaussians(0, 50, 1).to(device), scenes.sphere(35, 19, 35)
    together = po.render(gaussians, cameras)
    for index in (0, 17, 31, 32, 34):
        for batched, alone in zip(together, po.render(gaussians, cameras[index]), strict=True):
            assert torch.equal(batched[index], alone[0])


def test_equal_depths_blend_in_index_order(device):
    count = 70  # enough for a radix sort
    colors = torch.zeros(count, 3)
    colors[0, 0], colors[1:, 2] = 1, 1
    quats = torch.tensor([1.0, 0, 0, 0]).repeat(count, 1)
    gaussians = po.Gaussians.from_activated(
        torch.zeros(count, 3), torch.full((count,), 1e3), quats, torch.full((count,), 0.75), colors
    )
    pixel = po.render(gaussians.to(device), scenes.sphere(1)).color[0, 10, 10]
    assert_close(pixel, [0.75, 0, 0.25], atol=3e-4)


def test_settings_come_from_the_call_and_then_from_the_gaussians():
    nothing = dataclasses.replace(scenes.random_gaussians(0, 0), settings=scenes.COLORED)
    camera, green = scenes.sphere(1), po.RenderSettings(background=(0, 1, 0))
    assert_close(po.render(nothing, camera).color[0, 0, 0], scenes.COLORED.background, atol=1e-7)
    assert po.render(nothing, camera, settings=green).color[0, 0, 0].tolist() == [0, 1, 0]


def test_mixed_sizes_are_refused():
    with pytest.raises(ValueError, match=r"one size.*\(8, 8\) and \(9, 8\)"):
        po.render(scenes.random_gaussians(0, 3), scenes.sphere(1, 8, 8) + scenes.sphere(1, 9, 8))

"""No unit is guessed."""

import numpy as np
import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.util.units import as_depths, as_images, check_depth_scale

from .. import scenes
from ..compare import assert_close


def test_images_are_bytes_or_have_one_as_white(device):
    levels = np.arange(240, dtype=np.uint8).reshape(1, 8, 10, 3)
    for given in (levels, torch.from_numpy(levels).to(device), levels / 255):
        assert_close(
            as_images("images", given, device, 1, 8, 10, 3),
            torch.tensor(levels / 255).float(),
            atol=1e-7,
        )
    for given in (levels.astype(np.float32), levels.astype(np.int64), levels / 8):
        with pytest.raises(ValueError, match="divide them by 255"):
            as_images("images", given, device, 1, 8, 10, 3)
    with pytest.raises(ValueError, match=r"images\[0\] must be finite"):
        as_images("images", levels * np.nan, device, 1, 8, 10, 3)


def test_depth_in_another_unit_is_refused(device):
    for given in (np.ones((2, 2), np.uint16), torch.ones(2, 2, dtype=torch.int32)):
        with pytest.raises(TypeError, match="millimetres"):
            as_depths("depth", given, 2, 2)
    depth = torch.tensor([0, torch.nan, torch.inf, -1, 0.4, 2, 9], device=device)
    for expected in (2.0, torch.full_like(depth, 2)):
        check_depth_scale("depth", depth, expected, "the model's")
        check_depth_scale("depth", 0 * depth, expected, "the model's")
        with pytest.raises(ValueError, match="30 times the model's: if it is in millimetres"):
            check_depth_scale("depth", 1000 * depth, expected, "the model's")
        with pytest.raises(ValueError, match="units of the poses"):
            check_depth_scale("depth", depth / 1000, expected, "the model's")


@pytest.mark.parametrize("scale", [1e-3, 0.1])
def test_a_tiny_scene_is_seen_as_a_large_one_is(device, scale):
    g, cameras = scenes.random_gaussians(0, 60, 1).to(device), scenes.sphere(9)
    tiny = g.replace(means=g.means * scale, log_scales=g.log_scales + np.log(scale))
    near = cameras.transformed(np.diag([scale, scale, scale, 1]))
    white = po.RenderSettings((1, 1, 1))
    images = [po.render(*pair, settings=white).color for pair in ((g, cameras), (tiny, near))]
    assert (images[0] - images[1]).abs().mean() < 1e-5
    picks = [po.select_keyframes(*pair, count=3).indices for pair in ((g, cameras), (tiny, near))]
    assert torch.equal(*picks)

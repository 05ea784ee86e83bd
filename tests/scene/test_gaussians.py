import pytest
import torch

import poptimal_cuda as po

from .. import scenes
from ..compare import assert_close


def fields(**changes):
    return {**vars(scenes.random_gaussians(0, 4, 1)), **changes}


def test_tensors_are_kept_and_arrays_are_taken():
    given = fields()
    assert po.Gaussians(**given).means is given["means"]
    assert torch.equal(po.Gaussians(**fields(sh=given["sh"].numpy())).sh, given["sh"])


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"means": torch.zeros(4, 2)}, ValueError, r"means must have shape \[N, 3\], got \[4, 2\]"),
        ({"quats": torch.zeros(5, 4)}, ValueError, r"quats must have shape \[4, 4\], got \[5, 4\]"),
        ({"logit_opacities": torch.zeros(4, 1)}, ValueError, r"shape \[4\], got \[4, 1\]"),
        ({"sh": torch.zeros(4, 25, 3)}, ValueError, "1, 4, 9 or 16 coefficients.*got 25"),
        ({"sh": torch.zeros(4, 3, 4)}, ValueError, r"sh must have shape \[4, K, 3\]"),
        ({"means": torch.zeros(4, 3, dtype=torch.int32)}, TypeError, "floating-point.*int32"),
        ({"means": "scene.ply"}, TypeError, "means must be an array of numbers"),
        ({"sh": torch.zeros(4, 1, 3, device="meta")}, ValueError, "sh must be on cpu.*meta"),
    ],
)
def test_bad_fields(changes, error, message):
    with pytest.raises(error, match=message):
        po.Gaussians(**fields(**changes))


def test_activated_values_give_the_same_gaussians():
    g = scenes.random_gaussians(0, 4, 1)
    again = po.Gaussians.from_activated(
        g.means, g.log_scales.exp(), g.quats, g.logit_opacities.sigmoid()[:, None], g.sh
    )
    for mine, theirs in zip(again.tensors(), g.tensors(), strict=True):
        assert_close(mine, theirs, atol=1e-5)


def test_a_tied_scale_and_plain_rgb():
    gaussians = po.Gaussians.from_activated(
        [[0, 0, 0]], [100], [[1, 0, 0, 0]], [0.5], [[0.2, 0.4, 0.8]]
    )
    assert gaussians.log_scales.shape == (1, 3)
    assert_close(
        po.render(gaussians, scenes.sphere(1)).color[0, 10, 13], [0.1, 0.2, 0.4], atol=1e-5
    )
    with pytest.raises(ValueError, match=r"opacities\[0\] must be from 0 to 1, got 2"):
        po.Gaussians.from_activated([[0, 0, 0]], [1], [[1, 0, 0, 0]], [2], [[0, 0, 0]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"background": (255, 255, 255)}, "background must be from 0 to 1, got 255"),
        ({"background": (1, 1)}, r"background must have shape \[3\]"),
        ({"near": 0}, "near must be"),
        ({"max_alpha": 1}, "max_alpha must be"),
    ],
)
def test_bad_settings(options, message):
    with pytest.raises(ValueError, match=message):
        po.RenderSettings(**options)

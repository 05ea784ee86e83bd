"""The screen-space blur, as a run-time setting."""

import pytest

import poptimal_cuda as po

from .. import scenes
from ..compare import assert_blocks_close, assert_near_largest, dense
from ..reference import renderer


@pytest.mark.parametrize(("blur", "antialiased"), [(0.1, True), (1e-4, False), (2.0, True)])
def test_images_and_hessians_match_float64(device, blur, antialiased):
    gaussians = scenes.random_gaussians(5, 16, 1, scales=(0.02, 0.4), logits=(-1, 3))
    camera = scenes.sphere(1, 20, 16)
    settings = po.RenderSettings(antialiased=antialiased, blur=blur)
    (view,) = renderer.render(gaussians, camera, settings)
    there = gaussians.to(device)
    assert_near_largest(po.render(there, camera, settings=settings).color[0], view.color, 1e-4)
    result = po.hessian(there, camera, structure="block", settings=settings)
    assert_blocks_close(dense(result), renderer.view_blocks(gaussians, camera, settings)[0], 1e-4)


def test_it_is_stored_and_checked(tmp_path):
    gaussians, cameras = scenes.random_gaussians(5, 4), scenes.sphere(1)
    po.hessian(gaussians, cameras, settings=po.RenderSettings(blur=0.1)).save(tmp_path / "h")
    seen = po.Hessian.load(tmp_path / "h")
    with pytest.raises(ValueError, match=r"blur 0\.3 and 0\.1"):
        po.score_views(gaussians, cameras, seen, settings=po.RenderSettings())
    with pytest.raises(ValueError, match=r"blur must be from 0\.0001 to 100, got 0"):
        po.RenderSettings(blur=0)

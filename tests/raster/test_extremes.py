"""Inputs at the edges, on every back end."""

import math

import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.fisherrf import modified_render, stand_ins

from .. import scenes
from ..compare import assert_blocks_close, assert_close, dense
from ..reference import renderer
from .test_hessians import STRUCTURES


@pytest.mark.parametrize("structure", STRUCTURES)
def test_nothing_to_see_gives_zeros(device, structure):
    some, none = (
        scenes.random_gaussians(0, 5, 1).to(device),
        scenes.random_gaussians(0, 0).to(device),
    )
    for gaussians, cameras in (
        (none, scenes.sphere(2)),
        (some, scenes.sphere(0)),
        (some, scenes.facing_away()),
    ):
        seen = po.hessian(gaussians, cameras, structure=structure)
        assert len(seen.blocks()) == len(seen.diagonal()) == len(gaussians)
        assert not seen.blocks().any()
        for criterion in ("D", "T", "A", "E", "fisherrf", 2):
            gains = po.score_views(gaussians, cameras, seen, criterion=criterion)
            assert gains.tolist() == [0] * len(cameras)
        images = po.render(gaussians, cameras)
        assert len(images.color) == len(cameras)
        assert not any(image.any() for image in images)


@pytest.mark.parametrize("size", [(1, 1), (1, 40), (33, 17)])
def test_one_gaussian(device, size):
    case = scenes.Case(
        scenes.random_gaussians(2, 1, 3, spread=0.1, logits=(1, 2)), scenes.sphere(2, *size)
    )
    result = po.hessian(
        case.gaussians.to(device), case.cameras, structure="block", settings=case.settings
    )
    assert_blocks_close(dense(result), case.blocks.sum(0), 1e-4)


def test_opacities_at_the_limits(device):
    gaussians, cameras = scenes.random_gaussians(4, 8, 1), scenes.sphere(2)
    gaussians.logit_opacities[:6] = torch.tensor([0, 1, 0.001, 1 / 255, 0, 1]).logit()
    gaussians.logit_opacities[4:6] = torch.tensor([-200, 200])
    result = po.hessian(gaussians.to(device), cameras, structure="block", settings=scenes.COLORED)
    assert_blocks_close(
        dense(result), renderer.view_blocks(gaussians, cameras, scenes.COLORED).sum(0), 1e-4
    )
    assert result.diagonal().any(1).tolist()[:6] == [False, True, False, False, False, True]


@pytest.mark.parametrize(
    "scales", [(1e-8, 1e-8, 10), (0, 0, 0), (0, 0.3, 0.3), (7e10, 7e10, 7e10), (1e6, 1e-9, 0.1)]
)
@pytest.mark.parametrize("antialiased", [False, True])
def test_extreme_shapes_stay_finite(device, scales, antialiased):
    gaussians = scenes.random_gaussians(5, 12, 1)
    gaussians.log_scales[:6] = torch.tensor(scales).log()
    gaussians.means[0] = torch.tensor([5, 0, 0.05])
    gaussians.means[1] = torch.tensor([0, 0, 0])  # at the first camera's center
    gaussians.means[2] = torch.tensor([9e14, 9e14, 0.011])
    wide = scenes.sphere(3, fov=150)
    wide.viewmats[0] = torch.eye(4)
    gaussians, settings = gaussians.to(device), po.RenderSettings(antialiased=antialiased)
    assert po.render(gaussians, wide, settings=settings).color.isfinite().all()
    for structure in STRUCTURES:
        seen = po.hessian(gaussians, wide, structure=structure, settings=settings)
        assert seen.blocks().isfinite().all()
        assert seen.diagonal().min() >= 0
        assert po.score_views(gaussians, wide, seen).min() > 0


def moved(gaussians, cameras, scale, shift):
    viewmats = cameras.viewmats.clone()
    viewmats[:, :3, 3] = (
        scale * viewmats[:, :3, 3] - viewmats[:, :3, :3] @ torch.full((3,), shift).double()
    )
    g = gaussians
    return (
        po.Gaussians(
            scale * g.means + shift,
            g.log_scales + math.log(scale),
            g.quats,
            g.logit_opacities,
            g.sh,
        ),
        po.Cameras(viewmats, cameras.Ks, cameras.width, cameras.height),
    )


def test_a_tiny_scene_is_seen_in_full(device):
    case = scenes.case("degree1")
    gaussians, cameras = moved(case.gaussians, case.cameras, 0.02, 0.0)
    colors = po.render(gaussians.to(device), cameras, settings=case.settings).color
    assert_close(colors, torch.stack([view.color for view in case.views]), atol=2e-5)


@pytest.mark.parametrize(("dtype", "shift"), [(torch.float32, 1e4), (torch.float64, 5e6)])
def test_a_distant_scene_loses_nothing(device, dtype, shift):
    near, cameras = scenes.random_gaussians(6, 40, 1), scenes.sphere(6)
    near.means = ((1024 * near.means).round() / 1024).to(dtype)  # so that the shift is exact
    far, far_cameras = moved(near, cameras, 1, shift)
    gains = [
        po.score_views(g.to(device), c[2:], po.hessian(g.to(device), c[:2]))
        for g, c in ((near, cameras), (far, far_cameras))
    ]
    assert_close(gains[1], gains[0], rtol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float64, torch.float16, torch.bfloat16])
def test_any_dtype_and_any_strides(device, dtype):
    table = renderer.flatten(scenes.random_gaussians(7, 30, 1)).to(device, dtype)

    def gaussians(t):
        return po.Gaussians(
            t[:, :3], t[:, 3:6], t[:, 6:10], t[:, 10], t[:, 11:].unflatten(1, (4, 3))
        )

    cameras = scenes.sphere(2)
    expected = po.hessian(gaussians(table.float()), cameras)
    assert_blocks_close(dense(po.hessian(gaussians(table), cameras)), dense(expected), 1e-4)


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.no_grad, torch.inference_mode])
def test_the_callers_state_is_left_alone(device, mode):
    gaussians, cameras = scenes.random_gaussians(8, 20, 1).to(device), scenes.sphere(3)
    tensors = [*gaussians.tensors(), cameras.viewmats, cameras.Ks]
    copies = [tensor.requires_grad_().detach().clone() for tensor in tensors]
    random_state = torch.get_rng_state()
    with mode():
        seen = po.hessian(gaussians, cameras[0], structure="block")
        inside = po.select_views(gaussians, cameras, seen, count=2)
    outside = po.select_views(gaussians, cameras, seen, count=2)
    assert inside.indices.tolist() == outside.indices.tolist()
    assert all(torch.equal(t, c) and t.grad is None for t, c in zip(tensors, copies, strict=True))
    assert torch.equal(torch.get_rng_state(), random_state)
    assert torch.tensor(1e-40).mul(1).item() > 0, "denormals are still being flushed"


def test_the_default_dtype_changes_nothing():
    gaussians, cameras = scenes.random_gaussians(8, 20, 1), scenes.sphere(3)

    def gains():
        histories = [po.hessian(gaussians, cameras[0], structure=name) for name in STRUCTURES]
        return torch.cat(
            [
                po.score_views(gaussians, cameras, seen, criterion=c)
                for seen in histories
                for c in "TAE"
            ]
        )

    expected = gains()
    torch.set_default_dtype(torch.float64)
    try:
        assert torch.equal(gains(), expected)
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize(
    ("field", "value"),
    [
        *((field, math.nan) for field in ("means", "log_scales", "quats", "logit_opacities", "sh")),
        ("means", -math.inf),
        ("log_scales", math.inf),
        ("log_scales", 100),
        ("quats", 0),
        ("sh", math.inf),
    ],
)
def test_bad_values_are_named(device, field, value):
    gaussians, cameras = scenes.random_gaussians(9, 300, 1).to(device), scenes.sphere(1)
    seen = po.hessian(gaussians, cameras)
    getattr(gaussians, field)[[123, 200]] = value  # as a step of training might
    for call in (po.render, po.hessian, lambda *inputs: po.score_views(*inputs, seen)):
        with pytest.raises(ValueError, match=rf"^{field}\[123\] must"):
            call(gaussians, cameras)


def test_what_does_not_go_together_is_refused(device):
    ten, twelve = (scenes.random_gaussians(0, count).to(device) for count in (10, 12))
    cameras = scenes.sphere(3)
    seen = po.hessian(ten, cameras)
    with pytest.raises(ValueError, match=r"Hessian of 10 Gaussians .* has 12"):
        po.score_views(twelve, cameras, seen)
    with pytest.raises(ValueError, match="structure diagonal and block2"):
        seen + po.hessian(ten, cameras, structure="block2")
    with pytest.raises(ValueError, match="at most the 3 candidates, got 4"):
        po.select_views(ten, cameras, seen, count=4)
    cameras.Ks[2, 1, 1] = 0
    with pytest.raises(ValueError, match=r"Ks\[2\] must have positive focal"):
        po.score_views(ten, cameras, seen)
    cameras.viewmats[1, :3] *= 1.1
    with pytest.raises(ValueError, match=r"viewmats\[1\] must be rigid"):
        po.score_views(ten, cameras, seen)


@pytest.mark.parametrize("form", ["shs", "scales"])
def test_bad_values_are_found_in_every_row_of_the_drop_in(device, form):
    gaussians, camera = scenes.random_gaussians(9, 70, 1).to(device), scenes.sphere(1)
    for row in (0, 31, 32, 69):
        model = stand_ins.Model(gaussians)
        (model._features_rest if form == "shs" else model._scaling).data[row].view(-1)[-1] = (
            math.nan
        )
        with pytest.raises(ValueError, match=rf"^{form}\[{row}\] must be finite"):
            modified_render(stand_ins.camera_of(camera, device), model, None, torch.zeros(3))

"""The ordinary backward pass, and the fused one."""

import functools

import pytest
import torch

import poptimal_cuda as po

from .. import scenes
from ..compare import assert_blocks_close, assert_close, assert_near_largest, dense
from ..reference import renderer
from ..reference.criteria import restrict
from .test_hessians import STRUCTURES

GROUPS = [slice(0, 3), slice(3, 6), slice(6, 10), slice(10, 11), slice(11, None)]


def noise(seed, *shape):
    return torch.rand(*shape, generator=torch.Generator().manual_seed(seed))


def leaves(gaussians, device):
    return po.Gaussians(
        *(t.detach().clone().to(device).requires_grad_() for t in gaussians.tensors())
    )


@pytest.mark.parametrize("name", [name for name in scenes.BUILDERS if name != "off_center"])
def test_autograd_matches_float64(device, name):
    case = scenes.case(name)
    cameras, gaussians = case.cameras[:3], leaves(case.gaussians, device)
    points = torch.zeros(3, len(gaussians), 2, device=device, requires_grad=True)
    images = po.render(gaussians, cameras, settings=case.settings, screen_points=points)
    upstream = [noise(i, *image.shape) - 0.3 for i, image in enumerate(images)]
    torch.autograd.backward(images, [u.to(device) for u in upstream])

    theta = renderer.flatten(case.gaussians).requires_grad_()
    shifts = torch.zeros(3, len(theta), 2).double().requires_grad_()
    for i, camera in enumerate(cameras):
        splats = renderer.activate(theta[None])._replace(shifts=shifts[i])
        view = renderer.render_view(splats, camera, case.settings)
        sum((plane * u[i]).sum() for plane, u in zip(view[:3], upstream, strict=True)).backward()
    gradient = renderer.flatten(po.Gaussians(*(t.grad for t in gaussians.tensors())))
    for group in GROUPS:
        assert_near_largest(gradient[:, group], theta.grad[:, group], 1e-4, str(group))
    assert_near_largest(points.grad, shifts.grad, 1e-4)


@pytest.mark.parametrize("output", range(3))
def test_one_output_alone_and_another_dtype(device, output):
    case = scenes.case("degree1")
    theta = renderer.flatten(case.gaussians).requires_grad_()
    renderer.render_view(renderer.activate(theta[None]), case.cameras[0], case.settings)[
        output
    ].sum().backward()
    gaussians = case.gaussians.to(device)
    gaussians.means = gaussians.means.double().requires_grad_()
    po.render(gaussians, case.cameras[0], settings=case.settings)[output].sum().backward()
    assert gaussians.means.grad.dtype == torch.float64
    assert_near_largest(gaussians.means.grad, theta.grad[:, :3], 1e-4)


def test_a_change_in_place_before_backward_is_caught():
    gaussians = leaves(scenes.random_gaussians(0, 5), "cpu")
    loss = po.render(gaussians, scenes.sphere(1)).color.sum()
    with torch.no_grad():
        gaussians.means += 1
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@functools.cache
def float64_fit(name):
    case = scenes.case(name)
    cameras = case.cameras[:2]
    photos = noise(0, 2, cameras.height, cameras.width, 3)
    weights = (noise(1, *photos.shape[:3]) * 2 - 0.5).clamp(min=0)
    theta = renderer.flatten(case.gaussians).requires_grad_()
    colors = torch.stack(
        [
            renderer.render_view(renderer.activate(theta[None]), c, case.settings).color
            for c in cameras
        ]
    )
    loss = 0.5 * (weights[..., None] * (colors - photos) ** 2).sum()
    loss.backward()
    blocks = renderer.view_blocks(case.gaussians, cameras, case.settings, weights)
    return photos, weights, loss.detach(), theta.grad, blocks.sum(0)


@pytest.mark.parametrize("name", ["degree3", "opaque", "needles", "inria_antialiased"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_gauss_newton_matches_float64(device, structure, name):
    case, (photos, weights, loss, gradient, blocks) = scenes.case(name), float64_fit(name)
    cameras = case.cameras[:2]
    groups = None if structure != "block2" else ["means", "logit_opacities", "sh_rest"]
    fit = po.gauss_newton(
        case.gaussians.to(device),
        cameras,
        photos,
        structure=structure,
        parameters=groups,
        settings=case.settings,
        pixel_weights=weights,
    )

    assert_close(fit.loss, loss, rtol=1e-5)
    assert_near_largest(
        fit.gradient, gradient[:, renderer.columns(groups, gradient.shape[1])], 1e-4
    )
    assert_blocks_close(dense(fit.hessian), restrict(blocks, structure, groups), 1e-4)


def test_the_loss_counts_pixels_that_no_gaussian_reaches(device):
    photos = torch.full((1, 21, 26, 3), 2.0)
    fit = po.gauss_newton(scenes.random_gaussians(0, 5).to(device), scenes.facing_away(), photos)
    assert fit.loss.item() == 2 * photos.numel()
    assert not fit.gradient.any()


@pytest.mark.parametrize(
    ("photos", "error", "message"),
    [
        (torch.zeros(1, 3, 21, 26), ValueError, r"images must have shape \[1, 21, 26, 3\]"),
        (torch.zeros(1, 21, 26, 3, dtype=torch.uint8), TypeError, "floating-point"),
        (torch.full((1, 21, 26, 3), torch.nan), ValueError, r"images\[0\] must be finite"),
    ],
)
def test_bad_images(photos, error, message):
    with pytest.raises(error, match=message):
        po.gauss_newton(scenes.random_gaussians(0, 5), scenes.sphere(1), photos)

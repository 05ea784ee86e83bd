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


def movable(cameras, dtype=torch.float64):
    viewmats, Ks = (m.detach().to(dtype).clone() for m in (cameras.viewmats, cameras.Ks))
    return cameras.replace(viewmats=viewmats.requires_grad_(), Ks=Ks.requires_grad_())


@pytest.mark.parametrize("name", [name for name in scenes.BUILDERS if name != "off_center"])
def test_autograd_matches_float64(device, name):
    case = scenes.case(name)
    cameras, gaussians = case.cameras[:3], leaves(case.gaussians, device)
    cameras = movable(cameras)
    points = torch.zeros(3, len(gaussians), 2, device=device, requires_grad=True)
    images = po.render(gaussians, cameras, settings=case.settings, screen_points=points)
    upstream = [noise(i, *image.shape) - 0.3 for i, image in enumerate(images)]
    torch.autograd.backward(images, [u.to(device) for u in upstream])

    theta = renderer.flatten(case.gaussians).requires_grad_()
    shifts = torch.zeros(3, len(theta), 2).double().requires_grad_()
    twins = movable(cameras)
    for i, camera in enumerate(twins):
        splats = renderer.activate(theta[None])._replace(shifts=shifts[i])
        view = renderer.render_view(splats, camera, case.settings)
        sum((plane * u[i]).sum() for plane, u in zip(view[:3], upstream, strict=True)).backward()
    gradient = renderer.flatten(po.Gaussians(*(t.grad for t in gaussians.tensors())))
    for group in GROUPS:
        assert_near_largest(gradient[:, group], theta.grad[:, group], 1e-4, str(group))
    assert_near_largest(points.grad, shifts.grad, 1e-4)
    for mine, expected in zip(cameras.viewmats.grad, twins.viewmats.grad, strict=True):
        assert_near_largest(mine[:3], expected[:3], 1e-4, "viewmats")
        assert not mine[3].any()


@pytest.mark.parametrize("name", ["degree2", "off_center", "inside", "antialiased"])
def test_the_lens_has_a_gradient_too(device, name):
    case = scenes.case(name)
    camera, twin = movable(case.cameras[1].to(device), torch.float32), movable(case.cameras[1])
    images = po.render(case.gaussians.to(device), camera, settings=case.settings)
    view = renderer.render_view(
        renderer.activate(renderer.flatten(case.gaussians)[None]), twin, case.settings
    )
    for planes in (images, view[:3]):
        sum(plane.square().sum() for plane in planes).backward()
    assert camera.Ks.grad.dtype == torch.float32
    assert_near_largest(camera.Ks.grad, twin.Ks.grad, 1e-4)
    assert_near_largest(camera.viewmats.grad[:, :3], twin.viewmats.grad[:, :3], 1e-4)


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


@functools.cache
def float64_depth_fit(name):
    case = scenes.case(name)
    camera, theta = case.cameras[1], renderer.flatten(case.gaussians).requires_grad_()
    photo = noise(0, 1, camera.height, camera.width, 3)
    weights, depth = noise(1, *photo.shape[:3]), 2 + noise(2, *photo.shape[:3])
    depth[:, :, :9], depth[:, 9], depth[:, 11] = 0, torch.nan, torch.inf
    is_read = (depth > 0) & depth.isfinite()
    view = renderer.render_view(renderer.activate(theta[None]), camera, case.settings)
    squares = (view.color - photo).square().sum(-1)
    squares = squares + 0.3 * is_read * (view.depth - depth.nan_to_num(0, 0)).square()
    loss = 0.5 * (weights * squares).sum()
    loss.backward()
    blocks = sum(
        renderer.view_blocks(case.gaussians, camera, case.settings, weights * mask, weight)[0]
        for mask, weight in ((is_read, 0.3), (~is_read, 0))
    )
    return photo, depth, weights, loss.detach(), theta.grad, blocks


@pytest.mark.parametrize("name", ["degree0", "degree2", "opaque"])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_gauss_newton_with_depth_that_has_holes(device, structure, name):
    case = scenes.case(name)
    photo, depth, weights, loss, gradient, blocks = float64_depth_fit(name)
    fit = po.gauss_newton(
        case.gaussians.to(device),
        case.cameras[1],
        photo,
        depths=depth,
        depth_weight=0.3,
        structure=structure,
        settings=case.settings,
        pixel_weights=weights,
    )
    assert_close(fit.loss, loss, rtol=1e-5)
    for group in GROUPS:
        assert_near_largest(fit.gradient[:, group], gradient[:, group], 1e-4, str(group))
    assert_blocks_close(dense(fit.hessian), restrict(blocks, structure), 1e-4)
    assert fit.hessian.depth_weight == 0.3


@pytest.mark.parametrize("fit", [po.gauss_newton, po.pose_gauss_newton])
def test_depth_in_another_unit_is_refused(device, fit):
    gaussians, cameras = scenes.random_gaussians(0, 30).to(device), scenes.sphere(2)
    photos, depths, _ = po.render(gaussians, cameras)
    assert fit(gaussians, cameras, photos, depths=depths).loss.sum() < 1e-6
    with pytest.raises(ValueError, match="depths is over 30 times the model's depth"):
        fit(gaussians, cameras, photos, depths=1000 * depths)
    with pytest.raises(TypeError, match="millimetres"):
        fit(gaussians, cameras, photos, depths=(1000 * depths).int())
    with pytest.raises(ValueError, match="depth_weight must come with depths"):
        fit(gaussians, cameras, photos, depth_weight=2)


def test_depth_is_judged_by_what_is_in_view_and_not_by_a_distant_crowd():
    gaussians, camera = scenes.random_gaussians(0, 90), scenes.sphere(1)
    gaussians.means[30:] += 1e4
    photos, depths, _ = po.render(gaussians, camera)
    assert po.gauss_newton(gaussians, camera, photos, depths=depths).loss < 1e-6


def test_the_loss_counts_pixels_that_no_gaussian_reaches(device):
    photos = torch.full((1, 21, 26, 3), 2.0)
    fit = po.gauss_newton(scenes.random_gaussians(0, 5).to(device), scenes.facing_away(), photos)
    assert fit.loss.item() == 2 * photos.numel()
    assert not fit.gradient.any()


@pytest.mark.parametrize(
    ("photos", "error", "message"),
    [
        (torch.zeros(1, 3, 21, 26), ValueError, r"images must have shape \[1, 21, 26, 3\]"),
        (torch.zeros(1, 21, 26, 3, dtype=torch.int32), TypeError, "floating-point"),
        (torch.full((1, 21, 26, 3), 200.0), ValueError, "divide them by 255"),
        (torch.full((1, 21, 26, 3), torch.nan), ValueError, r"images\[0\] must be finite"),
    ],
)
def test_bad_images(photos, error, message):
    with pytest.raises(error, match=message):
        po.gauss_newton(scenes.random_gaussians(0, 5), scenes.sphere(1), photos)

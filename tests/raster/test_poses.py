"""A pose's information and its fit to a photograph."""

import functools
import math
import runpy

import pytest
import torch
from scipy.stats import chi2

import poptimal_cuda as po
from poptimal_cuda.scene.synthetic import knot

from .. import scenes
from ..compare import assert_blocks_close, assert_close, assert_near_largest
from ..reference import renderer
from .test_extremes import moved
from .test_gradients import movable, noise


@functools.cache
def jacobians(name):
    """[H, W, 4, 6] for each of three cameras."""
    case = scenes.case(name)
    return [renderer.pose_jacobian(case.gaussians, c, case.settings) for c in case.cameras[:3]]


def gram(jacobian, weights):
    """`weights` is [H, W, 4], or stretches to it."""
    rows = jacobian.flatten(0, 2)
    return rows.T @ (torch.as_tensor(weights).expand(jacobian.shape[:3]).reshape(-1, 1) * rows)


@pytest.mark.parametrize("name", scenes.BUILDERS)
@pytest.mark.parametrize("depth_weight", [0, 0.7])
def test_information_matches_float64(device, depth_weight, name):
    case = scenes.case(name)
    information = po.pose_information(
        case.gaussians.to(device),
        case.cameras[:3],
        depth_weight=depth_weight,
        settings=case.settings,
    )
    assert information.device == device
    expected = torch.stack([gram(J, [1, 1, 1, depth_weight]) for J in jacobians(name)])
    assert_blocks_close(information.cpu(), expected, 1e-4)


@pytest.mark.parametrize("name", ["degree0", "degree3", "needles", "inria_antialiased"])
@pytest.mark.parametrize(
    "options",
    [{}, {"depth_weight": 0.4, "huber": 0.8, "min_alpha": 0.3}, {"depth_weight": 2, "color": 0}],
    ids=["color", "robust", "depth"],
)
def test_the_fit_matches_float64(device, options, name):
    case, options = scenes.case(name), dict(options)
    view, jacobian, color = case.views[1], jacobians(name)[1], options.pop("color", 1)
    photo, weights = noise(0, *view.color.shape), (2 * noise(1, *view.alpha.shape) - 0.5).relu()
    depth = 2 + noise(2, *view.alpha.shape)
    depth[:, :9], depth[9], depth[11] = 0, math.nan, math.inf
    fit = po.pose_gauss_newton(
        case.gaussians.to(device),
        case.cameras[1],
        photo[None] if color else None,
        depths=depth[None] if options else None,
        pixel_weights=weights,
        settings=case.settings,
        **options,
    )

    is_read = (depth > 0) & depth.isfinite()
    shares = torch.full((*depth.shape, 4), color).double()
    shares[..., 3] = options.get("depth_weight", 0) * is_read
    residual = torch.dstack([view.color - photo, (view.depth - depth).where(is_read, 0)])
    length, huber = (shares * residual**2).sum(-1).sqrt(), options.get("huber", 1e9)
    weights = weights * (view.alpha >= options.get("min_alpha", 0)) * shares.any(-1)
    losses = torch.nn.functional.huber_loss(length, 0 * length, reduction="none", delta=huber)
    shares *= (weights * (huber / length).clamp(max=1))[..., None]
    assert_close(fit.loss, [(weights * losses).sum()], rtol=1e-5)
    assert_close(fit.pixels, [weights.sum()], rtol=1e-5)
    gradient = (shares * residual).flatten() @ jacobian.flatten(0, 2)
    assert_near_largest(fit.gradient[0], gradient, 1e-4)
    assert_blocks_close(fit.information.cpu(), gram(jacobian, shares)[None], 1e-4)


def test_autograd_through_a_twist_agrees_with_the_fit(device):
    gaussians, cameras = scenes.random_gaussians(3, 1500, 1, (0.01, 0.05)), scenes.sphere(3, 70, 45)
    gaussians, photos = gaussians.to(device), noise(0, 3, 45, 70, 3).to(device)
    twists = torch.zeros(3, 6, device=device, requires_grad=True)
    color = po.render(gaussians, po.apply_twists(cameras, twists)).color
    (0.5 * (color - photos).square().sum()).backward()
    assert_near_largest(
        twists.grad, po.pose_gauss_newton(gaussians, cameras, photos).gradient, 1e-4
    )


def test_no_bit_depends_on_threads_batches_or_company(device, threads, deterministic):
    gaussians = scenes.random_gaussians(3, 1200, 1, (0.01, 0.05)).to(device)
    cameras = scenes.sphere(3, 70, 45)

    def results(cameras, **options):
        cameras = movable(cameras)
        po.render(gaussians, cameras, **options).color.square().sum().backward()
        return po.pose_information(gaussians, cameras, **options), cameras.viewmats.grad

    together = results(cameras)
    threads(2)
    for whole, cramped, alone in zip(
        together, results(cameras, max_memory=1_200_000), results(cameras[2]), strict=True
    ):
        assert torch.equal(whole, cramped)
        assert torch.equal(whole[2:], alone)


def test_nothing_to_see_gives_zeros_and_no_step(device):
    some, none = (scenes.random_gaussians(0, count, 1).to(device) for count in (5, 0))
    for gaussians, cameras in (
        (none, scenes.sphere(2)),
        (some, scenes.sphere(0)),
        (some, scenes.facing_away()),
    ):
        information = po.pose_information(gaussians, cameras)
        assert information.shape == (len(cameras), 6, 6)
        assert not information.any()
        fit = po.pose_gauss_newton(gaussians, cameras, torch.ones(len(cameras), 21, 26, 3))
        assert fit.loss.tolist() == [1.5 * 21 * 26] * len(cameras)
        assert not fit.step().any()
        cameras = movable(cameras)
        po.render(gaussians, cameras).color.sum().backward()
        assert not cameras.viewmats.grad.any()


@pytest.mark.parametrize(
    "scales", [(1e-8, 1e-8, 10), (0, 0, 0), (0, 0.3, 0.3), (7e10, 7e10, 7e10), (1e6, 1e-9, 0.1)]
)
@pytest.mark.parametrize("antialiased", [False, True])
def test_extreme_shapes_stay_finite(device, scales, antialiased):
    gaussians, wide = scenes.random_gaussians(5, 12, 1), scenes.sphere(3, fov=150)
    gaussians.log_scales[:6] = torch.tensor(scales).log()
    gaussians.means[:3] = torch.tensor([[5, 0, 0.05], [0, 0, 0], [9e14, 9e14, 0.011]])
    wide.viewmats[0] = torch.eye(4)
    gaussians, settings = gaussians.to(device), po.RenderSettings(antialiased=antialiased)
    information = po.pose_information(gaussians, wide, depth_weight=1, settings=settings)
    assert information.isfinite().all()
    assert information.diagonal(dim1=1, dim2=2).min() >= 0


def test_a_distant_scene_loses_nothing(device):
    near, cameras = scenes.random_gaussians(6, 40, 1), scenes.sphere(3)
    near.means = ((1024 * near.means).round() / 1024).double()  # so that the shift is exact
    far, far_cameras = moved(near, cameras, 1, 5e6)
    assert_blocks_close(
        po.pose_information(far.to(device), far_cameras).cpu(),
        po.pose_information(near.to(device), cameras).cpu(),
        1e-4,
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"images": None}, "images must be given"),
        ({"images": torch.zeros(1, 3, 21, 26)}, r"images must have shape \[1, 21, 26, 3\]"),
        ({"depths": torch.ones(21, 26)}, r"depths must have shape \[1, 21, 26\]"),
        ({"huber": 0}, "huber must be from"),
        ({"min_alpha": 2}, "min_alpha must be from 0 to 1"),
    ],
)
def test_bad_arguments(options, message):
    options = {"images": torch.zeros(1, 21, 26, 3)} | options
    with pytest.raises(ValueError, match=message):
        po.pose_gauss_newton(scenes.random_gaussians(0, 5), scenes.sphere(1), **options)


def test_the_example_tracks_a_frame_from_far_off(request):
    track = runpy.run_path(str(request.config.rootpath / "examples/track_camera.py"))["track"]
    gaussians, video = knot(800), po.Cameras.orbit(60, 3, width=64, height=48)
    photo, depth, _ = po.render(gaussians, video[1])
    found = track(gaussians, video[0], photo[0], depth[0])
    assert (found.centers - video[1].centers).norm() < 1e-3  # from 0.3


def test_a_trackers_scatter_is_what_the_information_predicts():
    gaussians, truth, count, deviation = knot(300), scenes.sphere(3, 32, 24)[1], 100, 0.02
    photo, generator = po.render(gaussians, truth).color, torch.Generator().manual_seed(0)
    photos = photo + deviation * torch.randn(count, 24, 32, 3, generator=generator)
    cameras = po.apply_twists(truth[[0] * count], torch.full((count, 6), 0.003))
    for _ in range(3):
        cameras = po.apply_twists(cameras, po.pose_gauss_newton(gaussians, cameras, photos).step())
    motions = cameras.viewmats @ truth.viewmats.inverse()
    twists = torch.cat([motions[:, :3, 3], motions[:, [2, 0, 1], [1, 2, 0]]], dim=1)
    squares = (twists @ po.pose_information(gaussians, truth)[0] * twists).sum() / deviation**2
    low, high = chi2.ppf([0.025, 0.975], 6 * count)
    assert low < squares < high

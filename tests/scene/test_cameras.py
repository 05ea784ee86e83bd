import math

import numpy as np
import pytest
import torch

import poptimal_cuda as po

from .. import scenes
from ..compare import assert_close

K = torch.tensor([[[100.0, 0, 50], [0, 100, 40], [0, 0, 1]]])


def pixel(cameras, point):
    viewmat = cameras.viewmats[0].double()
    ray = cameras.Ks[0].double() @ (viewmat[:3, :3] @ torch.tensor(point).double() + viewmat[:3, 3])
    assert ray[2] > 0
    return ray[:2] / ray[2]


def test_every_convention_puts_a_point_on_the_same_pixel():
    """A camera at (0, -5, 0) looks along y with z up, so (1, 0, 2) is right of and above center."""
    right, up, ahead, eye = torch.tensor([[1.0, 0, 0], [0, 0, 1], [0, 1, 0], [0, -5, 0]])
    fovs = 2 * math.atan(0.5), 2 * math.atan(0.4)
    shift = torch.tensor([[0.0, 0, 5]])
    for cameras in (
        po.Cameras.from_opengl(torch.stack([right, up, -ahead, eye], 1)[None], K, 100, 80),
        po.Cameras.from_pytorch3d(torch.stack([-right, up, ahead], 1)[None], shift, K, 100, 80),
        po.Cameras.from_inria(torch.stack([right, -up, ahead], 1)[None], shift, *fovs, 100, 80),
        po.Cameras.look_at(eye[None], width=100, height=80, fov=math.degrees(fovs[0])),
    ):
        assert_close(pixel(cameras, [1, 0, 2]), [70, 0], atol=1e-4)
        assert_close(cameras.centers[0], eye, atol=1e-6)


@pytest.mark.parametrize("up", [(0, 0, 1), (0, -1, 0), (1, 2, 3)])
def test_generated_poses_face_the_center_upright(up):
    center, options = torch.tensor([1.0, 2, 3]).double(), {"up": up, "width": 60, "height": 40}
    top = torch.nn.functional.normalize(torch.tensor(up).double(), dim=0)
    orbit = po.Cameras.orbit(7, 2, elevation=30, center=center, **options)
    sphere = po.Cameras.sphere(50, 2, center=center, **options)
    for camera in orbit + sphere:
        assert_close(pixel(camera, center.tolist()), [30, 20], atol=1e-9)
        assert_close((camera.centers - center).norm(), 2, atol=1e-9)
        assert pixel(camera, (center + 0.1 * top).tolist())[1] < 20
    assert_close((orbit.centers - center) @ top, [1] * 7, atol=1e-9)
    assert_close(sphere.centers.mean(0), center, atol=0.03)
    overhead = po.Cameras.orbit(1, 2, elevation=90, center=center, **options)
    assert_close(pixel(overhead, center.tolist()), [30, 20], atol=1e-9)


@pytest.mark.parametrize(
    ("index", "names"),
    [
        (2, "c"),
        (-1, "d"),
        (slice(1, 3), "bc"),
        ([3, 0], "da"),
        ([], ""),
        (range(2), "ab"),
        (np.array([1]), "b"),
        (torch.tensor([2, 2]), "cc"),
        (torch.tensor([True, False, False, True]), "ad"),
    ],
)
def test_indexing(index, names):
    base = scenes.sphere(4)
    chosen = po.Cameras(base.viewmats, base.Ks, [10, 11, 12, 13], 9, "abcd")[index]
    rows = ["abcd".index(name) for name in names]
    assert chosen.names == list(names)
    assert torch.equal(chosen.viewmats, base.viewmats[rows])
    assert (chosen.width.tolist(), chosen.height) == ([10 + row for row in rows], 9)


def test_scaling_keeps_the_field_of_view_and_the_dtype():
    cameras = po.Cameras(torch.eye(4)[None], K, 100, 80).scaled(1 / 3)
    assert (cameras.width, cameras.height, cameras.Ks.dtype) == (33, 27, torch.float32)
    assert_close(pixel(cameras, [0.5, 0.4, 1]), [33, 27], atol=1e-4)


@pytest.mark.parametrize(
    ("field", "place", "factor", "message"),
    [
        ("viewmats", np.s_[1, :3, :3], 1.1, r"viewmats\[1\] must be rigid, with no scale or shear"),
        ("viewmats", np.s_[1, 0], -1, r"viewmats\[1\] must be rigid, not a mirror"),
        ("viewmats", np.s_[1, 3], 2, "is it transposed"),
        ("viewmats", np.s_[1, 2, 3], math.nan, r"viewmats\[1\] must be finite"),
        ("Ks", np.s_[1, 0, 0], 0, r"Ks\[1\] must have positive focal lengths"),
        ("Ks", np.s_[1, 1, 1], -1, "positive focal lengths"),
        ("Ks", np.s_[1, 0, 2], math.inf, r"Ks\[1\] must be finite"),
        ("Ks", np.s_[1, 2, 2], 2, r"Ks\[1\] must be \[\[fx, 0, cx\]"),
    ],
)
def test_bad_matrices_are_named_when_made_and_when_used(field, place, factor, message):
    cameras = scenes.sphere(3)
    getattr(cameras, field)[place] *= factor
    with pytest.raises(ValueError, match=message):
        po.Cameras(cameras.viewmats, cameras.Ks, 8, 8)
    with pytest.raises(ValueError, match=message):
        po.hessian(scenes.random_gaussians(0, 2), cameras)


@pytest.mark.parametrize("width", [0, -3, 8.5, 100_000, [8, 8], [8, 8, 0], math.nan])
def test_bad_sizes(width):
    cameras = scenes.sphere(3)
    with pytest.raises(ValueError, match=r"^width"):
        po.Cameras(cameras.viewmats, cameras.Ks, width, 8)

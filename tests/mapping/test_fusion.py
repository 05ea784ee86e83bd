"""The mapper, on spheres and planes whose depths are known in closed form."""

import numpy as np
import pytest

import poptimal_cuda as po
from poptimal_cuda.mapping.fusion import SurfelMap
from poptimal_cuda.mapping.rgbd import RgbdFrame, as_images
from poptimal_cuda.mapping.surfels import thinned

SIZE, SPACING = 64, 0.02
K = np.array([[90.0, 0, 32], [0, 90, 32], [0, 0, 1]])
RAYS = np.dstack([*(np.mgrid[:SIZE, :SIZE][::-1] - 31.5) / 90, np.ones((SIZE, SIZE))])
GREY = np.full((SIZE, SIZE, 3), 0.5, "f4")


def poses(count):
    return np.linalg.inv(po.Cameras.sphere(count, 1.2).viewmats.numpy())


def ball():
    """Of radius 0.3, from 1.2 away, in front of a wall."""
    a = np.square(RAYS).sum(-1)
    reach = 1.44 - a * (1.44 - 0.09)
    return np.where(reach > 0, (1.2 - np.sqrt(np.abs(reach))) / a, 3)


def frame(depth, rgb=GREY, **options):
    return RgbdFrame(rgb, np.broadcast_to(depth, (SIZE, SIZE)), K, spacing=SPACING, **options)


def test_noise_is_found_and_smoothed_without_moving_a_slope_or_an_edge():
    normal = np.array([0.6, 0.0, -0.8])
    clean = -1.5 / (RAYS @ normal)
    clean[:, 40:] *= 1.5
    found = frame(clean * np.random.default_rng(0).normal(1, 0.01, clean.shape))
    errors = found.depth / clean - 1
    assert found.noise == pytest.approx(0.01, rel=0.15)
    assert errors.std() < 0.004
    assert np.abs(errors[:, 38:42].mean(0)).max() < 0.003
    assert np.median(found.points(*np.nonzero(found.usable)).normals @ normal) > 0.97
    assert np.allclose(frame(clean).points(*np.nonzero(clean)).normals, normal, atol=1e-3)


def test_pixels_in_the_air_at_an_edge_add_nothing():
    depth = np.full((SIZE, SIZE), 1.0)
    depth[:, 30], depth[:, 31:], depth[10, 10] = 1.5, 2, 0.5
    found = SurfelMap(SPACING)
    found.add(frame(depth), np.eye(4))
    assert set(found.surfels.positions[:, 2].round(3)) == {1, 2}


def test_noise_neither_thickens_a_surface_nor_makes_it_grow_with_time():
    random, depth, clean, noisy = np.random.default_rng(0), ball(), SurfelMap(0.02), SurfelMap(0.02)
    counts = []
    for pose in poses(20):
        clean.add(frame(depth, mask=depth < 2), pose)
    for _ in range(6):
        for pose in poses(20):
            noisy.add(frame(depth * random.normal(1, 0.01, depth.shape), mask=depth < 2), pose)
        counts.append(len(noisy))
    assert len(clean) == pytest.approx(4 * np.pi * 0.09 / SPACING**2, rel=0.2)
    assert counts[-1] < 1.25 * len(clean)
    assert counts[-1] < 1.03 * counts[2]
    assert np.quantile(np.abs(np.linalg.norm(noisy.surfels.positions, axis=1) - 0.3), 0.95) < 0.005


def test_a_precise_reading_outweighs_a_noisy_one():
    found = SurfelMap(SPACING)
    found.add(frame(1.03, noise=0.1), np.eye(4))
    found.add(frame(1.0), np.eye(4))
    assert np.median(found.surfels.positions[:, 2]) == pytest.approx(1, abs=0.004)


def test_both_sides_of_a_thin_wall_stay():
    behind = np.diag([-1.0, 1, -1, 1])
    behind[2, 3] = 2.005
    found = SurfelMap(SPACING)
    for pose in [np.eye(4), behind] * 3:
        found.add(frame(1.0), pose)
    z, facing = found.surfels.positions[:, 2], found.surfels.normals[:, 2]
    assert (facing > 0).mean() == pytest.approx(0.5, abs=0.03)
    assert np.allclose(z, np.where(facing > 0, 1.005, 1), atol=1e-5)


def test_what_is_seen_through_goes_even_outside_the_mask_and_a_copy_keeps_it():
    found = SurfelMap(SPACING)
    for _ in range(10):
        found.add(frame(ball()), np.eye(4))
    before, count = found.copy(), len(found)
    for blank in (0.0, np.nan, np.inf):
        found.add(frame(blank), np.eye(4))
    found.add(nothing := frame(3.0, mask=np.zeros((SIZE, SIZE), bool)), np.eye(4))
    assert len(found) == count  # one frame does not undo ten
    for _ in range(2):
        found.add(nothing, np.eye(4))
    left = found.surfels[found.surfels.positions[:, 2] < 2.9]
    assert len(left) < 0.1 * (before.surfels.positions[:, 2] < 2.9).sum()
    sines = (left.normals * left.positions).sum(1) / np.linalg.norm(left.positions, axis=1)
    assert (np.abs(sines) <= 0.2).all()  # only the rim, which is edge on from here
    assert len(before.surfels) == count > len(found)


def test_a_frame_reads_only_what_is_round_its_frustum():
    found, pose, sizes = SurfelMap(SPACING), np.eye(4), []
    for step in range(20):
        pose[0, 3] = step * 2.56
        found.add(frame(1.0), pose)
        sizes.append(len(found.in_view(frame(1.0), pose)))
    assert max(sizes) == sizes[0] == len(found) / 20


def test_the_gaussians_render_the_frame_and_refining_brings_them_nearer(device):
    rgb = (0.5 + 0.3 * np.sin(25 * RAYS[..., [0, 1, 0]])).astype("f4")
    found, camera = SurfelMap(SPACING), po.Cameras(np.eye(4)[None], K[None], SIZE, SIZE)
    found.add(seen := frame(1.0, rgb), np.eye(4))

    def error():
        return np.abs(po.render(found.gaussians(), camera).color[0].numpy() - rgb).mean()

    before = error()
    found.refine_colors(seen, np.eye(4), device)
    assert error() < 0.9 * before < 0.07


def test_thinning_keeps_the_most_central_point_of_each_cube():
    points = np.random.default_rng(0).uniform(-1, 1, (3000, 3))
    kept, cells = thinned(points, 0.5), np.floor(points / 0.5)
    squares = np.square(points / 0.5 - cells - 0.5).sum(1)
    assert len(kept) == len(np.unique(cells[kept], axis=0)) == 64
    assert all(squares[i] < squares[(cells == cells[i]).all(1)].min() + 0.013 for i in kept)


@pytest.mark.parametrize(
    ("rgb", "depth", "words"),
    [
        (GREY, np.ones((SIZE, SIZE), np.uint16), "floats .* in metres, got uint16"),
        (GREY[1:], np.ones((SIZE, SIZE)), "rgb must have shape"),
        (GREY * 255, np.ones((SIZE, SIZE)), "bytes or from 0 to 1"),
    ],
)
def test_bad_images_are_named(rgb, depth, words):
    with pytest.raises(ValueError, match=words):
        as_images(rgb, depth)

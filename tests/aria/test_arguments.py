"""That an input is taken or refused alike on every device, and wherever its parts are."""

import math

import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda import aria

from ..compare import assert_close
from .cases import BOX, cameras, cloud, uniform


@pytest.mark.parametrize("bad", [-0.1, math.inf])
def test_a_bad_amount_is_refused(device, bad):
    cells, views = cloud(0, 5).to(device), cameras(0, 2)
    history, amounts = aria.ViewHistory(cells), torch.tensor([1, 1, bad, 1, 1]).to(device)
    calls = {
        "p_surf": lambda: aria.target_support_features(history, amounts, views),
        "counts": lambda: aria.ViewHistory(cells, counts=amounts),
        "evl": lambda: aria.surface_proxy(cells, evl=amounts),
        "noise": lambda: aria.RayMap(0.1).integrate_points(cells, cells[0], noise=amounts),
        "confidence": lambda: aria.lift_features(
            cells, torch.ones(2, 1, 3, 3), views, confidence=amounts
        ),
    }
    for name, call in calls.items():
        with pytest.raises(ValueError, match=rf"{name}\[2\] must be from 0"):
            call()


def test_an_inverted_box_is_refused(device):
    with pytest.raises(ValueError, match="low corner first"):
        aria.Box.of(torch.tensor(BOX).flip(0).to(device))


@pytest.mark.parametrize("batch", [(), (2,)])
def test_a_grid_is_read_as_grid_sample_reads_it(device, deterministic, batch):
    grid, points = uniform(0, *batch, 3, 4, 1, 6), 1.3 * (uniform(1, *batch, 200, 3) - 0.4)
    low, high = torch.tensor(BOX)
    shares = (points - low) / (high - low)
    expected = torch.nn.functional.grid_sample(
        grid.requires_grad_().view(-1, 3, 4, 1, 6),
        (2 * shares - 1).view(-1, 1, 1, 200, 3),
        padding_mode="border",
        align_corners=False,
    ).view(*batch, 3, 200)
    expected = expected.mT * ((shares >= 0) & (shares <= 1)).all(-1, keepdim=True)
    (gradient,) = torch.autograd.grad(expected.square().sum(), grid)
    for there, asked in ((grid.to(device), points), (grid, points.to(device))):
        found = aria.read_grid(there, BOX, asked)
        assert found.device == there.device
        assert_close(found, expected, atol=1e-5)
        assert_close(torch.autograd.grad(found.square().sum(), grid)[0], gradient, rtol=1e-4)


def test_views_keep_exactly_the_cameras_that_cameras_takes(device):
    good = cameras(0, 6)
    viewmats, Ks = good.viewmats.clone(), good.Ks.clone()
    viewmats[:3, :3, :3] *= torch.tensor([1.0009, 1.0011, -1])[:, None, None]
    viewmats[3, 0, 3], Ks[4, 1, 1] = math.nan, 0
    views = aria.Views.from_matrices(viewmats.to(device), Ks, 40, 30)
    assert views.valid.tolist() == [True, False, False, False, False, True]
    assert_close(views.centers[[0, 5]], po.Cameras(viewmats[::5], Ks[::5], 40, 30).centers)
    for row in range(1, 5):
        with pytest.raises(ValueError, match="must"):
            po.Cameras(viewmats[row, None], Ks[row, None], 40, 30)


@pytest.mark.parametrize("dtype", [torch.int32, torch.float32])
def test_lifting_refuses_depth_in_millimetres(device, dtype):
    points, views, maps = cloud(0, 200).to(device), cameras(0, 2), torch.ones(2, 1, 3, 3)
    depth = torch.full((2, 30, 40), 2200, dtype=dtype)
    with pytest.raises((TypeError, ValueError), match="millimetres"):
        aria.lift_features(points, maps, views, depth=depth)
    assert aria.lift_features(points, maps, views, depth=depth / 1000).counts.any()


def test_a_trajectory_may_be_quoted_and_must_be_finite(tmp_path):
    names = ["tracking_timestamp_us", *(f"t{a}_world_device" for a in "xyz")]
    names += [f"q{a}_world_device" for a in "xyzw"]

    def load(x):
        rows = [names, [9, 1, 2, 3, 0, 0, 0, 1], [5, x, 5, 6, 0, 0, 0, 1]]
        lines = (",".join(f'"{value}"' for value in row) for row in rows)
        (tmp_path / "t.csv").write_text("\n".join(lines))
        return aria.mps.load_trajectory(tmp_path / "t.csv")

    assert load(4).T_world_device[:, 9:].tolist() == [[4, 5, 6], [1, 2, 3]]
    with pytest.raises(ValueError, match=r"t\.csv.*row 2, at 5 us, is not finite"):
        load("nan")

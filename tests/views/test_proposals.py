import math

import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.bench.scenes import knot, room

from .. import scenes
from ..compare import assert_close

KNOT = knot(1500)


def one_side(up=(0, 0, 1)):
    lens = {"width": 50, "height": 30, "fov": 60, "up": up}
    return (
        po.Cameras.orbit(24, 3, elevation=20, **lens)[:4]
        + po.Cameras.orbit(24, 3.5, elevation=40, **lens)[:4]
    )


@pytest.mark.parametrize("up", [(0, 0, 1), (0.6, -0.8, 0)])
def test_poses_are_like_the_seen_ones_but_on_all_sides(device, up):
    like, state = one_side(up), torch.get_rng_state()
    made = po.propose_views(KNOT.to(device), like, count=32)
    distances, up = made.centers.norm(dim=1), torch.tensor(up).double()
    assert (len(made), made.width, made.height, len(set(made.names))) == (32, 50, 30, 32)
    assert_close(made.Ks, like.Ks[:1].expand(32, 3, 3))
    assert 2.95 < distances.min() < 3.1 < 3.4 < distances.max() < 3.55
    assert_close(made.viewmats[:, 2, :3], -made.centers / distances[:, None], atol=0.01)
    assert (made.viewmats[:, 0, :3] @ up).abs().max() < 0.01
    assert (made.viewmats[:, 1, :3] @ up).max() < 0
    assert (made.centers @ up / distances).min() > math.sin(math.radians(13))
    assert (made.centers - (made.centers @ up)[:, None] * up).mean(0).norm() < 0.3
    assert torch.equal(state, torch.get_rng_state())


def test_the_seed_sets_the_poses():
    first, again, other = (
        po.propose_views(KNOT, count=5, seed=seed).viewmats for seed in (0, 0, 1)
    )
    assert torch.equal(first, again)
    assert not torch.equal(first, other)


@pytest.mark.parametrize(("scale", "shift"), [(1, 0), (1e-3, 0), (100, 1e4)])
def test_without_cameras_the_whole_scene_is_in_view(scale, shift):
    g = KNOT
    far = po.Gaussians(
        scale * g.means + shift, g.log_scales + math.log(scale), g.quats, g.logit_opacities, g.sh
    )
    made = po.propose_views(far, count=12)
    points = (
        far.means.double() @ made.viewmats[:, :3, :3].mT + made.viewmats[:, None, :3, 3]
    ) @ made.Ks.mT
    assert 250 < (points[..., :2] / points[..., 2:] - 400).abs().max() < 400
    assert made.viewmats[:, 1, 1].min() > 0  # -y is up


def test_a_box_is_the_target():
    made = po.propose_views(KNOT, one_side(), count=8, box=((0.5, 0, 0), (0.9, 0.4, 0.2)))
    seen_at = made.viewmats[:, :2] @ torch.tensor([0.7, 0.2, 0.1, 1]).double()
    assert_close(seen_at, torch.zeros(8, 2), atol=1e-6)


@pytest.mark.parametrize("pieces", [1, 3000])
def test_no_pose_is_inside_or_behind_an_obstacle(pieces):
    """A ball of radius 1.3 on the far side: one solid Gaussian, or a hollow shell of small ones."""
    center = torch.tensor([-2.8, 0, 1.5])
    means = center + 1.3 * (pieces > 1) * po.Cameras.sphere(pieces, 1).centers.float()
    ball = po.Gaussians.from_activated(
        means,
        torch.full((pieces,), 0.07 if pieces > 1 else 0.65),
        torch.ones(pieces, 4),
        torch.full((pieces,), 0.95),
        torch.ones(pieces, 3),
    )
    both = po.Gaussians(*map(torch.cat, zip(KNOT.tensors(), ball.tensors(), strict=True)))
    free, made = (po.propose_views(g, one_side(), count=100).centers for g in (KNOT, both))
    assert (free - center).norm(dim=1).min() < 0.7
    assert (made - center).norm(dim=1).min() > 1.3


def test_cameras_that_look_about_a_room_stay_in_it():
    eyes = torch.tensor([[x, 2.3, 0.4] for x in (-3.0, -2, -1, 0, 1, 2)])
    like = po.Cameras.look_at(
        eyes, eyes + torch.tensor([0.3, -1, -0.2]), width=40, height=30, fov=70
    )
    made = po.propose_views(room(6000), like, count=40)
    assert (made.centers.abs() < torch.tensor([3.9, 2.9, 1.4])).all()
    assert made.centers[:, 1].min() < 1.5
    assert made.viewmats[:, 2, 0].min() < -0.8 < 0.8 < made.viewmats[:, 2, 0].max()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"like": scenes.facing_away()}, "different coordinate frames"),
        ({"count": 10**9}, "count must be from 1 to 100000"),
        ({"box": (1, 2, 3)}, r"box must have shape \[2, 3\]"),
        ({"up": (0, 0, 0)}, "up must be a finite direction"),
        ({"start": (0, math.nan, 0)}, "must be finite"),
        ({"height": (2, 1)}, "the lowest and then the highest"),
        ({"within": 1}, "within needs a start or some seen cameras"),
        ({"like": one_side(), "height": (50, 60)}, "no pose is in free space and within the"),
        ({"gaussians": scenes.random_gaussians(0, 0)}, "something to look at"),
    ],
)
def test_bad_arguments(arguments, message):
    with pytest.raises(ValueError, match=message):
        po.propose_views(**{"gaussians": KNOT} | arguments)

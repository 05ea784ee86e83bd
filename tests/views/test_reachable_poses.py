"""Generated poses in places whose walls are known."""

import math

import pytest
import torch
from scipy.spatial.transform import Rotation

import poptimal_cuda as po
from poptimal_cuda.scene.synthetic import knot
from poptimal_cuda.views.proposals import covering_views, make_proposals

from . import places

STANDING = (KNOT := knot(1500)).replace(means=KNOT.means[:, [0, 2, 1]])
SHUT, WALK = places.two_rooms(door=0), places.looking_about([[-3.5, 0.5, 1.4], [-1.5, 0, 1.4]])
MIDDLE = torch.tensor([-2.5, 0, 1.3])  # of the left room
FURNITURE = [
    *places.box((-4.6, -1.6, 0), (-3.2, -0.8, 0.8)),
    *places.box((1, 0.6, 0), (3, 1.6, 0.7)),
    *places.box((-2, 1, 0), (-1, 1.7, 0.5)),
]


def is_upright(cameras, up=(0.0, 0, 1), slack=0.02):
    rights, downs = (cameras.viewmats[:, :2, :3] @ torch.as_tensor(up).double()).T
    return rights.abs().max() < slack and downs.max() < 0


def is_in_the_left_room(cameras):
    return ((cameras.centers - MIDDLE).abs() < torch.tensor([2.5, 2, 1.3]) - 0.2).all()


def turned(gaussians, quat):
    """And its rotation matrix."""
    turn = Rotation.from_quat(quat)
    quats = (turn * Rotation.from_quat(gaussians.quats.roll(-1, 1).numpy())).as_quat()
    matrix = torch.from_numpy(turn.as_matrix())
    means, quats = gaussians.means.double() @ matrix.T, torch.from_numpy(quats).roll(1, 1)
    return gaussians.replace(means=means.float(), quats=quats.float()), matrix


def test_an_object_on_a_wall_is_looked_at_from_the_front():
    hung = STANDING.replace(means=STANDING.means - torch.tensor([0, 0.6, 0]))
    wall = places.model([places.slab((-5, 0, -4), (5, 0, 4), 0.3)])
    eyes = torch.tensor([[x, -4, z] for x in (-1.5, 0, 1.5) for z in (-0.3, 0.4)])
    made = po.propose_views(hung + wall, po.Cameras.look_at(eyes, width=40, height=30), count=60)
    assert made.centers[:, 1].max() < -1
    assert torch.atan2(made.centers[:, 0], -made.centers[:, 1]).abs().max() > math.radians(35)
    assert is_upright(made)


def test_a_box_by_a_wall_is_looked_at_from_the_room():
    box = ((-0.6, 1.2, 0.3), (0.1, 2.1, 1.1))
    made = po.propose_views(SHUT, WALK, count=40, box=box)
    assert len(made) == 40
    assert is_in_the_left_room(made)


def test_limits_on_height_and_on_distance_from_the_path():
    made = po.propose_views(SHUT, WALK, count=50, height=(0.5, 0.8), within=1.2)
    assert is_in_the_left_room(made)
    assert 0.47 < made.centers[:, 2].min() < 0.55 < 0.75 < made.centers[:, 2].max() < 0.83
    assert 1 < torch.cdist(made.centers, WALK.centers).amin(1).max() <= 1.2


@pytest.mark.gpu
def test_a_room_with_no_cameras_is_looked_at_from_within_and_upright():
    flat, matrix = turned(places.two_rooms(1.2) + places.model(FURNITURE), (0.5, -0.3, 0.2, 0.7))
    made = make_proposals(flat.to("cuda"), None, count=24)
    x, y, z = (made.cameras.centers @ matrix).T
    assert (made.kind, len(made.cameras)) == ("a room", 24)
    assert is_upright(made.cameras, matrix[:, 2])
    assert abs(made.floor) < 0.06
    assert -4.8 < x.min() < -2 < 2 < x.max() < 4.8
    assert y.abs().max() < 1.8
    assert 0.7 < z.min() < z.max() < 1.8


def test_a_bare_room_is_asked_about_and_a_start_settles_it():
    bare = places.model(places.box((-5, -2, 0), (0, 2, 2.6), 0.2))
    with pytest.raises(ValueError, match="a bare room, or a hollow object: give start"):
        po.propose_views(bare)
    with pytest.raises(ValueError, match="its floor is unclear: give up"):
        po.propose_views(bare, start=(-2, 0, 1.2))
    assert is_in_the_left_room(po.propose_views(SHUT, count=20, start=(-2, 0, 1.2), up=(0, 0, 1)))
    outside = po.propose_views(bare, count=20, start=(9, 0, 1), up=(0, 0, 1)).centers
    assert (outside - MIDDLE).norm(dim=1).min() > 5
    assert outside[:, 2].min() > 0
    assert ((covering_views(bare, 20).centers - MIDDLE).norm(dim=1) < 3).sum() == 10


@pytest.mark.parametrize("quat", [(0, 0, 0, 1), (1, 0, 0, 1), (-1, 0, 0, 1)])
def test_an_object_stands_on_its_base(quat):
    foot = places.model(places.box((-0.6, -0.6, -1.2), (0.6, 0.6, -1.1), 0.06))
    trophy, matrix = turned(STANDING + foot, quat)
    made = po.propose_views(trophy, count=20)
    assert is_upright(made, matrix[:, 2], slack=1e-6)
    assert (made.centers @ matrix[:, 2]).min() > -1.2


def test_more_poses_do_not_wait_for_the_gpu_more(fake_gpu):
    gaussians, waits = SHUT.to("cuda"), []
    for count in (8, 128):
        with fake_gpu.counting() as counts:
            po.propose_views(gaussians, WALK, count=count)
        waits.append(len(counts.waits))
    assert waits[1] - waits[0] < 30


def test_a_scanned_flat_is_looked_at_from_indoors(data):
    flat = po.load_gaussians(data / "splats/flat_living.sog")
    made = make_proposals(flat, None, count=12)
    assert is_upright(made.cameras)
    assert made.floor == pytest.approx(-0.65, abs=0.1)
    eyes = made.cameras.centers
    for way in (1, -1):  # a ceiling above each, and a floor or furniture below
        lens = {"width": 8, "height": 8, "fov": 30}
        probes = po.Cameras.look_at(eyes, eyes + torch.tensor([0, 0, way]), **lens)
        _, depth, alpha = (image.mean((1, 2)) for image in po.render(flat, probes))
        assert alpha.min() > 0.9
        assert 0.25 < depth.min() < depth.max() < 3

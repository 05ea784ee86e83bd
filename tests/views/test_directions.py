import numpy as np
import pytest
import torch
from scipy.spatial.transform import Rotation

import poptimal_cuda as po
from poptimal_cuda.scene.synthetic import knot
from poptimal_cuda.views.directions import Direction, directions_to

from . import places


@pytest.mark.parametrize("up", [(0, 0, 1), (0.6, -0.8, 0)])
def test_following_the_directions_leads_to_the_view(device, up):
    seen, views = po.Cameras.orbit(7, 3, up=up), po.Cameras.sphere(12, 2.5, up=up)
    ways, up = directions_to(knot(500).to(device), views, seen), np.array(up)
    for way, view in zip(ways, views, strict=True):
        (right, _, gaze), eye = seen.viewmats[way.start, :3, :3].numpy(), seen.centers[way.start]
        step = way.forward * np.cross(up, right) + way.right * right + way.up * up
        turn = Rotation.from_rotvec(-way.turn * up, degrees=True)
        tilt = Rotation.from_rotvec(way.tilt * right, degrees=True)
        assert eye.numpy() + step == pytest.approx(view.centers[0].numpy(), abs=1e-5)
        assert (turn * tilt).apply(gaze) == pytest.approx(view.viewmats[0, 2, :3].numpy(), abs=1e-5)
        assert 2 < way.distance < 3.5
        assert abs(way.turn) <= 180 / 7 + 1e-3


def test_the_way_does_not_lead_through_a_wall():
    eyes = torch.tensor([[0.5, 0, 1.4], [-2, 0, 1.4], [-0.5, 0, 1.4]])
    cameras = po.Cameras.look_at(eyes, eyes + torch.tensor([0, 1, 0]))
    for door, start in ((0, 1), (1.6, 0)):
        (way,) = directions_to(places.two_rooms(door), cameras[2], cameras[:2])
        assert way.start == start


def test_a_way_round_an_object_is_told_as_a_walk_round_it():
    seen, views = po.Cameras.orbit(1, 3, elevation=0), po.Cameras.orbit(8, 2.4, elevation=0)
    ways = directions_to(knot(500), views[[3, 6]], seen)
    assert [way.in_words(is_metric=True) for way in ways] == [
        f"walk {angle} round the subject, facing it; move 60 cm closer"
        for angle in ("135 degrees to the right", "90 degrees to the left")
    ]


def test_with_nothing_seen_each_way_starts_from_an_earlier_view():
    views = po.Cameras.orbit(12, 3)[[0, 6, 1, 7]]
    assert [way.start for way in directions_to(knot(500), views, None)] == [0, 0, 1]


def test_words():
    way = Direction(0, forward=1.23, right=-0.4, up=0.01, turn=-33, tilt=8, distance=2)
    turns = "turn 35 degrees left, tilt 10 degrees up"
    assert way.in_words(is_metric=True) == f"move 1.2 m forward, 40 cm left; {turns}"
    assert way.scaled(7).in_words(is_metric=False) == f"move 60% forward, 20% left; {turns}"
    assert (
        Direction(0, 0, 0, 0, 1, -1, 2).in_words(is_metric=True) == "stay there; face the same way"
    )

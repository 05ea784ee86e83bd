import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.scene.synthetic import knot
from poptimal_cuda.space.reach import FreeSpace

from ..views import places

SEEN = places.looking_about([[-3.5, 0.5, 1.4], [-2, 0, 1.4]])
OUTSIDE = [[-5.6, 0, 1.4], [-3, 2.6, 1.4], [-3, 0, -0.6], [-3, 0, 3.3], [1e9, 0, 0]]


@pytest.mark.parametrize(("door", "is_joined"), [(1.6, True), (0.5, False)])
def test_a_door_joins_two_rooms_and_a_chink_does_not(device, door, is_joined):
    free = FreeSpace(places.two_rooms(door).to(device), SEEN).to(device)
    points = torch.tensor([[-2.5, -1, 1.2], [2, 0, 1.4], [-4.9, 0, 1.4], *OUTSIDE])
    assert free.contains(points).tolist() == [True, is_joined] + [False] * 6


def test_distances_are_those_to_the_walls():
    free = FreeSpace(places.two_rooms(0), SEEN, clearance=0.5)
    points = free.places()
    true = (torch.tensor([2.5, 2, 1.3]) - (points - torch.tensor([-2.5, 0, 1.3])).abs()).amin(1)
    assert (free.distance(points) - true).abs().max() < 1.5 * free.cell
    assert true.min() > 0.5 - free.cell
    inner = torch.tensor([2.5, 2, 1.3]) - 0.5 - 2 * free.cell
    draws = 2 * torch.rand(500, 3, generator=torch.Generator().manual_seed(0)) - 1
    points = torch.tensor([-2.5, 0, 1.3]) + inner * draws
    assert free.contains(points[points[:, 2] > 1.3]).all()  # much that is lower was out of frame


def test_all_round_a_lone_object_is_free():
    free = FreeSpace(knot(1500), po.Cameras.orbit(24, 3, width=30, height=30)[:3])
    points = torch.tensor([[-3.0, 0, 0], [0, 0, -50], [0.92, 0, 0]])
    assert free.contains(points).tolist() == [True, True, False]

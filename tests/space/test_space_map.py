"""The map of free, occupied and unknown space, and the coarse model that it is carved from."""

import math

import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.space.coarse import coarse_model
from poptimal_cuda.space.depth import render_depth

from .. import scenes
from ..views import places
from .rooms import HIGH, LOW, depth_of, looking

ROOM = places.model(places.box(LOW, HIGH, 0.2))
AHEAD = looking((0, 0, 0))
# In front of the camera, behind it, behind the wall that it faces, and beside its frame.
PROBES = torch.tensor([[1.5, 0.1, 1.2], [-1.5, 0, 1.2], [3.6, 0, 1.2], [0.5, 1.6, 1.2]])


def distances_to_walls(points):
    return torch.cat([points - torch.tensor(LOW), torch.tensor(HIGH) - points], 1).amin(1).abs()


@pytest.mark.parametrize("source", ["measured", "model", "both"])
def test_a_frame_carves_what_it_saw_through(device, source):
    depth = None if source == "model" else depth_of(AHEAD).to(device)
    if source == "both":
        depth[:, 10:60, 20:50], depth[:, 10:60, 50:80] = 0, math.nan
    model = None if source == "measured" else ROOM.to(device)
    space = po.SpaceMap().add(AHEAD, depth=depth, gaussians=model)
    assert space.occupancy(PROBES.to(device)).tolist() == [0, -1, -1, -1]
    assert (space.frames, space.enclosure) == (1, 1)
    assert distances_to_walls(space.centers().cpu()).max() < space.voxel_size + 0.1
    assert space.centers(0).device == device


def test_no_reading_carves_nothing_and_infinity_carves_to_the_range():
    blind, empty = (torch.full((1, 6, 8), value) for value in (0.0, math.inf))
    assert not len(po.SpaceMap(0.2, max_range=2).add(AHEAD, depth=blind).centers(0))
    space = po.SpaceMap(0.2, max_range=2).add(AHEAD, depth=empty)
    assert not len(space.centers())
    assert 1.7 < (space.centers(0) - AHEAD.centers).norm(dim=1).max() < 2.2
    assert po.SpaceMap().add(AHEAD, depth=empty).occupancy(PROBES).tolist() == [-1] * 4


def test_small_voxels_leave_no_gaps_between_rays():
    space = po.SpaceMap(0.04, max_range=4).add(AHEAD, depth=depth_of(AHEAD, 192, 144))
    grid = torch.cartesian_prod(torch.tensor([2.8]), *[torch.linspace(-0.5, 0.5, 25)] * 2)
    assert (space.occupancy(grid + torch.tensor([0, 0, 1.2])) == 0).all()


def test_frames_may_come_one_at_a_time_and_far_from_the_origin():
    cameras = looking((0, 0, 0), (1, 1, 120), (-2, 0, 270))
    whole = po.SpaceMap(0.2, max_range=8).add(cameras, depth=(depth := depth_of(cameras)))
    shift = torch.eye(4, dtype=torch.float64)
    shift[:3, 3] = 5e6
    grown = po.SpaceMap(0.2, max_range=8)
    for camera, image in zip(cameras.transformed(shift.numpy()), depth, strict=True):
        grown.add(camera, depth=image[None])
    for state in (0, 1):
        assert (grown.occupancy(whole.centers(state) + 5e6) == state).double().mean() > 0.99
    assert grown.mean_free_path == pytest.approx(whole.mean_free_path, rel=1e-4)


def test_the_work_for_a_frame_does_not_grow_with_the_map(fake_gpu):
    space, work = po.SpaceMap(0.2, max_range=5), []
    for heading in range(0, 720, 60):
        depth = depth_of(camera := looking((0, 0, heading)), 48, 36).cuda()
        with fake_gpu.counting() as counts:
            space.add(camera, depth=depth)
        work.append(len(counts.launches) + len(counts.operations))
    assert max(work[6:]) <= work[0]


def test_the_frontier_is_unknown_touches_free_space_and_keeps_to_the_box():
    space = po.SpaceMap(0.2, box=[(0, 0, 0), (2, 2, 3)]).add(AHEAD, depth=depth_of(AHEAD))
    frontier = space.frontier()
    assert len(frontier) > 50
    assert (space.occupancy(frontier) == -1).all()
    assert torch.cdist(frontier, space.centers(0)).amin(1).max() < 0.201
    assert ((frontier >= space.box[0]) & (frontier <= space.box[1])).all()


def test_a_copy_and_a_file_go_their_own_ways(device, tmp_path):
    space = po.SpaceMap(box=[LOW, HIGH]).add(AHEAD, depth=depth_of(AHEAD).to(device))
    space.save(tmp_path / "space")
    behind = looking((0, 0, 180))
    for twin in (space.copy(), po.SpaceMap.load(tmp_path / "space")):
        assert twin.pack()[0] == space.pack()[0]
        twin.add(behind, depth=depth_of(behind))
        assert twin.occupancy(PROBES.to(twin.voxels.device)).tolist() == [0, 0, -1, -1]
    assert (space.frames, space.occupancy(PROBES.to(device))[1]) == (1, -1)


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({}, ValueError, "depth or gaussians must be given"),
        ({"depth": torch.ones(2, 4, 4)}, ValueError, "depth must have shape"),
        ({"depth": torch.ones(1, 4, 4, dtype=torch.int16)}, TypeError, "millimetres"),
        ({"depth": 1000 * depth_of(AHEAD)}, ValueError, "millimetres"),
        ({"depth": depth_of(AHEAD) / 100, "gaussians": ROOM}, ValueError, "units of the poses"),
    ],
)
def test_a_refused_frame_changes_nothing(arguments, error, message):
    space = po.SpaceMap(0.2).add(AHEAD, depth=depth_of(AHEAD))
    before = space.pack()[0]
    with pytest.raises(error, match=message):
        space.add(AHEAD, **arguments)
    assert space.pack()[0] == before


def test_a_lone_object_has_no_enclosure():
    ball = scenes.random_gaussians(0, 200, scales=(0.03, 0.08), spread=0.2)
    assert po.SpaceMap().add(scenes.sphere(3), gaussians=ball).enclosure == 0


def test_the_coarse_model_hides_what_the_model_hides(device):
    fine = places.model(places.box(LOW, HIGH, 0.06)).to(device)
    cameras = looking((0, 0, 0), (1, 0.5, 130), (-1, 0, 250))
    coarse = coarse_model(fine, cameras.centers, 3000)
    assert len(coarse) == pytest.approx(3000, rel=0.05)
    ratios = render_depth(coarse, cameras, (32, 24), po.RenderSettings()).cpu()
    ratios /= depth_of(cameras, 32, 24)
    assert ratios.isfinite().all()
    assert ((ratios > 0.8) & (ratios < 1.1)).double().mean() > 0.95

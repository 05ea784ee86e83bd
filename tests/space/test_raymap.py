import math
from pathlib import Path

import numpy as np
import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda import aria

from ..aria.cases import cloud, wall_map
from ..compare import assert_close

ORIGIN = torch.tensor([0.05, 0.05, 0.05])


def along_x(*xs):
    return torch.tensor([[x, 0.05, 0.05] for x in xs])


def compare_with_octomap(world, frames, voxel, device):
    """The share of cells that either knows which are in the same state, and the two maps."""
    from benchmarks.aria.octree import Octree

    depths = world.depths(frames)
    ours = aria.RayMap(voxel).integrate_depth(depths.to(device), frames)
    tree, axis = Octree(voxel).integrate(depths, frames), torch.arange(-3.2, 3.2, voxel) + voxel / 2
    cells = torch.cartesian_prod(axis, axis, axis[len(axis) // 2 - 2 :])
    states, theirs = ours.occupancy(cells).cpu().numpy(), tree.occupancy(cells)
    assert set(states) == {-1, 0, 1}
    return (states == theirs)[(states >= 0) | (theirs >= 0)].mean(), ours, tree


def test_the_map_and_its_rays_are_octomaps(device):
    from benchmarks import meshes  # the other tests run without its ray caster

    table = meshes.block([-0.43, -0.31, 0], [0.37, 0.29, 0.71])
    world = meshes.World(meshes.cluttered_room(table, [], np.random.default_rng(0)))
    frames = po.Cameras.orbit(5, 2.13, center=(0.01, 0.02, 0.5), width=32, height=24, fov=80)
    share, ours, tree = compare_with_octomap(world, frames, 0.2, device)
    assert share >= 0.995
    probes = po.Cameras.orbit(3, 1.9, center=(0.03, 0.02, 0.4), width=12, height=12, fov=80)
    rays, (hits, centers) = ours.query(probes, size=(12, 12), max_range=9), tree.query(probes, 9)
    assert np.array_equal(rays.hit.cpu().flatten(1), hits)
    origins, ways = (np.stack(part) for part in zip(*map(meshes.pixel_rays, probes), strict=True))
    entries = origins[:, None, None] + ways * rays.depth.cpu().numpy()[..., None]
    assert_close(np.abs(entries.reshape(3, -1, 3) - centers).max(-1)[hits].mean(), 0.1, atol=1e-4)
    travelled = (rays.depth.cpu() * torch.from_numpy(ways).norm(dim=-1)).where(rays.hit.cpu(), 9)
    assert_close(rays.free_length + rays.unknown_length, travelled, atol=1e-4)


@pytest.mark.slow
def test_frames_of_the_real_meshes_give_octomaps_cells(data):
    from benchmarks import meshes

    target, *others = meshes.load_objects(0.8).values()
    world = meshes.World(meshes.cluttered_room(target, others, np.random.default_rng(1)))
    frames = po.Cameras.orbit(6, 2.21, center=(0.01, 0.02, 0.5), width=240, height=240, fov=90)
    share = compare_with_octomap(world, frames, 0.05, "cpu")[0]
    print(f"{share:.5%} of the known cells are in the same state")
    assert share >= 0.995


def test_a_cell_is_updated_once_a_frame_and_a_hit_beats_a_miss(device):
    ray_map = aria.RayMap(0.1).integrate_points(along_x(0.55, 0.56, 0.95, 0.95).to(device), ORIGIN)
    cells = ray_map.cells(along_x(0.25, 0.55, 0.75, 1.05, -0.05))
    assert cells.occupancy.tolist() == [0, 1, 0, -1, -1]
    assert (cells.hits.tolist(), cells.misses.tolist()) == ([0, 1, 0, 0, 0], [1, 0, 1, 0, 0])
    assert cells.support.tolist() == [0, 2, 0, 0, 0]
    assert_close(cells.first_moment[1], [-1, 0, 0], atol=1e-6)
    states = [
        ray_map.integrate_points(along_x(0.95), ORIGIN).occupancy(along_x(0.55)) for _ in "abc"
    ]
    assert torch.cat(states).tolist() == [1, 1, 0]  # 0.7 outweighs 0.4 twice, and not three times
    assert ray_map.cells(along_x(0.55, 5)).last_frame.tolist() == [3, -1]


def test_noise_descriptors_and_range(device):
    ray_map = aria.RayMap(0.1).integrate_points(
        along_x(0.95, 0.96, math.nan).to(device),
        ORIGIN,
        noise=torch.tensor([0.2, 0.3, math.nan]),
        descriptors=torch.tensor([[1.0, 5], [3, 5], [math.nan, 0]]),
    )
    cells = ray_map.cells(along_x(0.45, 0.75, 0.95))
    assert cells.occupancy.tolist() == [0, -1, 1]
    assert_close(cells.uncertainty, [0, 0, 0.25], atol=1e-6)
    assert (cells.descriptor_mean[2].tolist(), cells.descriptor_variance[2].tolist()) == (
        [2, 5],
        [1, 0],
    )
    near = aria.RayMap(0.1).integrate_points(along_x(1e12).to(device), ORIGIN, max_range=0.5)
    assert near.occupancy(along_x(0.45, 0.65)).tolist() == [0, -1]
    assert not len(near.centers())


def test_missing_depth_carves_nothing_and_range_is_not_z():
    camera = po.Cameras.look_at(torch.zeros(1, 3), (1, 0, 0), width=2, height=2, fov=90)
    missing = torch.tensor([[[0, math.nan], [math.inf, -1]]])
    assert not len(aria.RayMap(0.1).integrate_depth(missing, camera).centers(0))
    by_z = aria.RayMap(0.1).integrate_depth(torch.full((1, 2, 2), 2.05), camera)
    ranges = torch.full((1, 2, 2), 2.05 * 1.5**0.5)
    assert (
        aria.RayMap(0.1)
        .integrate_depth(ranges, camera, is_range=True)
        .centers()
        .equal(by_z.centers())
    )
    assert_close(by_z.centers().abs(), [[2.05, 1.05, 1.05]] * 4, atol=1e-9)


def test_a_query_tells_the_target_and_the_side_that_it_is_seen_from(device):
    eyes, aims = (
        torch.tensor([[0.01, 0.02, 0.03], [2, 0, 0]]),
        torch.tensor([[1, 0.02, 0.03], [9, 0, 0]]),
    )
    rays = (
        wall_map(device).query(po.Cameras.look_at(eyes, aims), [[1, 0, -1], [1.1, 1, 1]]).summary()
    )
    assert rays.hit.tolist() == [1, 0]
    assert_close(rays.target, [0.5, 0], atol=0.04)
    assert_close(rays.depth, [0.99, 0], atol=1e-4)
    assert_close(rays.unknown_length, [0, 5], atol=1e-3)
    assert_close(rays.support, [4, 0])
    assert rays.novelty[0] < 0.01
    assert not any(part.any() for part in aria.RayMap(0.1).query(po.Cameras.sphere(2, 1))[3:])


def test_a_copy_and_its_source_change_apart():
    first = wall_map("cpu")
    second, third = first.copy(), first.copy()
    second.integrate_points(along_x(-0.55), ORIGIN)
    first.integrate_points(along_x(-0.95), ORIGIN)
    states = [m.occupancy(along_x(-0.55, -0.95)).tolist() for m in (first, second, third)]
    assert states == [[0, 1], [1, -1], [-1, -1]]


def test_the_order_of_points_is_no_matter_and_the_map_is_unbounded(device):
    points, far = cloud(0, 500).double(), torch.tensor([-4000.0, 2000, 300]).double()
    maps = [
        aria.RayMap(0.125).integrate_points((p + shift).to(device), ORIGIN + shift)
        for p, shift in ((points, 0 * far), (points.flip(0), far))
    ]
    probes = cloud(1, 3000).double()
    assert maps[0].occupancy(probes).equal(maps[1].occupancy(probes + far))


@pytest.mark.parametrize(
    ("points", "message"),
    [
        (along_x(1, 1e12), "from the origin"),
        (along_x(1, math.inf), "finite"),
        (cloud(0, 3000, 100), "max_memory"),
        (cloud(0, 9, 20_000), "too far"),
    ],
)
def test_what_is_refused_changes_nothing(points, message):
    ray_map = aria.RayMap(0.1, max_memory=10**7).integrate_points(along_x(0.55), ORIGIN)
    with pytest.raises(ValueError, match=message):
        ray_map.integrate_points(points, ORIGIN)
    assert (ray_map.frames, len(ray_map.centers(0)), len(ray_map.centers(1))) == (1, 5, 1)


def test_a_saved_map_goes_on_and_so_does_one_of_version_1(tmp_path):
    def grown(ray_map):
        return ray_map.integrate_points(along_x(0.55, 0.35), ORIGIN, descriptors=torch.eye(2))

    source, path = grown(aria.RayMap(0.1)), tmp_path / "map.safetensors"
    source.save(path)
    probes = along_x(*np.arange(-0.05, 0.8, 0.1))
    expected = grown(source).cells(probes)
    for file in (path, Path(__file__).with_name("raymap_v1.safetensors")):
        found = grown(aria.RayMap.load(file)).cells(probes)
        assert all(a.equal(b) for a, b in zip(found, expected, strict=True))
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match=r"map\.safetensors"):
        aria.RayMap.load(path)


@pytest.mark.parametrize("kind", [np.int32, np.uint16, np.float32])
@pytest.mark.parametrize("max_range", [5, math.inf])
def test_depth_in_millimetres_is_refused(kind, max_range):
    camera, depth = po.Cameras.orbit(1, 2, width=20, height=15), np.full((1, 15, 20), 700, kind)
    depth[0, :5] = 0
    with pytest.raises((TypeError, ValueError), match="millimetres"):
        aria.RayMap(0.1).integrate_depth(depth, camera, max_range=max_range)
    assert aria.RayMap(0.1).integrate_depth(depth / 1000, camera).occupied_count > 10


def test_a_world_in_millimetres_and_a_far_sky_are_taken():
    depth = torch.full((1, 15, 20), 700.0)
    camera = po.Cameras.orbit(1, 2000, width=20, height=15)
    assert aria.RayMap(100).integrate_depth(depth, camera).occupied_count > 10
    depth[0, -2:] = 2
    assert aria.RayMap(0.1).integrate_depth(depth, camera, max_range=5).occupied_count > 10


def test_a_cast_gives_the_shares_of_a_ray_and_a_packed_map_is_the_same(device):
    ray_map = wall_map(device)
    for one in (ray_map, aria.RayMap.unpack(*ray_map.pack())):
        shares, hits = one.cast(ORIGIN[None], along_x(2.05, -0.95)[None])
        assert_close(shares[0], [[0.475, 0], [0.05, 0.95]], atol=1e-5)
        assert (hits[0] >= 0).tolist() == [True, False]
        assert one.occupied_count == len(one.centers()) == 400

"""How well does each feature rank candidates by the true target RRI, on meshes among occluders?

    python -m benchmarks.aria.ranking [--states 60] [--picture ranking.png]

A state is a target, a cluttered room, a few logged frames and 60 candidates. RRI is the relative
fall in the Chamfer error of the target's points when a candidate's depth image is added. The
features get the logged frames and the target's box, and never the mesh or a candidate's image.
"""

import argparse

import numpy as np
import torch
import trimesh
from scipy.spatial import KDTree
from torch import Tensor

import poptimal_cuda as po
from poptimal_cuda import aria

from .. import meshes

VOXEL, MARGIN = 0.04, 0.03  # metres
LENS = {"width": 96, "height": 96, "fov": 70}
AIM_FROM_FAMILY = {"aimed": 0.05, "loose": 0.5, "roaming": 1.2}  # scatter round the target


def cameras_at(
    angles: np.ndarray, scatter: np.ndarray, center: Tensor, random: np.random.Generator
) -> po.Cameras:
    radii, heights = random.uniform(1.2, 2.7, len(angles)), random.uniform(0.4, 1.9, len(angles))
    eyes = np.stack([radii * np.cos(angles), radii * np.sin(angles), heights], axis=1)
    aims = center.numpy() + scatter[:, None] * random.normal(size=eyes.shape)
    return po.Cameras.look_at(eyes, aims, **LENS)


def target_points(world: meshes.World, camera: po.Cameras) -> np.ndarray:
    origin, directions = meshes.pixel_rays(camera)
    hits = world.cast(origin, directions)
    return (origin + directions * hits.lengths[..., None])[hits.meshes == 0]


def chamfer(points: np.ndarray, surface: KDTree) -> float:
    return KDTree(points).query(surface.data)[0].mean() + surface.query(points)[0].mean()


def state(objects: list[trimesh.Trimesh], seed: int) -> tuple[dict[str, Tensor], Tensor, Tensor]:
    """The features, the labels and the validity of 60 candidates."""
    random, target = np.random.default_rng(seed), objects[seed % len(objects)]
    others = [mesh for mesh in objects if mesh is not target]
    world = meshes.World(meshes.cluttered_room(target, others, random))
    box = aria.Box.of(target.bounds + np.array([[-MARGIN, -MARGIN, 0.02], [MARGIN] * 3]))
    known = np.empty((0, 3))
    while len(known) < 50:  # a target that has not been seen has no box
        walk = random.uniform(0, 2 * np.pi) + 0.35 * np.arange(random.integers(2, 9))
        logged = cameras_at(walk, np.full(len(walk), 0.2), box.center, random)
        known = np.concatenate([target_points(world, camera) for camera in logged])
    scatter = np.repeat(list(AIM_FROM_FAMILY.values()), 20)
    candidates = cameras_at(random.uniform(0, 2 * np.pi, 60), scatter, box.center, random)

    surface = KDTree(trimesh.sample.sample_surface(target, 3000, seed=seed)[0])
    after = [chamfer(np.concatenate([known, target_points(world, c)]), surface) for c in candidates]
    labels = 1 - torch.tensor(after) / chamfer(known, surface)

    ray_map, cells = (
        aria.RayMap(VOXEL).integrate_depth(world.depths(logged), logged),
        box.cells(VOXEL),
    )
    occupancy = ray_map.occupancy(cells)
    seen_only = aria.surface_proxy(cells, semidense=occupancy > 0)
    with_prior = aria.surface_proxy(cells, semidense=occupancy > 0, unknown=occupancy < 0)
    eyes = candidates.centers
    features = {
        "random": torch.from_numpy(random.random(60)),
        "near the target": -(eyes - box.center).norm(dim=1),
        "far from logged views": torch.cdist(eyes, logged.centers).amin(1),
    }
    for label, p_surf, occluders in (
        ("", seen_only, None),
        (", prior", with_prior, None),
        (", prior, occlusion", with_prior, ray_map),
    ):
        history = aria.ViewHistory(cells).observe(logged, ray_map=occluders)
        support = aria.target_support_features(history, p_surf, candidates, ray_map=occluders)
        names = ["u_vis", "u_info", "u_dir", "u_signed"] + ["u_hat"] * (occluders is not None)
        features |= {name + label: getattr(support, name) for name in names}
    rays = ray_map.query(candidates, box).summary()
    features |= {"rays: unknown length": rays.unknown_length, "rays: on the target": rays.target}
    return features, labels, support.valid


def measure(states: int) -> aria.Diagnostics:
    objects = list(meshes.load_objects(0.8).values())
    features, labels, valid = zip(*(state(objects, seed) for seed in range(states)), strict=True)
    return aria.diagnose(
        {name: torch.stack([row[name].double() for row in features]) for name in features[0]},
        torch.stack(labels),
        valid=torch.stack(valid),
        families=np.repeat(list(AIM_FROM_FAMILY), 20).tolist(),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--states", type=int, default=60)
    parser.add_argument("--picture", default="ranking.png")
    arguments = parser.parse_args()
    diagnostics = measure(arguments.states)
    print(diagnostics.table())
    diagnostics.plot(arguments.picture)


if __name__ == "__main__":
    main()

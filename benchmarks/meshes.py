"""Scenes of triangles, ray-cast with Embree, so that a sensor shares nothing with our kernels."""

from typing import NamedTuple

import numpy as np
import torch
import trimesh
from embreex import mesh_construction, rtcore_scene
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

import poptimal_cuda as po

from .data import data_folder


def standing(mesh: trimesh.Trimesh, size: float) -> trimesh.Trimesh:
    """In place: scaled so that its longest side is `size`, and put on z = 0 over the origin."""
    low, high = mesh.bounds
    mesh.apply_translation([*-(low + high)[:2] / 2, -low[2]])
    return mesh.apply_scale(size / mesh.extents.max())


def load_objects(size: float) -> dict[str, trimesh.Trimesh]:
    paths = sorted(data_folder("meshes").glob("*/model.obj"))
    return {p.parent.name: standing(trimesh.load_mesh(p, process=False), size) for p in paths}


def block(low: ArrayLike, high: ArrayLike) -> trimesh.Trimesh:
    return trimesh.creation.box(bounds=np.array([low, high], float))


def pixel_rays(camera: po.Cameras) -> tuple[NDArray[np.float64], NDArray[np.float64]]:
    """One camera's center, and the direction through each pixel [H, W, 3] with a camera z of 1."""
    (fx, _, cx), (_, fy, cy), _ = camera.Ks[0].tolist()
    x, y = np.meshgrid(np.arange(camera.width) + 0.5, np.arange(camera.height) + 0.5)
    local = np.stack([(x - cx) / fx, (y - cy) / fy, np.ones_like(x)], axis=-1)
    return camera.centers[0].double().numpy(), local @ camera.viewmats[0, :3, :3].double().numpy()


class Hits(NamedTuple):
    lengths: NDArray[np.float32]  # in units of each direction; 0 for a miss
    meshes: NDArray[np.int32]  # -1 for a miss
    faces: NDArray[np.int32]
    u: NDArray[np.float32]  # the weights of a face's second and third corner
    v: NDArray[np.float32]


class World:
    def __init__(self, meshes: list[trimesh.Trimesh]) -> None:
        self._scene = rtcore_scene.EmbreeScene()
        for mesh in meshes:
            vertices, faces = mesh.vertices.astype("f4"), mesh.faces.astype("i4")
            mesh_construction.TriangleMesh(self._scene, vertices, faces)

    def cast(self, origin: ArrayLike, directions: NDArray[np.float64]) -> Hits:
        flat = directions.reshape(-1, 3).astype("f4")
        found = self._scene.run(np.broadcast_to(origin, flat.shape).astype("f4"), flat, output=1)
        found["tfar"][found["geomID"] < 0] = 0
        names = ("tfar", "geomID", "primID", "u", "v")
        return Hits(*(found[name].reshape(directions.shape[:-1]) for name in names))

    def depths(self, cameras: po.Cameras) -> Tensor:
        """[F, H, W]: camera z."""
        return torch.from_numpy(np.stack([self.cast(*pixel_rays(c)).lengths for c in cameras]))


def cluttered_room(
    target: trimesh.Trimesh, others: list[trimesh.Trimesh], random: np.random.Generator
) -> list[trimesh.Trimesh]:
    """The target, which comes first, among other objects and three screens, in a 6 m room."""

    def placed(mesh: trimesh.Trimesh, least: float, most: float) -> trimesh.Trimesh:
        rotation = trimesh.transformations.rotation_matrix(random.uniform(0, 2 * np.pi), [0, 0, 1])
        moved = mesh.copy().apply_translation([random.uniform(least, most), 0, 0])
        return moved.apply_transform(rotation)

    screens = [
        block([-0.03, -width, 0], [0.03, width, random.uniform(0.8, 1.6)])
        for width in random.uniform(0.2, 0.45, 3)
    ]
    occluders = [placed(mesh, 0.75, 1.0) for mesh in others + screens]
    return [target, *occluders, block([-3.01, -3.01, -0.01], [3.01, 3.01, 2.61])]

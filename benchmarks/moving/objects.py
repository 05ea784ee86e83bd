"""The things that move, and how well a set of points matches one of them."""

import math
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import trimesh
from PIL import Image
from scipy import ndimage
from scipy.spatial import KDTree

from .. import meshes
from ..data import data_folder

CAMERA_HEIGHT, TOLERANCE = 0.9, 0.01  # metres
_YCB_SIZE, _FURNITURE_SIZE = 0.8, 1.2  # metres: the longest side
_TEXELS = 192  # each way: about one to a pixel, in place of a mipmap
_YCB = {
    "box": "ycb_003_cracker_box",
    "bottle": "ycb_006_mustard_bottle",
    "drill": "ycb_035_power_drill",
}
_FURNITURE = {  # the file in rooms/, and the node in it
    "armchair": ("house", "ChairA_01_005.12"),
    "desk": ("house", "ReadingDesk_01_001.27"),
    "task chair": ("office", "PrivateCubicle_36.485"),
    "sink": ("office", "PrivateCafe.499"),
    "bench": ("house", "FitnessEquipment_01_001.32"),
    "shell chair": ("house", "ChairD_01_003.15"),
    "shelves": ("house", "ShoeRack_01_001.88"),
    "lounge chair": ("office", "FrontEntrance.512"),
    "office chair": ("office", "table_and_chairs.105"),
    "toilet": ("office", "PrivateBathroomA.113"),
}
NAMES = (*_YCB, *_FURNITURE)


class Quality(NamedTuple):
    coverage: float
    """The percentage of the visible surface that has a point within the tolerance."""
    precision: float
    """The percentage of the points that are within the tolerance of the surface."""
    completeness: float
    """The mean distance from the visible surface to the nearest point, in centimetres."""

    @property
    def f_score(self) -> float:
        return 2 * self.coverage * self.precision / max(self.coverage + self.precision, 1e-9)


class Shape:
    """A textured mesh that stands on z = 0 over the origin."""

    def __init__(self, mesh: trimesh.Trimesh) -> None:
        self.mesh, self.world = mesh, meshes.World([mesh])
        self.radius = float(np.linalg.norm(mesh.vertices[:, :2], axis=1).max())
        self.corners = trimesh.bounds.corners(mesh.bounds)
        self.normals, self._uvs = np.array(mesh.face_normals), np.array(mesh.visual.uv[mesh.faces])
        material = mesh.visual.material
        image = (getattr(material, "baseColorTexture", None) or material.image).convert("RGB")
        self._texture = np.asarray(image.resize((_TEXELS, _TEXELS), Image.Resampling.BOX), float)
        self.surface = trimesh.sample.sample_surface(mesh, 4000, seed=0)[0]

    def colors(self, hits: meshes.Hits) -> np.ndarray:
        shares = np.stack([1 - hits.u - hits.v, hits.u, hits.v], axis=-1)
        u, v = _TEXELS * ((shares[:, None] @ self._uvs[hits.faces])[:, 0].T % 1)
        at = [_TEXELS - 0.5 - v, u - 0.5]
        channels = [
            ndimage.map_coordinates(channel, at, order=1, mode="nearest")
            for channel in self._texture.transpose(2, 0, 1)
        ]
        return np.stack(channels, axis=-1)

    @cached_property
    def visible(self) -> np.ndarray:
        """[n, 3]: the samples within the tolerance of one that the robot's camera could see.

        The camera is tried every 10 degrees and at three distances. Any slant will do.
        """
        seen = np.zeros(len(self.surface), bool)
        for angle in np.radians(np.arange(0, 360, 10)):
            for distance in (max(0.9, self.radius + 0.3), 1.5, 3):
                eye = [distance * math.cos(angle), distance * math.sin(angle), CAMERA_HEIGHT]
                rays = self.surface - eye
                in_frame = np.abs(rays[:, 2]) < np.hypot(rays[:, 0], rays[:, 1])
                seen |= in_frame & (self.world.cast(eye, rays).lengths > 0.999)
        return self.surface[KDTree(self.surface[seen]).query(self.surface)[0] < TOLERANCE]

    @cached_property
    def _samples(self) -> tuple[KDTree, np.ndarray]:
        places, faces = trimesh.sample.sample_surface(self.mesh, 60_000, seed=1)
        return KDTree(places), faces

    def distances(self, points: np.ndarray) -> np.ndarray:
        """[n]: from each point to the mesh, by the triangles of its two nearest samples."""
        tree, faces = self._samples
        triangles = self.mesh.triangles[faces[tree.query(points, 2)[1].ravel()]]
        twice = points.repeat(2, axis=0)
        gaps = np.linalg.norm(trimesh.triangles.closest_point(triangles, twice) - twice, axis=1)
        return np.fmin(*gaps.reshape(-1, 2).T)

    def gaps(self, points: np.ndarray) -> np.ndarray:
        """From each visible sample to the nearest of the points, and at most 1 m."""
        tree = KDTree(points, balanced_tree=False, compact_nodes=False)
        return np.minimum(tree.query(self.visible)[0], 1)

    def quality(self, points: np.ndarray) -> Quality:
        if not len(points):
            return Quality(0.0, 0.0, 100.0)
        gaps, some = self.gaps(points), np.random.default_rng(0).permutation(points)[:3000]
        shares = (gaps < TOLERANCE).mean(), (self.distances(some) < TOLERANCE).mean()
        return Quality(*(100 * float(value) for value in (*shares, gaps.mean())))


@cache
def _scene(name: str) -> trimesh.Scene:
    return trimesh.load_scene(data_folder("rooms") / f"{name}.glb")


@cache
def shape_of(name: str) -> Shape:
    if name in _YCB:
        return Shape(meshes.load_objects(_YCB_SIZE)[_YCB[name]])
    file, node = _FURNITURE[name]
    placement, geometry = _scene(file).graph[node]
    mesh = _scene(file).geometry[geometry].copy().apply_transform(placement)
    return Shape(meshes.standing(mesh, _FURNITURE_SIZE))

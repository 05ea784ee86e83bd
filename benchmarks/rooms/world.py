"""A building, the poses that can be reached in it, and an RGB-D camera that is ray-cast."""

from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import torch
import trimesh
from numpy.typing import NDArray
from PIL import Image
from scipy import ndimage

import poptimal_cuda as po
from poptimal_cuda.explorer import layouts
from poptimal_cuda.scene.spacing import farthest_points, pose_features

from .. import meshes
from ..data import data_folder

RANGE, EYE, CLEARANCE, STEP = 5.0, 1.2, 0.25, 0.2  # metres
LENS = {"width": 96, "height": 72, "fov": 80}
PATCH = 0.125  # metres: the side of a piece of surface
_TEXELS = 32  # each way: about one to a pixel, in place of a mipmap
_STARTS = {"house": (0, 0), "office": (0, 2)}
_WING = 6  # metres each way from the start: all of the office would take 300 steps


class Frame(NamedTuple):
    """Each is [H, W, ...]. Pixels beyond the range have an infinite depth."""

    color: NDArray[np.float32]
    depth: NDArray[np.float32]
    points: NDArray[np.float64]
    normals: NDArray[np.float64]  # towards the camera

    def patches(self) -> NDArray[np.int64]:
        """[n]: for each pixel in range, a key for the cube that it shows and the side faced."""
        points, normals = (
            self.points[np.isfinite(self.depth)],
            self.normals[np.isfinite(self.depth)],
        )
        # The offset keeps walls that lie on round numbers off the cubes' faces.
        cells = np.floor(points / PATCH + 0.437).astype(np.int64) + 2048
        axes = np.abs(normals).argmax(1)
        sides = 2 * axes + (normals[np.arange(len(axes)), axes] > 0)
        return cells @ [1 << 27, 1 << 15, 1 << 3] + sides


class Room:
    """`name` is a file of rooms/ without its .glb, or a layout and its seed, such as flat3."""

    def __init__(self, name: str) -> None:
        self.is_generated = (kind := name.rstrip("0123456789")) in ("flat", "shop")
        if self.is_generated:
            blocks = getattr(layouts, kind)(int(name[len(kind) :]))
            parts = [meshes.block(block[:3], block[3:]) for block in blocks]
        else:
            parts = trimesh.load_scene(data_folder("rooms") / f"{name}.glb").dump()
            self._uvs = np.concatenate([part.visual.uv[part.faces] for part in parts])
            images = (part.visual.material.baseColorTexture.convert("RGB") for part in parts)
            small = [image.resize((_TEXELS, _TEXELS), Image.Resampling.BOX) for image in images]
            self._textures = np.stack(small) / 255
        self._firsts = np.cumsum([0, *(len(part.faces) for part in parts)])
        self._normals = np.concatenate([part.face_normals for part in parts])
        self.world = meshes.World(parts)
        bounds = np.array([part.bounds for part in parts])
        self.bounds = np.stack([bounds[:, 0].min(0), bounds[:, 1].max(0)])
        self.places = self._reachable(_STARTS.get(name))

    def _reachable(self, start: tuple[float, float] | None) -> NDArray[np.float64]:
        """[n, 3]: the points of a level grid that a flying camera can get to."""
        axes = [np.arange(low + STEP / 2, high, STEP) for low, high in self.bounds.T[:2]]
        grid = np.stack(np.meshgrid(*axes, [EYE], indexing="ij"), axis=-1)[:, :, 0]
        rays = CLEARANCE * po.Cameras.sphere(40, 1).centers.numpy()
        starts = np.repeat(grid.reshape(-1, 3), len(rays), axis=0)
        lengths = self.world.cast(starts, np.tile(rays, (grid[..., 0].size, 1))).lengths
        is_clear = ((lengths == 0) | (lengths > 1)).reshape(*grid.shape[:2], -1).all(-1)
        labels, _ = ndimage.label(is_clear)
        if start is None:
            return grid[labels == np.bincount(labels[is_clear]).argmax()]
        gaps = np.abs(grid[..., :2] - start).max(-1)
        return grid[(labels == labels.flat[gaps.argmin()]) & (gaps < _WING)]

    def poses(self, count: int, random: np.random.Generator, **lens: int) -> po.Cameras:
        """At reachable places, facing any way, and pitched by up to 25 degrees."""
        eyes = self.places[random.integers(len(self.places), size=count)]
        yaw, pitch = random.uniform(0, 2 * np.pi, count), np.radians(random.uniform(-25, 25, count))
        ahead = np.stack([np.cos(yaw), np.sin(yaw), np.tan(pitch)], axis=1)
        return po.Cameras.look_at(torch.tensor(eyes), torch.tensor(eyes + ahead), **LENS | lens)

    def capture(self, camera: po.Cameras, *, colored: bool = True) -> Frame:
        eye, rays = meshes.pixel_rays(camera)
        hits = self.world.cast(eye, rays)
        faces = self._firsts[hits.meshes.clip(0)] + hits.faces.clip(0)
        normals = self._normals[faces]
        normals *= -np.sign((normals * rays).sum(-1, keepdims=True))
        points = eye + rays * hits.lengths[..., None]
        in_range = (hits.lengths > 0) & (hits.lengths * np.linalg.norm(rays, axis=-1) <= RANGE)
        color = self._paint(hits, faces, points, normals) if colored else points
        return Frame(color.astype("f4"), np.where(in_range, hits.lengths, np.inf), points, normals)

    def _paint(
        self, hits: meshes.Hits, faces: NDArray, points: NDArray, normals: NDArray
    ) -> NDArray:
        if self.is_generated:
            color = layouts.paint(hits.meshes, points)
        else:
            shares = np.stack([1 - hits.u - hits.v, hits.u, hits.v], axis=-1)
            uv = np.nan_to_num(np.einsum("hwk,hwkc->hwc", shares, self._uvs[faces]))
            u, v = np.moveaxis((uv % 1 * _TEXELS).astype(int).clip(0, _TEXELS - 1), -1, 0)
            color = self._textures[hits.meshes, _TEXELS - 1 - v, u]
        return layouts.shaded(color, normals)

    @cached_property
    def surface(self) -> NDArray[np.int64]:
        """The patches that can be seen: those that six poses for each square metre show."""
        cameras = self.poses(round(6 * len(self.places) * STEP**2), np.random.default_rng(0))
        found = [np.unique(self.capture(camera, colored=False).patches()) for camera in cameras]
        return np.unique(np.concatenate(found))

    @cached_property
    def tests(self) -> tuple[po.Cameras, torch.Tensor]:
        """48 views that are evenly spread, and their photographs."""
        cameras = self.poses(2000, np.random.default_rng(1))
        cameras = cameras[farthest_points(pose_features(cameras, 2.0), 96)[48:]]  # less the corners
        return cameras, torch.from_numpy(np.stack([self.capture(one).color for one in cameras]))


room_of = cache(Room)

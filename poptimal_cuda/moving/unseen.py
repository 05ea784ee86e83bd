"""The space round the object that no frame has seen, in the object's own frame."""

import numpy as np
import torch

from ..space.raymap import RayMap
from .model import Keyframe, Model
from .se3 import Array, transform

_VOXEL = 6  # spacings
_BEYOND = 0.15  # metres that the object may reach beyond what is known of it
_FREE_PATH = 0.3  # metres of unseen space that a ray crosses, on average, before it meets surface
_RAYS = 11  # each way, for a view


class UnseenSpace:
    """It is carved by a model's keyframes. Only an upright cylinder round the object counts."""

    def __init__(self, model: Model) -> None:
        self._model, self._voxels = model, RayMap(_VOXEL * model.spacing, device=model.device)
        self._carved: dict[int, Keyframe] = {}  # by side

    def _carve(self, keyframe: Keyframe) -> None:
        model, frame, camera = self._model, keyframe.frame, keyframe.camera
        size, eye, reach = self._voxels.voxel_size, camera[:3, 3], model.radius + 2 * _BEYOND
        distance = float((model.middle - eye) @ camera[:3, 2])
        near, step = max(distance - reach, 0), max(1, int(0.8 * size * frame.rgbd.focal / distance))
        grid: Array = np.indices(frame.clear.shape)
        rows, columns = grid[:, ::step, ::step].reshape(2, -1)
        pixels = np.stack([columns + 0.5, rows + 0.5, np.ones(len(rows))], axis=1)
        rays = pixels @ np.linalg.inv(frame.rgbd.K).T
        # The room is not fixed in this frame, so it ends no ray. What is in front only hides.
        z, is_hit = frame.clear[rows, columns], frame.body[rows, columns]
        rays, z = rays[z > near], np.where(is_hit, z, distance + 9 * reach)[z > near]
        ends, starts = (torch.from_numpy(transform(camera, rays * t)) for t in (z[:, None], near))
        self._voxels.integrate_points(ends, starts, max_range=2.5 * reach)

    def new_area(self, eyes: Array, floor: float, slope: float) -> Array:
        """[C]: the surface that a level camera at each of [C, 3] should find, facing the middle.

        A ray that crosses the unseen length U on its way to known surface meets new surface with
        the probability 1 - exp(-U / L), as for the criterion "explore".

        Args:
            floor: Its z.
            slope: The tangent of half the vertical field of view.
        """
        model = self._model
        for side, keyframe in model.keyframes.items():
            if self._carved.get(side) is not keyframe:
                self._carve(keyframe)
                self._carved[side] = keyframe
        radius, top = model.radius + _BEYOND, model.bounds[1, 2] + self._voxels.voxel_size
        # The rays go through a grid on the plane of the axis. Those under the floor see its front.
        low, shares = floor - radius / 2, (np.arange(_RAYS) + 0.5) / _RAYS
        across, up = (a.ravel() for a in np.meshgrid(radius * (2 * shares - 1), shares))
        inward = (model.middle - eyes)[:, :2] @ [[1], [1j]]  # [C, 1], as x + iy
        distances, rises = np.abs(inward), low + (top - low) * up - eyes[:, 2:] + 1e-9
        level = inward * (1 + 1j * across / distances)
        rays = np.stack([level.real, level.imag, rises], axis=-1)

        # The shares of each ray, which is 1 at that plane, between which it is in the cylinder.
        closest = distances**2 / np.abs(level) ** 2
        half = np.sqrt(np.maximum(radius**2 - across**2 * closest, 0)) / np.abs(level)
        caps = np.sort([(height - eyes[:, 2:]) / rises for height in (floor, top)], axis=0)
        near, far = np.maximum(closest - half, caps[0].clip(0)), np.minimum(closest + half, caps[1])
        views, _ = some = np.nonzero((far > near) & (np.abs(rises) < slope * distances))
        near, far, rays = near[some], far[some], rays[some]
        starts, ends = (torch.from_numpy(eyes[views] + t[:, None] * rays) for t in (near, far))
        free, unseen = self._voxels.cast(starts, ends[:, None])[0][:, 0].cpu().numpy().T
        chances = -np.expm1(-unseen * (far - near) * np.linalg.norm(rays, axis=1) / _FREE_PATH)
        areas = 2 * radius * (top - low) / _RAYS**2 * (near + free * (far - near)) ** 2
        return np.bincount(views, chances * areas, len(eyes))

"""Whether a camera could find its own pose from what it would see."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..raster.hessians import Hessian
from ..raster.poses import pose_information
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings, resolve_settings
from ..util.checks import as_number, check_type

# At full size the ripples between the splats of a blank wall would pass for texture, and each
# pixel's error would count as independent. So views are judged in small, blurred images.
_SIDE = 64  # pixels, of a square with their area
_BLUR = 2.0  # square pixels
_COVERED = 0.9  # where the model ends is no edge in the world
_BACKGROUND = (0.6, 0.6, 0.6)  # like a usual wall, so that what shows through one adds little
_ROUNDING = 1e-6  # of the information, as a share of its diagonal
_MOVES = ("sideways", "up or down", "forwards or back")


class PoseErrors(NamedTuple):
    """Standard deviations along the worst direction, in float64 on the CPU.

    They are infinite where the view leaves some motion wholly open.
    """

    position: Tensor
    """[C], in the scene's units."""
    rotation: Tensor
    """[C], in degrees."""
    direction: Tensor
    """[C, 3]: the worst one for the position, as a unit vector in the camera's frame."""

    def reasons(self, limit: float) -> dict[int, str]:
        """By index, why each camera whose position is less sure than `limit` is so."""
        limit = as_number("the limit on the pose's error", limit, 0, math.inf)
        moves = self.direction.abs().argmax(1).tolist()
        return {
            index: "it sees nothing to fix its pose by"
            if math.isinf(error)
            else f"it sees too little detail: it could be {error:.2g} off, mostly {_MOVES[move]}, "
            f"and the limit is {limit:g}"
            for index, (error, move) in enumerate(zip(self.position.tolist(), moves, strict=True))
            if error > limit
        }


def pose_errors(
    gaussians: Gaussians,
    cameras: Cameras,
    *,
    noise: float = 0.05,
    depth_weight: float = 0.0,
    settings: RenderSettings | None = None,
    max_memory: int | None = None,
) -> PoseErrors:
    """How far off each pose could be after its photograph is aligned with the model.

    Views are judged in blurred images of about 4,000 pixels, as a tracker's coarse level sees them,
    so the result does not depend on the cameras' resolution.

    Args:
        noise: How much a pixel of such an image differs from the model, with 1 as white.
        depth_weight: For a depth sensor: `noise` over its own error, squared.

    The other arguments are those of `hessian`.

    >>> pose_errors(gaussians, candidates).reasons(0.05)  # {3: "it sees too little detail: ..."}
    """
    check_type("gaussians", gaussians, Gaussians)
    check_type("cameras", cameras, Cameras)
    noise = as_number("noise", noise, 1e-15, 1e15)
    sizes, settings = cameras.sizes, resolve_settings(settings, gaussians.settings)
    information = pose_information(
        gaussians,
        cameras.resized(sizes * _SIDE / np.sqrt(sizes.prod(1, keepdims=True))),
        depth_weight=depth_weight,
        min_alpha=_COVERED,
        settings=replace(settings, background=_BACKGROUND, blur=_BLUR, antialiased=False),
        max_memory=max_memory,
    ).cpu()
    diagonal = information.diagonal(dim1=1, dim2=2)
    is_blind = ~((diagonal > 0) & diagonal.isfinite()).all(1)
    information = information + torch.diag_embed(_ROUNDING * diagonal)
    information[is_blind] = torch.eye(6).to(information)
    covariance = noise**2 * torch.linalg.inv_ex(information).inverse
    # A twist's translation moves the eye by its own length, whatever the rotation.
    variances, axes = torch.linalg.eigh(torch.stack([covariance[:, :3, :3], covariance[:, 3:, 3:]]))
    position, rotation = variances.abs().amax(2).sqrt().masked_fill(is_blind, math.inf)
    return PoseErrors(position, rotation.rad2deg(), axes[0, :, :, 2])


def lost_views(
    gaussians: Gaussians,
    candidates: Cameras,
    seen: Hessian,
    limit: float | None,
    count: int,
    max_memory: int | None,
) -> dict[int, str]:
    """The reasons of those that a selection must pass over. It raises unless `count` are left."""
    if limit is None:
        return {}
    limit = as_number("max_pose_error", limit, 0, math.inf)
    errors = pose_errors(
        gaussians,
        candidates,
        depth_weight=seen.depth_weight,
        settings=seen.settings,
        max_memory=max_memory,
    )
    lost = errors.reasons(limit)
    if (left := len(candidates) - len(lost)) < count:
        nearest = min(lost, key=errors.position.tolist().__getitem__)
        raise ValueError(
            f"max_pose_error leaves {left} of the {len(candidates)} candidates, and count is "
            f"{count}. The best of the others is {candidates.names[nearest]!r}: {lost[nearest]}"
        )
    return lost

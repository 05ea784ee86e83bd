"""What images say about the poses of their cameras."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..engine.backend import Pixels, PoseLoss, pose_partial_bytes
from ..engine.pipeline import Pipeline
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings, resolve_settings
from ..util.checks import as_number, check_type
from ..util.units import as_images
from .frames import as_depth_images, depth_weight_for
from .pipelines import pipeline_for

# A view's sums, as in csrc/math/pose/pixel.h.
_MATRIX = [max(i, j) * (max(i, j) + 1) // 2 + min(i, j) for i in range(6) for j in range(6)]
_GRADIENT, _LOSS, _WEIGHT, _STRIDE = slice(21, 27), 27, 28, 32

_ROUNDING = 1e-6  # of float32 sums, as a share of the diagonal


class PoseFit(NamedTuple):
    """For each camera, in float64 on the Gaussians' device. J is by the twist of `apply_twists`."""

    loss: Tensor
    """[C]: half the summed squared residual."""
    gradient: Tensor
    """[C, 6]: J^T r."""
    information: Tensor
    """[C, 6, 6]: J^T J."""
    pixels: Tensor
    """[C]: how many pixels were compared, each counted by its weight."""

    def step(self, damping: float = 0.0) -> Tensor:
        """[C, 6]: the twists of a Gauss-Newton step, with the diagonal raised by that share.

        A camera that sees nothing stays where it is.
        """
        share = as_number("damping", damping, 0, 1e15) + _ROUNDING
        diagonal = self.information.diagonal(dim1=1, dim2=2)
        damped = self.information + torch.diag_embed(share * diagonal + (diagonal == 0))
        twists: Tensor = torch.linalg.solve_ex(damped, -self.gradient).result
        return twists


def pose_information(
    gaussians: Gaussians,
    cameras: Cameras,
    *,
    depth_weight: float = 0.0,
    pixel_weights: Tensor | None = None,
    min_alpha: float = 0.0,
    settings: RenderSettings | None = None,
    max_memory: int | None = None,
) -> Tensor:
    """J^T J of each render by its camera's twist: [C, 6, 6] in float64. It needs no images.

    A twist is a translation and then a rotation in the camera's frame, with viewmat <- exp(twist)
    viewmat. For pixel noise of deviation s, a pose that is fitted to the view has the covariance
    s^2 times this matrix's inverse. The arguments are those of `pose_gauss_newton`, and
    `depth_weight` is that of `hessian`.

    >>> covariances = 0.02**2 * pose_information(gaussians, cameras).inverse()
    """
    check_type("gaussians", gaussians, Gaussians)
    settings = resolve_settings(settings, gaussians.settings)
    weight = as_number("depth_weight", depth_weight, 0, 1e15)
    pipeline = pipeline_for(gaussians, cameras, settings, max_memory, pixel_weights, weight)
    loss = PoseLoss(min_alpha=as_number("min_alpha", min_alpha, 0, 1))
    return _fit(pipeline, pipeline.pixels, loss).information


def pose_gauss_newton(
    gaussians: Gaussians,
    cameras: Cameras,
    images: Tensor | None,
    *,
    depths: Tensor | None = None,
    depth_weight: float | None = None,
    pixel_weights: Tensor | None = None,
    min_alpha: float = 0.0,
    huber: float | None = None,
    settings: RenderSettings | None = None,
    max_memory: int | None = None,
) -> PoseFit:
    """Each pose's loss, gradient and information against its photograph, from one pass.

    Args:
        images: [C, H, W, 3], in which 1 is white. None compares depth alone.
        min_alpha: Pixels whose rendered alpha is under this are left out, as not yet mapped.
        huber: A pixel whose residual is longer than this counts for less, by Huber's loss. Use it
            where the photograph shows things that the model lacks.

    The other arguments are those of `gauss_newton`.

    >>> for _ in range(10):
    ...     cameras = apply_twists(cameras, pose_gauss_newton(gaussians, cameras, photos).step())
    """
    check_type("gaussians", gaussians, Gaussians)
    settings = resolve_settings(settings, gaussians.settings)
    weight = depth_weight_for(depths, depth_weight)
    if images is None and not weight:
        raise ValueError("images must be given unless there are depths with a weight, got None")
    loss = PoseLoss(
        float(images is not None),
        as_number("min_alpha", min_alpha, 0, 1),
        math.inf if huber is None else as_number("huber", huber, 1e-15, math.inf),
    )
    pipeline = pipeline_for(gaussians, cameras, settings, max_memory, pixel_weights, weight)
    if images is not None:
        shape = (len(cameras), *cameras.shared_size("to take images"), 3)
        images = as_images("images", images, pipeline.device, *shape)
    if depths is not None:
        depths = as_depth_images(depths, gaussians, cameras, settings)
    return _fit(pipeline, pipeline.pixels._replace(color=images, depth=depths), loss)


def _fit(pipeline: Pipeline, pixels: Pixels, loss: PoseLoss) -> PoseFit:
    totals = torch.empty(len(pipeline.sizes), _STRIDE, dtype=torch.float64, device=pipeline.device)
    for step in pipeline.steps("pose"):
        batch = step.batch
        size = pose_partial_bytes(len(step), batch.width, batch.height)
        partials, workspace = step.workspace[:size], step.workspace[size:]
        step.engine.pose(batch, step.sums, pixels, loss, totals, partials, workspace)
    information = totals[:, _MATRIX].view(-1, 6, 6)
    return PoseFit(totals[:, _LOSS], totals[:, _GRADIENT], information, totals[:, _WEIGHT])

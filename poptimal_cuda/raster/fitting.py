"""The fused backward: loss, gradient and Hessian from one pass."""

from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor

from ..engine.backend import LOSS_BLOCK
from ..engine.structures import Diagonal
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings
from ..util.units import as_images
from .accumulation import start_hessian
from .frames import as_depth_images, depth_weight_for
from .hessians import Hessian


class GaussNewton(NamedTuple):
    loss: Tensor
    """Half the summed squared residual, as a float64 scalar."""
    gradient: Tensor
    """[N, D]: J^T r."""
    hessian: Hessian
    """J^T J, as `hessian` gives it."""


def gauss_newton(
    gaussians: Gaussians,
    cameras: Cameras,
    images: Tensor,
    *,
    depths: Tensor | None = None,
    depth_weight: float | None = None,
    structure: str = "diagonal",
    parameters: str | Iterable[str] | None = None,
    settings: RenderSettings | None = None,
    pixel_weights: Tensor | None = None,
    max_memory: int | None = None,
) -> GaussNewton:
    """Compares the scene with `images` [C, H, W, 3], in which 1 is white.

    No image is stored, and no `.grad` is touched.

    Args:
        depths: [C, H, W]: camera z in the scene's units, which is compared with `Rendering.depth`.
            A pixel that holds 0, NaN or infinity has no reading, and counts only by its color.
        depth_weight: The factor on a squared error in depth. With `depths` it is 1 by default.

    The other arguments are those of `hessian`.

    Do not step by the gradient over the diagonal, which wrecks a model. `damped_step` makes this
    call, and takes a step that is safe on all parameters:

    >>> step = damped_step(gaussians, cameras, photos)
    >>> step.fit.loss, step.loss, step.gaussians  # the loss before and after, and the new model
    """
    weight = depth_weight_for(depths, depth_weight)
    pipeline, result = start_hessian(
        gaussians, cameras, structure, parameters, settings, pixel_weights, weight, max_memory
    )
    height, width = cameras.shared_size("to take images")
    targets = as_images("images", images, pipeline.device, len(cameras), height, width, 3)
    if depths is not None:
        depths = as_depth_images(depths, gaussians, cameras, result.settings)
    blocks = (len(cameras), -(-height // LOSS_BLOCK[1]), -(-width // LOSS_BLOCK[0]))
    losses = targets.new_zeros(blocks)
    pipeline.pixels = pipeline.pixels._replace(color=targets, depth=depths, losses=losses)
    chosen = result.information.structure.parameters
    gradient = Diagonal(chosen).zeros(len(gaussians), pipeline.device)
    for step in pipeline.moments("depth_fit" if weight else "gauss_newton"):
        result.information.add(step)
        step.add_to(gradient, chosen.columns, "gradient")
    return GaussNewton(losses.sum(dtype=torch.float64), gradient, result)

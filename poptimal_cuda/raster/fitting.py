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
from ..util.checks import as_floats, check_range
from .accumulation import start_hessian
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
    structure: str = "diagonal",
    parameters: str | Iterable[str] | None = None,
    settings: RenderSettings | None = None,
    pixel_weights: Tensor | None = None,
    max_memory: int | None = None,
) -> GaussNewton:
    """Compares the scene with `images` [C, H, W, 3], in which 1 is white.

    No image is stored, and no `.grad` is touched. The other arguments are those of `hessian`.

    >>> fit = gauss_newton(gaussians, cameras, photos, parameters=["sh_dc"])
    >>> gaussians.sh[:, 0] -= 0.2 * fit.gradient / (fit.hessian.diagonal() + 1e-3)
    """
    pipeline, result = start_hessian(
        gaussians, cameras, structure, parameters, settings, pixel_weights, 0.0, max_memory
    )
    height, width = cameras.shared_size("to take images")
    targets = as_floats("images", images, len(cameras), height, width, 3)
    targets = targets.detach().to(pipeline.device, torch.float32)
    check_range("images", targets, -1e6, 1e6, "be finite and within 1e6 of 0")
    blocks = (len(cameras), -(-height // LOSS_BLOCK[1]), -(-width // LOSS_BLOCK[0]))
    losses = targets.new_zeros(blocks)
    pipeline.pixels = pipeline.pixels._replace(color=targets, losses=losses)
    chosen = result.information.structure.parameters
    gradient = Diagonal(chosen).zeros(len(gaussians), pipeline.device)
    for step in pipeline.moments("gauss_newton"):
        result.information.add(step)
        step.add_to(gradient, chosen.columns, "gradient")
    return GaussNewton(losses.sum(dtype=torch.float64), gradient, result)

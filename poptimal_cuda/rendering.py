"""Images of a scene."""

from typing import NamedTuple

import torch
from torch import Tensor

from ._checks import check_type
from ._memory import check_fits
from ._pipeline import Pipeline
from .cameras import Cameras
from .gaussians import Gaussians
from .settings import RenderSettings, resolve_settings


class Rendering(NamedTuple):
    """Float32 images on the Gaussians' device."""

    color: Tensor
    """[C, H, W, 3], over the background. It is not clipped to 1."""
    depth: Tensor
    """[C, H, W]: the sum of camera z times alpha T. Divide by `alpha` for a mean depth."""
    alpha: Tensor
    """[C, H, W]."""


def render(
    gaussians: Gaussians,
    cameras: Cameras,
    *,
    settings: RenderSettings | None = None,
    max_memory: int | None = None,
) -> Rendering:
    """Renders cameras of one size.

    >>> image = render(gaussians, cameras[0]).color[0]  # [H, W, 3]
    """
    check_type("gaussians", gaussians, Gaussians)
    pipeline = Pipeline(
        gaussians, cameras, resolve_settings(settings, gaussians.settings), max_memory
    )
    width, height = _shared_size(cameras)
    shape, device = (len(cameras), height, width), pipeline.device
    size = len(cameras) * height * width * 5 * 4
    check_fits(f"rendering {len(cameras):,} images", size, device, "render fewer at a time")
    images = Rendering(
        *(torch.empty(s, dtype=torch.float32, device=device) for s in ((*shape, 3), shape, shape))
    )
    for step in pipeline.steps(stride=0):
        color, depth, alpha = (image[step.views] for image in images)
        step.engine.render(step.batch, color, depth, alpha, step.workspace)
    return images


def _shared_size(cameras: Cameras) -> tuple[int, int]:
    if isinstance(cameras.width, int) and isinstance(cameras.height, int):
        return cameras.width, cameras.height
    sizes = sorted({(width, height) for width, height in cameras._sizes().tolist()})
    if len(sizes) > 1:
        raise ValueError(
            f"cameras must be of one size to be rendered into one tensor, got {sizes[0]} and "
            f"{sizes[-1]}: render each size by itself"
        )
    return sizes[0] if sizes else (0, 0)

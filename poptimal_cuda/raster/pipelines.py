"""Hands a scene and its cameras to the engine."""

import torch
from torch import Tensor

from ..engine.pipeline import Pipeline
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings
from ..util.checks import as_tensor, as_weights, check_type


def pipeline_for(
    gaussians: Gaussians,
    cameras: Cameras,
    settings: RenderSettings,
    max_memory: int | None,
    pixel_weights: Tensor | None = None,
    depth_weight: float = 0.0,
) -> Pipeline:
    scene = gaussians.prepared()
    check_type("cameras", cameras, Cameras)
    weights = as_pixel_weights(pixel_weights, cameras, gaussians.device)
    raster = gaussians.fitted(settings).raster(depth_weight)
    return Pipeline(scene, cameras.packed(scene.origin), raster, max_memory, weights)


def as_pixel_weights(value: Tensor | None, cameras: Cameras, device: torch.device) -> Tensor | None:
    """[C, H, W], from that or from one [H, W] for all cameras."""
    if value is None:
        return None
    shape = (len(cameras), *cameras.shared_size("to take pixel_weights"))
    given = as_tensor("pixel_weights", value)
    return as_weights("pixel_weights", given, device, *shape[given.ndim == 2 :]).expand(shape)

"""Photographs and depth images, checked and in the form that the fused passes compare with."""

import math

import torch
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings
from ..util.checks import as_number
from ..util.units import WRONG_UNIT, as_depths, check_depth_scale
from .rendering import render

_SAMPLES = 512  # of the readings, and of the Gaussians


def depth_weight_for(depths: Tensor | None, depth_weight: float | None) -> float:
    if depth_weight is None:
        return float(depths is not None)
    weight = as_number("depth_weight", depth_weight, 0, 1e15)
    if weight and depths is None:
        raise ValueError(f"depth_weight must come with depths, got {weight:g} and none")
    return weight


def as_depth_images(
    depths: Tensor, gaussians: Gaussians, cameras: Cameras, settings: RenderSettings | None
) -> Tensor:
    """[C, H, W] in float32 on the Gaussians' device, with NaN where there is no reading."""
    shape = (len(cameras), *cameras.shared_size("to take depths"))
    given = as_depths("depths", depths, *shape).float()
    depths = given.where((given > 0) & (given < math.inf), math.nan)
    if len(cameras) and len(gaussians) and not _is_plausible(depths, gaussians, cameras):
        some = slice(None, None, len(cameras) // 4 + 1)
        with torch.no_grad():
            _, blended, alpha = render(gaussians, cameras[some], settings=settings)
        expected = (blended / alpha).where(alpha > 0.5, 0)
        check_depth_scale("depths", depths[some].to(alpha.device), expected, "the model's depth")
    return depths.to(gaussians.device)


def _is_plausible(depths: Tensor, gaussians: Gaussians, cameras: Cameras) -> bool:
    """Whether readings are about as far as the Gaussians are, which spares a tracker a render."""
    stride = int(math.sqrt(depths.numel() / _SAMPLES)) + 1
    reading = depths[:, ::stride, ::stride].cpu().nanmedian()
    means = gaussians.means.detach()[:: len(gaussians) // _SAMPLES + 1].cpu().double()
    viewmat = cameras.viewmats[0].detach().cpu().double()
    distance = torch.addmm(viewmat[:3, 3], means, viewmat[:3, :3].T).norm(dim=1).median()
    return bool((reading / distance).log().abs() < math.log(WRONG_UNIT / 3))

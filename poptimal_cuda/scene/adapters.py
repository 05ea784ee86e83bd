"""Where each trainer keeps its Gaussians, and in what form."""

import math
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from ..util.checks import as_integer, fields_of
from .following import Derived, Reading

SH_DC = 0.28209479177387814  # the basis function of degree 0
SPLATAM_FIELDS = "means3D log_scales unnorm_rotations logit_opacities rgb_colors"


def activated(
    means: Tensor, scales: Tensor, quats: Tensor, opacities: Tensor, colors: Tensor
) -> Reading:
    log_scales = Derived(
        lambda s: (s[:, None] if s.ndim == 1 else s).expand(-1, 3).log(), (scales,)
    )
    logits = Derived(lambda o: o.flatten().logit(), (opacities,))
    if colors.ndim == 3:
        return Reading(means, log_scales, quats, logits, colors, math.isqrt(colors.shape[1]) - 1)
    return Reading(means, log_scales, quats, logits, Derived(_sh_from_rgb, (colors,)), 0)


def inria(model: Any) -> Reading:
    names = "_xyz _scaling _rotation _opacity _features_dc _features_rest active_sh_degree"
    means, scales, quats, logits, dc, rest, degree = fields_of("model", model, names)
    return Reading(means, scales, quats, logits.flatten(), *_joined(dc, rest, degree))


def gsplat(splats: Mapping[str, Tensor], degree: int | None) -> Reading:
    names = "means scales quats opacities sh0 shN"
    means, scales, quats, logits, dc, rest = fields_of("splats", splats, names)
    return Reading(means, scales, quats, logits.flatten(), *_joined(dc, rest, degree))


def splatfacto(model: Any) -> Reading:
    splats, config, step = fields_of("model", model, "gauss_params config step")
    names = "means scales quats opacities features_dc features_rest"
    means, scales, quats, logits, dc, rest = fields_of("model.gauss_params", splats, names)
    if config.sh_degree == 0:  # then it keeps the logit of the color
        sh = Derived(lambda logit: _sh_from_rgb(logit.sigmoid()), (dc,))
        return Reading(means, scales, quats, logits.flatten(), sh, 0)
    degree = min(step // config.sh_degree_interval, config.sh_degree)
    return Reading(means, scales, quats, logits.flatten(), *_joined(dc, rest, degree))


def splatam(params: Mapping[str, Tensor]) -> Reading:
    means, scales, quats, logits, colors = fields_of("params", params, SPLATAM_FIELDS)
    scales = scales.expand(-1, 3) if scales.shape[1:] == (1,) else scales
    return Reading(means, scales, quats, logits.flatten(), Derived(_sh_from_rgb, (colors,)), 0)


def _sh_from_rgb(colors: Tensor) -> Tensor:
    return (colors[:, None] - 0.5) / SH_DC


def _joined(dc: Tensor, rest: Tensor, degree: int | None) -> tuple[Derived, int]:
    most = math.isqrt(rest.shape[1] + 1) - 1
    if degree is None:
        return Derived(_join_sh, (dc, rest, rest.shape[1])), most
    degree = as_integer("the SH degree", degree, 0, most)
    return Derived(_join_sh, (dc, rest, (degree + 1) ** 2 - 1)), degree


def _join_sh(dc: Tensor, rest: Tensor, higher: int) -> Tensor:
    return torch.cat([dc[:, None] if dc.ndim == 2 else dc, rest[:, :higher]], dim=1)

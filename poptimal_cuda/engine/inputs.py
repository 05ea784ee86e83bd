"""From the caller's tensors to the float32 ones that the kernels read."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..util.checks import check_rows
from .backend import SceneTensors, limit

# What the limits of csrc/math/limits.h ask of each raw tensor.
_RAW_RULES = (
    "be finite and within 1e15 of 0",
    "be a logarithm of at most 25",
    "be finite, with a length from 1e-9 to 1e9",
    "not be NaN",
    "be finite and within 1e6 of 0",
)


class PreparedScene(NamedTuple):
    scene: SceneTensors
    origin: list[float]  # that its means are from
    given: dict[str, Tensor]  # the scene's five tensors as the caller has and names them

    def check(self) -> None:
        """Names the first value that breaks a limit. The cull finds sooner whether there is one."""
        scene = self.scene
        if not len(scene.means):
            return
        measured, is_raw = list(scene[:5]), scene.form == "raw"
        if is_raw:
            measured[2] = scene.quats.square().sum(1)
        for field, (name, values) in enumerate(zip(self.given, measured, strict=True)):
            low, high = limit(scene.form, field)
            least, most = values.aminmax()  # a NaN comes through
            if not low <= least <= most <= high:
                rule = _RAW_RULES[field] if is_raw else "be finite"
                check_rows(name, self.given[name], (values >= low) & (values <= high), rule)


def prepare_scene(
    tensors: dict[str, Tensor], form: str = "raw", plain_color: bool = False
) -> PreparedScene:
    means, *rest = tensors.values()
    if not (means.is_cpu or means.is_cuda):
        raise ValueError(f"gaussians must be on a CPU or a CUDA device, got {means.device}")
    origin = [0.0, 0.0, 0.0]
    if means.dtype is torch.float64 and len(means := means.detach()):
        # Far from the origin, float32 would round away what the caller kept float64 for.
        sample = means[:: len(means) // 256 + 1].cpu()  # CUDA has no deterministic median(dim)
        middle = sample.median(0).values.nan_to_num(0, 0, 0)
        means, origin = means - middle.to(means.device), middle.tolist()
    means, scales, quats, opacities, sh = map(_plain, (means, *rest))
    return PreparedScene(
        SceneTensors(means, scales, quats, opacities, sh, form, plain_color), origin, tensors
    )


def _plain(tensor: Tensor) -> Tensor:
    if tensor.requires_grad:
        tensor = tensor.detach()
    if tensor.dtype is torch.float32 and tensor.is_contiguous():
        return tensor
    return tensor.float().contiguous()

"""From the caller's tensors to the checked float32 ones that the kernels read."""

import math

import torch
from torch import Tensor

from ._backend import Scene
from ._checks import check_rows

# Past these, float32 overflows somewhere between the parameters and the Hessian.
_RAW_RANGES = [
    (-1e15, 1e15, "be finite and within 1e15 of 0"),
    (-math.inf, 25.0, "be a logarithm of at most 25"),
    (1e-18, 1e18, "be finite, with a length from 1e-9 to 1e9"),  # squared
    (-math.inf, math.inf, "not be NaN"),
    (-1e6, 1e6, "be finite and within 1e6 of 0"),
]
_ACTIVATED_RANGES = [(-1e30, 1e30, "be finite")] * 5


def prepare_scene(
    tensors: dict[str, Tensor], form: str = "raw", plain_color: bool = False
) -> tuple[Scene, list[float]]:
    """From a Scene's five tensors, by their names for the caller. Also gives the means' origin."""
    means, *rest = (tensor.detach() for tensor in tensors.values())
    if means.device.type not in ("cpu", "cuda"):
        raise ValueError(f"gaussians must be on a CPU or a CUDA device, got {means.device}")
    origin = [0.0, 0.0, 0.0]
    if means.dtype == torch.float64 and len(means):
        # Far from the origin, float32 would round away what the caller kept float64 for.
        middle = means[:: len(means) // 256 + 1].median(0).values.nan_to_num(0, 0, 0)
        means, origin = means - middle, middle.tolist()
    means, scales, quats, opacities, sh = (t.float().contiguous() for t in (means, *rest))
    if len(means):
        measured = [means, scales, quats, opacities, sh]
        if form == "raw":
            squares = quats.square()
            measured[2] = squares[:, 0] + squares[:, 1] + squares[:, 2] + squares[:, 3]
        _check_values(tensors, measured, _RAW_RANGES if form == "raw" else _ACTIVATED_RANGES)
    return Scene(means, scales, quats, opacities, sh, form, plain_color), origin


def _check_values(
    tensors: dict[str, Tensor], measured: list[Tensor], ranges: list[tuple[float, float, str]]
) -> None:
    # One read of each tensor and one transfer to the host. A NaN comes through aminmax.
    bounds = torch.stack([bound for tensor in measured for bound in tensor.aminmax()]).tolist()
    for i, (name, (low, high, rule)) in enumerate(zip(tensors, ranges, strict=True)):
        if not low <= bounds[2 * i] <= bounds[2 * i + 1] <= high:
            check_rows(name, tensors[name], (measured[i] >= low) & (measured[i] <= high), rule)

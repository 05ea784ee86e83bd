"""Uncertainty as color."""

import numpy as np
import torch
from PIL import Image
from torch import Tensor

# From sure to unsure. Lightness rises all the way, so the order survives in grey.
RAMP = np.array([[18, 22, 70], [96, 36, 130], [200, 62, 92], [246, 146, 48], [252, 242, 160]])
_NOTHING = 0.5  # the grey of a pixel that no Gaussian reaches


def usual_range(values: Tensor) -> tuple[float, float]:
    """All but the outermost hundredths of those above 0."""
    positive = values[values > 0].numpy()
    low, high = np.quantile(positive, [0.01, 0.99]) if len(positive) else (1, 1)
    return float(low), float(max(high, 1.01 * low))


def heat(values: Tensor, limits: tuple[float, float]) -> Tensor:
    """[..., 3], by logarithm."""
    stops = np.linspace(np.log(limits[0]), np.log(limits[1]), len(RAMP))
    logs = values.clamp(min=limits[0]).log().numpy()
    colors = np.stack([np.interp(logs, stops, channel / 255) for channel in RAMP.T], axis=-1)
    return torch.from_numpy(colors).masked_fill(values[..., None] == 0, _NOTHING)


def as_bytes(colors: Tensor) -> Tensor:
    return (255 * colors.clamp(0, 1)).round().byte().cpu()


def as_picture(colors: Tensor) -> Image.Image:
    """From [H, W, 3], in which 1 is white."""
    return Image.fromarray(as_bytes(colors).numpy())

"""Checks that images and depths come in the units that the code takes."""

import math

import numpy as np
import torch
from torch import Tensor

from .checks import as_floats, as_tensor, check_rows

MILLIMETRES = "if it is in millimetres, divide it by 1000"
_BRIGHTEST = 16  # a render may pass 1 a little, and no photograph in bytes is this dark
WRONG_UNIT = 30  # times too far or too near: between any error of a model and centimetres


def as_images(name: str, value: object, device: torch.device, *shape: int | str) -> Tensor:
    """Float32 on `device`, in which 1 is white. Bytes are divided by 255, which needs no wait."""
    images = as_tensor(name, value).detach()
    if images.dtype is torch.uint8:
        return as_floats(name, images.to(device) / 255, *shape).float()
    images = as_floats(name, images, *shape)
    if images.numel():  # checked where it is, so that one from the host costs no wait for a GPU
        least, most = torch.stack(images.aminmax()).tolist()
        if not math.isfinite(most - least):
            check_rows(name, images, images.isfinite(), "be finite")
        if max(most, -least) > _BRIGHTEST:
            raise ValueError(
                f"{name} must have 1 as white, got values from {least:.4g} to {most:.4g}: if they "
                "run to 255, divide them by 255"
            )
    return images.to(device, torch.float32)


def as_depths(name: str, value: object, *shape: int | str) -> Tensor:
    """Sensors write integers in a unit of their own, so those are refused."""
    is_integer = isinstance(value, np.ndarray) and value.dtype.kind in "iu"
    if is_integer or (isinstance(value, Tensor) and not value.is_floating_point()):
        raise TypeError(f"{name} must be floating-point, in the units of the poses: {MILLIMETRES}")
    return as_floats(name, value, *shape).detach()


def check_depth_scale(name: str, depth: Tensor, expected: Tensor | float, source: str) -> None:
    """Refuses a depth that is 30 times `expected`, or a thirtieth, at nine pixels in ten.

    Args:
        expected: One depth, or a map of the shape of `depth`, in the units of the poses. Pixels at
            which either is not finite and above 0 do not count.
        source: What `expected` is, such as "the model's depth".
    """
    ratios = depth / expected
    valid = (ratios > 0) & (ratios < math.inf) & (depth > 0)
    counts = torch.stack([valid, valid & (ratios > WRONG_UNIT), valid & (ratios < 1 / WRONG_UNIT)])
    compared, far, near = counts.flatten(1).sum(1).tolist()
    if 10 * far > 9 * compared:
        raise ValueError(f"{name} is over {WRONG_UNIT} times {source}: {MILLIMETRES}")
    if 10 * near > 9 * compared:
        raise ValueError(
            f"{name} is under a {WRONG_UNIT}th of {source}: give it in the units of the poses"
        )

"""Checks on the arguments that maps and features share."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..util.checks import as_floats, as_number, as_tensor, as_weights
from .kernels import Span

MILLIMETRES = "if it is in millimetres, divide it by 1000"


def unwrapped(value: Any) -> Any:
    """The tensor inside one of efm3d's wrappers."""
    return value.tensor() if callable(getattr(value, "tensor", None)) else value


def as_points(name: str, value: object, *, batched: bool = True) -> Tensor:
    """[N, 3], or [B, N, 3] if that may be. Rows with a NaN are padding."""
    points = as_tensor(name, value)
    return as_floats(name, points, *["B"] * (batched and points.ndim == 3), "N", 3).detach()


def as_amounts(name: str, value: object, like: Tensor, *shape: int) -> Tensor:
    """Float32 from 0 up, on the device of `like`. A NaN is padding, and becomes 0."""
    amounts = as_tensor(name, value).detach().float().nan_to_num(0, torch.inf, -torch.inf)
    # Checked where it is, so that one from the host costs no wait for a GPU.
    return as_weights(name, amounts, amounts.device, *shape).to(like.device)


def as_depths(value: object, frames: int) -> Tensor:
    """[frames, H, W]. Sensors write integers in a unit of their own, so those are refused."""
    is_integer = isinstance(value, np.ndarray) and value.dtype.kind in "iu"
    if is_integer or (isinstance(value, Tensor) and not value.is_floating_point()):
        raise TypeError(f"depth must be floating-point, in the units of the poses: {MILLIMETRES}")
    return as_floats("depth", value, frames, "H", "W").detach()


def as_span(near: float, far: float) -> Span:
    near = as_number("near", near, 1e-9, 1e15)
    return near, as_number("far", far, near, float("inf"))


def as_float32(tensor: Tensor) -> Tensor:
    return tensor.detach().float().contiguous()

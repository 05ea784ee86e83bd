"""Rigid 4 x 4 poses: joining, checking and generating them."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..engine.backend import find_fault
from ..util.checks import as_floats, as_integer, as_number, as_tensor, check_rows

Point = Sequence[float] | Tensor


def rigid(rotations: NDArray[Any], translations: NDArray[Any]) -> NDArray[Any]:
    """[..., 4, 4], from [..., 3, 3] and [..., 3]."""
    poses = np.zeros((*rotations.shape[:-2], 4, 4))
    poses[..., :3, :3], poses[..., :3, 3], poses[..., 3, 3] = rotations, translations, 1
    return poses


def rigid_tensors(rotations: Tensor, translations: Tensor) -> Tensor:
    """`rigid` for [C, 3, 3] and [C, 3] that keep their device, dtype and gradients."""
    top = torch.cat([rotations, translations[:, :, None]], dim=2)
    return torch.cat([top, top.new_tensor([0, 0, 0, 1]).expand(len(top), 1, 4)], dim=1)


def matrix_error(name: str, matrices: NDArray[Any], row: int, rule: str) -> ValueError:
    shown = matrices[row].astype(np.float64).round(4).tolist()
    return ValueError(f"{name}[{row}] must {rule}, got {shown}")


def check_matrices(name: str, matrices: NDArray[Any]) -> None:
    """That [C, 4, 4] are rigid, or that [C, 3, 3] are pinhole lenses."""
    if fault := find_fault(matrices):
        raise matrix_error(name, matrices, *fault)


def invert_poses(name: str, poses: NDArray[Any]) -> NDArray[Any]:
    check_matrices(name, poses)
    return np.linalg.inv(poses)


def upright_frame(up: Point) -> Tensor:
    """The rows of a right-handed frame whose third axis is `up`."""
    top = as_floats("up", up, 3).cpu().double()
    if not 0 < top.norm() < math.inf:
        raise ValueError(f"up must be a finite direction, got {top.tolist()}")
    top = top / top.norm()
    axis = int(top.abs().argmin())
    side = -top[axis] * top
    side[axis] += 1
    side = side / side.norm()
    return torch.stack([side, torch.linalg.cross(top, side), top])


def look_at(eyes: Tensor, target: Point, up: Point) -> Tensor:
    """Upright view matrices [C, 4, 4] for `eyes` [C, 3], with one target or one each."""
    eyes = as_floats("eyes", eyes, "C", 3).cpu().double()
    aim = as_tensor("target", target)
    forward = as_floats("target", aim, *[len(eyes)] * (aim.ndim == 2), 3).to(eyes) - eyes
    check_rows("eyes", eyes, forward.norm(dim=1) > 0, "be finite and apart from the target")
    forward = forward / forward.norm(dim=1, keepdim=True)
    side, _, top = upright_frame(up)
    right = torch.linalg.cross(forward, top.expand_as(forward))
    right[right.norm(dim=1) < 1e-9] = side  # looking straight up or down
    right = right / right.norm(dim=1, keepdim=True)
    rotations = torch.stack([right, torch.linalg.cross(forward, right), forward], dim=1)
    return rigid_tensors(rotations, -(rotations @ eyes[:, :, None])[:, :, 0])


def unit_vectors(azimuths: Tensor, heights: Tensor) -> Tensor:
    """[n, 3], from angles about z in radians, and the z of each."""
    level = (1 - heights**2).sqrt()
    return torch.stack([level * azimuths.cos(), level * azimuths.sin(), heights], dim=1)


def circle_directions(count: int, elevation: float) -> Tensor:
    """[count, 3]: evenly round z, `elevation` degrees above the level."""
    steps = _steps(count)
    height = math.sin(math.radians(as_number("elevation", elevation, -90, 90)))
    return unit_vectors(2 * math.pi * steps / len(steps), torch.full_like(steps, height))


def fibonacci_directions(count: int) -> Tensor:
    """[count, 3]: evenly over the sphere, from the top down."""
    steps, golden_angle = _steps(count), math.pi * (3 - math.sqrt(5))
    return unit_vectors(golden_angle * steps, 1 - (2 * steps + 1) / len(steps))


def points_around(center: Point, radius: float, directions: Tensor, up: Point) -> Tensor:
    """[n, 3], for directions whose z is `up`."""
    offsets = as_number("radius", radius, 1e-9, 1e15) * directions @ upright_frame(up)
    return as_floats("center", center, 3).to(offsets) + offsets


def _steps(count: int) -> Tensor:
    return torch.arange(as_integer("count", count, 0, 1e7), dtype=torch.float64, device="cpu")

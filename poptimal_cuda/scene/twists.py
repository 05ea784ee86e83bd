"""Small motions of cameras. A twist is [6]: a translation, then a rotation vector in radians."""

import torch
from torch import Tensor

from ..util.checks import as_floats, check_type
from .cameras import Cameras


def _generators() -> Tensor:
    basis = torch.zeros(6, 4, 4, dtype=torch.float64, device="cpu")
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        basis[i, i, 3], basis[3 + i, k, j], basis[3 + i, j, k] = 1, 1, -1
    return basis.flatten(1)


with torch.inference_mode(False):  # or a first import under it would keep autograd from using them
    _GENERATORS = _generators()


def exp_twists(twists: Tensor) -> Tensor:
    """The rigid [C, 4, 4] of `twists` [C, 6]."""
    return torch.matrix_exp((twists @ _GENERATORS.to(twists)).view(-1, 4, 4))


def apply_twists(cameras: Cameras, twists: Tensor) -> Cameras:
    """Cameras with viewmat <- exp(twist) viewmat, for `twists` [C, 6]. It is differentiable.

    A twist moves the scene as the camera sees it: (0, 0, 1, 0, 0, 0) puts everything one unit
    farther away.

    >>> fit = pose_gauss_newton(gaussians, cameras, photos)
    >>> cameras = apply_twists(cameras, fit.step())
    """
    check_type("cameras", cameras, Cameras)
    viewmats = cameras.viewmats
    twists = as_floats("twists", twists, len(cameras), 6).to(viewmats.device, torch.float64)
    return cameras.replace(viewmats=(exp_twists(twists) @ viewmats.double()).to(viewmats.dtype))

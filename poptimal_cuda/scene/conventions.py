"""From other packages' cameras to view matrices with x right, y down and z forward."""

from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from ..engine.backend import inria_lenses
from ..util.checks import as_floats
from .poses import check_matrices, invert_poses, matrix_error, rigid_tensors


def viewmats_from_opengl(camera_to_world: Tensor) -> Tensor:
    """From [C, 4, 4] or [C, 3, 4] poses with y up and z backward."""
    poses = as_floats("camera_to_world", camera_to_world, "C", "3 or 4", 4)
    if poses.shape[1] == 3:
        poses = rigid_tensors(poses[:, :, :3], poses[:, :, 3])
    exact = as_floats("camera_to_world", poses, "C", 4, 4).detach().cpu().double().numpy()
    viewmats = invert_poses("camera_to_world", exact) * np.array([1, -1, -1, 1])[:, None]
    return torch.from_numpy(viewmats).to(poses)


def extrinsics_from_pytorch3d(R: Tensor, T: Tensor) -> tuple[Tensor, Tensor]:
    """The rotations and translations of `point @ R + T`, in which x is left and y is up."""
    flip = (torch.arange(3, device=R.device) // 2 * 2 - 1).to(R)  # made there: a copy would wait
    return (R * flip).mT, T * flip


def matrices_from_inria(
    matrices: Tensor, tangents: NDArray[Any], sizes: NDArray[Any]
) -> tuple[Tensor, Tensor]:
    """View matrices and Ks, from Inria's transposed view and full projections, [C, 2, 4, 4].

    `tangents` [C, 2] are of half the fields of view. Only the projection shows the principal point.
    """
    exact = as_floats("the camera matrices", matrices, "C", 2, 4, 4).detach().cpu().double().numpy()
    viewmats, full = exact.transpose(1, 0, 3, 2)
    return torch.from_numpy(viewmats), torch.from_numpy(
        Ks_from_inria(viewmats, full, tangents, sizes)
    )


def Ks_from_inria(
    viewmats: NDArray[Any], projections: NDArray[Any], tangents: ArrayLike, sizes: ArrayLike
) -> NDArray[Any]:
    """The same Ks, from [C, 4, 4] matrices on the host that are no longer transposed."""
    check_matrices("viewmatrix", viewmats)
    Ks, fault = inria_lenses(viewmats, projections, tangents, sizes)
    if fault:
        raise matrix_error("projmatrix", projections, *fault)
    return Ks

"""From other packages' cameras to view matrices with x right, y down and z forward."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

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
    check_matrices("viewmatrix", viewmats)
    projections = full[:, :, :3] @ np.linalg.inv(viewmats[:, :3, :3])
    zooms = projections[:, [0, 1, 3], [0, 1, 2]] * np.column_stack([tangents, np.ones(len(exact))])
    if not (fits := np.abs(zooms - 1).max(1) < 1e-2).all():
        rule = "be the view matrix times a projection with the stated field of view"
        raise matrix_error("projmatrix", full, int(fits.argmin()), rule)
    Ks = np.tile(np.eye(3), (len(exact), 1, 1))
    Ks[:, [0, 1], [0, 1]] = sizes / 2 / tangents
    Ks[:, :2, 2] = sizes / 2 * (1 + projections[:, :2, 2])
    return torch.from_numpy(viewmats), torch.from_numpy(Ks)

"""SE(3). A twist is [6]: the linear part and then the angular one."""

from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import expm
from scipy.spatial.transform import Rotation

from ..scene.poses import check_matrices
from ..util.checks import as_floats

Array: TypeAlias = NDArray[Any]


def as_array(name: str, value: object, *shape: int | str) -> Array:
    return as_floats(name, value, *shape).detach().cpu().double().numpy()


def as_poses(name: str, value: object, *count: str) -> Array:
    """A copy of [4, 4], or with `count` of [n, 4, 4], which must be rigid."""
    poses = as_array(name, value, *count, 4, 4).copy()
    check_matrices(name, poses.reshape(-1, 4, 4))
    return poses


def skew(vectors: Array) -> Array:
    """[..., 3, 3] for [..., 3]: the matrices of their cross products."""
    return vectors[..., [[0, 2, 1], [2, 0, 0], [1, 0, 0]]] * [[0, -1, 1], [1, 0, -1], [-1, 1, 0]]


def exp(twist: Array) -> Array:
    generator = np.zeros((4, 4))
    generator[:3, :3], generator[:3, 3] = skew(twist[3:]), twist[:3]
    return expm(generator)


def log(pose: Array) -> Array:
    turn = Rotation.from_matrix(pose[:3, :3]).as_rotvec()
    half, cross = max(float(np.linalg.norm(turn)), 1e-4) / 2, skew(turn)
    unwind = np.eye(3) - cross / 2 + (1 - half / np.tan(half)) / (2 * half) ** 2 * cross @ cross
    return np.concatenate([unwind @ pose[:3, 3], turn])


def transform(poses: Array, points: Array) -> Array:
    """Poses [..., 4, 4] applied to points [n, 3], as [..., n, 3]."""
    return points @ poses[..., :3, :3].swapaxes(-1, -2) + poses[..., None, :3, 3]


def turned(angles: Array | float) -> Array:
    """Rotations about z."""
    return Rotation.from_rotvec(np.multiply.outer(angles, [0, 0, 1])).as_matrix()


def heading_of(camera_poses: Array) -> Array:
    return np.arctan2(camera_poses[..., 1, 2], camera_poses[..., 0, 2])


def separation(poses: Array, other: Array, center: Array, radius: float) -> Array:
    """[P]: about how far a ball at `center` in the body moves between each pose and the other."""
    change = poses - other
    shifts = np.linalg.norm(transform(change, center[None])[..., 0, :], axis=-1)
    return shifts + radius * np.linalg.norm(change[..., :3, :3], axis=(-2, -1)) / np.sqrt(2)

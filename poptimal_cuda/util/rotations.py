"""Between rotation matrices and wxyz quaternions. scipy is slow to import, so it loads on use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def matrices_of(quats: NDArray[Any]) -> NDArray[Any]:
    """[n, 3, 3], from [n, 4] of any length. Every COLMAP model needs it, so it avoids scipy."""
    units = quats / np.linalg.norm(quats, axis=1, keepdims=True)
    crosses = np.cross(np.eye(3), units[:, None, 1:])
    return np.eye(3) + 2 * (units[:, :1, None] * crosses + crosses @ crosses)


def shortest_turn(start: NDArray[Any], end: NDArray[Any]) -> NDArray[Any]:
    """[3, 3], from one direction to the other. Between opposites it turns about z, or else x."""
    start, end = (v / (np.linalg.norm(v) or 1) for v in (start, end))
    quat = np.array([1 + start @ end, *np.cross(start, end)])
    if np.abs(quat).max() < 1e-9:
        quat = np.eye(4)[3 if abs(end[2]) < 0.5 else 1]
    return matrices_of(quat[None])[0]


def quaternions_of(matrices: NDArray[Any]) -> NDArray[Any]:
    """[n, 4] of unit length, with w not negative."""
    from scipy.spatial.transform import Rotation

    if not len(matrices):
        return np.empty((0, 4))
    return np.roll(Rotation.from_matrix(matrices).as_quat(canonical=True), 1, axis=1)

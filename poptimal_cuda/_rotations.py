"""Between rotation matrices and wxyz quaternions, for the few that are handled outside kernels."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def matrices_of(quats: NDArray[Any]) -> NDArray[Any]:
    """[n, 3, 3], from [n, 4] of any length."""
    unit = quats / np.linalg.norm(quats, axis=1, keepdims=True)
    cross = np.cross(np.eye(3), unit[:, None, 1:])
    return np.eye(3) + 2 * (unit[:, :1, None] * cross + cross @ cross)


def quaternions_of(matrices: NDArray[Any]) -> NDArray[Any]:
    """[n, 4] of unit length, with w not negative."""
    trace = np.trace(matrices, axis1=1, axis2=2)
    outer = np.empty((len(matrices), 4, 4))  # 4 q q^T, whose longest row is the best to normalise
    outer[:, 0, 0] = 1 + trace
    outer[:, 0, 1:] = outer[:, 1:, 0] = (matrices - matrices.swapaxes(1, 2))[
        :, [2, 0, 1], [1, 2, 0]
    ]
    outer[:, 1:, 1:] = matrices + matrices.swapaxes(1, 2) + (1 - trace)[:, None, None] * np.eye(3)
    rows = outer[np.arange(len(outer)), outer.diagonal(axis1=1, axis2=2).argmax(1)]
    return rows / np.copysign(np.linalg.norm(rows, axis=1), rows[:, 0])[:, None]

"""Between rotation matrices and wxyz quaternions. scipy is slow to import, so it loads on use."""

from typing import Any

import numpy as np
from numpy.typing import NDArray


def matrices_of(quats: NDArray[Any]) -> NDArray[Any]:
    """[n, 3, 3], from [n, 4] of any length."""
    from scipy.spatial.transform import Rotation

    if not len(quats):
        return np.empty((0, 3, 3))
    return Rotation.from_quat(np.roll(quats, -1, axis=1)).as_matrix()


def quaternions_of(matrices: NDArray[Any]) -> NDArray[Any]:
    """[n, 4] of unit length, with w not negative."""
    from scipy.spatial.transform import Rotation

    if not len(matrices):
        return np.empty((0, 4))
    return np.roll(Rotation.from_matrix(matrices).as_quat(canonical=True), 1, axis=1)

"""What every reader of cameras gives, and the pieces that they share."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray

from ..engine.backend import MAX_IMAGE_SIZE
from ..scene.cameras import Cameras, compact_sizes
from ..util.checks import as_floats, as_integer

Array = NDArray[Any]
Pair = tuple[int, int]

_PINHOLE_MODELS = ("PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV")
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".exr")


@dataclass
class Listing:
    cameras: Cameras
    files: list[Path]  # that were read
    images: list[Path] = field(default_factory=list)  # one for each camera, if the file names them
    about: dict[str, Any] = field(
        default_factory=dict
    )  # as the top-level keys of a transforms.json


def as_pair(size: float | Sequence[float]) -> Pair:
    width, height = as_floats("size", (size, size) if np.ndim(size) == 0 else size, 2).tolist()
    return as_integer("width", width, 1, MAX_IMAGE_SIZE), as_integer(
        "height", height, 1, MAX_IMAGE_SIZE
    )


def image_path(text: object) -> PurePosixPath:
    return PurePosixPath(str(text).replace("\\", "/"))


def name_of(image: PurePosixPath, index: int) -> str:
    return (image.stem if image.suffix.lower() in _IMAGE_SUFFIXES else image.name) or str(index)


def require_pinhole(model: str) -> None:
    if model.upper() not in _PINHOLE_MODELS:
        raise ValueError(f"its camera model is {model}, but splats are rendered through a pinhole")


def mention_distortion(path: Path) -> None:
    message = f"{path}: lens distortion is left out, as it is when a trainer undistorts images"
    warnings.warn(message, stacklevel=1)


def lens_matrices(lenses: Any) -> torch.Tensor:
    """[C, 3, 3], from rows of fx, fy, cx and cy."""
    rows = np.array(lenses, float).reshape(-1, 4)
    Ks = np.tile(np.eye(3), (len(rows), 1, 1))
    Ks[:, [0, 1, 0, 1], [0, 1, 2, 2]] = rows
    return torch.from_numpy(Ks)


def unit_quaternions(wxyz: Array) -> Array:
    """Refuses those that are far from unit length, as columns in another order would be."""
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(wxyz, axis=1)
    if not (fits := np.abs(lengths - 1) < 0.02).all():
        row = fits.argmin()
        raise ValueError(f"pose {row} has a quaternion of length {lengths[row]:.3g}, not 1")
    return wxyz / lengths[:, None]


def make_cameras(viewmats: Array, lenses: Any, sizes: Any, names: Sequence[str]) -> Cameras:
    pairs = np.array(sizes).reshape(-1, 2)
    return Cameras(torch.from_numpy(viewmats), lens_matrices(lenses), *compact_sizes(pairs), names)

"""What every reader of cameras gives, and the pieces that they share."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePosixPath
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from ..engine.backend import MAX_IMAGE_SIZE
from ..scene.cameras import Cameras, compact_sizes
from ..util.checks import as_floats, as_integer
from .lenses import Distortion, Pinhole
from .photographs import Photograph, pinholes_of

Array: TypeAlias = NDArray[Any]
Pair = tuple[int, int]

_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".exr")


@dataclass
class Listing:
    """A file of cameras. Each list has an entry for each camera, or is empty."""

    cameras: Cameras
    files: list[Path]  # that were read
    images: list[Path] = field(default_factory=list)
    about: dict[str, Any] = field(default_factory=dict)  # the top-level keys of a transforms.json
    frames: list[dict[str, Any]] = field(default_factory=list)  # and each frame's own
    distortions: list[Distortion | None] = field(default_factory=list)
    stated: Cameras | None = None  # as the file has them, if the caller changed the size or lens
    in_model_frame: bool = False  # whether they were exported with a model, and not of a capture

    @cached_property
    def photographs(self) -> list[Photograph]:
        lenses = pinholes_of(self.cameras if self.stated is None else self.stated)
        return list(map(Photograph, self.images, lenses, self.distortions or [None] * len(lenses)))

    def photographed(self) -> list[int]:
        """The frames that have a photograph; all of them, if the capture came without any."""
        found = [index for index, photograph in enumerate(self.photographs) if photograph.find()]
        return found or list(range(len(self.cameras)))


def like_resolution(cameras: Cameras, trained: Cameras) -> Cameras:
    """At the size of `trained`, or with as many pixels if their shape is another.

    A view's gain grows with its pixels, so larger candidates would outweigh all that was seen.
    """
    if not len(cameras) or not len(trained):
        return cameras
    known, counts = np.unique(trained.sizes, axis=0, return_counts=True)
    known, (sizes, kinds) = (
        known[np.argsort(-counts)],
        np.unique(cameras.sizes, axis=0, return_inverse=True),
    )
    wanted = []
    for size in sizes:
        misses = np.abs(known[:, 0] * size[1] / size[0] - known[:, 1])  # in pixels, at their width
        same, alike = known[(known == size).all(1)], known[misses <= 1 + 0.01 * known[:, 1]]
        wanted.append([*same, *alike, size * np.sqrt(known[0].prod() / size.prod())][0])
    return cameras.resized(np.array(wanted)[kinds.ravel()])


def as_pair(size: float | Sequence[float]) -> Pair:
    width, height = as_floats("size", (size, size) if np.ndim(size) == 0 else size, 2).tolist()
    return as_integer("width", width, 1, MAX_IMAGE_SIZE), as_integer(
        "height", height, 1, MAX_IMAGE_SIZE
    )


def image_path(text: object) -> PurePosixPath:
    return PurePosixPath(str(text).replace("\\", "/"))


def names_of(images: Sequence[PurePosixPath]) -> list[str]:
    """Each image's stem, after as many of its folders as it takes to tell the images apart."""
    stems = [i.with_suffix("") if i.suffix.lower() in _IMAGE_SUFFIXES else i for i in images]
    if len(set(stems)) < len(set(images)):
        stems = list(images)
    depth, parts = 1, [stem.parts for stem in stems]
    while len({path[-depth:] for path in parts}) < len(set(parts)):
        depth += 1
    return ["/".join(path[-depth:]) or str(index) for index, path in enumerate(parts)]


def lens_matrices(lenses: Any) -> torch.Tensor:
    """[C, 3, 3], from rows of fx, fy, cx and cy."""
    rows = np.array(lenses, float).reshape(-1, 4)
    Ks = np.tile(np.eye(3), (len(rows), 1, 1))
    Ks[:, [0, 1, 0, 1], [0, 1, 2, 2]] = rows
    return torch.from_numpy(Ks)


def with_pinholes(cameras: Cameras, pinholes: Sequence[Pinhole]) -> Cameras:
    table = np.array(pinholes, float).reshape(-1, 6)
    width, height = compact_sizes(table[:, 4:])
    return cameras.replace(Ks=lens_matrices(table[:, :4]), width=width, height=height)


def unit_quaternions(wxyz: Array) -> Array:
    """Refuses those that are far from unit length, as columns in another order would be."""
    with np.errstate(all="ignore"):
        lengths = np.linalg.norm(wxyz, axis=1)
    if not (fits := np.abs(lengths - 1) < 0.02).all():
        row = fits.argmin()
        raise ValueError(f"pose {row} has a quaternion of length {lengths[row]:.3g}, not 1")
    return wxyz / lengths[:, None]


def unscaled(poses: Array) -> Array:
    """Camera-to-world [C, 4, 4], made rigid where it is so but for one scale, or for rounding.

    A camera under a scaled parent has such a pose, and sees the same as the rigid one.
    """
    poses = poses.copy()
    if np.isfinite(poses).all():
        left, stretches, right = np.linalg.svd(poses[:, :3, :3])
        is_even = stretches[:, 2] > 0.98 * stretches[:, 0]
        is_changed = is_even & (np.abs(stretches - 1).max(1, initial=0) > 1e-5)
        poses[is_changed, :3, :3] = (left @ right)[is_changed]
    return poses


def make_cameras(viewmats: Array, lenses: Any, sizes: Any, names: Sequence[str]) -> Cameras:
    pairs = np.array(sizes).reshape(-1, 2)
    return Cameras(torch.from_numpy(viewmats), lens_matrices(lenses), *compact_sizes(pairs), names)


def require_lens(lens: list[float] | None, kind: str) -> list[float]:
    if lens is None:
        raise ValueError(
            f"it is {kind}, which has no lens: give intrinsics=(fx, fy, cx, cy) or "
            "--intrinsics FX,FY,CX,CY"
        )
    return lens


def centered_size(lens: Sequence[float]) -> Pair:
    """Of an image that has the principal point in its middle."""
    return as_pair([round(2 * center) for center in lens[2:]])

"""Pinhole cameras, and the conventions that they come in."""

import copy
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..engine.backend import MAX_IMAGE_SIZE, PackedCameras, camera_table
from ..util.checks import (
    as_floats,
    as_integer,
    as_number,
    as_tensor,
    check_rows,
    check_type,
    fields_of,
)
from . import conventions, poses
from .poses import Point, check_matrices, rigid_tensors

Size = int | Sequence[int] | Tensor


class Cameras:
    """C pinhole cameras with x right, y down and z forward.

    Pixel (i, j) has its center at (i + 0.5, j + 0.5). An integer, a slice, a list of indices or a
    mask picks cameras, and `+` joins two sets.

    Attributes:
        viewmats: [C, 4, 4], world to camera.
        Ks: [C, 3, 3], in pixels.
        width: An int, or [C] if one was given for each camera.
        height: Likewise.
        names: One for each camera; by default its index in the set that it was made in.
    """

    def __init__(
        self,
        viewmats: Tensor,
        Ks: Tensor,
        width: Size,
        height: Size,
        names: Sequence[str] | None = None,
    ) -> None:
        self.viewmats = as_floats("viewmats", viewmats, "C", 4, 4)
        self.Ks = as_floats("Ks", Ks, len(self), 3, 3)
        self.width = _as_size("width", width, len(self))
        self.height = _as_size("height", height, len(self))
        self.names = [str(name) for name in (range(len(self)) if names is None else names)]
        if len(self.names) != len(self):
            raise ValueError(f"names must have {len(self)} entries, got {len(self.names)}")
        self.matrices()

    @classmethod
    def from_opengl(
        cls,
        camera_to_world: Tensor,
        Ks: Tensor,
        width: Size,
        height: Size,
        names: Sequence[str] | None = None,
    ) -> "Cameras":
        """From [C, 4, 4] or [C, 3, 4] poses with y up and z backward, as in Blender."""
        return cls(conventions.viewmats_from_opengl(camera_to_world), Ks, width, height, names)

    @classmethod
    def from_pytorch3d(
        cls,
        R: Tensor,
        T: Tensor,
        Ks: Tensor,
        width: Size,
        height: Size,
        names: Sequence[str] | None = None,
    ) -> "Cameras":
        """From PyTorch3D's `point @ R + T`, with x left and y up. `Ks` are in pixels."""
        R = as_floats("R", R, "C", 3, 3)
        extrinsics = conventions.extrinsics_from_pytorch3d(R, as_floats("T", T, len(R), 3))
        viewmats = rigid_tensors(*extrinsics)
        return cls(viewmats, Ks, width, height, names)

    @classmethod
    def from_inria(
        cls,
        R: Tensor,
        T: Tensor,
        fov_x: float | Tensor,
        fov_y: float | Tensor,
        width: Size,
        height: Size,
        names: Sequence[str] | None = None,
    ) -> "Cameras":
        """From Inria's camera-to-world `R`, world-to-camera `T` and fields of view in radians."""
        R = as_floats("R", R, "C", 3, 3)
        viewmats = rigid_tensors(R.mT, as_floats("T", T, len(R), 3))
        Ks = torch.eye(3).to(viewmats).repeat(len(R), 1, 1)
        for axis, name, fov, size in ((0, "width", fov_x, width), (1, "height", fov_y, height)):
            half = as_tensor(name, _as_size(name, size, len(R))).to(Ks) / 2
            Ks[:, axis, axis] = half / torch.tan(as_tensor("fov", fov).to(Ks) / 2)
            Ks[:, axis, 2] = half
        return cls(viewmats, Ks, width, height, names)

    @classmethod
    def from_inria_cameras(cls, cameras: Iterable[Any]) -> "Cameras":
        """From the camera objects of an Inria or FisherRF scene."""
        cameras = list(cameras)
        names = "world_view_transform full_proj_transform FoVx FoVy image_width image_height"
        rows = [fields_of("each camera", camera, names) for camera in cameras]
        if not rows:
            return cls.join([])
        matrices = torch.stack([torch.stack([row[0], row[1]]) for row in rows])
        numbers = np.array([[float(number) for number in row[2:]] for row in rows])
        labels = [getattr(camera, "image_name", index) for index, camera in enumerate(cameras)]
        return from_inria_matrices(matrices, np.tan(numbers[:, :2] / 2), numbers[:, 2:], labels)

    @classmethod
    def look_at(
        cls,
        eyes: Tensor,
        target: Point = (0, 0, 0),
        *,
        up: Point = (0, 0, 1),
        width: int = 800,
        height: int = 800,
        fov: float = 50.0,
    ) -> "Cameras":
        """Upright cameras at `eyes` [C, 3], with one target or one each.

        `fov` is the horizontal field of view in degrees.
        """
        viewmats = poses.look_at(eyes, target, up)
        width = as_integer("width", width, 1, MAX_IMAGE_SIZE)
        height = as_integer("height", height, 1, MAX_IMAGE_SIZE)
        focal = width / 2 / math.tan(math.radians(as_number("fov", fov, 0.01, 179)) / 2)
        K = viewmats.new_tensor([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])
        return cls(viewmats, K.repeat(len(viewmats), 1, 1), width, height)

    @classmethod
    def orbit(
        cls,
        count: int,
        radius: float,
        *,
        elevation: float = 20.0,
        center: Point = (0, 0, 0),
        up: Point = (0, 0, 1),
        **lens: Any,
    ) -> "Cameras":
        """Evenly round a circle, `elevation` degrees above `center`. `lens` is as for `look_at`."""
        eyes = poses.points_around(center, radius, poses.circle_directions(count, elevation), up)
        return cls.look_at(eyes, center, up=up, **lens)

    @classmethod
    def sphere(
        cls,
        count: int,
        radius: float,
        *,
        center: Point = (0, 0, 0),
        up: Point = (0, 0, 1),
        **lens: Any,
    ) -> "Cameras":
        """Evenly over a sphere, from the top down. `lens` is as for `look_at`."""
        eyes = poses.points_around(center, radius, poses.fibonacci_directions(count), up)
        return cls.look_at(eyes, center, up=up, **lens)

    def copy(self) -> "Cameras":
        """One that a trainer's later changes to the poses, in place, leave alone."""
        twin = copy.copy(self)
        twin.viewmats, twin.Ks = self.viewmats.detach().clone(), self.Ks.detach().clone()
        twin.names = list(self.names)
        return twin

    def replace(self, **changes: Any) -> "Cameras":
        """A copy in which the named attributes are changed, and all others are shared."""
        return Cameras(**(vars(self) | changes))

    def __len__(self) -> int:
        return self.viewmats.shape[0]

    def __repr__(self) -> str:
        sizes = {f"{width} x {height}" for width, height in self.sizes.tolist()}
        return f"Cameras({len(self)}, {sizes.pop() if len(sizes) == 1 else 'any size'})"

    def __iter__(self) -> Iterator["Cameras"]:
        return (self[i] for i in range(len(self)))

    def __getitem__(self, index: int | slice | Sequence[int] | Tensor) -> "Cameras":
        chosen: Any = index
        if isinstance(index, Tensor):
            chosen = index.cpu().numpy()
        elif isinstance(index, Sequence):
            chosen = np.array(index) if len(index) else slice(0)
        places = np.atleast_1d(np.arange(len(self))[chosen]).copy()
        rows = torch.from_numpy(places)
        width, height = (s if isinstance(s, int) else s[rows] for s in (self.width, self.height))
        names = [self.names[row] for row in places.tolist()]
        viewmats, Ks = self.viewmats[rows], self.Ks[rows]
        return self.replace(viewmats=viewmats, Ks=Ks, width=width, height=height, names=names)

    def __add__(self, other: "Cameras") -> "Cameras":
        return Cameras.join([self, other])

    @classmethod
    def join(cls, sets: Iterable["Cameras"]) -> "Cameras":
        """One set from any number, as a copy in float64 on the CPU."""
        viewmats, Ks, sizes = (
            [np.empty((0, 4, 4))],
            [np.empty((0, 3, 3))],
            [np.empty((0, 2), np.int64)],
        )
        names: list[str] = []
        for cameras in sets:
            check_type("each term", cameras, Cameras)
            viewmats.append(cameras.viewmats.detach().cpu().double().numpy())
            Ks.append(cameras.Ks.detach().cpu().double().numpy())
            sizes.append(cameras.sizes)
            names += cameras.names
        joined, lenses = (torch.from_numpy(np.concatenate(parts)) for parts in (viewmats, Ks))
        return cls(joined, lenses, *compact_sizes(np.concatenate(sizes)), names)

    @property
    def centers(self) -> Tensor:
        """[C, 3], in the world."""
        table = self.packed((0, 0, 0)).table.double()
        return (table[:, 9:12] + table[:, 12:15]).to(self.viewmats)

    def to(self, device: torch.device | str) -> "Cameras":
        return self.replace(viewmats=self.viewmats.to(device), Ks=self.Ks.to(device))

    def scaled(self, factor: float) -> "Cameras":
        """The same fields of view, with sizes times `factor` and rounded to whole pixels."""
        return self.resized(self.sizes * as_number("factor", factor, 1e-6, 1e6))

    def resized(self, sizes: NDArray[Any]) -> "Cameras":
        """The same fields of view at sizes [C, 2], which are rounded."""
        sizes, Ks = np.maximum(1, np.round(sizes)), self.Ks.detach().clone()
        Ks[:, :2] *= torch.from_numpy(sizes / self.sizes).to(Ks)[:, :, None]
        width, height = compact_sizes(sizes)
        return self.replace(Ks=Ks, width=width, height=height)

    def transformed(self, similarity: NDArray[Any]) -> "Cameras":
        """In the world that a [4, 4] rotation, shift and uniform scale take this one to."""
        viewmats = self.matrices()[0] @ np.linalg.inv(similarity)
        viewmats[:, :3] *= np.cbrt(np.linalg.det(similarity))
        return self.replace(viewmats=torch.from_numpy(viewmats))

    @property
    def sizes(self) -> NDArray[np.int64]:
        """[C, 2]: width and height."""
        sizes = np.empty((len(self), 2), np.int64)
        sizes[:, 0] = _as_size("width", self.width, len(self))
        sizes[:, 1] = _as_size("height", self.height, len(self))
        return sizes

    def shared_size(self, purpose: str) -> tuple[int, int]:
        """The height and the width of a tensor with an image for each camera."""
        if isinstance(self.width, int) and isinstance(self.height, int):
            return self.height, self.width
        sizes = sorted({(width, height) for width, height in self.sizes.tolist()})
        if len(sizes) > 1:
            raise ValueError(
                f"cameras must be of one size {purpose}, got {sizes[0]} and {sizes[-1]}: "
                "take each size by itself"
            )
        return (sizes[0][1], sizes[0][0]) if sizes else (0, 0)

    def matrices(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Checked on each use, since a trainer may refine poses in place."""
        viewmats = _as_array(as_floats("viewmats", self.viewmats, "C", 4, 4))
        Ks = _as_array(as_floats("Ks", self.Ks, len(viewmats), 3, 3))
        check_matrices("viewmats", viewmats)
        check_matrices("Ks", Ks)
        return viewmats, Ks

    def packed(self, origin: Sequence[float]) -> PackedCameras:
        """As the kernels read them, in a world moved to `origin`."""
        viewmats, Ks = self.matrices()
        count = len(viewmats)
        width, height = _as_size("width", self.width, count), _as_size("height", self.height, count)
        if isinstance(width, int) and isinstance(height, int):
            sizes = [[width, height]] * count
        else:
            sizes = self.sizes.tolist()
        table = torch.from_numpy(camera_table(viewmats, Ks, sizes, origin))
        return PackedCameras(table, sizes, self.names)


def from_inria_matrices(
    matrices: Tensor,
    tangents: NDArray[Any],
    sizes: NDArray[Any],
    names: Sequence[Any] | None = None,
) -> Cameras:
    """The arguments are those of `conventions.matrices_from_inria`."""
    viewmats, Ks = conventions.matrices_from_inria(matrices, tangents, sizes)
    return Cameras(viewmats, Ks, *compact_sizes(sizes), names)


def compact_sizes(sizes: NDArray[Any]) -> tuple[Size, Size]:
    """The widths and the heights in [C, 2], as ints if all cameras agree."""
    if len(sizes) and (sizes == sizes[0]).all():
        return int(sizes[0, 0]), int(sizes[0, 1])
    return torch.tensor(sizes[:, 0], device="cpu"), torch.tensor(sizes[:, 1], device="cpu")


def _as_size(name: str, size: Size, count: int) -> int | Tensor:
    if type(size) is int and 1 <= size <= MAX_IMAGE_SIZE:
        return size
    if isinstance(size, int) or (sizes := as_tensor(name, size).cpu()).ndim == 0:
        return as_integer(name, size, 1, MAX_IMAGE_SIZE)
    if sizes.shape != (count,):
        raise ValueError(f"{name} must be an int or have shape [{count}], got {list(sizes.shape)}")
    valid = (sizes >= 1) & (sizes <= MAX_IMAGE_SIZE) & (sizes % 1 == 0)
    check_rows(name, sizes, valid, f"be a whole number from 1 to {MAX_IMAGE_SIZE}")
    return sizes.long()


def _as_array(tensor: Tensor) -> NDArray[Any]:
    return (tensor.float() if tensor.dtype is torch.bfloat16 else tensor).numpy(force=True)

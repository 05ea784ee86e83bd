"""Pinhole cameras, and the conventions that they come in."""

import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ._backend import MAX_IMAGE_SIZE, camera_table, find_fault
from ._checks import as_floats, as_integer, as_number, as_tensor, check_rows, check_type, fields_of

Size = int | Sequence[int] | Tensor
Point = Sequence[float] | Tensor

_LAST_ROW = np.array([0.0, 0.0, 0.0, 1.0])


class Cameras:
    """C pinhole cameras with x right, y down and z forward.

    Pixel (i, j) has its centre at (i + 0.5, j + 0.5). An integer, a slice, a list of indices or a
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
        self._matrices()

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
        poses = as_floats("camera_to_world", camera_to_world, "C", "3 or 4", 4)
        if poses.shape[1] == 3:
            poses = _join(poses[:, :, :3], poses[:, :, 3])
        exact = as_floats("camera_to_world", poses, "C", 4, 4).detach().cpu().double().numpy()
        viewmats = invert_poses("camera_to_world", exact) * np.array([1, -1, -1, 1])[:, None]
        return cls(torch.from_numpy(viewmats).to(poses), Ks, width, height, names)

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
        flip = R.new_tensor([-1, -1, 1])
        viewmats = _join((R * flip).mT, as_floats("T", T, len(R), 3) * flip)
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
        viewmats = _join(R.mT, as_floats("T", T, len(R), 3))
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
        eyes = as_floats("eyes", eyes, "C", 3).cpu().double()
        aim = as_tensor("target", target)
        forward = as_floats("target", aim, *[len(eyes)] * (aim.ndim == 2), 3).to(eyes) - eyes
        check_rows("eyes", eyes, forward.norm(dim=1) > 0, "be finite and apart from the target")
        forward = forward / forward.norm(dim=1, keepdim=True)
        side, _, top = upright_frame(up)
        right = torch.linalg.cross(forward, top.expand_as(forward))
        right[right.norm(dim=1) < 1e-9] = side  # looking straight up or down
        right = right / right.norm(dim=1, keepdim=True)
        rotations = torch.stack([right, torch.linalg.cross(forward, right), forward], dim=1)
        width = as_integer("width", width, 1, MAX_IMAGE_SIZE)
        height = as_integer("height", height, 1, MAX_IMAGE_SIZE)
        focal = width / 2 / math.tan(math.radians(as_number("fov", fov, 0.01, 179)) / 2)
        K = eyes.new_tensor([[focal, 0, width / 2], [0, focal, height / 2], [0, 0, 1]])
        viewmats = _join(rotations, -(rotations @ eyes[:, :, None])[:, :, 0])
        return cls(viewmats, K.repeat(len(eyes), 1, 1), width, height)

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
        steps = _steps(count)
        rise = math.sin(math.radians(as_number("elevation", elevation, -90, 90)))
        angles = 2 * math.pi * steps / len(steps)
        return cls._around(angles, torch.full_like(steps, rise), radius, center, up, lens)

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
        steps = _steps(count)
        golden_angle = math.pi * (3 - math.sqrt(5))
        rises = 1 - (2 * steps + 1) / len(steps)
        return cls._around(golden_angle * steps, rises, radius, center, up, lens)

    @classmethod
    def _around(
        cls,
        angles: Tensor,
        rises: Tensor,
        radius: float,
        center: Point,
        up: Point,
        lens: dict[str, Any],
    ) -> "Cameras":
        level = (1 - rises**2).sqrt()
        directions = torch.stack([level * angles.cos(), level * angles.sin(), rises], dim=1)
        offsets = as_number("radius", radius, 1e-9, 1e15) * directions @ upright_frame(up)
        return cls.look_at(
            as_floats("center", center, 3).to(offsets) + offsets, center, up=up, **lens
        )

    def __len__(self) -> int:
        return self.viewmats.shape[0]

    def __repr__(self) -> str:
        sizes = {f"{width} x {height}" for width, height in self._sizes().tolist()}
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
        return Cameras(self.viewmats[rows], self.Ks[rows], width, height, names)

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
            sizes.append(cameras._sizes())
            names += cameras.names
        poses, lenses = (torch.from_numpy(np.concatenate(parts)) for parts in (viewmats, Ks))
        return cls(poses, lenses, *compact_sizes(np.concatenate(sizes)), names)

    @property
    def centers(self) -> Tensor:
        """[C, 3], in the world."""
        table = self._table((0, 0, 0))[0].double()
        return (table[:, 9:12] + table[:, 12:15]).to(self.viewmats)

    def to(self, device: torch.device | str) -> "Cameras":
        viewmats, Ks = self.viewmats.to(device), self.Ks.to(device)
        return Cameras(viewmats, Ks, self.width, self.height, self.names)

    def scaled(self, factor: float) -> "Cameras":
        """The same fields of view, with sizes times `factor` and rounded to whole pixels."""
        return self._resized(self._sizes() * as_number("factor", factor, 1e-6, 1e6))

    def _resized(self, sizes: NDArray[Any]) -> "Cameras":
        """The same fields of view at sizes [C, 2], which are rounded."""
        sizes, Ks = np.maximum(1, np.round(sizes)), self.Ks.detach().clone()
        Ks[:, :2] *= torch.from_numpy(sizes / self._sizes()).to(Ks)[:, :, None]
        return Cameras(self.viewmats, Ks, *compact_sizes(sizes), names=self.names)

    def _moved(self, similarity: NDArray[Any]) -> "Cameras":
        """In the world that a [4, 4] turn, shift and uniform scale take this one to."""
        viewmats = self._matrices()[0] @ np.linalg.inv(similarity)
        viewmats[:, :3] *= np.cbrt(np.linalg.det(similarity))
        return Cameras(torch.from_numpy(viewmats), self.Ks, self.width, self.height, self.names)

    def _sizes(self) -> NDArray[np.int64]:
        """[C, 2]: width and height."""
        sizes = np.empty((len(self), 2), np.int64)
        sizes[:, 0] = _as_size("width", self.width, len(self))
        sizes[:, 1] = _as_size("height", self.height, len(self))
        return sizes

    def _shared_size(self, purpose: str) -> tuple[int, int]:
        """The height and the width of a tensor with an image for each camera."""
        if isinstance(self.width, int) and isinstance(self.height, int):
            return self.height, self.width
        sizes = sorted({(width, height) for width, height in self._sizes().tolist()})
        if len(sizes) > 1:
            raise ValueError(
                f"cameras must be of one size {purpose}, got {sizes[0]} and {sizes[-1]}: "
                "take each size by itself"
            )
        return (sizes[0][1], sizes[0][0]) if sizes else (0, 0)

    def _matrices(self) -> tuple[NDArray[Any], NDArray[Any]]:
        """Checked on each use, since a trainer may refine poses in place."""
        viewmats = _as_array(as_floats("viewmats", self.viewmats, "C", 4, 4))
        Ks = _as_array(as_floats("Ks", self.Ks, len(viewmats), 3, 3))
        _check_matrices("viewmats", viewmats)
        _check_matrices("Ks", Ks)
        return viewmats, Ks

    def _table(self, origin: Sequence[float]) -> tuple[Tensor, list[list[int]]]:
        """[C, 21], a Camera of csrc/math/types.h in each row, in a world moved to `origin`.

        Also gives each camera's width and height.
        """
        viewmats, Ks = self._matrices()
        count = len(viewmats)
        width, height = _as_size("width", self.width, count), _as_size("height", self.height, count)
        if isinstance(width, int) and isinstance(height, int):
            sizes = [[width, height]] * count
        else:
            sizes = self._sizes().tolist()
        return torch.from_numpy(camera_table(viewmats, Ks, sizes, origin)), sizes


def from_inria_matrices(
    matrices: Tensor,
    tangents: NDArray[Any],
    sizes: NDArray[Any],
    names: Sequence[Any] | None = None,
) -> Cameras:
    """From Inria's transposed view and full projection matrices, [C, 2, 4, 4].

    `tangents` [C, 2] are of half the fields of view. Only the projection shows the principal point.
    """
    exact = as_floats("the camera matrices", matrices, "C", 2, 4, 4).detach().cpu().double().numpy()
    viewmats, full = exact.transpose(1, 0, 3, 2)
    _check_matrices("viewmatrix", viewmats)
    projections = full[:, :, :3] @ np.linalg.inv(viewmats[:, :3, :3])
    zooms = projections[:, [0, 1, 3], [0, 1, 2]] * np.column_stack([tangents, np.ones(len(exact))])
    if not (fits := np.abs(zooms - 1).max(1) < 1e-2).all():
        rule = "be the view matrix times a projection with the stated field of view"
        raise _refusal("projmatrix", full, int(fits.argmin()), rule)
    Ks = np.tile(np.eye(3), (len(exact), 1, 1))
    Ks[:, [0, 1], [0, 1]] = sizes / 2 / tangents
    Ks[:, :2, 2] = sizes / 2 * (1 + projections[:, :2, 2])
    return Cameras(torch.from_numpy(viewmats), torch.from_numpy(Ks), *compact_sizes(sizes), names)


def invert_poses(name: str, poses: NDArray[Any]) -> NDArray[Any]:
    _check_matrices(name, poses)
    return np.linalg.inv(poses)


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


def _refusal(name: str, matrices: NDArray[Any], row: int, rule: str) -> ValueError:
    shown = matrices[row].astype(np.float64).round(4).tolist()
    return ValueError(f"{name}[{row}] must {rule}, got {shown}")


def _check_matrices(name: str, matrices: NDArray[Any]) -> None:
    """That [C, 4, 4] are rigid, or that [C, 3, 3] are pinhole lenses."""
    if fault := find_fault(matrices):
        raise _refusal(name, matrices, *fault)


def _join(rotations: Tensor, translations: Tensor) -> Tensor:
    top = torch.cat([rotations, translations[:, :, None]], dim=2)
    return torch.cat([top, top.new_tensor(_LAST_ROW).expand(len(top), 1, 4)], dim=1)


def _steps(count: int) -> Tensor:
    return torch.arange(as_integer("count", count, 0, 1e7), dtype=torch.float64, device="cpu")


def upright_frame(up: Point) -> Tensor:
    """The rows of a right-handed frame whose third axis is `up`."""
    top = as_floats("up", up, 3).cpu().double()
    if not 0 < top.norm() < math.inf:
        raise ValueError(f"up must be a finite direction, got {top.tolist()}")
    top = top / top.norm()
    axis = int(top.abs().argmin())
    side = -top[axis] * top
    side[axis] += 1
    side = side / side.norm()
    return torch.stack([side, torch.linalg.cross(top, side), top])

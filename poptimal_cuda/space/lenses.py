"""Pinhole and Fisheye624 cameras, in the forms that ARIA-NBV has them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import pad

from ..engine.backend import LENS_COLUMNS, camera_table, find_fault
from ..scene.cameras import Cameras
from ..scene.conventions import extrinsics_from_pytorch3d
from ..scene.poses import rigid
from ..util.checks import as_floats, as_tensor, fields_of
from .arguments import as_float32, as_points, as_span, unwrapped
from .kernels import engine_for

_WIDTH = LENS_COLUMNS["fisheye"].stop  # floats in a Lens of csrc/math/camera/lens.h


class Projection(NamedTuple):
    """For F views of N points."""

    pixels: Tensor
    """[F, N, 2]. Pixel (i, j) has its center at (i + 0.5, j + 0.5); efm3d's is at (i, j)."""
    depth: Tensor
    """[F, N]: camera z."""
    distance: Tensor
    """[F, N]: along the ray."""
    inside: Tensor
    """[F, N]: whether the point is in view, hidden or not."""


@dataclass(eq=False, repr=False)
class Views:
    """Cameras as [Q] or [B, Q]. One that is not finite and rigid is kept, and sees nothing.

    Every call that takes cameras also takes `Cameras`, PyTorch3D's `PerspectiveCameras`, or a list
    of any of these, which is a ragged batch.
    """

    table: Tensor  # [..., _WIDTH]

    @classmethod
    def from_matrices(cls, viewmats: Tensor, Ks: Tensor, width: Any, height: Any) -> "Views":
        """As `Cameras` takes them, with any leading axes."""
        viewmats, Ks = _ending("viewmats", viewmats, 4, 4), _ending("Ks", Ks, 3, 3)
        lens = torch.stack([Ks[..., 0, 0], Ks[..., 1, 1], Ks[..., 0, 2], Ks[..., 1, 2]], dim=-1)
        sides = as_tensor("width", width).cpu(), as_tensor("height", height).cpu()
        size = torch.stack(torch.broadcast_tensors(*sides), -1)
        return cls._of(viewmats[..., :3, :3], viewmats[..., :3, 3], lens, size)

    @classmethod
    def from_efm3d(cls, cameras: Any, T_world_rig: Any) -> "Views":
        """From a `CameraTW` (pinhole or Fisheye624) and a `PoseTW`, or their raw tensors."""
        data = as_tensor("cameras", unwrapped(cameras)).detach().double()
        if data.shape[-1:] not in ((22,), (34,)):
            raise ValueError(f"cameras must end in 22 or 34 values, got shape {list(data.shape)}")
        rig_rotation, rig_position = split_pose("T_world_rig", T_world_rig)
        mount_rotation, mount_offset = split_pose("cameras", data[..., 10:22].to(rig_rotation))
        rotations = mount_rotation @ rig_rotation.mT
        translations = mount_offset - (rotations @ rig_position[..., None])[..., 0]
        lens = torch.cat([data[..., 2:4], data[..., 4:6] + 0.5], dim=-1)
        fisheye = torch.cat([data[..., 8:10], torch.ones_like(data[..., :1]), data[..., 22:]], -1)
        return cls._of(
            rotations, translations, lens, data[..., :2], fisheye if data.shape[-1] == 34 else None
        )

    @classmethod
    def from_pytorch3d(cls, cameras: Any) -> "Views":
        """From `PerspectiveCameras` that have an `image_size`, in pixels or in NDC."""
        names = "R T focal_length principal_point image_size in_ndc"
        R, T, focal, center, size, in_ndc = fields_of("cameras", cameras, names)
        if size is None or getattr(cameras, "K", None) is not None:
            raise ValueError("cameras must have an image_size, and a focal_length in place of K")
        R = _ending("R", R, 3, 3)
        size = as_tensor("image_size", size).to(R).flip(-1)
        focal = as_tensor("focal_length", focal).to(R)
        focal, center = (
            focal[:, None] if focal.ndim == 1 else focal,
            _ending("principal_point", center, 2),
        )
        if in_ndc():
            half = size.amin(-1, keepdim=True) / 2
            focal, center = focal * half, size / 2 - center.to(R) * half
        lens = torch.cat(torch.broadcast_tensors(focal, center.to(R)), dim=-1)
        return cls._of(*extrinsics_from_pytorch3d(R, _ending("T", T, 3)), lens, size)

    @classmethod
    def _of(
        cls,
        rotations: Tensor,
        translations: Tensor,
        lens: Tensor,
        size: Tensor,
        fisheye: Tensor | None = None,
    ) -> "Views":
        parts = [rotations.flatten(-2), translations, lens, size]
        parts.append(torch.zeros(15, device="cpu") if fisheye is None else fisheye)
        try:
            shape = torch.broadcast_shapes((1,), *(part.shape[:-1] for part in parts))
        except RuntimeError as error:
            raise ValueError(f"the poses and the lenses must go together: {error}") from None
        if len(shape) > 2:
            raise ValueError(f"cameras must be [Q] or [B, Q], got {list(shape)}")
        rows = torch.cat([part.cpu().double().expand(*shape, -1) for part in parts], dim=-1)
        table = torch.from_numpy(_packed(rows.flatten(0, -2).numpy()))
        return cls(table.view(*shape, _WIDTH).to(rotations.device))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.table.shape[:-1])

    def __len__(self) -> int:
        return len(self.table)

    def __repr__(self) -> str:
        return f"Views({list(self.shape)})"

    def __getitem__(self, index: Any) -> "Views":
        return Views(torch.atleast_2d(self.table[index]))

    @property
    def valid(self) -> Tensor:
        return ~self.table[..., 0].isnan()

    @property
    def centers(self) -> Tensor:
        """[..., 3] in float64."""
        return self._column("eye").double() + self._column("eye_rest")

    @property
    def rotations(self) -> Tensor:
        """[..., 3, 3], world to camera: x right, y down and z forward."""
        return self._column("rotation").view(*self.shape, 3, 3)

    @property
    def sizes(self) -> Tensor:
        """[..., 2]: width and height."""
        return self._column("size")

    def _column(self, name: str) -> Tensor:
        return self.table[..., LENS_COLUMNS[name]]

    def project(self, points: Tensor, *, near: float = 0.01, far: float = math.inf) -> Projection:
        """Of points [N, 3], in float64 if they are."""
        points = as_points("points", points, batched=False)
        is_double, engine = points.dtype is torch.float64, engine_for(points.device)
        points = points.contiguous() if is_double else as_float32(points)
        outputs = points.new_empty(4, len(self), len(points))
        inside = torch.empty_like(outputs[0], dtype=torch.int8)
        (engine.project64 if is_double else engine.project32)(
            points, self.lenses(points.device), as_span(near, far), outputs, inside
        )
        return Projection(
            outputs[:2].permute(1, 2, 0), outputs[2], outputs[3], inside.view(torch.bool)
        )

    def directions(self, width: int, height: int, device: torch.device) -> Tensor:
        """[F, height, width, 3]: through a grid over each image, each with a camera z of 1."""
        directions = torch.empty(len(self), height, width, 3, dtype=torch.float64, device=device)
        engine_for(device).unproject(self.lenses(device), directions)
        return directions

    def lenses(self, device: torch.device, states: int | None = None) -> Tensor:
        """[states, Q, _WIDTH]; for None, of the one state that a call without a batch has."""
        if len(self.shape) == 2 and len(self) != states:
            wanted = "[Q]" if states is None else f"[Q] or [{states}, Q]"
            raise ValueError(
                f"cameras must be {wanted} to go with the points, got {list(self.shape)}"
            )
        table = self.table.to(device, non_blocking=device.type == "cuda")
        return table.expand(1 if states is None else states, -1, -1).contiguous()


def _packed(rows: NDArray[Any]) -> NDArray[np.float32]:
    """[n, _WIDTH], with NaN for a camera that `Cameras` would refuse.

    A row of `rows` has the rotation, the translation, fx, fy, cx, cy, the size and the fisheye.
    """
    poses, count = rigid(rows[:, :9].reshape(-1, 3, 3), rows[:, 9:12]), len(rows)
    Ks = np.tile(np.eye(3), (count, 1, 1))
    Ks[:, [0, 1, 0, 1], [0, 1, 2, 2]] = rows[:, 12:16]
    pinholes = camera_table(poses, Ks, [(0, 0)] * count, (0, 0, 0))[:, : LENS_COLUMNS["size"].start]
    table = np.concatenate([pinholes, rows[:, 16:]], axis=1, dtype=np.float32)
    table[~((rows[:, 16:18] > 0) & (rows[:, 16:18] < 1e9)).all(1)] = np.nan
    for matrices in (poses, Ks):
        first = 0
        while fault := find_fault(matrices[first:]):
            table[first + fault[0]], first = np.nan, first + fault[0] + 1
    return table


def as_views(cameras: Any) -> Views:
    if isinstance(cameras, Views):
        return cameras
    if isinstance(cameras, Cameras):
        return Views.from_matrices(cameras.viewmats, cameras.Ks, cameras.width, cameras.height)
    if hasattr(cameras, "principal_point"):
        return Views.from_pytorch3d(cameras)
    if isinstance(cameras, Sequence) and cameras and not isinstance(cameras, str):
        tables = [as_views(one).table.view(-1, _WIDTH) for one in cameras]
        most = max(map(len, tables))
        return Views(
            torch.stack([pad(t, (0, 0, 0, most - len(t)), value=math.nan) for t in tables])
        )
    raise TypeError(
        "cameras must be Cameras, Views (see Views.from_efm3d), PyTorch3D's, or a list of those, "
        f"got {type(cameras).__name__}"
    )


def split_pose(name: str, pose: Any) -> tuple[Tensor, Tensor]:
    """The rotation and the translation of a `PoseTW`, of its 12 values, or of a 4 x 4 matrix."""
    data = as_tensor(name, unwrapped(pose))
    if data.shape[-2:] == (4, 4):
        data = _ending(name, data, 4, 4)
        return data[..., :3, :3], data[..., :3, 3]
    data = _ending(name, data, 12)
    return data[..., :9].unflatten(-1, (3, 3)), data[..., 9:]


def _ending(name: str, value: object, *shape: int) -> Tensor:
    tensor = as_tensor(name, value)
    return as_floats(name, tensor, *["..."] * (tensor.ndim - len(shape)), *shape).detach().double()

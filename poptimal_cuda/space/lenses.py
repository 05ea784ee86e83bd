"""Pinhole and Fisheye624 cameras, in the forms that ARIA-NBV has them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import pad

from ..scene.cameras import Cameras
from ..scene.conventions import extrinsics_from_pytorch3d
from ..util.checks import as_floats, as_tensor, fields_of
from .kernels import as_points, as_span, engine_for, plain, unwrapped

_WIDTH = 36  # floats in a Lens of csrc/aria/lens.h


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
    of any of these, which is a ragged batch. Making one never waits for a GPU.
    """

    table: Tensor  # [..., _WIDTH]

    @classmethod
    def from_matrices(cls, viewmats: Tensor, Ks: Tensor, width: Any, height: Any) -> "Views":
        """As `Cameras` takes them, with any leading axes."""
        viewmats, Ks = _ending("viewmats", viewmats, 4, 4), _ending("Ks", Ks, 3, 3)
        lens = torch.stack([Ks[..., 0, 0], Ks[..., 1, 1], Ks[..., 0, 2], Ks[..., 1, 2]], dim=-1)
        size = torch.stack(
            torch.broadcast_tensors(as_tensor("width", width), as_tensor("height", height)), -1
        )
        return cls._of(viewmats[..., :3, :3], viewmats[..., :3, 3], lens, size)

    @classmethod
    def from_efm3d(cls, cameras: Any, T_world_rig: Any) -> "Views":
        """From a `CameraTW` (pinhole or Fisheye624) and a `PoseTW`, or their raw tensors."""
        data = as_tensor("cameras", unwrapped(cameras)).detach().double()
        if data.shape[-1:] not in ((22,), (34,)):
            raise ValueError(f"cameras must end in 22 or 34 values, got shape {list(data.shape)}")
        turn, place = split_pose("T_world_rig", T_world_rig)
        mount_turn, mount_place = split_pose("cameras", data[..., 10:22].to(turn))
        rotations = mount_turn @ turn.mT
        translations = mount_place - (rotations @ place[..., None])[..., 0]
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
        # By cofactors: a transpose's rounding would grow with the distance from the origin.
        cofactors = torch.linalg.cross(rotations.roll(-1, -2), rotations.roll(-2, -2))
        determinant = (rotations * cofactors)[..., 0, :].sum(-1, keepdim=True)
        eyes = -(translations[..., None] * cofactors).sum(-2) / determinant
        parts = [rotations.flatten(-2), eyes.float(), eyes - eyes.float(), lens, size]
        parts.append(rotations.new_zeros(15) if fisheye is None else fisheye)
        try:
            shape = torch.broadcast_shapes((1,), *(part.shape[:-1] for part in parts))
        except RuntimeError as error:
            raise ValueError(f"the poses and the lenses must go together: {error}") from None
        if len(shape) > 2:
            raise ValueError(f"cameras must be [Q] or [B, Q], got {list(shape)}")
        moved = (
            p.to(rotations.device, torch.float32, non_blocking=not rotations.is_cpu) for p in parts
        )
        table = torch.cat([part.expand(*shape, -1) for part in moved], dim=-1)
        is_rigid = ((cofactors - rotations).flatten(-2).abs().amax(-1) < 5e-3) & (
            determinant[..., 0] > 0.5
        )
        valid = (
            is_rigid
            & (table[..., :21].sum(-1).abs() < 1e30)
            & (torch.minimum(table[..., 15:17], table[..., 19:21]).amin(-1) > 0)
        )
        return cls(table.masked_fill(~valid[..., None], math.nan))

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
        return self.table[..., 9:12].double() + self.table[..., 12:15]

    @property
    def rotations(self) -> Tensor:
        """[..., 3, 3], world to camera: x right, y down and z forward."""
        return self.table[..., :9].view(*self.shape, 3, 3)

    @property
    def sizes(self) -> Tensor:
        """[..., 2]: width and height."""
        return self.table[..., 19:21]

    def project(self, points: Tensor, *, near: float = 0.01, far: float = math.inf) -> Projection:
        """Of points [N, 3], in float64 if they are."""
        points = as_points("points", points, batched=False)
        is_double, engine = points.dtype is torch.float64, engine_for(points.device)
        points = points.contiguous() if is_double else plain(points)
        places = points.new_empty(4, len(self), len(points))
        inside = torch.empty_like(places[0], dtype=torch.int8)
        (engine.project64 if is_double else engine.project32)(
            points, self.lenses(points.device), as_span(near, far), places, inside
        )
        return Projection(
            places[:2].permute(1, 2, 0), places[2], places[3], inside.view(torch.bool)
        )

    def directions(self, width: int, height: int, device: torch.device) -> Tensor:
        """[F, height, width, 3]: through a grid over each image, each with a camera z of 1."""
        ways = torch.empty(len(self), height, width, 3, dtype=torch.float64, device=device)
        engine_for(device).unproject(self.lenses(device), ways)
        return ways

    def lenses(self, device: torch.device, states: int | None = None) -> Tensor:
        """[states, Q, _WIDTH]; for None, of the one state that a call without a batch has."""
        if len(self.shape) == 2 and len(self) != states:
            wanted = "[Q]" if states is None else f"[Q] or [{states}, Q]"
            raise ValueError(
                f"cameras must be {wanted} to go with the points, got {list(self.shape)}"
            )
        table = self.table.to(device, non_blocking=device.type == "cuda")
        return table.expand(1 if states is None else states, -1, -1).contiguous()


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

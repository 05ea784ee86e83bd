"""The tasks of csrc/space and csrc/aria/tasks.h, as Python calls them."""

from typing import NamedTuple, Protocol, cast

import torch
from torch import Tensor

from ..engine import backend

Span = tuple[float, float]
BoxRows = list[list[float]]  # three axes, then the low and the high corner along them


class Bricks(NamedTuple):
    """A map as the kernels read it: csrc/space/dda.h."""

    keys: Tensor
    rows: Tensor
    states: Tensor
    voxel_size: float


class PackedViews(NamedTuple):
    """Small depth images as the kernels read them: csrc/space/outlook.h."""

    cameras: Tensor  # [C, 16]
    depth: Tensor  # [C, H, W]
    focals: Tensor | None  # [C], in pixels of the full images
    weights: Tensor | None  # [C, H, W]


class Unknown(NamedTuple):
    """What is assumed of unknown space. Lengths are in the scene's units."""

    voxel_size: float
    reach: float
    path: float  # the mean length after which it stops a ray
    path_outside: float  # the same beyond the extent
    path_occupied: float  # and in occupied voxels
    extent: BoxRows
    interest: BoxRows


class Finds(NamedTuple):
    """Each is [C, H W], for the rays of some views."""

    areas: Tensor  # of new surface, that a ray expects to find
    distances: Tensor  # at which it expects them
    clear: Tensor  # its length before the first unknown voxel


class Pools(NamedTuple):
    """Pools in csrc/aria/features.h."""

    coordinates: Tensor
    lenses: Tensor | None
    admitted: Tensor
    features: Tensor
    span: Span


class Engine(Protocol):
    """Rays are `origins` [O, 3] and `ends` [O, R, 3], in cells. `lenses` is [states, views, 36]."""

    def support(
        self,
        points: Tensor,
        lenses: Tensor,
        span: Span,
        occluders: Bricks | None,
        chances: Tensor,
        counts: Tensor,
        first: Tensor,
        second: Tensor,
        numbers: tuple[float, float, float],
        partials: Tensor,
        /,
    ) -> None: ...
    def cover(
        self, points: Tensor, lenses: Tensor, span: Span, occluders: Bricks | None, out: Tensor, /
    ) -> None: ...
    def project32(
        self, points: Tensor, lenses: Tensor, span: Span, places: Tensor, inside: Tensor, /
    ) -> None: ...
    def project64(
        self, points: Tensor, lenses: Tensor, span: Span, places: Tensor, inside: Tensor, /
    ) -> None: ...
    def unproject(self, lenses: Tensor, directions: Tensor, /) -> None: ...
    def sample(
        self, maps: Tensor, x: Tensor, y: Tensor, weights: Tensor, sums: Tensor, /
    ) -> None: ...
    def pool(self, pools: Pools, results: Tensor, best: Tensor, counts: Tensor, /) -> None: ...
    def unpool(self, pools: Pools, terms: Tensor, gradients: Tensor, /) -> None: ...
    def touch(self, origins: Tensor, ends: Tensor, low: list[int], grid: Tensor, /) -> None: ...
    def carve(self, origins: Tensor, ends: Tensor, bricks: Bricks, /) -> None: ...
    def strike(self, origins: Tensor, ends: Tensor, is_hit: Tensor, bricks: Bricks, /) -> None: ...
    def settle(self, rows: Tensor, states: Tensor, tallies: Tensor, frame: int, /) -> None: ...
    def cast(
        self, origins: Tensor, ends: Tensor, bricks: Bricks, shares: Tensor, hits: Tensor, /
    ) -> None: ...
    def prospect(
        self, views: PackedViews, bricks: Bricks, unknown: Unknown, finds: Finds, /
    ) -> None: ...
    def claim(
        self,
        views: PackedViews,
        finds: Finds,
        viewers: PackedViews,
        theirs: Finds,
        first: int,
        end: int,
        unknown: Unknown,
        /,
    ) -> None: ...
    def tell(
        self,
        views: PackedViews,
        samples: Tensor,
        told: Tensor,
        slack: float,
        first: int,
        end: int,
        /,
    ) -> None: ...
    def framing_fall(
        self,
        views: PackedViews,
        samples: Tensor,
        told: Tensor,
        slack: float,
        rows: Tensor,
        falls: Tensor,
        /,
    ) -> None: ...


def engine_for(device: torch.device) -> Engine:
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"points must be on a CPU or a CUDA device, got {device}")
    return cast(Engine, backend.engine_for(device))

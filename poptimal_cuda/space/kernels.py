"""The tasks of csrc/space/tasks.h and csrc/aria/tasks.h, as Python calls them."""

from typing import NamedTuple, Protocol, cast

import torch
from torch import Tensor

from ..engine import backend

Span = tuple[float, float]


class Bricks(NamedTuple):
    """A map as the kernels read it: csrc/space/dda.h."""

    keys: Tensor
    rows: Tensor
    states: Tensor
    voxel_size: float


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
    def settle(self, rows: Tensor, states: Tensor, tallies: Tensor, frame: int, /) -> None: ...
    def cast(
        self, origins: Tensor, ends: Tensor, bricks: Bricks, shares: Tensor, hits: Tensor, /
    ) -> None: ...


def engine_for(device: torch.device) -> Engine:
    if device.type not in ("cpu", "cuda"):
        raise ValueError(f"points must be on a CPU or a CUDA device, got {device}")
    return cast(Engine, backend.engine_for(device))

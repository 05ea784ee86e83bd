"""The tasks of csrc/aria/tasks.h, and the checks that every call here shares."""

from typing import Any, NamedTuple, Protocol, cast

import torch
from torch import Tensor

from ..engine import backend
from ..util.checks import as_floats, as_number, as_tensor, check_range

Span = tuple[float, float]


class Bricks(NamedTuple):
    """A map as the kernels read it: csrc/aria/walk.h."""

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
    def unproject(self, lenses: Tensor, ways: Tensor, /) -> None: ...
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


def unwrapped(value: Any) -> Any:
    """The tensor inside one of efm3d's wrappers."""
    return value.tensor() if callable(getattr(value, "tensor", None)) else value


def as_points(name: str, value: object, *, batched: bool = True) -> Tensor:
    """[N, 3], or [B, N, 3] if that may be. Rows with a NaN are padding."""
    points = as_tensor(name, value)
    return as_floats(name, points, *["B"] * (batched and points.ndim == 3), "N", 3).detach()


def as_amounts(name: str, value: object, like: Tensor, *shape: int) -> Tensor:
    """Float32 from 0 up, on the device of `like`. A NaN is padding, and becomes 0."""
    amounts = as_floats(
        name, as_tensor(name, value).detach().to(like.device, torch.float32), *shape
    )
    amounts = amounts.nan_to_num(0, torch.inf, -torch.inf)
    if not amounts.is_cpu:  # looking would make the host wait
        return amounts.clamp(0, 1e15)
    check_range(name, amounts, 0, 1e15, "be from 0 to 1e15")
    return amounts


def as_span(near: float, far: float) -> Span:
    near = as_number("near", near, 1e-9, 1e15)
    return near, as_number("far", far, near, float("inf"))


def plain(tensor: Tensor) -> Tensor:
    return tensor.detach().float().contiguous()

"""The storage of a sparse voxel map: bricks of 8 x 8 x 8 cells, and a row for each surface cell.

Positions are in units of a cell. The layouts are those of csrc/aria/walk.h and mapping.h.
"""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from ..engine.memory import check_fits

SIDE, CELLS = 8, 512
OCCUPIED, STATE, HIT = 2, 3, 8
BRICK_BYTES = CELLS * (1 + 12 + 4)
_KEY_BITS = 21
_MIDDLE = 1 << (_KEY_BITS - 1)

# The columns of a surface cell's row. Sums of its descriptors, and of their squares, follow.
SUPPORT, NOISE, DESCRIBED, FIRST, SECOND, DESCRIPTORS = 0, 1, 2, slice(3, 6), slice(6, 15), 15


def keys_of(bricks: Tensor) -> Tensor:
    x, y, z = (bricks + _MIDDLE).unbind(-1)
    return x << 2 * _KEY_BITS | y << _KEY_BITS | z


@dataclass
class Grid:
    keys: Tensor  # [B], ascending
    rows: Tensor  # [B]: of each key's brick in the next three
    states: Tensor  # [capacity, CELLS] in int8
    tallies: Tensor  # [capacity, CELLS, 3] in int32: hits, misses and the last frame
    slots: Tensor  # [capacity, CELLS] in int32: a cell's row in `surfaces`, or 0
    surfaces: Tensor  # [capacity, columns] in float64; row 0 stays zero
    surface_count: int = 1

    @classmethod
    def empty(cls, device: torch.device) -> "Grid":
        """It has room for one brick, so that a lookup always has somewhere to read."""

        def zeros(dtype: torch.dtype, *shape: int) -> Tensor:
            return torch.zeros(shape, dtype=dtype, device=device)

        bricks = (
            zeros(torch.int8, 1, CELLS),
            zeros(torch.int32, 1, CELLS, 3),
            zeros(torch.int32, 1, CELLS),
        )
        return cls(
            zeros(torch.int64, 0),
            zeros(torch.int64, 0),
            *bricks,
            zeros(torch.float64, 1, DESCRIPTORS),
        )

    def tensors(self) -> dict[str, Tensor]:
        """Without the room that is not in use."""
        named = {field.name: getattr(self, field.name) for field in fields(self)[:-1]}
        lengths = {"surfaces": self.surface_count}
        return {name: t[: lengths.get(name, max(1, len(self.keys)))] for name, t in named.items()}

    def check(self) -> None:
        """Of one from a file, that no index in it leads outside it."""
        rows, count = self.rows.sort().values, len(self.keys)
        fits = torch.equal(rows, torch.arange(count)) and len(self.states) >= max(1, count)
        if not (fits and 0 <= self.slots.min() <= self.slots.max() < self.surface_count):
            raise ValueError("it is damaged: its bricks do not go together")

    def copied(self, device: torch.device) -> "Grid":
        tensors = {name: t.to(device, copy=True) for name, t in self.tensors().items()}
        return Grid(**tensors, surface_count=self.surface_count)

    def rows_of(self, keys: Tensor) -> Tensor:
        """-1 for a brick that is not there."""
        if not len(self.keys):
            return torch.full_like(keys, -1)
        places = torch.searchsorted(self.keys, keys).clamp_(max=len(self.keys) - 1)
        return self.rows[places].masked_fill_(self.keys[places] != keys, -1)

    def locate(self, positions: Tensor) -> Tensor:
        """Each one's cell, as its place among all cells; negative if its brick is not there."""
        inside = (positions.abs() < _MIDDLE * SIDE).all(-1)
        cells = positions.where(inside[..., None], 0).floor().long()
        x, y, z = (cells & SIDE - 1).unbind(-1)
        return self.rows_of(keys_of(cells >> 3)).masked_fill_(~inside, -1) * CELLS + (
            x << 6 | y << 3 | z
        )

    def positions(self, places: Tensor) -> Tensor:
        """The centers of the cells at such places, which must not be negative."""
        by_row = self.keys.new_zeros(len(self.states)).scatter_(0, self.rows, self.keys)
        steps = torch.arange(2, -1, -1, device=places.device)
        bricks = (by_row[places // CELLS, None] >> _KEY_BITS * steps & 2 * _MIDDLE - 1) - _MIDDLE
        return (SIDE * bricks + (places[..., None] >> 3 * steps & SIDE - 1)).double() + 0.5

    def add_bricks(self, keys: Tensor) -> None:
        """They must be new, and all different."""
        if not len(keys):
            return
        total = len(self.keys) + len(keys)
        self.states, self.tallies, self.slots = (
            _grown(t, total) for t in (self.states, self.tallies, self.slots)
        )
        rows = torch.cat([self.rows, torch.arange(len(self.keys), total, device=keys.device)])
        self.keys, order = torch.cat([self.keys, keys]).sort()
        self.rows = rows[order]

    def slots_for(self, places: Tensor) -> Tensor:
        """The rows of different cells, which are made where they are missing."""
        slots = self.slots.view(-1)
        new = places[slots[places] == 0]
        first, self.surface_count = self.surface_count, self.surface_count + len(new)
        self.surfaces = _grown(self.surfaces, self.surface_count)
        slots[new] = torch.arange(first, self.surface_count, dtype=slots.dtype, device=new.device)
        return slots[places].long()


def _grown(tensor: Tensor, length: int) -> Tensor:
    if length <= len(tensor):
        return tensor
    length = max(length, len(tensor) * 3 // 2)
    check_fits(
        "the map",
        length * tensor[0].numel() * tensor.element_size(),
        tensor.device,
        "raise voxel_size",
    )
    grown = tensor.new_zeros(length, *tensor.shape[1:])
    grown[: len(tensor)] = tensor
    return grown

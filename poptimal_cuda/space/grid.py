"""The storage of a sparse voxel map: bricks of 8 x 8 x 8 cells, and a row for each surface cell.

Positions are in units of a cell. The layouts are those of csrc/space/dda.h and tasks.h.
"""

from dataclasses import dataclass, fields

import torch
from torch import Tensor

from ..engine.backend import BRICK_SHIFT, KEY_BITS
from ..engine.memory import check_fits
from .kernels import Bricks

SIDE = 1 << BRICK_SHIFT
CELLS = SIDE**3
OCCUPIED, STATE, HIT = 2, 3, 8
BRICK_BYTES = CELLS * (1 + 12 + 4)
KEY_RANGE = 1 << (KEY_BITS - 1)  # a key holds coordinates that are less than this from 0

# The columns of a surface cell's row. Sums of its descriptors, and of their squares, follow.
SUPPORT, NOISE, DESCRIBED, FIRST, SECOND, DESCRIPTORS = 0, 1, 2, slice(3, 6), slice(6, 15), 15


def voxel_keys(coordinates: Tensor) -> Tensor:
    """One int64 for each of [..., 3] whole coordinates, of bricks or of any other voxels."""
    x, y, z = (coordinates + KEY_RANGE).unbind(-1)
    return x << 2 * KEY_BITS | y << KEY_BITS | z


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
        fits = torch.equal(rows, torch.arange(count, device=rows.device)) and len(
            self.states
        ) >= max(1, count)
        if not (fits and 0 <= self.slots.min() <= self.slots.max() < self.surface_count):
            raise ValueError("it is damaged: its bricks do not go together")

    def copied(self, device: torch.device) -> "Grid":
        tensors = {name: t.to(device, copy=True) for name, t in self.tensors().items()}
        return Grid(**tensors, surface_count=self.surface_count)

    def rows_of(self, keys: Tensor) -> Tensor:
        """-1 for a brick that is not there."""
        if not len(self.keys):
            return torch.full_like(keys, -1)
        found = torch.searchsorted(self.keys, keys).clamp_(max=len(self.keys) - 1)
        return self.rows[found].masked_fill_(self.keys[found] != keys, -1)

    def locate(self, positions: Tensor) -> Tensor:
        """Each one's cell, as its index among all cells; negative if its brick is not there."""
        inside = (positions.abs() < KEY_RANGE * SIDE).all(-1)
        cells = positions.where(inside[..., None], 0).floor().long()
        x, y, z = (cells & SIDE - 1).unbind(-1)
        return self.rows_of(voxel_keys(cells >> BRICK_SHIFT)).masked_fill_(~inside, -1) * CELLS + (
            (x * SIDE + y) * SIDE + z
        )

    def positions(self, indices: Tensor) -> Tensor:
        """The centers of the cells at such indices, which must not be negative."""
        by_row = self.keys.new_zeros(len(self.states)).scatter_(0, self.rows, self.keys)
        steps = torch.arange(2, -1, -1, device=indices.device)
        bricks = (
            by_row[indices // CELLS, None] >> KEY_BITS * steps & 2 * KEY_RANGE - 1
        ) - KEY_RANGE
        return (
            SIDE * bricks + (indices[..., None] >> BRICK_SHIFT * steps & SIDE - 1)
        ).double() + 0.5

    def occupancy(self, indices: Tensor) -> Tensor:
        """-1 unknown, 0 free or 1 occupied."""
        states = self.states.view(-1)[indices.clamp(min=0)] & STATE
        return (states.long() - 1).masked_fill_(indices < 0, -1)

    def surface_rows(self, indices: Tensor) -> Tensor:
        """Zeros for a cell that was never hit."""
        return self.surfaces[self.slots.view(-1)[indices.clamp(min=0)].masked_fill_(indices < 0, 0)]

    def bricks(self, voxel_size: float) -> Bricks:
        return Bricks(self.keys, self.rows, self.states, voxel_size)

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

    def slots_for(self, indices: Tensor) -> Tensor:
        """The rows of different cells, which are made where they are missing."""
        slots = self.slots.view(-1)
        new = indices[slots[indices] == 0]
        first, self.surface_count = self.surface_count, self.surface_count + len(new)
        self.surfaces = _grown(self.surfaces, self.surface_count)
        slots[new] = torch.arange(first, self.surface_count, dtype=slots.dtype, device=new.device)
        return slots[indices].long()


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

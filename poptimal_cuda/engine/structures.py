"""How each structure is stored, and its blocks and eigenvalues.

Methods take `values` [n, width], the stored rows of any n Gaussians. The layouts are those of
csrc/math/hessian/chain_rule.h.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar

import torch
from torch import Tensor

from ..util.checks import as_number, check_choice
from . import backend
from .backend import MASK_BITS, ROUNDING
from .eigenvalues import symmetric_eigenvalues
from .memory import allocate
from .parameters import Parameters


class Structure(ABC):
    name: ClassVar[str]
    dtype: ClassVar[torch.dtype] = torch.float64

    def __init__(self, parameters: Parameters, depth_weight: float = 0.0) -> None:
        self.parameters = parameters
        self.depth_weight = depth_weight
        self.size = parameters.size

    @property
    @abstractmethod
    def width(self) -> int:
        """Stored values for each Gaussian."""

    @property
    def layout(self) -> str:
        """Of the sums that it is made from."""
        return "depth" if self.depth_weight else "full"

    def diagonal(self, values: Tensor) -> Tensor:
        """[n, D], which may be a view."""
        return values[:, : self.size]

    @abstractmethod
    def blocks(self, values: Tensor) -> Tensor:
        """[n, B, k, k]."""

    @abstractmethod
    def eigenvalues(self, values: Tensor) -> Tensor:
        """[n, D] in float64. As information is added, none of them falls."""

    def solve(self, values: Tensor, added: Tensor, vector: Tensor) -> Tensor:
        """(H + diag(added))^-1 vector. Those two and the result are [n, D]."""
        blocks = self.blocks(values)
        count, parts, side, _ = blocks.shape
        padding = (0, parts * side - self.size)
        added = torch.nn.functional.pad(added, padding, value=1).view(count, parts, side)
        vector = torch.nn.functional.pad(vector.to(blocks), padding).view(count, parts, side, 1)
        blocks.diagonal(dim1=2, dim2=3).add_(added)
        result: Tensor = vector / blocks if side == 1 else torch.linalg.solve_ex(blocks, vector)[0]
        return result.flatten(1)[:, : self.size]

    def allocate(
        self, what: str, count: int, width: int, dtype: torch.dtype, device: torch.device
    ) -> Tensor:
        """Empty rows for `count` Gaussians, or a refusal that says what to choose instead."""
        what = f"{what} of {count:,} Gaussians ({self.name}, {self.size} parameters)"
        advice = 'leave "sh_rest" out of parameters, or choose the structure "block2" or "diagonal"'
        return allocate(what, (count, width), dtype, device, advice)

    def zeros(self, count: int, device: torch.device) -> Tensor:
        return self.allocate("the Hessian", count, self.width, self.dtype, device).zero_()

    @property
    def least_scratch(self) -> int:
        """Bytes of temporaries for the smallest chunk."""
        return MASK_BITS * self.width * 8 * 12

    def chunks(self, count: int, room: int) -> Iterator[slice]:
        """Runs of Gaussians, in whole words of a mask, whose temporaries fit in `room` bytes."""
        step = MASK_BITS * max(1, room // self.least_scratch)
        return (slice(first, min(first + step, count)) for first in range(0, count, step))


class Diagonal(Structure):
    name = "diagonal"
    dtype = torch.float32

    @property
    def width(self) -> int:
        return self.size

    @property
    def layout(self) -> str:
        # Only a mean moves both alpha and color, and only if color depends on direction.
        crossed = "means" in self.parameters.groups and self.parameters.sh_degree > 0
        return super().layout if crossed or self.depth_weight else "short"

    def blocks(self, values: Tensor) -> Tensor:
        return values[:, :, None, None].clone()

    def eigenvalues(self, values: Tensor) -> Tensor:
        return values.double()


class Block2(Structure):
    name = "block2"

    @property
    def width(self) -> int:
        return self.size + self.size // 2

    def _pairs(self, values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """[n, B] each: the two diagonal entries and the one that joins them."""
        diagonal, joint = values[:, : self.size], values[:, self.size :]
        if self.size % 2:
            diagonal, joint = (torch.nn.functional.pad(t, (0, 1)) for t in (diagonal, joint))
        return diagonal[:, 0::2], diagonal[:, 1::2], joint

    def blocks(self, values: Tensor) -> Tensor:
        first, second, joint = self._pairs(values)
        return torch.stack([first, joint, joint, second], dim=2).view(*first.shape, 2, 2)

    def eigenvalues(self, values: Tensor) -> Tensor:
        spectrum = values.new_empty(len(values), self.size)
        backend.engine_for(values.device).pair_eigenvalues(values.contiguous(), spectrum)
        return spectrum


class Block(Structure):
    name = "block"

    @property
    def width(self) -> int:
        return self.size * (self.size + 1) // 2

    def _places(self, device: torch.device) -> Tensor:
        """[D, D]: where each entry is stored."""
        index = torch.arange(self.size, device=device)
        row, column = torch.maximum(index[:, None], index), torch.minimum(index[:, None], index)
        return row * (row + 1) // 2 + column

    @staticmethod
    def _gather(values: Tensor, places: Tensor) -> Tensor:
        flat = values.gather(1, places.reshape(1, -1).expand(len(values), -1))
        return flat.view(len(values), *places.shape)

    def diagonal(self, values: Tensor) -> Tensor:
        return self._gather(values, self._places(values.device).diagonal())

    def blocks(self, values: Tensor) -> Tensor:
        return self._gather(values, self._places(values.device))[:, None]

    def eigenvalues(self, values: Tensor) -> Tensor:
        spectrum = symmetric_eigenvalues(self.blocks(values)[:, 0])
        return spectrum.masked_fill_(spectrum <= 10 * ROUNDING * spectrum[:, -1:], 0)


_KINDS: dict[str, type[Diagonal | Block2 | Block]] = {
    "diagonal": Diagonal,
    "block2": Block2,
    "block": Block,
}


def make_structure(
    name: str, parameters: str | Iterable[str] | None, sh_degree: int, depth_weight: float = 0.0
) -> Structure:
    check_choice("structure", name, list(_KINDS))
    weight = as_number("depth_weight", depth_weight, 0, 1e15)
    return _KINDS[name](Parameters.parse(parameters, sh_degree), weight)

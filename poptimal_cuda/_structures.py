"""How each structure is stored, and the float64 linear algebra on a history.

Methods take `values` [n, width], the stored rows of any n Gaussians. The layouts are those of
csrc/math/lift.h, and of csrc/math/criteria.h for priors.
"""

from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from typing import ClassVar

import torch
from torch import Tensor

from ._backend import WORD_BITS
from ._checks import as_number, check_choice
from ._memory import allocate
from ._parameters import Parameters

# Blocks are squares of float32 roots, so this share of their entries is rounding.
_ROUNDING = 1e-14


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
        """Of the sums that it is lifted from."""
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

    @abstractmethod
    def prior(
        self, values: Tensor, quats: Tensor, regularization: float, change: str
    ) -> tuple[Tensor, Tensor]:
        """The float32 rows that the score kernel reads, and tr(Sigma) as [n]."""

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
        return WORD_BITS * self.width * 8 * 12

    def chunks(self, count: int, room: int) -> Iterator[slice]:
        """Runs of Gaussians, on word boundaries, whose temporaries fit in `room` bytes."""
        step = WORD_BITS * max(1, room // self.least_scratch)
        return (slice(first, min(first + step, count)) for first in range(0, count, step))


class Diagonal(Structure):
    name = "diagonal"
    dtype = torch.float32

    @property
    def width(self) -> int:
        return self.size

    @property
    def layout(self) -> str:
        # Only a mean moves both alpha and colour, and only if colour depends on direction.
        crossed = "means" in self.parameters.groups and self.parameters.sh_degree > 0
        return super().layout if crossed or self.depth_weight else "short"

    def blocks(self, values: Tensor) -> Tensor:
        return values[:, :, None, None].clone()

    def eigenvalues(self, values: Tensor) -> Tensor:
        return values.double()

    def prior(
        self, values: Tensor, quats: Tensor, regularization: float, change: str
    ) -> tuple[Tensor, Tensor]:
        variances = (values + regularization).reciprocal_()
        return variances, variances.sum(1).double()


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

    def _turned(self, values: Tensor) -> tuple[Tensor, Tensor]:
        """One Jacobi rotation for each pair: its eigenvalues [n, B, 2] and the tangent [n, B].

        The rotation is the smaller of the two, so a diagonal pair keeps its order.
        """
        first, second, joint = self._pairs(values)
        gap = (first - second) / 2
        tangent = (joint / (gap + torch.copysign(torch.hypot(gap, joint), gap))).nan_to_num_(0)
        turned = torch.stack([first + tangent * joint, second - tangent * joint], dim=2)
        floor = _ROUNDING * torch.stack([first, second], dim=2)
        return turned.masked_fill_(turned <= floor, 0), tangent

    def blocks(self, values: Tensor) -> Tensor:
        first, second, joint = self._pairs(values)
        return torch.stack([first, joint, joint, second], dim=2).view(*first.shape, 2, 2)

    def eigenvalues(self, values: Tensor) -> Tensor:
        larger_first: Tensor = self._turned(values)[0].sort(dim=2, descending=True).values
        return larger_first.flatten(1)[:, : self.size]

    def prior(
        self, values: Tensor, quats: Tensor, regularization: float, change: str
    ) -> tuple[Tensor, Tensor]:
        turned, tangent = self._turned(values)
        tangent = tangent[:, : (self.parameters.geometry + 1) // 2]
        cosine = (1 + tangent**2).rsqrt()
        turns = torch.stack([cosine, cosine * tangent], dim=2).flatten(1)
        variances = (turned.flatten(1) + regularization).reciprocal_()
        return torch.cat([variances, turns], dim=1).float(), variances[:, : self.size].sum(1)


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
        spectrum: Tensor = torch.linalg.eigvalsh(self.blocks(values)[:, 0])
        return spectrum.masked_fill_(spectrum <= 10 * _ROUNDING * spectrum[:, -1:], 0)

    def prior(
        self, values: Tensor, quats: Tensor, regularization: float, change: str
    ) -> tuple[Tensor, Tensor]:
        # Cholesky's factor of the matrix in reverse order, inverted, is Q^T in reverse order.
        size, device = self.size, values.device
        matrices = self._gather(values, self._places(device).flip(0, 1))
        stiffness = self._stiffen_quaternions(matrices, quats)
        matrices.diagonal(dim1=1, dim2=2).mul_(1 + _ROUNDING).add_(regularization)
        identity = torch.eye(size, dtype=self.dtype, device=device)
        lower = torch.linalg.cholesky(matrices)
        inverse = torch.linalg.solve_triangular(lower, identity, upper=False)
        index = torch.arange(size, device=device)
        first_rows = index - (index - self.parameters.geometry).clamp(min=0) % 3
        places = (size * size - 1 - torch.arange(size * size, device=device)).view(size, size)
        rows = self._gather(inverse.float().flatten(1), places[index >= first_rows[:, None]])
        if change == "trace_fall":
            rows = torch.cat([rows, (inverse.mT @ inverse).float().flatten(1).flip(1)], dim=1)
        held_back = 1 / regularization - 1 / (regularization + stiffness)
        return rows, torch.linalg.matrix_norm(inverse) ** 2 + held_back

    def _stiffen_quaternions(self, reversed_blocks: Tensor, quats: Tensor) -> Tensor:
        """Pins down each quaternion's length in place, and returns the information added, [n].

        No view bears on that length, so no gain changes. But left at 1 / lambda, its variance would
        magnify a candidate's float32 rounding into a fall in the trace.
        """
        if "quats" not in self.parameters.groups:
            return reversed_blocks.new_zeros(len(quats))
        end = self.size - sum(self.parameters.columns.geometry[:6])
        block = reversed_blocks[:, end - 4 : end, end - 4 : end]
        unit = torch.nn.functional.normalize(quats.double().flip(1))
        along = unit[:, :, None] * unit[:, None, :]
        trace = block.diagonal(dim1=1, dim2=2).sum(1)
        # If training has turned the Gaussian since, the history does bear on its present length.
        stiffness = trace * ((block * along).sum((1, 2)) <= 100 * _ROUNDING * trace)
        block += stiffness[:, None, None] * along
        return stiffness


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

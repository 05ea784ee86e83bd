"""A batch of views with its moments, and what can be made of them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from .backend import MASK_BITS, Batch, Centers, Columns, Engine


@dataclass
class Step:
    """One batch. Unless it is cached, the next step takes its memory over."""

    engine: Engine
    batch: Batch
    layout: str
    sums: Tensor  # [at least the splats, stride]
    workspace: Tensor

    def __len__(self) -> int:
        return len(self.batch.indices)

    def add_to(
        self,
        values: Tensor,
        columns: Columns,
        structure: str,
        first: int = 0,
        centers: Centers | None = None,
    ) -> None:
        """Adds these views to the rows of the Gaussians from `first` on."""
        self.engine.accumulate(
            self.batch, self.layout, self.sums, columns, structure, values, first, centers
        )

    def score(
        self,
        columns: Columns,
        structure: str,
        change: str,
        factor: Tensor,
        weights: Tensor | None,
        out: Tensor,
    ) -> None:
        """Writes each view's change at its index in `out`."""
        self.engine.score(
            self.batch,
            self.layout,
            self.sums,
            columns,
            structure,
            change,
            factor,
            weights,
            out,
            self.workspace,
        )

    def blended(self) -> Tensor:
        """The indices of the Gaussians that some pixel blends, for a step of one view."""
        bits = torch.arange(MASK_BITS, dtype=torch.int32, device=self.sums.device)
        masks, first = self.batch.masks[self.batch.rows[0]], self.batch.first_sums[0]
        visible = (masks[:, :1] >> bits & 1).flatten().nonzero()[:, 0]
        return visible[self.sums[first : first + len(visible), 0] > 0]

    def part(self, first: int, end: int) -> "Step":
        """The moments of a run of these views."""
        batch, slots = self.batch, self.batch.first_slots[first : end + 1]
        batch = batch._replace(
            rows=batch.rows[first:end],
            indices=batch.indices[first:end],
            first_slots=[slot - slots[0] for slot in slots],
            first_sums=batch.first_sums[first:end],
        )
        return replace(self, batch=batch)

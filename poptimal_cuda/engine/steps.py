"""A batch's moments, and the cache that keeps them from one greedy round to the next."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import torch
from torch import Tensor

from .backend import MASK_BITS, Batch, Columns, Engine, score_bytes


@dataclass
class Step:
    """One batch. Unless it is cached, the next step takes its memory over."""

    engine: Engine
    batch: Batch
    layout: str
    sums: Tensor  # [splats, stride]
    workspace: Tensor

    def __len__(self) -> int:
        return len(self.batch.indices)

    def add_to(
        self,
        values: Tensor,
        columns: Columns,
        structure: str,
        first: int = 0,
        centers: Tensor | None = None,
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
        visible = (self.batch.masks[0, :, :1] >> bits & 1).flatten().nonzero()[:, 0]
        return visible[self.sums[:, 0] > 0]

    def part(self, first: int, end: int) -> "Step":
        """The moments of a run of these views."""
        batch, slots = self.batch, self.batch.first_slots[first : end + 1]
        batch = batch._replace(
            cameras=batch.cameras[first:end],
            masks=batch.masks[first:end],
            indices=batch.indices[first:end],
            first_slots=[slot - slots[0] for slot in slots],
        )
        return replace(self, batch=batch, sums=self.sums[slots[0] : slots[-1]])


class Cache:
    """Moments do not depend on the history, so a view that is scored again need not be rendered."""

    def __init__(self, layout: str) -> None:
        self.layout = layout
        self.size = 0  # bytes
        self._steps: list[Step] = []
        self._places: dict[int, tuple[int, int]] = {}  # of a camera: its step, and its view in that

    def __contains__(self, index: int) -> bool:
        return index in self._places

    def clear(self) -> None:
        self.size, self._steps, self._places = 0, [], {}

    def keep(self, step: Step) -> None:
        """Takes a step whose sums are its own, and already counted in `size`."""
        for view, index in enumerate(step.batch.indices):
            self._places[index] = (len(self._steps), view)
        batch = step.batch._replace(masks=step.batch.masks.clone())
        self._steps.append(replace(step, batch=batch, workspace=step.workspace.new_empty(0)))

    def steps(self, indices: Sequence[int]) -> Iterator[Step]:
        """For those of the cameras that are here, in runs that were rendered together."""
        places = sorted(self._places[index] for index in indices if index in self._places)
        for (number, _), run in groupby(enumerate(places), lambda p: (p[1][0], p[1][1] - p[0])):
            views = [view for _, (_, view) in run]
            step = self._steps[number].part(views[0], views[-1] + 1)
            step.workspace = step.workspace.new_empty(score_bytes(len(views), len(step.sums)))
            yield step

"""Keeps views' moments from one greedy round to the next, as far as there is memory for them.

Moments do not depend on the history, so a view that is scored again need not be rendered again.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor

from .backend import MAX_BATCH_VIEWS, STRIDES, score_bytes
from .memory import allocate_lasting, free_memory
from .planning import Plan
from .steps import Step

_FEW_VIEWS = 12
_STEP_OBJECTS = 4096  # bytes of Python's own for a batch, which count as there can be thousands


class _View(NamedTuple):
    shelf: int
    row: int  # in the shelf's cameras and masks
    camera: int
    first_sum: int
    splats: int


class Cache:
    """The views of one cull share a shelf, and any of a shelf's views can go in one launch.

    A scan of all views keeps as many as fit. The few contenders of a later round are likely to be
    asked for again, so they push out the shelves that have gone unused the longest.

    Attributes:
        limit: If given, a shelf is made only if it holds all of a cull within this many bytes.
    """

    def __init__(self, layout: str, limit: int | None) -> None:
        self.layout, self.limit = layout, limit
        self.size = 0  # bytes
        self._shelves: dict[int, Step] = {}  # by number, the least recently used first
        self._sizes: dict[int, int] = {}
        self._number = 0  # of the newest shelf
        self._views: dict[int, _View] = {}

    def __contains__(self, index: int) -> bool:
        return index in self._views

    def shrink_to(self, size: int) -> None:
        while self._shelves and self.size > size:
            oldest = next(iter(self._shelves))
            del self._shelves[oldest]
            self.size -= self._sizes.pop(oldest)
            self._views = {i: view for i, view in self._views.items() if view.shelf != oldest}

    def reserve(self, plans: list[Plan], free: int, masks: Tensor) -> tuple[int, Tensor, Tensor]:
        """How many of the plans fit in `free` bytes, their sums, and a copy of their masks."""
        free = min(free, self.size + free_memory(masks.device) // 2)
        view_bytes = 4 * masks[0].numel()
        sizes = [plan.sums_bytes + plan.views * view_bytes + _STEP_OBJECTS for plan in plans]
        if self.limit is not None and self.size + sum(sizes) > self.limit:
            free = 0
        if len(masks) <= _FEW_VIEWS and sum(sizes) <= free:
            self.shrink_to(free - sum(sizes))
        kept = 0
        while kept < len(plans) and self.size + sizes[kept] <= free:
            self.size, kept = self.size + sizes[kept], kept + 1
        self._number += 1
        self._sizes[self._number] = sum(sizes[:kept])
        splats, stride = sum(plan.splats for plan in plans[:kept]), STRIDES[self.layout]
        sums = allocate_lasting(4 * splats * stride, masks.device).view(torch.float32)
        views = sum(plan.views for plan in plans[:kept])
        return kept, sums.view(splats, stride), masks[:views].clone()

    def keep(self, step: Step, sums: Tensor, first_sum: int) -> None:
        """Takes a filled step whose own sums are the rows of `sums` from `first_sum` on."""
        batch, shelf = step.batch, self._number
        if shelf not in self._shelves:
            self._shelves[shelf] = replace(step, sums=sums, workspace=step.workspace.new_empty(0))
        for view, (row, index) in enumerate(zip(batch.rows, batch.indices, strict=True)):
            first, end = batch.first_slots[view : view + 2]
            self._views[index] = _View(shelf, row, index, first_sum + first, end - first)

    def steps(self, indices: Sequence[int], room: int) -> Iterator[Step]:
        """For those of the cameras that are here. Each has a workspace of at most `room` bytes."""
        run: list[_View] = []
        slots = [0]
        for view in sorted(self._views[index] for index in indices if index in self._views):
            is_full = len(run) == MAX_BATCH_VIEWS or (
                score_bytes(len(run) + 1, slots[-1] + view.splats) > room
            )
            if run and (is_full or view.shelf != run[0].shelf):
                yield self._step(run, slots)
                run, slots = [], [0]
            run.append(view)
            slots.append(slots[-1] + view.splats)
        if run:
            yield self._step(run, slots)

    def _step(self, views: list[_View], slots: list[int]) -> Step:
        shelf = self._shelves[views[0].shelf] = self._shelves.pop(views[0].shelf)
        batch = shelf.batch._replace(
            rows=[view.row for view in views],
            indices=[view.camera for view in views],
            first_slots=slots,
            first_sums=[view.first_sum for view in views],
        )
        workspace = shelf.workspace.new_empty(score_bytes(len(views), slots[-1]))
        return Step(shelf.engine, batch, self.layout, shelf.sums, workspace)

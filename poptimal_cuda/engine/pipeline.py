"""Runs the kernels over any number of cameras, in batches that fit the memory budget."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from . import backend
from .backend import (
    MASK_BITS,
    MAX_BATCH_VIEWS,
    STRIDES,
    TOO_LARGE,
    Batch,
    Images,
    PackedCameras,
    Pixels,
    RasterSettings,
)
from .inputs import PreparedScene
from .memory import (
    allocate_scratch,
    borrow_scratch,
    budget_for,
    describe,
    free_memory,
    return_scratch,
    step_bytes,
)
from .steps import Cache, Step

_MAX_CULLED_VIEWS = 1024
_ALIGNMENT = 256  # bytes


@dataclass
class _Plan:
    """Culled views from `first` on that will make a batch."""

    first: int
    first_slots: list[int]
    entries: int = 0
    width: int = 0
    height: int = 0
    sums_bytes: int = 0
    workspace_bytes: int = 0

    @property
    def count(self) -> int:
        return len(self.first_slots) - 1

    @property
    def size(self) -> int:
        return self.sums_bytes + self.workspace_bytes


class Pipeline:
    """A scene and cameras in the form that the kernels read."""

    def __init__(
        self,
        prepared: PreparedScene,
        cameras: PackedCameras,
        raster: RasterSettings,
        max_memory: int | None,
        pixel_weights: Tensor | None = None,
    ) -> None:
        self.scene = prepared.scene
        self.count = self.scene.means.shape[0]
        self.device = self.scene.means.device
        self.engine = backend.engine_for(self.device)
        self.raster = raster
        self.table, self.sizes, self.names = cameras
        if self.scene.means.is_cuda:
            self.table = self.table.to(self.device, non_blocking=True)
        self._unchecked: PreparedScene | None = prepared  # until the first cull has seen its values
        if not self.sizes:
            prepared.check()
        self.pixels = Pixels(pixel_weights)
        self.budget = budget_for(max_memory, self.device)
        self.budget_is_default = max_memory is None
        self.room = step_bytes(self.budget, self.device)  # bytes that are worked on at a time
        self.cache: Cache | None = None

    def keep_moments(self, layout: str) -> None:
        """From now on, keeps as many views' moments as the budget has room for."""
        if self.cache is None or self.cache.layout != layout:
            self.cache = Cache(layout)
        self.room = step_bytes(self.budget // 4, self.device)

    def render(self, images: Images) -> None:
        for step in self.steps(""):
            self.engine.render(step.batch, images, step.workspace)

    def moments(
        self, layout: str, indices: Sequence[int] | None = None, reserve: int = 0
    ) -> Iterator[Step]:
        """Steps whose sums are filled. Those from the cache come first."""
        indices = range(len(self.sizes)) if indices is None else indices
        cache = self.cache if self.cache is not None and self.cache.layout == layout else None
        if cache is not None:
            yield from cache.steps(indices)
            indices = [index for index in indices if index not in cache]
        for step, is_kept in self._steps(layout, indices, reserve, cache):
            self.engine.moments(step.batch, layout, step.sums, self.pixels, step.workspace)
            if cache is not None and is_kept:
                cache.keep(step)
            yield step

    def steps(self, layout: str) -> Iterator[Step]:
        """Batches of all cameras, with room for the sums of a layout, or for none."""
        return (step for step, _ in self._steps(layout, range(len(self.sizes)), 0, None))

    def _steps(
        self, layout: str, indices: Sequence[int], reserve: int, cache: Cache | None
    ) -> Iterator[tuple[Step, bool]]:
        """Leaves `reserve` of the budget free, and says whether each step has sums of its own.

        The host waits for the device once for each cull, and not for a batch.
        """
        if not indices:
            return
        mask_count = -(-self.count // MASK_BITS)
        view_bytes = 8 * mask_count + 24
        group = min(len(indices), _MAX_CULLED_VIEWS, max(1, self.budget // 16 // view_bytes))
        reserve += group * view_bytes
        masks = torch.empty(group, mask_count, 2, dtype=torch.int32, device=self.device)
        pool, size = masks, 0  # until there is one
        stride = STRIDES.get(layout, 0)
        for start in range(0, len(indices), group):
            chosen = list(indices[start : start + group])
            cameras = self._rows(chosen)
            totals = self._cull(cameras, _run(masks, 0, len(chosen)))
            plans = self._plan(chosen, totals, layout, reserve)
            held, size = size, max(size, *[plan.size for plan in plans])
            free = self.budget - reserve - max(size, self.room)
            if self.cache is not None and self.cache.size > free:
                self.cache.clear()
            if size > held:
                if held:
                    pool.untyped_storage().resize_(0)  # the caller may still hold the last step
                pool = borrow_scratch(size, self.device)
            kept, own = (
                (0, pool) if cache is None else self._reserve_cache(cache, plans, free, view_bytes)
            )
            for number, plan in enumerate(plans):
                first, end, splats = plan.first, plan.first + plan.count, plan.first_slots[-1]
                batch = Batch(
                    self.scene,
                    self.raster,
                    _run(cameras, first, end),
                    _run(masks, first, end),
                    chosen[first:end],
                    plan.first_slots,
                    plan.entries,
                    plan.width,
                    plan.height,
                )
                memory, own = (own, own[plan.sums_bytes :]) if number < kept else (pool, own)
                sums = memory.view(torch.float32).as_strided((splats, stride), (stride, 1))
                yield (
                    Step(self.engine, batch, layout, sums, pool[plan.sums_bytes : plan.size]),
                    number < kept,
                )
        return_scratch(pool)

    def _cull(self, cameras: Tensor, masks: Tensor) -> list[list[int]]:
        """Fills `masks`, and gives each view's splats, entries and faults."""
        totals = torch.empty(masks.shape[0], 3, dtype=torch.int64, device=self.device)
        unchecked = self._unchecked
        self.engine.cull(self.scene, self.raster, cameras, masks, totals, unchecked is not None)
        counts: list[list[int]] = totals.tolist()
        if unchecked is not None and counts[0][2]:
            unchecked.check()
        self._unchecked = None
        return counts

    def _rows(self, indices: list[int]) -> Tensor:
        if indices == list(range(indices[0], indices[0] + len(indices))):
            return _run(self.table, indices[0], indices[-1] + 1)
        return self.table[indices]

    def _reserve_cache(
        self, cache: Cache, plans: list[_Plan], free: int, view_bytes: int
    ) -> tuple[int, Tensor]:
        """How many of the plans the cache has room for, and the memory for their sums."""
        free = min(free, cache.size + free_memory(self.device) // 2)
        kept = 0
        for plan in plans:
            # Python's own objects for a step count too, as there can be thousands.
            if (size := cache.size + plan.sums_bytes + plan.count * view_bytes + 4096) > free:
                break
            cache.size, kept = size, kept + 1
        return kept, allocate_scratch(sum(plan.sums_bytes for plan in plans[:kept]), self.device)

    def _plan(
        self, indices: list[int], totals: list[list[int]], layout: str, reserve: int
    ) -> list[_Plan]:
        available = max(0, self.budget - reserve)
        plans: list[_Plan] = []
        for place, (index, total) in enumerate(zip(indices, totals, strict=True)):
            if plans and plans[-1].count < MAX_BATCH_VIEWS:
                longer = self._extend(plans[-1], index, total, layout, TOO_LARGE)
                if longer.size <= min(available, self.room):
                    plans[-1] = longer
                    continue
            plan = self._extend(_Plan(place, [0]), index, total, layout, available)
            if plan.size > available and self.budget_is_default:
                # The default gives way to one view: the only other choice is to refuse it.
                plan = self._extend(_Plan(place, [0]), index, total, layout, 2 * plan.size)
            if plan.size >= TOO_LARGE or (plan.size > available and not self.budget_is_default):
                raise self._refusal(index, total, plan.size + reserve)
            plans.append(plan)
        return plans

    def _extend(
        self, plan: _Plan, index: int, total: list[int], layout: str, available: int
    ) -> _Plan:
        splats, entries = plan.first_slots[-1] + total[0], plan.entries + total[1]
        width, height = (
            max(plan.width, self.sizes[index][0]),
            max(plan.height, self.sizes[index][1]),
        )
        stride = STRIDES.get(layout, 0)
        sums_bytes = -(-4 * splats * stride // _ALIGNMENT) * _ALIGNMENT
        summed = 0 if layout == "projected" else stride  # projected are read, not added to
        workspace_bytes = self.engine.workspace_bytes(
            plan.count + 1, splats, entries, width, height, summed, max(0, available - sums_bytes)
        )
        first_slots = [*plan.first_slots, splats]
        return _Plan(plan.first, first_slots, entries, width, height, sums_bytes, workspace_bytes)

    def _refusal(self, index: int, total: list[int], size: int) -> ValueError:
        width, height = self.sizes[index]
        view = f"camera {self.names[index]!r} sees {total[0]:,} Gaussians at {width} x {height}"
        if size >= TOO_LARGE:
            return ValueError(
                f"{view}, in {total[1]:,} tile entries, which is more than one launch can hold: "
                "lower the resolution"
            )
        return ValueError(
            f"{view} and needs {describe(size)} of scratch memory, but max_memory is "
            f"{describe(self.budget)}: raise max_memory"
        )


def _run(tensor: Tensor, first: int, end: int) -> Tensor:
    return tensor if end - first == tensor.shape[0] else tensor[first:end]

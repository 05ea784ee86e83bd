"""Runs the kernels over any number of cameras, in batches that fit the memory budget."""

from collections.abc import Generator, Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from . import backend
from .backend import MASK_BITS, STRIDES, Batch, Images, PackedCameras, Pixels, RasterSettings
from .cache import Cache
from .inputs import PreparedScene
from .memory import Scratch, allocate, budget_for, step_bytes
from .planning import Plan, Planner
from .steps import Step

_MAX_CULLED_VIEWS = 1024


class _Culled(NamedTuple):
    indices: list[int]
    cameras: Tensor
    masks: Tensor
    plans: list[Plan]
    reserve: int  # bytes of the budget that are not the plans'


class _Sorted(NamedTuple):
    """What a render leaves for its backward pass."""

    batch: Batch
    plan: Plan
    lists: Tensor
    reserve: int


class Pipeline:
    """A scene and cameras in the form that the kernels read.

    The host waits for the device once for each cull, and not for a batch.
    """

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
        self._unchecked: PreparedScene | None = prepared  # until the first cull has seen it
        if not self.sizes:
            prepared.check()
        self.pixels = Pixels(pixel_weights)
        self.budget = budget_for(max_memory, self.device)
        room = step_bytes(self.budget, self.device)
        self._planner = Planner(self.engine, cameras, self.budget, max_memory is None, room)
        self._scratch = Scratch(self.device)
        self.cache: Cache | None = None
        self.expects_backward = False  # if so, a render of one batch keeps its sorted lists
        self._sorted: _Sorted | None = None

    @property
    def room(self) -> int:
        """Bytes that are worked on at a time."""
        return self._planner.room

    def keep_moments(self, layout: str, *, once: bool = False) -> None:
        """From now on, keeps as many views' moments as the budget has room for.

        Torch holds on to GPU memory that has been freed. So moments that will be read only `once`
        more are kept there, by default, only if they all fit in what one batch may take.
        """
        if self._scratch.most:
            return
        is_thrifty = once and self._planner.budget_is_default and self.device.type == "cuda"
        if self.cache is None or self.cache.layout != layout:
            self.cache = Cache(layout, self.room if is_thrifty else None)
        elif not once:
            self.cache.limit = None
        self._planner.room = step_bytes(self.budget // 4, self.device)

    def keep_scratch(self) -> None:
        """In place of moments, for many small jobs on a CPU that seldom ask for a view twice.

        There, fresh memory for a view's moments can cost half as much as finding them.
        """
        self._scratch.most = max(1, self.budget // 2)

    def render(self, images: Images) -> None:
        for culled in self._cull(range(len(self.sizes)), "", 0):
            plan, lists = culled.plans[0], None
            if self.expects_backward and plan.views == len(self.sizes):
                lists = self._allocate_lists(plan, self.budget - culled.reserve - plan.size)
            for step in self._steps(culled, ""):
                self.engine.render(step.batch, images, step.workspace, lists)
            if lists is not None:
                self._sorted = _Sorted(step.batch, plan, lists, culled.reserve + lists.shape[0])

    def moments(
        self, layout: str, indices: Sequence[int] | None = None, reserve: int = 0
    ) -> Iterator[Step]:
        """Steps whose sums are filled, those from the cache first. `reserve` bytes stay free."""
        if indices is None:
            if (yield from self._moments_of_sorted(layout, reserve)):
                return
            indices = range(len(self.sizes))
        cache = self.cache if self.cache is not None and self.cache.layout == layout else None
        if cache is not None:
            yield from cache.steps(indices, self.room)
            indices = [index for index in indices if index not in cache]
        for culled in self._cull(indices, layout, reserve):
            free = self._evict_for(culled)
            if cache is not None:
                culled = yield from self._moments_to_keep(culled, cache, free)
            for step in self._steps(culled, layout):
                yield self._filled(step)

    def steps(self, layout: str) -> Iterator[Step]:
        """Batches of all cameras, with room for the sums of a layout, or for none."""
        for culled in self._cull(range(len(self.sizes)), layout, 0):
            self._evict_for(culled)
            yield from self._steps(culled, layout)

    def _cull(self, indices: Sequence[int], layout: str, reserve: int) -> Iterator[_Culled]:
        """As many views at a time as have their masks in a sixteenth of the budget."""
        if not indices:
            return
        mask_count = -(-self.count // MASK_BITS)
        view_bytes = 8 * mask_count + 24
        group = min(len(indices), _MAX_CULLED_VIEWS, max(1, self.budget // 16 // view_bytes))
        reserve += group * view_bytes
        masks = torch.empty(group, mask_count, 2, dtype=torch.int32, device=self.device)
        for start in range(0, len(indices), group):
            chosen = list(indices[start : start + group])
            cameras, own = self._rows(chosen), _run(masks, 0, len(chosen))
            totals = torch.empty(len(chosen), 3, dtype=torch.int64, device=self.device)
            unchecked = self._unchecked
            self.engine.cull(self.scene, self.raster, cameras, own, totals, unchecked is not None)
            counts: list[list[int]] = totals.tolist()  # splats, entries and faults
            if unchecked is not None and counts[0][2]:
                unchecked.check()
            self._unchecked = None
            plans = self._planner.plan(chosen, counts, layout, reserve)
            yield _Culled(chosen, cameras, own, plans, reserve)

    def _rows(self, indices: list[int]) -> Tensor:
        if indices == list(range(indices[0], indices[0] + len(indices))):
            return _run(self.table, indices[0], indices[-1] + 1)
        return self.table[indices]

    def _batch(self, culled: _Culled, plan: Plan) -> Batch:
        first, end = plan.first, plan.first + plan.views
        return Batch(
            scene=self.scene,
            raster=self.raster,
            cameras=culled.cameras,
            masks=culled.masks,
            rows=list(range(first, end)),
            indices=culled.indices[first:end],
            first_slots=plan.first_slots,
            first_sums=plan.first_slots,
            entries=plan.entries,
            width=plan.width,
            height=plan.height,
        )

    def _steps(self, culled: _Culled, layout: str) -> Iterator[Step]:
        if culled.plans:
            pool = self._scratch.borrow(max(plan.size for plan in culled.plans))
            for plan in culled.plans:
                yield self._step(self._batch(culled, plan), plan, layout, pool)
            self._scratch.give_back(pool)

    def _step(self, batch: Batch, plan: Plan, layout: str, pool: Tensor) -> Step:
        if not layout:  # a render, which has no sums
            return Step(self.engine, batch, layout, pool, pool)
        stride = STRIDES[layout]
        sums = pool.view(torch.float32).as_strided((plan.splats, stride), (stride, 1))
        return Step(self.engine, batch, layout, sums, pool[plan.sums_bytes : plan.size])

    def _filled(self, step: Step, lists: Tensor | None = None) -> Step:
        self.engine.moments(step.batch, step.layout, step.sums, self.pixels, step.workspace, lists)
        return step

    def _evict_for(self, culled: _Culled) -> int:
        """Takes from the cache what the batches need. Returns the bytes that it may have."""
        free = self.budget - culled.reserve - max(self.room, *[plan.size for plan in culled.plans])
        if self.cache is not None:
            self.cache.shrink_to(free)
        return free

    def _moments_to_keep(
        self, culled: _Culled, cache: Cache, free: int
    ) -> Generator[Step, None, _Culled]:
        """For the plans that the cache has room for. Returns the rest."""
        count, sums, masks = cache.reserve(culled.plans, free, culled.masks)
        if not count:
            return culled
        kept = culled._replace(cameras=culled.cameras[: len(masks)], masks=masks)
        plans, first = culled.plans[:count], 0
        pool = self._scratch.borrow(max(plan.workspace_bytes for plan in plans))
        for plan in plans:
            own, workspace = sums[first : first + plan.splats], pool[: plan.workspace_bytes]
            step = Step(self.engine, self._batch(kept, plan), cache.layout, own, workspace)
            cache.keep(self._filled(step), sums, first)
            first += plan.splats
            yield step
        self._scratch.give_back(pool)
        return culled._replace(plans=culled.plans[count:])

    def _allocate_lists(self, plan: Plan, free: int) -> Tensor | None:
        size = self.engine.lists_bytes(
            plan.views, plan.splats, plan.entries, plan.width, plan.height
        )
        if size > free:
            return None
        return allocate("the tile lists", (size,), torch.int8, self.device, "lower max_memory")

    def _moments_of_sorted(self, layout: str, reserve: int) -> Generator[Step, None, bool]:
        """Uses up the last render's lists. Returns whether there were any, and room beside them."""
        kept, self._sorted = self._sorted, None
        if kept is None:
            return False
        available = self.budget - reserve - kept.reserve
        plan = self._planner.sized(kept.plan, layout, available)
        if plan.size > available:
            return False
        pool = self._scratch.borrow(plan.size)
        yield self._filled(self._step(kept.batch, plan, layout, pool), kept.lists)
        self._scratch.give_back(pool)
        return True


def _run(tensor: Tensor, first: int, end: int) -> Tensor:
    return tensor if end - first == tensor.shape[0] else tensor[first:end]

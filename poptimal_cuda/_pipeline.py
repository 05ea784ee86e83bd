"""Runs the kernels over any number of cameras, in batches that fit the memory budget."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from . import _backend
from ._backend import MAX_BATCH_VIEWS, TOO_LARGE, WORD_BITS, Batch, Engine
from ._checks import check_type
from ._memory import budget_for, check_fits, describe, step_bytes
from ._structures import Structure
from .cameras import Cameras
from .gaussians import Gaussians
from .settings import RenderSettings

_MAX_SURVEY_VIEWS = 1024
_ALIGNMENT = 256  # bytes


@dataclass
class Step:
    """One batch, with memory that the next step takes over."""

    engine: Engine
    batch: Batch
    views: slice  # of the cameras that were asked for
    sums: Tensor  # [splats, stride]
    workspace: Tensor

    def add_to(self, values: Tensor, structure: Structure, first: int = 0) -> None:
        """Adds these views to the Hessian rows of the Gaussians from `first` on."""
        columns = structure.parameters.columns
        self.engine.accumulate(self.batch, self.sums, columns, structure.name, values, first)

    def score(self, structure: Structure, change: str, prior: Tensor, changes: Tensor) -> None:
        columns = structure.parameters.columns
        self.engine.score(
            self.batch, self.sums, columns, structure.name, change, prior, changes, self.workspace
        )

    def blended(self) -> Tensor:
        """The indices of the Gaussians that some pixel blends, for a step of one view."""
        bits = torch.arange(WORD_BITS, dtype=torch.int32, device=self.sums.device)
        visible = (self.batch.words[0, :, :1] >> bits & 1).flatten().nonzero()[:, 0]
        return visible[self.sums[:, 0] > 0]

    def view(self, index: int) -> "Step":
        """The moments of one of these views."""
        start, end = self.batch.first_slots[index : index + 2]
        one, first = slice(index, index + 1), self.views.start + index
        batch = self.batch._replace(
            cameras=self.batch.cameras[one],
            words=self.batch.words[one],
            first_slots=[0, end - start],
        )
        return Step(
            self.engine, batch, slice(first, first + 1), self.sums[start:end], self.workspace
        )


@dataclass
class _Plan:
    """Surveyed views from `first` on that will make a batch."""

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
    """A scene and cameras, checked and in the form that the kernels read."""

    def __init__(
        self,
        gaussians: Gaussians,
        cameras: Cameras,
        settings: RenderSettings,
        max_memory: int | None,
    ) -> None:
        check_type("cameras", cameras, Cameras)
        self.device = gaussians.device
        self.engine = _backend.engine_for(self.device)
        self.budget = budget_for(max_memory, self.device)
        self.scene, origin = gaussians._scene()
        self.rules = settings._rules()
        self.table = cameras._table(origin).to(self.device)
        self.sizes: list[list[int]] = cameras._sizes().tolist()
        self.names = cameras.names

    def moments(
        self, stride: int, indices: Sequence[int] | None = None, reserve: int = 0
    ) -> Iterator[Step]:
        """Steps whose sums are filled."""
        for step in self.steps(stride, indices, reserve):
            self.engine.moments(step.batch, step.sums, step.workspace)
            yield step

    def steps(
        self, stride: int, indices: Sequence[int] | None = None, reserve: int = 0
    ) -> Iterator[Step]:
        """Batches of the cameras at `indices`, or of all, that leave `reserve` of the budget free.

        The host waits for the device once for each survey, and not for a batch.
        """
        table = self.table if indices is None else self.table[list(indices)]
        indices = range(len(table)) if indices is None else indices
        if not indices:
            return
        word_count = -(-len(self.scene.means) // WORD_BITS)
        view_bytes = 8 * word_count + 16
        group = min(len(indices), _MAX_SURVEY_VIEWS, max(1, self.budget // 16 // view_bytes))
        reserve += group * view_bytes
        words = torch.empty(group, word_count, 2, dtype=torch.int32, device=self.device)
        totals = torch.empty(group, 2, dtype=torch.int64, device=self.device)
        pool = torch.empty(0, dtype=torch.uint8, device=self.device)
        for start in range(0, len(indices), group):
            cameras = table[start : start + group]
            count = len(cameras)
            self.engine.survey(self.scene, self.rules, cameras, words[:count], totals[:count])
            plans = self._plan(
                indices[start : start + group], totals[:count].tolist(), stride, reserve
            )
            if (size := max(plan.size for plan in plans)) > len(pool):
                pool.untyped_storage().resize_(0)  # the caller may still hold the last step
                check_fits("the scratch memory", size, self.device, "lower max_memory")
                pool = torch.empty(size, dtype=torch.uint8, device=self.device)
            for plan in plans:
                run = slice(plan.first, plan.first + plan.count)
                batch = Batch(
                    self.scene,
                    self.rules,
                    cameras[run],
                    words[run],
                    plan.first_slots,
                    plan.entries,
                    plan.width,
                    plan.height,
                )
                splats = plan.first_slots[-1]
                sums = pool[: 4 * splats * stride].view(torch.float32).view(splats, stride)
                views = slice(start + run.start, start + run.stop)
                yield Step(self.engine, batch, views, sums, pool[plan.sums_bytes : plan.size])

    def _plan(
        self, indices: Sequence[int], totals: list[list[int]], stride: int, reserve: int
    ) -> list[_Plan]:
        available = max(0, self.budget - reserve)
        comfortable = step_bytes(available, self.device)
        plans: list[_Plan] = []
        for place, (index, total) in enumerate(zip(indices, totals, strict=True)):
            if plans and plans[-1].count < MAX_BATCH_VIEWS:
                longer = self._extend(plans[-1], index, total, stride, TOO_LARGE)
                if longer.size <= comfortable:
                    plans[-1] = longer
                    continue
            plans.append(self._extend(_Plan(place, [0]), index, total, stride, available))
            if plans[-1].size > available:
                raise self._refusal(index, total, plans[-1].size + reserve)
        return plans

    def _extend(
        self, plan: _Plan, index: int, total: list[int], stride: int, available: int
    ) -> _Plan:
        splats, entries = plan.first_slots[-1] + total[0], plan.entries + total[1]
        width, height = (
            max(plan.width, self.sizes[index][0]),
            max(plan.height, self.sizes[index][1]),
        )
        sums_bytes = -(-4 * splats * stride // _ALIGNMENT) * _ALIGNMENT
        workspace_bytes = self.engine.workspace_bytes(
            plan.count + 1, splats, entries, width, height, stride, max(0, available - sums_bytes)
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

"""Packs culled views into batches that fit the memory budget. It allocates nothing."""

from dataclasses import dataclass
from typing import NamedTuple

from .backend import MAX_BATCH_VIEWS, STRIDES, TOO_LARGE, Engine, PackedCameras, pose_partial_bytes
from .memory import describe

_ALIGNMENT = 256  # bytes


class Plan(NamedTuple):
    """Culled views from `first` on that will make a batch."""

    first: int
    first_slots: list[int]
    entries: int = 0
    width: int = 0
    height: int = 0
    sums_bytes: int = 0
    workspace_bytes: int = 0

    @property
    def views(self) -> int:
        return len(self.first_slots) - 1

    @property
    def splats(self) -> int:
        return self.first_slots[-1]

    @property
    def size(self) -> int:
        return self.sums_bytes + self.workspace_bytes


@dataclass
class Planner:
    engine: Engine
    cameras: PackedCameras
    budget: int  # bytes
    budget_is_default: bool
    room: int  # bytes that are worked on at a time

    def plan(
        self, indices: list[int], totals: list[list[int]], layout: str, reserve: int
    ) -> list[Plan]:
        """`totals` has each view's splats and entries. `reserve` of the budget is left free."""
        available = max(0, self.budget - reserve)
        plans: list[Plan] = []
        for place, (index, total) in enumerate(zip(indices, totals, strict=True)):
            if plans and plans[-1].views < MAX_BATCH_VIEWS:
                longer = self._extend(plans[-1], index, total, layout, TOO_LARGE)
                if longer.size <= min(available, self.room):
                    plans[-1] = longer
                    continue
            plan = self._extend(Plan(place, [0]), index, total, layout, available)
            if plan.size > available and self.budget_is_default:
                # The default gives way to one view: the only other choice is to refuse it.
                plan = self._extend(Plan(place, [0]), index, total, layout, 2 * plan.size)
            if plan.size >= TOO_LARGE or (plan.size > available and not self.budget_is_default):
                raise self._refusal(index, total, plan.size + reserve)
            plans.append(plan)
        return plans

    def sized(self, plan: Plan, layout: str, available: int) -> Plan:
        """The same views, with the memory for a layout of sums."""
        first, slots, entries, width, height, *_ = plan
        stride = STRIDES.get(layout, 0)
        sums_bytes = -(-4 * slots[-1] * stride // _ALIGNMENT) * _ALIGNMENT
        summed = 0 if layout in ("projected", "pose") else stride  # those are not added to
        partials = pose_partial_bytes(plan.views, width, height) if layout == "pose" else 0
        left = max(0, available - sums_bytes - partials)
        workspace_bytes = partials + self.engine.workspace_bytes(
            plan.views, slots[-1], entries, width, height, summed, left
        )
        return Plan(first, slots, entries, width, height, sums_bytes, workspace_bytes)

    def _extend(
        self, plan: Plan, index: int, total: list[int], layout: str, available: int
    ) -> Plan:
        width, height = self.cameras.sizes[index]
        slots, entries = [*plan.first_slots, plan.splats + total[0]], plan.entries + total[1]
        longer = Plan(plan.first, slots, entries, max(plan.width, width), max(plan.height, height))
        return self.sized(longer, layout, available)

    def _refusal(self, index: int, total: list[int], size: int) -> ValueError:
        name, (width, height) = self.cameras.names[index], self.cameras.sizes[index]
        view = f"camera {name!r} sees {total[0]:,} Gaussians at {width} x {height}"
        if size >= TOO_LARGE:
            return ValueError(
                f"{view}, in {total[1]:,} tile entries, which is more than one launch can hold: "
                "lower the resolution"
            )
        return ValueError(
            f"{view} and needs {describe(size)} of scratch memory, but max_memory is "
            f"{describe(self.budget)}: raise max_memory"
        )

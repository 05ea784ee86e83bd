"""Runs a `BlockCriterion`: lifts a batch's moments to blocks, a chunk of Gaussians at a time."""

from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor

from ..engine.backend import MASK_BITS
from ..engine.steps import Step
from ..util.checks import as_number
from .base import Criterion, Problem
from .custom import BlockCriterion, BlockFunction, Chunk, HistoryChunk

_CACHED_BYTES = 750_000  # of stored rows in a CPU's chunk, whose temporaries then stay in its cache


class _Function(BlockCriterion):
    def __init__(self, function: BlockFunction) -> None:
        self.function = function
        self.diminishing = getattr(function, "diminishing", False)

    def gains(self, chunk: Chunk) -> Tensor:
        gains = self.function(chunk.history, chunk.view)
        return gains.flatten(1).sum(1) if isinstance(gains, Tensor) and gains.ndim > 1 else gains


class Custom(Criterion):
    """Puts a user's function, class or instance behind the interface that a scorer calls."""

    name = "custom"
    summaries: Tensor | None = None  # [N, ...]

    def __init__(self, given: BlockCriterion | BlockFunction | type[BlockCriterion]) -> None:
        if isinstance(given, type):
            if not issubclass(given, BlockCriterion):
                raise TypeError(f"criterion must subclass BlockCriterion, got {given.__name__}")
            given = given()
        self.rule = rule = given if isinstance(given, BlockCriterion) else _Function(given)
        self.label = getattr(given, "__name__", type(given).__name__)
        self.diminishing = bool(rule.diminishing)
        # These two are the same for all instances of a built-in criterion.
        vars(self).update(
            needs_cameras=type(rule).start is not BlockCriterion.start,
            default_regularization=as_number("regularization", rule.regularization, 0, 1e15),
        )

    def __repr__(self) -> str:
        return repr(self.label)  # with no address, so that ranks can compare it

    def bind(self, problem: Problem) -> None:
        super().bind(problem)
        if (context := problem.context) is not None:
            if context.space is not None:
                raise ValueError(f"space is only for criterion explore, got criterion {self!r}")
            with torch.no_grad():
                self.rule.start(context.gaussians, context.candidates, context.seen)

    @property
    def reserve(self) -> int:
        return max(min(self.pipeline.budget // 8, self.pipeline.room), self.structure.least_scratch)

    @torch.no_grad()
    def factorize(self, rows: Tensor | None = None) -> None:
        if type(self.rule).summarize is BlockCriterion.summarize:
            return
        count, device = len(self.history), self.pipeline.device
        for run in self._chunks(rows):
            own = (
                torch.arange(run.start, run.stop, device=device) if isinstance(run, slice) else run
            )
            chunk = HistoryChunk(own, self.history, self.regularization)
            summary = self._checked("summarize", self.rule.summarize(chunk), len(chunk))
            if self.summaries is None:
                self.summaries = summary.new_empty(count, *summary.shape[1:])
            self.summaries[run] = summary

    @torch.no_grad()
    def measure(self, step: Step, out: Tensor) -> None:
        # A small scene's views go together, so that each launch has enough to do.
        together = max(1, self._chunk_rows() // len(self.history))
        for first in range(0, len(step), together):
            part = step.part(first, min(first + together, len(step)))
            places = _places(part)
            if (gains := self._gains(part, places)) is None:
                out[places[0]] = 0
                continue
            totals = self.rule.total(gains, self.summaries, self.weights)
            out[places[0]] = self._checked("total", totals, len(part), flat=True).to(out)

    def finish(self, measured: Tensor, indices: Sequence[int]) -> Tensor:
        if False in (finite := measured.isfinite().tolist()):
            place = finite.index(False)
            raise ValueError(
                f"criterion {self!r} must give finite gains, got {float(measured[place])} for "
                f"camera {self.pipeline.names[indices[place]]!r}. Blocks are singular but for the "
                "regularization, so a larger one may help"
            )
        return measured

    def note_pick(self, index: int) -> None:
        with torch.no_grad():
            self.rule.picked(index)

    def why_no_gain(self) -> str:
        return f"criterion {self!r} gives none of them more than 0, and higher must be better"

    def gaussian_gains(self, step: Step) -> Tensor:
        """[N, ...], weighted, for a step of one view."""
        gains = self._own_gains(step)
        if self.weights is not None:
            gains.movedim(0, -1).mul_(self.weights)
        return gains

    @torch.no_grad()
    def _own_gains(self, step: Step) -> Tensor:
        if (gains := self._gains(step, _places(step))) is not None:
            return gains[0]
        return torch.zeros(len(self.history), dtype=torch.float64, device=self.pipeline.device)

    def _chunk_rows(self) -> int:
        words = self.reserve // self.structure.least_scratch
        if (values := self.history.values).is_cpu:
            words = min(
                words, _CACHED_BYTES // (MASK_BITS * values.shape[1] * values.element_size())
            )
        return MASK_BITS * max(words, 1)

    def _gains(self, step: Step, places: Tensor) -> Tensor | None:
        """[V, N, ...], or None if no Gaussian shows."""
        gains, count = None, len(self.history)
        for views, chunk in self._pairs(step, places):
            found = self._checked("gains", self.rule.gains(chunk), len(chunk))
            if gains is None:
                gains = found.new_zeros(len(step), count, *found.shape[1:], dtype=torch.float64)
            gains.flatten(0, 1).index_copy_(0, views * count + chunk.rows, found.double())
        return gains

    def _pairs(self, step: Step, places: Tensor) -> Iterator[tuple[Tensor, Chunk]]:
        """Each chunk, after the place in the step of each of its views."""
        indices, mask_rows, first_sums = places
        if not step.batch.first_slots[-1]:
            return
        count, most = len(self.history), self._chunk_rows()
        shifts = torch.arange(MASK_BITS, dtype=torch.int32, device=places.device)
        masks = step.batch.masks.index_select(0, mask_rows)
        for first in range(0, count, most):
            words = masks[:, first // MASK_BITS : (first + most) // MASK_BITS]
            visible = (words[:, :, :1] >> shifts & 1).flatten(1)
            slots = visible.cumsum(1) + (first_sums + words[:, 0, 1] - 1)[:, None]
            coverage = step.sums[:, 0][slots * visible]
            views, local = ((coverage > 0) & (visible > 0)).nonzero().unbind(1)
            if not len(views):
                continue
            run = slice(first, min(first + most, count))
            added = partial(self._lift, step, run, views * (run.stop - first) + local)
            own = (indices[views], coverage[views, local], self.summaries, added)
            yield views, Chunk(local + first, self.history, self.regularization, *own)

    def _lift(self, step: Step, run: slice, pairs: Tensor) -> Tensor:
        """[n, width]: the stored form of some pairs' blocks, out of the step's views by `run`."""
        shape = (len(step), run.stop - run.start, self.structure.width)
        values = self.history.values.new_zeros(shape)
        for view, own in enumerate(values):
            step.part(view, view + 1).add_to(own, self.columns, self.structure.name, run.start)
        return values.flatten(0, 1).index_select(0, pairs)

    def _checked(self, method: str, result: object, count: int, flat: bool = False) -> Tensor:
        if isinstance(result, Tensor) and (result.shape if flat else result.shape[:1]) == (count,):
            return result
        came = f"shape {list(result.shape)}" if isinstance(result, Tensor) else repr(result)[:40]
        raise ValueError(
            f"the {method} of criterion {self!r} must be a tensor with one row for each of the "
            f"{count} that it was given, got {came}"
        )


def _places(step: Step) -> Tensor:
    """[3, V] on the step's device: each view's candidate, its row of masks, and its first sum."""
    batch = step.batch
    lists = [batch.indices, batch.rows, batch.first_sums[: len(step)]]
    return torch.tensor(lists, device="cpu").to(step.sums.device, non_blocking=True)

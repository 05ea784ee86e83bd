"""The public interface for a criterion in plain PyTorch, and the chunks that it is given."""

from collections.abc import Callable
from functools import cached_property

import torch
from torch import Tensor

from ..engine.information import Information
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians


class HistoryChunk:
    """What the history holds on n Gaussians. Each tensor is made when it is first read.

    Blocks are [n, B, k, k] as in `Hessian.blocks`: float32 for the diagonal structure, and float64
    for the others. They are copies, which a criterion may change in place.

    Attributes:
        rows: [n]: the index of each Gaussian in the model.
    """

    def __init__(self, rows: Tensor, history: Information, regularization: float) -> None:
        self.rows = rows
        self._history, self._structure = history.values, history.structure
        self._regularization = regularization

    def __len__(self) -> int:
        return self.rows.shape[0]

    @cached_property
    def history(self) -> Tensor:
        """The history's blocks, with the regularization added to their diagonals."""
        return self._regularized(self._history.index_select(0, self.rows))

    @cached_property
    def eigenvalues(self) -> Tensor:
        """[n, D] in float64: those of `history`, with what is only rounding taken as zero."""
        return self._eigenvalues(self._history.index_select(0, self.rows))

    def _blocks(self, values: Tensor) -> Tensor:
        is_diagonal = self._structure.name == "diagonal"  # then `values` is copy enough
        return values[:, :, None, None] if is_diagonal else self._structure.blocks(values)

    def _regularized(self, values: Tensor) -> Tensor:
        blocks = self._blocks(values)
        blocks.diagonal(dim1=2, dim2=3).add_(self._regularization)
        return blocks

    def _eigenvalues(self, values: Tensor) -> Tensor:
        return self._structure.eigenvalues(values) + self._regularization


class Chunk(HistoryChunk):
    """n pairs of a candidate and a Gaussian that shows in it. Several candidates may share a chunk.

    Attributes:
        views: [n]: the index of each pair's candidate.
        coverage: [n]: the sum over that view's pixels of the Gaussian's squared blending weight.
    """

    def __init__(
        self,
        rows: Tensor,
        history: Information,
        regularization: float,
        views: Tensor,
        coverage: Tensor,
        summaries: Tensor | None,
        added: Callable[[], Tensor],
    ) -> None:
        super().__init__(rows, history, regularization)
        self.views, self.coverage = views, coverage
        self._summaries, self._added = summaries, added

    @cached_property
    def view(self) -> Tensor:
        """The blocks that the candidate would add."""
        return self._blocks(self._added())

    @cached_property
    def after(self) -> Tensor:
        """`history + view`, in less time than it takes to make both."""
        return self._regularized(self._added().add_(self._history.index_select(0, self.rows)))

    @cached_property
    def eigenvalues_after(self) -> Tensor:
        """As `eigenvalues`, for `after`."""
        return self._eigenvalues(self._history.index_select(0, self.rows).double() + self._added())

    @cached_property
    def summary(self) -> Tensor:
        """[n, ...]: what the criterion's `summarize` last gave for these Gaussians."""
        if self._summaries is None:
            raise TypeError("chunk.summary needs a criterion whose summarize returns a tensor")
        return self._summaries.index_select(0, self.rows)


class BlockCriterion:
    """A criterion of your own. Write `gains`, and pass an instance as `criterion=`.

    A plain function of `(history, view)` will do as well, if it needs nothing but those blocks.
    Methods run under `no_grad`, on the Gaussians' device.

    Attributes:
        diminishing: Set it if a view's gain can never rise as the history grows. Selection then
            skips candidates whose old gain is too low to win.
        regularization: What is added to the history's diagonal, unless the call says otherwise.

    >>> class Trace(BlockCriterion):
    ...     def gains(self, chunk):
    ...         return torch.linalg.solve(chunk.history, chunk.view).diagonal(0, 2, 3).sum((1, 2))
    """

    diminishing: bool = False
    regularization: float = 1e-6

    def start(self, gaussians: Gaussians, candidates: Cameras, seen: Cameras) -> None:
        """Called first in each call. `seen` has the history's cameras."""

    def summarize(self, chunk: HistoryChunk) -> Tensor | None:
        """[n, ...]: work on the history alone. It is kept until a pick changes the history."""
        return None

    def gains(self, chunk: Chunk) -> Tensor:
        """[n]: what each candidate gains on each Gaussian. Or [n, m], with a `total` for it."""
        raise NotImplementedError(f"{type(self).__name__} must define gains(self, chunk)")

    def total(self, gains: Tensor, summary: Tensor | None, weights: Tensor | None) -> Tensor:
        """The gains [V] of some candidates. By default it is the weighted sum over the Gaussians.

        Args:
            gains: [V, N] or [V, N, m] in float64, with zeros for Gaussians that do not show.
            summary: [N, ...], from `summarize`.
            weights: [N]: the call's, if it gave any.
        """
        if gains.ndim != 2:
            raise ValueError(
                f"gains must return [n] unless the criterion defines total, got [n, "
                f"{', '.join(map(str, gains.shape[2:]))}]"
            )
        return gains.sum(1) if weights is None else torch.mv(gains, weights.to(gains))

    def picked(self, index: int) -> None:
        """Called when the candidate at `index` has been picked, and has joined the history."""


BlockFunction = Callable[[Tensor, Tensor], Tensor]
"""From the history's and a view's blocks to [n, ...], which is summed over its later axes."""

CriterionLike = str | float | BlockCriterion | BlockFunction

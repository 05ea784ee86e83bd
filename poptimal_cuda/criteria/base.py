"""The interface of a criterion: from a view's moments to its gain."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import torch
from torch import Tensor

from ..engine.information import Information
from ..engine.pipeline import Pipeline
from ..engine.ranks import Ranks
from ..engine.steps import Step
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings
from ..space.space_map import SpaceMap
from ..util.checks import as_number, as_weights


class Context(NamedTuple):
    """The caller's own objects, for a criterion that looks at more than the Hessian."""

    gaussians: Gaussians
    settings: RenderSettings
    candidates: Cameras
    seen: Cameras  # none, if the history does not know its cameras
    targets: Cameras | None
    space: SpaceMap | None


@dataclass
class Problem:
    """What a criterion is asked, with every tensor on the pipeline's device."""

    pipeline: Pipeline  # of the candidates
    history: Information
    regularization: float | None = None  # None for the criterion's own
    weights: Tensor | None = None  # [N]
    targets: Pipeline | None = None  # the views that should render well
    context: Context | None = None


class Criterion(ABC):
    """A scorer calls `bind` and `prepare` once, and `factorize` whenever the history changes.

    It then calls `measure` for each batch of views, and `finish` on what was measured.
    """

    name: ClassVar[str]
    power: float | None = None  # the p of U_p, if the gain is the fall in such a power mean
    default_regularization: ClassVar[float] = 1e-6
    takes_targets: ClassVar[bool] = False
    needs_cameras: ClassVar[bool] = False  # whether it reads the problem's context
    new_space: list[float] | None = None  # [C]: the share of each last gain that is unseen space
    is_screened: ClassVar[bool] = False  # whether selection may rule views out by an estimate
    diminishing = False  # whether a view's gain provably never rises as the history grows
    shrinking = False  # likewise for what is measured, where old gains are loose bounds or none

    def regularization_for(self, given: float | None) -> float:
        if given is None:
            return self.default_regularization
        # A criterion with no prior of its own would divide by the zeros of what is unseen.
        return as_number("regularization", given, min(1e-15, self.default_regularization), 1e15)

    def bind(self, problem: Problem) -> None:
        """Takes the problem on, and renders nothing."""
        self.pipeline, self.history, self.targets = (
            problem.pipeline,
            problem.history,
            problem.targets,
        )
        self.problem, self.structure = problem, self.history.structure
        self.columns = self.structure.parameters.columns
        self.regularization = self.regularization_for(problem.regularization)
        self.weights = weights = problem.weights
        count = len(self.history) if weights is None else weights.sum(dtype=torch.float64).item()
        self.half_count = count * self.structure.size / 2  # l / 2, for l parameters

    def prepare(self, ranks: Ranks) -> None:  # noqa: B027
        """Work that does not depend on the history, which the ranks may share."""

    @abstractmethod
    def factorize(self, rows: Tensor | None = None) -> None:
        """Catches up with the history of the Gaussians at the indices `rows`, or of all."""

    @abstractmethod
    def measure(self, step: Step, out: Tensor) -> None:
        """Writes a number for each of the step's views, at its index in `out` [C]."""

    def finish(self, measured: Tensor, indices: Sequence[int]) -> Tensor:
        """From those numbers to the gains of the cameras at `indices`."""
        return measured

    def ceilings(self, measured: Tensor, indices: Sequence[int]) -> Tensor:
        """From upper bounds on those numbers to upper bounds on the gains, both on the CPU."""
        return self.finish(measured, indices)

    def note_pick(self, index: int) -> None:  # noqa: B027
        """Called once a candidate has joined the history."""

    def with_candidates(self, pipeline: Pipeline, cameras: Cameras) -> "Criterion":
        """A prepared copy that scores those `cameras`, with this one's prior and picks so far.

        Its own picks do not reach this one, as long as it is given its own history and is
        factorized in full.
        """
        twin = copy.copy(self)
        twin.pipeline = pipeline
        return twin

    @property
    def reserve(self) -> int:
        """Bytes of the budget that `measure` uses."""
        return 0

    def why_no_gain(self) -> str:
        """The likely cause, where candidates see Gaussians and none has a gain."""
        return "what they see does not depend on the chosen parameters, Gaussians and pixels"

    def _chunks(self, rows: Tensor | None) -> Iterator[slice | Tensor]:
        count = len(self.history) if rows is None else len(rows)
        for run in self.structure.chunks(count, self.pipeline.room):
            yield run if rows is None else rows[run]

    def _total(self, values: Tensor) -> Tensor:
        """The weighted sum of [N]."""
        return (values if self.weights is None else values * self.weights).sum()


def as_gaussian_weights(weights: Tensor | None, count: int, device: torch.device) -> Tensor | None:
    if weights is None:
        return None
    checked = as_weights("weights", weights, device, count).contiguous()
    if count and not checked.any():
        raise ValueError(
            "weights must be above 0 for some Gaussian, got only zeros (an empty box?)"
        )
    return checked

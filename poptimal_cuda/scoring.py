"""How much each candidate view would add to what has been seen."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from ._checks import check_type
from ._gains import make_gain
from ._pipeline import Pipeline
from .cameras import Cameras
from .criteria import DEFAULT_REGULARIZATION, as_regularization
from .gaussians import Gaussians
from .hessians import Hessian
from .settings import RenderSettings

Progress = Callable[[int, int], object]
"""Called with the number of views scored so far, and the number that there will be."""


class Scorer:
    """Scores candidates against a history that can grow."""

    def __init__(
        self,
        gaussians: Gaussians,
        candidates: Cameras,
        seen: Hessian,
        criterion: str | float,
        regularization: float,
        settings: RenderSettings | None,
        max_memory: int | None,
        progress: Progress | None,
    ) -> None:
        check_type("gaussians", gaussians, Gaussians)
        check_type("candidates", candidates, Cameras)
        check_type("seen", seen, Hessian)
        if progress is not None and not callable(progress):
            raise TypeError(f"progress must be a function of (done, total), got {progress!r}")
        seen._check_use(gaussians, settings)
        self.pipeline = Pipeline(gaussians, candidates, seen.settings, max_memory)
        self.owns_history = seen.device != gaussians.device
        history = seen._copy(gaussians.device) if self.owns_history else seen
        self.gain = make_gain(criterion, self.pipeline, history, as_regularization(regularization))
        self.prepared = False
        self.progress, self.done = progress, 0

    def gains(self, indices: Sequence[int], total: int) -> Tensor:
        """For the candidates at `indices`. `total` counts the views of all calls, for progress."""
        gain = self.gain
        measured = torch.zeros(len(indices), dtype=torch.float64, device=self.pipeline.device)
        if not indices or not len(gain.seen):
            return measured
        if not self.prepared:
            gain.refresh()
            self.prepared = True
        self._measure(indices, measured, total)
        gains = gain.finish(measured, indices)
        if broken := (~gains.isfinite()).nonzero()[:, 0].tolist():
            name = self.pipeline.names[indices[broken[0]]]
            raise ValueError(
                f"the gain of camera {name!r} overflows float32: "
                "raise regularization, or bring the scene's units nearer to 1"
            )
        return gains

    def _measure(self, indices: Sequence[int], measured: Tensor, total: int) -> None:
        for step in self.pipeline.moments(self.gain.stride, indices, self.gain.reserve):
            self.gain.measure(step, measured[step.views])
            self.done += step.views.stop - step.views.start
            if self.progress is not None:
                self.progress(self.done, total)

    def add(self, index: int) -> None:
        """Adds a candidate to the history, which is copied first if it is still the caller's."""
        gain = self.gain
        if not self.owns_history:
            gain.seen, self.owns_history = gain.seen._copy(gain.seen.device), True
        for step in self.pipeline.moments(gain.structure.stride, [index]):
            step.add_to(gain.seen._values, gain.structure)
            touched = step.blended()
        del step  # its memory is the factoring's now
        gain.refresh(touched)


def score_views(
    gaussians: Gaussians,
    candidates: Cameras,
    seen: Hessian,
    *,
    criterion: str | float = "D",
    regularization: float = DEFAULT_REGULARIZATION,
    settings: RenderSettings | None = None,
    max_memory: int | None = None,
    progress: Progress | None = None,
) -> Tensor:
    """The gain of each candidate by itself: [C] in float64, never negative, and higher is better.

    Args:
        gaussians: The scene, whose device picks the back end.
        candidates: The views to score. Their Hessians are never stored.
        seen: The history, from `hessian`. It sets the structure, the parameters and the settings.
        criterion: "T" (p = 1), "A" (-1), "D" (0), "E" (infinity) or any p, for the gain
            (l / 2) log(U_p before / U_p after) over l parameters. For D that is the expected
            information in nats. "fisherrf" gives tr(H_view Sigma).
        regularization: lambda in Sigma = (H + lambda I)^-1.
        settings: If given, they must be the history's.
        max_memory: As for `hessian`.
        progress: Called as progress(done, total) after each batch of views.

    >>> score_views(gaussians, cameras[4:], hessian(gaussians, cameras[:4])).argmax()
    """
    scorer = Scorer(
        gaussians, candidates, seen, criterion, regularization, settings, max_memory, progress
    )
    return scorer.gains(range(len(candidates)), len(candidates))

"""The picks of a scene, as a person adds views of their own."""

from typing import Any

from ..report.findings import Findings, Subject
from ..scene.cameras import Cameras
from ..util.progress import Progress
from ..views.gauge import Gauge


class Session:
    """`scoring` holds keywords of `score_views`.

    Attributes:
        findings: Of the added views, and then of the picks.
        gains: Of each of those, given the ones before it.
        added: How many of those were added.
    """

    def __init__(
        self, subject: Subject, count: int, scoring: dict[str, Any], *, screening: bool = True
    ) -> None:
        self.subject, self._count, self._screening = subject, count, screening
        self._gauge = Gauge(subject.gaussians, subject.candidates, subject.history, **scoring)
        self.findings = Findings(subject, subject.candidates[:0], noun="view")
        self.gains: list[float] = []
        self.added = 0

    def pick(self, progress: Progress | None = None) -> None:
        """`progress` may ask for gains."""
        choice = self._gauge.choose(self._count, screening=self._screening, progress=progress)
        self._extend(self.subject.candidates[choice.indices], choice.gains)

    def gain(self, camera: Cameras) -> tuple[float, float]:
        """Given the seen and the added views; and the share of it that is new space."""
        scorer = self._gauge.branch(camera)
        (gain,) = scorer.gains([0]).tolist()
        return gain, (scorer.criterion.new_space or [0.0])[0]

    def add(self, camera: Cameras) -> None:
        """Counts it as picked. Call `pick` next."""
        gain, _ = self.gain(camera)
        self._gauge.add(camera)
        self._extend(camera.replace(names=[f"added_{self.added + 1}"]), [gain])
        self.added += 1

    def _extend(self, views: Cameras, gains: list[float]) -> None:
        """They follow the added views, in place of the picks."""
        views = self.findings.views[: self.added] + views
        self.findings = Findings(self.subject, views, self.findings.noun)
        self.gains = self.gains[: self.added] + gains

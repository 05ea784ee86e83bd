"""The picks of a scene, as a person adds views of their own."""

from functools import cached_property
from typing import Any

from ..raster.accumulation import hessian
from ..report.findings import Findings, Subject
from ..scene.cameras import Cameras
from ..views.gauge import Gauge
from ..views.selection import choose_views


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
        self.subject, self._scoring, self._screening = subject, scoring, screening
        self._history, self._count = subject.history, count
        self.findings = Findings(subject, subject.candidates[:0], noun="view")
        self.gains: list[float] = []
        self.added = 0

    @cached_property
    def gauge(self) -> Gauge:
        subject = self.subject
        return Gauge(subject.gaussians, subject.candidates, self._history, **self._scoring)

    def pick(self) -> None:
        subject = self.subject
        choice = choose_views(
            subject.gaussians,
            subject.candidates,
            self._history,
            count=self._count,
            screening=self._screening,
            **self._scoring,
        )
        views = self.findings.views[: self.added] + subject.candidates[choice.indices]
        self.findings = Findings(subject, views, self.findings.noun)
        self.gains = self.gains[: self.added] + choice.gains

    def gain(self, camera: Cameras) -> tuple[float, float]:
        """Given the seen and the added views; and the share of it that is new space."""
        scorer = self.gauge.branch(camera)
        (gain,) = scorer.gains([0]).tolist()
        return gain, (scorer.criterion.new_space or [0.0])[0]

    def add(self, camera: Cameras) -> None:
        """Counts it as seen. Call `pick` next."""
        subject, history = self.subject, self._history
        self.gains = [*self.gains[: self.added], self.gain(camera)[0]]
        self._history = history + hessian(
            subject.gaussians,
            camera,
            structure=history.structure,
            parameters=history.parameters,
            settings=history.settings,
            depth_weight=history.depth_weight,
            max_memory=subject.max_memory,
        )
        del self.gauge
        named = camera.replace(names=[f"added_{self.added + 1}"])
        self.findings = Findings(subject, self.findings.views[: self.added] + named, "view")
        self.added += 1

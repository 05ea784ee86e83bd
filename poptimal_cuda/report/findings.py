"""All that is said of some views. Each part is worked out when it is first asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from ..errors import Advice, ErrorModel
from ..raster.hessians import Hessian
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.spacing import pose_features, representatives
from ..views.directions import Direction, directions_to
from .sight import Sight

_TARGETS = 24  # candidates, whose mean PSNR is the scene's


@dataclass
class Subject:
    """A model with its photographs, and where more could be taken."""

    gaussians: Gaussians
    history: Hessian
    seen: Cameras
    candidates: Cameras
    up: Tensor
    metres: float | None = None  # in one of the model's units
    photographs: Sequence[Tensor | None] | None = None  # of `seen`
    max_memory: int | None = None

    @cached_property
    def errors(self) -> ErrorModel:
        return ErrorModel(
            self.gaussians, self.history, images=self.photographs, max_memory=self.max_memory
        )

    @cached_property
    def sight(self) -> Sight:
        return Sight(self.gaussians, self.seen, self.candidates)

    @cached_property
    def targets(self) -> list[int]:
        """The candidates that stand for all."""
        return sorted(representatives(pose_features(self.candidates, self.sight.depth), _TARGETS))


@dataclass
class Findings:
    subject: Subject
    views: Cameras  # to be taken, in this order
    noun: str = "pick"

    @cached_property
    def ways(self) -> list[Direction | None]:
        """From a seen camera. With none, from an earlier view, and the first has no way."""
        subject = self.subject
        seen = subject.seen if len(subject.seen) else None
        ways = directions_to(subject.gaussians, self.views, seen, up=subject.up)
        return [*[None] * (len(self.views) - len(ways)), *ways]

    @cached_property
    def advice(self) -> Advice | None:
        """None with no seen cameras, for a model's error depends on where they were."""
        subject = self.subject
        if not len(subject.seen):
            return None
        advice = subject.errors.advise(self.views, subject.candidates[subject.targets])
        regions = [r._replace(view=subject.targets[r.view]) for r in advice.regions]
        return advice._replace(regions=regions)

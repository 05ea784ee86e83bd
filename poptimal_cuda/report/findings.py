"""All that is said of some views. Each part is worked out when it is first asked for."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from torch import Tensor

from ..errors import Advice, ErrorModel
from ..raster.accumulation import hessian
from ..raster.hessians import Hessian
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.spacing import pose_features, representatives
from ..views.directions import Direction, directions_to
from .sight import Sight

TARGETS = 24  # candidates, whose mean PSNR is the scene's
SIDE = 480  # pixels, along a picture's longer side


def picture_sized(cameras: Cameras) -> Cameras:
    """Never larger than their own size, at which the model was trained."""
    sizes = cameras.sizes
    return cameras.resized(sizes * (SIDE / sizes.max(1, keepdims=True)).clip(max=1))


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
    target_count: int = TARGETS

    @cached_property
    def errors(self) -> ErrorModel:
        """With no seen cameras, as if the targets had been photographed.

        Taking all as unseen would give a good scan the error of a guess everywhere.
        """
        history, memory = self.history, self.max_memory
        if not len(self.seen):
            history = hessian(
                self.gaussians,
                picture_sized(self.candidates[self.targets]),
                parameters=["means", "sh_dc"],
                settings=history.settings,
                max_memory=memory,
            )
        return ErrorModel(self.gaussians, history, images=self.photographs, max_memory=memory)

    @cached_property
    def gaussian_errors(self) -> Tensor:
        """[N] on the CPU."""
        views = picture_sized(self.candidates[self.targets]) if len(self.seen) else None
        return self.errors.per_gaussian(views).cpu()

    @cached_property
    def sight(self) -> Sight:
        return Sight(self.gaussians, self.seen, self.candidates)

    @cached_property
    def targets(self) -> list[int]:
        """The candidates that stand for all."""
        poses = pose_features(self.candidates, self.sight.depth)
        return sorted(representatives(poses, self.target_count))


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

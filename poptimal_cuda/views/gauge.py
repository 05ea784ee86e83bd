"""The gains of any cameras, by a criterion that has been prepared once."""

from typing import Any

from torch import Tensor

from ..criteria import DEFAULT
from ..criteria.custom import CriterionLike
from ..engine.ranks import Ranks
from ..raster.hessians import Hessian
from ..raster.pipelines import pipeline_for
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..util.checks import check_type
from ..util.progress import Progress
from .greedy import as_count
from .scorer import Scorer, start_scorer
from .selection import Choice, choose_by


class _Branch(Scorer):
    """It shares its history and its factor until it adds a camera."""

    def add(self, index: int) -> None:
        if not self.owns_history:
            self.is_factorized = False  # a new factor is made, and the shared one is not written
        super().add(index)


class Gauge:
    """A camera's gain is what `score_views` would give it, were its targets those of `pool`.

    `options` are those of `score_views`, but for `pixel_weights`, `costs` and `group`.

    >>> gauge = Gauge(gaussians, candidates, seen)
    >>> gauge.gains(any_cameras)
    """

    def __init__(
        self,
        gaussians: Gaussians,
        pool: Cameras,
        seen: Hessian,
        *,
        criterion: CriterionLike = DEFAULT,
        **options: Any,
    ) -> None:
        self._gaussians, self._seen, self._memory = gaussians, seen, options.get("max_memory")
        self._pool, ranks = pool, Ranks(None)
        self._scorer = start_scorer(gaussians, pool, seen, criterion, ranks, **options)
        self._scorer.criterion.prepare(ranks)

    def branch(self, cameras: Cameras) -> Scorer:
        """A scorer of `cameras`, whose `add` does not reach this gauge."""
        check_type("cameras", cameras, Cameras)
        seen = self._seen
        pipeline = pipeline_for(
            self._gaussians, cameras, seen.settings, self._memory, None, seen.depth_weight
        )
        self._scorer.catch_up()
        criterion = self._scorer.criterion.with_candidates(pipeline, cameras)
        branch = _Branch(criterion, None, owns_history=False)
        branch.is_factorized = True
        return branch

    def gains(self, cameras: Cameras) -> Tensor:
        """[C] in float64, each by itself."""
        return self.branch(cameras).gains(range(len(cameras)))

    def add(self, camera: Cameras) -> None:
        """From now on it counts as picked."""
        scorer = self.branch(camera)
        scorer.add(0)
        self._scorer = scorer

    def choose(self, count: int, *, screening: bool, progress: Progress | None = None) -> Choice:
        """The next picks from the pool. They are not added to this gauge."""
        scorer, size = self.branch(self._pool), len(self._pool)
        scorer.progress, count = progress, as_count(count, size)
        return choose_by(
            scorer, count, [1.0] * size, Ranks(None), {}, screening=screening, is_prepared=True
        )

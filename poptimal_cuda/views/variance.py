"""How uncertain each pixel of a view is."""

from typing import cast

from torch import Tensor

from ..criteria.fisherrf_score import FisherRFScore
from ..engine.ranks import Ranks
from ..raster.hessians import Hessian
from ..raster.rendering import new_images
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings
from ..util.checks import check_range
from .scorer import start_scorer


def render_variance(
    gaussians: Gaussians,
    cameras: Cameras,
    seen: Hessian,
    *,
    regularization: float | None = None,
    settings: RenderSettings | None = None,
    max_memory: int | None = None,
) -> Tensor:
    """J Sigma J^T for each pixel, summed over its color channels: [C, H, W] in float32.

    It is in units of the variance of one pixel's noise, and spans many decades: view its logarithm.
    The cameras must be of one size. The arguments are those of `score_views`.

    >>> render_variance(gaussians, cameras[7], seen).log10()
    """
    # FisherRF's score is this image's sum, so it reads the same factor of the history.
    scorer = start_scorer(
        gaussians,
        cameras,
        seen,
        FisherRFScore.name,
        Ranks(None),
        regularization=regularization,
        settings=settings,
        max_memory=max_memory,
    )
    score = cast(FisherRFScore, scorer.criterion)
    pipeline = score.pipeline
    images = new_images(cameras, pipeline.device)
    if not len(gaussians) or not len(cameras):
        return images.zero_()
    score.factorize()
    for step in pipeline.steps("projected"):
        step.engine.variance(
            step.batch,
            step.sums,
            score.columns,
            seen.structure,
            score.factor,
            images,
            step.workspace,
        )
    check_range("the variance", images, 0, 3e38, "not overflow float32 (raise regularization)")
    return images

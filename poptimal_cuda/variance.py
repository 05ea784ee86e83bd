"""How uncertain each pixel of a view is."""

from typing import cast

from torch import Tensor

from ._checks import check_range
from ._gains import LinearGain
from .cameras import Cameras
from .criteria import DEFAULT_REGULARIZATION, FISHERRF
from .gaussians import Gaussians
from .hessians import Hessian
from .rendering import new_images
from .scoring import start_gain
from .settings import RenderSettings


def render_variance(
    gaussians: Gaussians,
    cameras: Cameras,
    seen: Hessian,
    *,
    regularization: float | None = DEFAULT_REGULARIZATION,
    settings: RenderSettings | None = None,
    max_memory: int | None = None,
) -> Tensor:
    """J Sigma J^T for each pixel, summed over its colour channels: [C, H, W] in float32.

    It is in units of the variance of one pixel's noise, and spans many decades: view its logarithm.
    The cameras must be of one size. The arguments are those of `score_views`.

    >>> render_variance(gaussians, cameras[7], seen).log10()
    """
    # FisherRF's score is this image's sum, so it reads the same factor of the history.
    gain = cast(
        LinearGain,
        start_gain(
            gaussians, cameras, seen, FISHERRF, regularization, None, None, settings, max_memory
        ),
    )
    pipeline = gain.pipeline
    images = new_images(cameras, pipeline.device)
    if not len(gaussians) or not len(cameras):
        return images.zero_()
    gain.refresh()
    for step in pipeline.steps("spread"):
        step.engine.variance(
            step.batch, step.sums, gain.columns, seen.structure, gain.prior, images, step.workspace
        )
    check_range("the variance", images, 0, 3e38, "not overflow float32 (raise regularization)")
    return images

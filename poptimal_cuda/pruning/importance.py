"""What each Gaussian is worth to a set of views."""

import math

from torch import Tensor

from ..engine.backend import RasterSettings
from ..raster.accumulation import start_hessian
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings
from ..util.checks import check_type
from ..util.progress import Progress, check_progress

_MOST_LOGIT = 14.0  # its opacity is 1 to within float32's rounding, and still has a derivative


def importance(
    gaussians: Gaussians,
    cameras: Cameras,
    *,
    settings: RenderSettings | None = None,
    pixel_weights: Tensor | None = None,
    max_memory: int | None = None,
    progress: Progress | None = None,
) -> Tensor:
    """[N]: the squared error, over all pixels and channels, of removing each Gaussian alone.

    A pixel is affine in each alpha, so this is the Hessian's entry for the opacity times the
    opacity squared, and costs one pass. It is exact but for alphas at their cap, which count as if
    they had none, and for pixels that stop early. The other arguments are those of `hessian`.

    >>> gaussians[importance(gaussians, cameras).topk(1000).indices]
    """
    check_type("gaussians", gaussians, Gaussians)
    check_progress(progress)
    logits = gaussians.logit_opacities.detach().float().clamp(max=_MOST_LOGIT)
    pipeline, result = start_hessian(
        gaussians.replace(logit_opacities=logits),
        cameras,
        "diagonal",
        ["logit_opacities"],
        settings,
        pixel_weights,
        0.0,
        max_memory,
    )
    pipeline.raster = through_the_cap(pipeline.raster)
    result.information.add_views(pipeline, range(len(cameras)), progress)
    return result.information.values[:, 0] / (-logits).sigmoid().square()


def through_the_cap(raster: RasterSettings) -> RasterSettings:
    """A capped alpha has no derivative, but a Gaussian that is opaque there is missed the most."""
    return raster._replace(flat_alpha=math.inf)

"""Sums the Hessian of a set of views."""

from collections.abc import Iterable
from typing import Any

from torch import Tensor

from ..engine.information import Information
from ..engine.pipeline import Pipeline
from ..engine.ranks import Ranks
from ..engine.structures import make_structure
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings, resolve_settings
from ..util.checks import check_type
from ..util.progress import Progress, check_progress
from .fingerprint import Fingerprint
from .hessians import Hessian
from .pipelines import pipeline_for


def start_hessian(
    gaussians: Gaussians,
    cameras: Cameras,
    structure: str,
    parameters: str | Iterable[str] | None,
    settings: RenderSettings | None,
    pixel_weights: Tensor | None,
    depth_weight: float,
    max_memory: int | None,
) -> tuple[Pipeline, Hessian]:
    """Checks the arguments of `hessian`, and gives the cameras' pipeline and a Hessian of zeros."""
    check_type("gaussians", gaussians, Gaussians)
    settings = resolve_settings(settings, gaussians.settings)
    kind = make_structure(structure, parameters, gaussians.sh_degree, depth_weight)
    pipeline = pipeline_for(
        gaussians, cameras, settings, max_memory, pixel_weights, kind.depth_weight
    )
    zeros = Information.zeros(kind, len(gaussians), pipeline.device)
    return pipeline, Hessian(zeros, settings, Fingerprint.of(gaussians), cameras.copy())


def hessian(
    gaussians: Gaussians,
    cameras: Cameras,
    *,
    structure: str = "diagonal",
    parameters: str | Iterable[str] | None = None,
    settings: RenderSettings | None = None,
    pixel_weights: Tensor | None = None,
    depth_weight: float = 0.0,
    max_memory: int | None = None,
    progress: Progress | None = None,
    group: Any = None,
) -> Hessian:
    """H = J^T J, where J has a row for each pixel and channel of each camera. It needs no images.

    Args:
        gaussians: The scene, whose device picks the back end.
        cameras: The views to sum over. For none the result is zero.
        structure: What to keep of each Gaussian's D x D block: "diagonal", "block2" (2 x 2 blocks
            over consecutive parameters) or "block". Terms between Gaussians are dropped.
        parameters: Names out of means, log_scales, quats, logit_opacities, sh_dc and sh_rest. The
            default is all. They are always taken in that order.
        settings: By default the Gaussians' own, or else `RenderSettings()`.
        pixel_weights: [C, H, W], or [H, W] for all cameras: a mask, or a factor for each pixel.
        depth_weight: For RGB-D. Each pixel gets a row for its depth, whose square is times this.
        max_memory: Bytes of scratch. By default 512 MB on a CPU and half of what is free on a GPU.
        progress: Called as progress(done, total) after each batch of views.
        group: A torch.distributed process group, whose ranks all make this same call. They share
            the cameras out, and each gets the whole result.

    >>> hessian(gaussians, cameras[:4], parameters=["means"]).diagonal()  # [N, 3]
    """
    ranks = Ranks(group)
    with ranks.together():
        check_progress(progress)
        pipeline, result = start_hessian(
            gaussians,
            cameras,
            structure,
            parameters,
            settings,
            pixel_weights,
            depth_weight,
            max_memory,
        )
        ranks.describe(pipeline, result.structure, result.parameters)
        result.information.add_views(pipeline, ranks.share(len(cameras)), progress)
    result.information.values = ranks.sum(result.information.values)
    return result

"""From derivatives by pixels to derivatives by the scene: the backward pass of a render."""

import math
from collections.abc import Iterator
from functools import cache

from torch import Tensor

from .backend import GEOMETRY, Centers, Pixels
from .parameters import Parameters
from .pipeline import Pipeline
from .steps import Step
from .structures import Diagonal

_GEOMETRY_SIZES = [run.stop - run.start for run in GEOMETRY.values()]


@cache
def _all_parameters(coefficients: int) -> Diagonal:
    return Diagonal(Parameters.parse(None, math.isqrt(coefficients) - 1))


def derivatives(
    pipeline: Pipeline,
    upstream: Pixels,
    squared: bool,
    centers: Centers | None,
    by_frames: Tensor | None = None,
) -> tuple[Tensor, ...]:
    """By the scene's five tensors, with the opacities' as [N, 1]. `centers` must start as zeros.

    With `squared`, each pixel's share is squared before the sum, as FisherRF does. `by_frames` is
    filled as `frame_derivatives` fills it.
    """
    count, coefficients, _ = pipeline.scene.sh.shape
    structure = _all_parameters(coefficients)
    values, columns = structure.zeros(count, pipeline.device), structure.parameters.columns
    for step in _moments(pipeline, upstream, "squared" if squared else "gradient", by_frames):
        step.add_to(values, columns, "diagonal" if squared else "gradient", 0, centers)
    *geometry, sh = values.split_with_sizes([*_GEOMETRY_SIZES, 3 * coefficients], 1)
    return *geometry, sh.view(count, coefficients, 3)


def frame_derivatives(pipeline: Pipeline, upstream: Pixels, by_frames: Tensor) -> None:
    """Fills [C, 4, 4] in float64: the derivative by M, for viewmat <- (I + M) viewmat."""
    for _ in _moments(pipeline, upstream, "gradient", by_frames):
        pass


def _moments(
    pipeline: Pipeline, upstream: Pixels, layout: str, by_frames: Tensor | None
) -> Iterator[Step]:
    pipeline.pixels = Pixels(*[image if image is None else image.float() for image in upstream])
    for step in pipeline.moments(layout):
        if by_frames is not None:
            step.engine.pose_gradient(step.batch, step.sums, by_frames.flatten(1), step.workspace)
        yield step
    pipeline.pixels = Pixels()

"""From derivatives by pixels to derivatives by the scene: the backward pass of a render."""

import math
from functools import cache

from torch import Tensor

from .backend import GEOMETRY, Centers, Pixels
from .parameters import Parameters
from .pipeline import Pipeline
from .structures import Diagonal

_GEOMETRY_SIZES = [run.stop - run.start for run in GEOMETRY.values()]


@cache
def _all_parameters(coefficients: int) -> Diagonal:
    return Diagonal(Parameters.parse(None, math.isqrt(coefficients) - 1))


def backward_pass(
    pipeline: Pipeline, upstream: Pixels, *, squared: bool, centers: bool
) -> tuple[list[Tensor], Tensor | None]:
    """For each of the scene's five tensors, and if asked for the splats' centers as [C, N, 2]."""
    shape = (len(pipeline.sizes), pipeline.count, 2)
    on_screen = pipeline.table.new_zeros(shape) if centers else None
    wanted = None if on_screen is None else Centers(on_screen, (1, 1))
    means, scales, quats, opacities, sh = derivatives(pipeline, upstream, squared, wanted)
    return [means, scales, quats, opacities[:, 0], sh], on_screen


def derivatives(
    pipeline: Pipeline, upstream: Pixels, squared: bool, centers: Centers | None
) -> tuple[Tensor, ...]:
    """The same five, with the opacities' as [N, 1]. `centers` must start as zeros.

    With `squared`, each pixel's share is squared before the sum, as FisherRF does.
    """
    count, coefficients, _ = pipeline.scene.sh.shape
    structure = _all_parameters(coefficients)
    values, columns = structure.zeros(count, pipeline.device), structure.parameters.columns
    pipeline.pixels = Pixels(*[image if image is None else image.float() for image in upstream])
    for step in pipeline.moments("squared" if squared else "gradient"):
        step.add_to(values, columns, "diagonal" if squared else "gradient", 0, centers)
    pipeline.pixels = Pixels()
    *geometry, sh = values.split_with_sizes([*_GEOMETRY_SIZES, 3 * coefficients], 1)
    return *geometry, sh.view(count, coefficients, 3)

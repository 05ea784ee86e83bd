"""From derivatives by pixels to derivatives by the scene: the backward pass of a render."""

import math

import torch
from torch import Tensor

from .backend import Pixels
from .parameters import Parameters
from .pipeline import Pipeline
from .structures import Diagonal


def backward_pass(
    pipeline: Pipeline, upstream: Pixels, *, squared: bool, centers: bool
) -> tuple[list[Tensor], Tensor | None]:
    """For each of the scene's five tensors, and if asked for the splats' centers as [C, N, 2].

    With `squared`, each pixel's share is squared before the sum, as FisherRF does.
    """
    count, coefficients = pipeline.count, pipeline.scene.sh.shape[1]
    parameters = Parameters.parse(None, math.isqrt(coefficients) - 1)
    values = Diagonal(parameters).zeros(count, pipeline.device)
    on_screen = values.new_zeros(len(pipeline.table), count, 2) if centers else None
    pipeline.pixels = Pixels(
        *(None if image is None else image.detach().to(torch.float32) for image in upstream)
    )
    for step in pipeline.moments("squared" if squared else "gradient"):
        step.add_to(values, parameters.columns, "diagonal" if squared else "gradient", 0, on_screen)
    pipeline.pixels = Pixels()
    sh = values[:, 11:].view(count, coefficients, 3)
    return [values[:, :3], values[:, 3:6], values[:, 6:10], values[:, 10], sh], on_screen

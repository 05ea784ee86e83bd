"""Images of a scene, which autograd can differentiate."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..engine.backend import Images, Pixels
from ..engine.backward import backward_pass
from ..engine.memory import allocate
from ..engine.pipeline import Pipeline
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings, resolve_settings
from ..util.checks import as_floats, check_type
from .pipelines import pipeline_for


class Rendering(NamedTuple):
    """Float32 images on the Gaussians' device."""

    color: Tensor
    """[C, H, W, 3], over the background. It is not clipped to 1."""
    depth: Tensor
    """[C, H, W]: the sum of camera z times alpha T. Divide by `alpha` for a mean depth."""
    alpha: Tensor
    """[C, H, W]."""


def render(
    gaussians: Gaussians,
    cameras: Cameras,
    *,
    settings: RenderSettings | None = None,
    screen_points: Tensor | None = None,
    max_memory: int | None = None,
) -> Rendering:
    """Renders cameras of one size. All three images are differentiable in the Gaussians.

    Args:
        screen_points: For densification: a [C, N, 2] tensor that requires grad. Its values are not
            read. It receives the gradient by each splat's center on the screen, in pixels.

    The other arguments are those of `hessian`.

    >>> loss = (render(gaussians, cameras[0]).color[0] - photo).abs().mean()
    >>> loss.backward()
    """
    check_type("gaussians", gaussians, Gaussians)
    settings = resolve_settings(settings, gaussians.settings)
    pipeline = pipeline_for(gaussians, cameras, settings, max_memory)
    if screen_points is not None:
        # Moved under autograd, which then takes the gradient back to the caller's device.
        points = as_floats("screen_points", screen_points, len(cameras), len(gaussians), 2)
        screen_points = points.to(pipeline.device)
    return Rendering(*_render(pipeline, cameras, screen_points, *gaussians.tensors()))


def new_images(cameras: Cameras, device: torch.device, *channels: int) -> Tensor:
    """Empty, [C, H, W, *channels]."""
    shape = (len(cameras), *cameras.shared_size("to be rendered into one tensor"), *channels)
    what = f"rendering {len(cameras):,} images"
    return allocate(what, shape, torch.float32, device, "render fewer at a time")


class _Render(torch.autograd.Function):
    """Nothing is kept for a pixel: the backward pass finds the transmittances again."""

    @staticmethod
    def forward(
        ctx: Any,
        pipeline: Pipeline,
        cameras: Cameras,
        screen_points: Tensor | None,
        *tensors: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        color, depth, alpha = (new_images(cameras, pipeline.device, *c) for c in ((3,), (), ()))
        pipeline.render(Images(color, depth, alpha))
        ctx.pipeline = pipeline
        ctx.save_for_backward(*tensors)
        ctx.set_materialize_grads(False)
        return color, depth, alpha

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, color: Tensor | None, depth: Tensor | None, alpha: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # raises if one has been changed in place since
        upstream = Pixels(None, color, depth, alpha)
        gradients, centers = backward_pass(
            ctx.pipeline, upstream, squared=False, centers=ctx.needs_input_grad[2]
        )
        return None, None, centers, *gradients


_render: Callable[..., tuple[Tensor, Tensor, Tensor]] = _Render.apply

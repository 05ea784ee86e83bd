"""Images of a scene, which autograd can differentiate."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..engine.backend import Centers, Images, Pixels
from ..engine.backward import derivatives, frame_derivatives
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
    """Renders cameras of one size.

    All three images are differentiable in the Gaussians, and in the cameras' `viewmats` and `Ks`.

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
    inputs = screen_points, cameras.viewmats, cameras.Ks, *gaussians.tensors()
    return Rendering(*_render(pipeline, cameras, *inputs))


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
        viewmats: Tensor,
        Ks: Tensor,
        *tensors: Tensor,
    ) -> tuple[Tensor, Tensor, Tensor]:
        color, depth, alpha = (new_images(cameras, pipeline.device, *c) for c in ((3,), (), ()))
        pipeline.render(Images(color, depth, alpha))
        ctx.pipeline = pipeline
        ctx.save_for_backward(*tensors)
        if any(ctx.needs_input_grad[3:5]):  # copies, as the pipeline's own are
            ctx.matrices = viewmats.clone(), Ks.clone()
        ctx.set_materialize_grads(False)
        return color, depth, alpha

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, color: Tensor | None, depth: Tensor | None, alpha: Tensor | None
    ) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # raises if one has been changed in place since
        upstream = Pixels(None, color, depth, alpha)
        pipeline, (_, _, *wanted) = ctx.pipeline, ctx.needs_input_grad
        count, table = len(pipeline.sizes), pipeline.table
        on_screen = table.new_zeros(count, pipeline.count, 2) if wanted[0] else None
        by_frames = table.new_empty(count, 4, 4, dtype=torch.float64) if any(wanted[1:3]) else None
        by_scene: Sequence[Tensor | None] = [None] * 5
        if by_frames is not None and on_screen is None and not any(wanted[3:]):
            frame_derivatives(pipeline, upstream, by_frames)
        else:
            centers = None if on_screen is None else Centers(on_screen, (1, 1))
            *shape, opacities, sh = derivatives(pipeline, upstream, False, centers, by_frames)
            by_scene = [*shape, opacities[:, 0], sh]
        by_cameras = (None, None) if by_frames is None else _by_matrices(by_frames, *ctx.matrices)
        return None, None, on_screen, *by_cameras, *by_scene


def _by_matrices(by_frames: Tensor, viewmats: Tensor, Ks: Tensor) -> tuple[Tensor, Tensor]:
    """A change of either matrix is a change of the camera's frame: dV V^-1, or K^-1 dK."""
    poses = viewmats.to(by_frames)
    by_viewmats = by_frames @ torch.linalg.inv_ex(poses).inverse.mT
    by_Ks = torch.zeros_like(by_frames[:, :3, :3])
    for axis in range(2):
        entries = (slice(None), axis, slice(axis, 3, 2 - axis))  # the focal length and the center
        by_Ks[entries] = by_frames[entries] / Ks[:, axis, axis, None].to(by_frames)
    return by_viewmats.to(viewmats), by_Ks.to(Ks)


_render: Callable[..., tuple[Tensor, Tensor, Tensor]] = _Render.apply

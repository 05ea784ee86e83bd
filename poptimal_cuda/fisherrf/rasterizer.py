"""The rasteriser interfaces of FisherRF and its forks.

Their backward pass does not give a gradient. With G the incoming gradient and theta an input, it is

    K(theta) = sum over pixels of (sum over outputs c of G_c d pixel_c / d theta)^2
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.autograd.function import once_differentiable
from torch.nn.functional import pad

from ..engine.backend import Centers, Images, Pixels
from ..engine.backward import derivatives
from ..engine.memory import check_fits
from ..engine.pipeline import Pipeline
from ..util.checks import as_floats, as_integer
from .inputs import activated_scene, as_matrix, inria_rules, read_view

_SPLATAM_FAR = 15.0  # its depth where a pixel never becomes half opaque


class GaussianRasterizationSettings(NamedTuple):
    """Any object with these attributes will do. Both matrices are transposed."""

    image_height: int
    image_width: int
    tanfovx: float
    tanfovy: float
    bg: Tensor
    scale_modifier: float
    viewmatrix: Tensor
    projmatrix: Tensor
    sh_degree: int
    campos: Tensor  # not read: the camera's center comes from viewmatrix
    prefiltered: bool
    debug: bool = False


class _Variant(NamedTuple):
    near: float
    squared: bool
    depth_has_gradient: bool
    has_counter: bool = False
    depth_is_median: bool = False


class GaussianRasterizer(torch.nn.Module):
    """FisherRF's. It returns color [3, H, W], depth [H, W], radii and pixel_gaussian_counter."""

    _variant = _Variant(near=0.2, squared=True, depth_has_gradient=False, has_counter=True)

    def __init__(self, raster_settings: GaussianRasterizationSettings) -> None:
        super().__init__()
        self.raster_settings = raster_settings

    def markVisible(self, positions: Tensor) -> Tensor:
        """[N]: whether each point lies beyond the near plane."""
        points = as_floats("positions", positions, "N", 3).detach()
        column = as_matrix("viewmatrix", self.raster_settings.viewmatrix).to(points)[:, 2]
        return (points * column[:3]).sum(1) + column[3] > self._variant.near

    def forward(
        self,
        means3D: Tensor,
        means2D: Tensor | None,
        opacities: Tensor,
        shs: Tensor | None = None,
        colors_precomp: Tensor | None = None,
        scales: Tensor | None = None,
        rotations: Tensor | None = None,
        cov3D_precomp: Tensor | None = None,
    ) -> tuple[Tensor, ...]:
        if (shs is None) == (colors_precomp is None):
            raise ValueError("exactly one of shs and colors_precomp must be given")
        if [scales is None, rotations is None] != [cov3D_precomp is not None] * 2:
            raise ValueError("either scales and rotations or cov3D_precomp must be given")
        inputs = (
            means3D,
            means2D,
            opacities,
            shs,
            colors_precomp,
            scales,
            rotations,
            cov3D_precomp,
        )
        return _rasterize(self.raster_settings, self._variant, *inputs)


class DepthRasterizer(GaussianRasterizer):
    """That of FisherRF-ns and Next Best Sense. A call returns color, depth and radii.

    Depth has a derivative through alpha, but none through the Gaussians' own depths.
    """

    _variant = _Variant(near=0.2, squared=True, depth_has_gradient=True)


class SplaTAMRasterizer(GaussianRasterizer):
    """That of SplaTAM and FisherRF's active mapping. It returns color, radii and depth [1, H, W].

    With `backward_power` 1 the backward pass gives the true gradient, and with 2 it gives K.
    """

    def __init__(
        self, raster_settings: GaussianRasterizationSettings, backward_power: int = 1
    ) -> None:
        super().__init__(raster_settings)
        self.backward_power = as_integer("backward_power", backward_power, 1, 2)
        self._variant = _Variant(
            near=0.001,
            squared=self.backward_power == 2,
            depth_has_gradient=False,
            depth_is_median=True,
        )

    def forward(self, *arguments: Any, **named: Any) -> tuple[Tensor, ...]:
        color, median, radii = super().forward(*arguments, **named)
        return color, radii, median.masked_fill(median < 0, _SPLATAM_FAR)[None]


class _Rasterize(torch.autograd.Function):
    # FisherRF's loop makes one call for each view, so on a GPU this Python sets its pace.

    @staticmethod
    def forward(ctx: Any, settings: Any, variant: _Variant, *inputs: Any) -> tuple[Tensor, ...]:
        means, means2D, opacities, shs, colors, scales, rotations, covariances = inputs
        camera, background, degree, modifier = read_view(settings)
        scene = activated_scene(
            means, opacities, shs, colors, scales, rotations, covariances, degree, modifier
        )
        rules = inria_rules(background, variant.near, lists=variant.has_counter)
        pipeline = Pipeline(scene, camera.packed(scene.origin), rules, None)
        pipeline.expects_backward = True in ctx.needs_input_grad
        count, device, (width, height) = pipeline.count, pipeline.device, camera.size
        if means2D is not None and as_floats("means2D", means2D, count, "3").shape[1] < 2:
            raise ValueError(f"means2D must have shape [N, 3], got {list(means2D.shape)}")

        check_fits("the image", 20 * width * height, device, "lower the resolution")
        color = torch.empty(3, height, width, dtype=torch.float32, device=device)
        depth, radii = color.new_empty(height, width), color.new_zeros(count, dtype=torch.int32)
        counters = [radii.new_empty(height, width)] if variant.has_counter else []
        pipeline.render(
            Images(
                color=color[None].permute(0, 2, 3, 1),
                depth=None if variant.depth_is_median else depth[None],
                median=depth[None] if variant.depth_is_median else None,
                counter=counters[0][None] if counters else None,
                radii=radii[None],
            )
        )
        ctx.pipeline, ctx.variant = pipeline, variant
        ctx.save_for_backward(*inputs)
        ctx.set_materialize_grads(False)
        if variant.depth_is_median:
            ctx.mark_non_differentiable(depth)
        return color, depth, radii, *counters

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, color: Tensor | None, depth: Tensor | None, *_: None
    ) -> tuple[Tensor | None, ...]:
        # Reading them raises if one has been changed in place since.
        _, means2D, opacities, shs, _, _, _, covariances = ctx.saved_tensors
        pipeline, variant = ctx.pipeline, ctx.variant
        upstream = Pixels(
            color=None if color is None else color[None].permute(0, 2, 3, 1),
            depth=depth[None] if depth is not None and variant.depth_has_gradient else None,
        )
        centers = None
        if ctx.needs_input_grad[3]:  # in normalized device coordinates
            (width, height), power = pipeline.sizes[0], 2 if variant.squared else 1
            scale = (width / 2) ** power, (height / 2) ** power
            centers = Centers(pipeline.table.new_zeros((1, *means2D.shape)), scale)
        by_means, by_scales, by_rotations, by_opacities, by_sh = derivatives(
            pipeline, upstream, variant.squared, centers
        )
        if opacities.ndim == 1:
            by_opacities = by_opacities[:, 0]
        if shs is not None and (unused := shs.shape[1] - by_sh.shape[1]):
            by_sh = pad(by_sh, (0, 0, 0, unused))  # above the active degree
        by_color = (by_sh, None) if shs is not None else (None, by_sh[:, 0])
        by_shape: tuple[Tensor | None, ...] = (by_scales, by_rotations, None)
        if covariances is not None:
            by_shape = (None, None, torch.cat([by_scales, by_rotations[:, :3]], dim=1))
        return (
            None,
            None,
            by_means,
            centers and centers.values[0],
            by_opacities,
            *by_color,
            *by_shape,
        )


_rasterize: Callable[..., tuple[Tensor, ...]] = _Rasterize.apply

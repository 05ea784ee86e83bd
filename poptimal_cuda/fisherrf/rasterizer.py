"""The rasteriser interfaces of FisherRF and its forks.

Their backward pass does not give a gradient. With G the incoming gradient and theta an input, it is

    K(theta) = sum over pixels of (sum over outputs c of G_c d pixel_c / d theta)^2
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.autograd.function import once_differentiable

from ..engine.backend import Images, Pixels, RasterSettings
from ..engine.backward import backward_pass
from ..engine.inputs import PreparedScene, prepare_scene
from ..engine.memory import allocate
from ..engine.pipeline import Pipeline
from ..scene.cameras import from_inria_matrices
from ..scene.settings import RenderSettings
from ..util.checks import as_floats, as_integer, as_number, fields_of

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


def inria_rules(background: Tensor, near: float = 0.2) -> RasterSettings:
    """Any finite background goes here, as callers paint values other than RGB."""
    red, green, blue = (
        as_number("bg", x, -1e30, 1e30) for x in as_floats("bg", background, 3).tolist()
    )
    return RenderSettings.inria(near=near).raster()._replace(background=(red, green, blue))


class GaussianRasterizer(torch.nn.Module):
    """FisherRF's. It returns color [3, H, W], depth [H, W], radii and pixel_gaussian_counter."""

    _variant = _Variant(near=0.2, squared=True, depth_has_gradient=False)

    def __init__(self, raster_settings: GaussianRasterizationSettings) -> None:
        super().__init__()
        self.raster_settings = raster_settings

    def markVisible(self, positions: Tensor) -> Tensor:
        """[N]: whether each point lies beyond the near plane."""
        points = as_floats("positions", positions, "N", 3).detach()
        column = _matrix("viewmatrix", self.raster_settings.viewmatrix).to(points)[:, 2]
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
        return self._pick(*_rasterize(self.raster_settings, self._variant, *inputs))

    def _pick(
        self, color: Tensor, depth: Tensor, radii: Tensor, counter: Tensor, median: Tensor
    ) -> tuple[Tensor, ...]:
        return color, depth, radii, counter


class DepthRasterizer(GaussianRasterizer):
    """That of FisherRF-ns and Next Best Sense. A call returns color, depth and radii.

    Depth has a derivative through alpha, but none through the Gaussians' own depths.
    """

    _variant = _Variant(near=0.2, squared=True, depth_has_gradient=True)

    def _pick(
        self, color: Tensor, depth: Tensor, radii: Tensor, counter: Tensor, median: Tensor
    ) -> tuple[Tensor, ...]:
        return color, depth, radii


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
            near=0.001, squared=self.backward_power == 2, depth_has_gradient=False
        )

    def _pick(
        self, color: Tensor, depth: Tensor, radii: Tensor, counter: Tensor, median: Tensor
    ) -> tuple[Tensor, ...]:
        return color, radii, median.masked_fill(median < 0, _SPLATAM_FAR)[None]


def _matrix(name: str, matrix: Tensor) -> Tensor:
    return as_floats(name, matrix[0] if getattr(matrix, "shape", ()) == (1, 4, 4) else matrix, 4, 4)


def activated_scene(
    means3D: Tensor,
    opacities: Tensor,
    shs: Tensor | None,
    colors_precomp: Tensor | None,
    scales: Tensor | None,
    rotations: Tensor | None,
    cov3D_precomp: Tensor | None,
    sh_degree: int,
    scale_modifier: float,
) -> PreparedScene:
    count = len(means3D := as_floats("means3D", means3D, "N", 3))
    tensors = {"means3D": means3D}
    if cov3D_precomp is None:
        modifier = as_number("scale_modifier", scale_modifier, 0, 1e9)
        tensors["scales"] = as_floats("scales", scales, count, 3) * modifier
        tensors["rotations"] = as_floats("rotations", rotations, count, 4)
    else:
        covariances = as_floats("cov3D_precomp", cov3D_precomp, count, 6)
        tensors["cov3D_precomp[:, :3]"] = covariances[:, :3]
        tensors["cov3D_precomp[:, 3:]"] = torch.nn.functional.pad(covariances[:, 3:], (0, 1))
    column = [1] * (getattr(opacities, "ndim", 2) != 1)
    tensors["opacities"] = as_floats("opacities", opacities, count, *column).flatten()
    if shs is None:
        tensors["colors_precomp"] = as_floats("colors_precomp", colors_precomp, count, 3)[:, None]
    else:
        active = (as_integer("sh_degree", sh_degree, 0, 3) + 1) ** 2
        if as_floats("shs", shs, count, "K", 3).shape[1] < active:
            raise ValueError(
                f"shs must have {active} coefficients for sh_degree {sh_degree}, got {shs.shape[1]}"
            )
        tensors["shs"] = shs[:, :active]
    for name, tensor in tensors.items():
        if tensor.device != means3D.device:
            raise ValueError(
                f"{name} must be on {means3D.device} as means3D is, got {tensor.device}"
            )
    form = "activated" if cov3D_precomp is None else "covariance"
    return prepare_scene(tensors, form, plain_color=shs is None)


class _Rasterize(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, settings: Any, variant: _Variant, *inputs: Any) -> tuple[Tensor, ...]:
        means3D, means2D, opacities, shs, colors_precomp, scales, rotations, cov3D_precomp = inputs
        names = "image_width image_height tanfovx tanfovy viewmatrix projmatrix"
        names += " bg sh_degree scale_modifier"
        width, height, tan_x, tan_y, view, projection, bg, degree, modifier = fields_of(
            "raster_settings", settings, names
        )
        scene = activated_scene(
            means3D,
            opacities,
            shs,
            colors_precomp,
            scales,
            rotations,
            cov3D_precomp,
            degree,
            modifier,
        )
        if means2D is not None and as_floats("means2D", means2D, len(means3D), "3").shape[1] < 2:
            raise ValueError(f"means2D must have shape [N, 3], got {list(means2D.shape)}")
        view = _matrix("viewmatrix", view)
        matrices = torch.stack([view, _matrix("projmatrix", projection).to(view)])[None]
        tangents = np.array(
            [[as_number("tanfovx", tan_x, 1e-9, 1e9), as_number("tanfovy", tan_y, 1e-9, 1e9)]]
        )
        camera = from_inria_matrices(matrices, tangents, np.array([[int(width), int(height)]]))
        rules = inria_rules(bg, variant.near)
        pipeline = Pipeline(
            scene, camera.packed(scene.origin), rules._replace(inria_lists=True), None
        )

        def image(dtype: torch.dtype, *channels: int) -> Tensor:
            shape = (*channels, int(height), int(width))
            return allocate("the image", shape, dtype, pipeline.device, "lower the resolution")

        color, depth, median = image(torch.float32, 3), image(torch.float32), image(torch.float32)
        counter = image(torch.int32)
        radii = counter.new_zeros(pipeline.count)
        pipeline.render(
            Images(
                color.permute(1, 2, 0)[None],
                depth[None],
                None,
                median[None],
                counter[None],
                radii[None],
            )
        )

        pipeline.raster = rules  # the backward pass need not list what no pixel blends
        ctx.pipeline, ctx.variant = pipeline, variant
        ctx.shapes = [None if tensor is None else tensor.shape for tensor in inputs]
        ctx.save_for_backward(means3D, opacities, shs, colors_precomp, rotations)
        ctx.mark_non_differentiable(radii, counter, median)
        ctx.set_materialize_grads(False)
        return color, depth, radii, counter, median

    @staticmethod
    @once_differentiable
    def backward(
        ctx: Any, color: Tensor | None, depth: Tensor | None, *_: None
    ) -> tuple[Tensor | None, ...]:
        _ = ctx.saved_tensors  # raises if one has been changed in place since
        pipeline, variant = ctx.pipeline, ctx.variant
        upstream = Pixels(
            color=None if color is None else color.permute(1, 2, 0)[None],
            depth=depth[None] if depth is not None and variant.depth_has_gradient else None,
        )
        (means, scales, rotations, opacities, sh), centers = backward_pass(
            pipeline, upstream, squared=variant.squared, centers=ctx.needs_input_grad[3]
        )
        if centers is not None:  # from pixels to normalised device coordinates
            halves = centers.new_tensor(pipeline.sizes[0]) / 2
            centers = centers[0] * (halves**2 if variant.squared else halves)
        covariances = (
            None if ctx.shapes[7] is None else torch.cat([scales, rotations[:, :3]], dim=1)
        )
        results = (means, centers, opacities[:, None], sh, sh[:, 0], scales, rotations, covariances)
        return None, None, *map(_fit, results, ctx.shapes)


_rasterize: Callable[..., tuple[Tensor, ...]] = _Rasterize.apply


def _fit(values: Tensor | None, shape: torch.Size | None) -> Tensor | None:
    """Pads with zeros: for SH above the active degree, and for the third column of means2D."""
    if values is None or shape is None:
        return None
    if len(shape) == 1:
        return values[:, 0]
    if values.shape == shape:
        return values
    padded = values.new_zeros(shape)
    padded[:, : values.shape[1]] = values
    return padded

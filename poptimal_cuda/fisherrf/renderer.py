"""FisherRF's `modified_render`."""

import math
from typing import Any

import torch
from torch import Tensor

from ..util.checks import fields_of
from .rasterizer import GaussianRasterizationSettings, GaussianRasterizer


def modified_render(
    viewpoint_camera: Any,
    pc: Any,
    pipe: Any,
    bg_color: Tensor,
    scaling_modifier: float = 1.0,
    override_color: Tensor | None = None,
) -> dict[str, Tensor]:
    """Renders an Inria camera and model. A backward pass leaves FisherRF's number in `.grad`.

    `pipe.convert_SHs_python` is not read, since FisherRF's backward pass crashes under it.
    """
    return render_with(
        GaussianRasterizer, viewpoint_camera, pc, pipe, bg_color, scaling_modifier, override_color
    )


def render_with(
    rasterizer: Any,
    viewpoint_camera: Any,
    pc: Any,
    pipe: Any,
    bg_color: Tensor,
    scaling_modifier: float = 1.0,
    override_color: Tensor | None = None,
) -> dict[str, Tensor]:
    """The same, on any class with the interface of `GaussianRasterizer`."""
    names = (
        "image_height image_width FoVx FoVy world_view_transform full_proj_transform camera_center"
    )
    height, width, fov_x, fov_y, view, projection, center = fields_of(
        "viewpoint_camera", viewpoint_camera, names
    )
    settings = GaussianRasterizationSettings(
        int(height),
        int(width),
        math.tan(fov_x / 2),
        math.tan(fov_y / 2),
        bg_color,
        scaling_modifier,
        view,
        projection,
        pc.active_sh_degree,
        center,
        False,
    )
    if getattr(pipe, "compute_cov3D_python", False):
        shape = {"cov3D_precomp": pc.get_covariance(scaling_modifier)}
    else:
        shape = {"scales": pc.get_scaling, "rotations": pc.get_rotation}
    color = (
        {"shs": pc.get_features} if override_color is None else {"colors_precomp": override_color}
    )
    screen_points = torch.zeros_like(pc.get_xyz, requires_grad=True)
    image, depth, radii, counter = rasterizer(settings)(
        pc.get_xyz, screen_points, pc.get_opacity, **color, **shape
    )
    return {
        "render": image,
        "viewspace_points": screen_points,
        "visibility_filter": radii > 0,
        "radii": radii,
        "depth": depth,
        "pixel_gaussian_counter": counter,
    }

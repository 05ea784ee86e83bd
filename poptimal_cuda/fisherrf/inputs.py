"""From the arguments of Inria's rasteriser to those of the kernels."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..engine.backend import MAX_IMAGE_SIZE, PackedCameras, RasterSettings, camera_table
from ..engine.inputs import PreparedScene, prepare_scene
from ..scene.conventions import Ks_from_inria
from ..scene.settings import RenderSettings
from ..util.checks import as_floats, as_integer, as_number, fields_of

_SETTINGS = (
    "image_width image_height tanfovx tanfovy viewmatrix projmatrix bg sh_degree scale_modifier"
)


class HostCamera(NamedTuple):
    viewmats: NDArray[Any]  # [1, 4, 4]
    Ks: NDArray[Any]  # [1, 3, 3]
    size: list[int]  # width and height

    def packed(self, origin: Sequence[float]) -> PackedCameras:
        table = camera_table(self.viewmats, self.Ks, [self.size], origin)
        return PackedCameras(torch.from_numpy(table), [self.size], ["0"])


def read_view(settings: Any) -> tuple[HostCamera, tuple[float, ...], int, float]:
    """The camera, the background, the SH degree and the scale modifier, for one wait on a GPU."""
    width, height, tan_x, tan_y, view, projection, bg, degree, modifier = fields_of(
        "raster_settings", settings, _SETTINGS
    )
    size = [
        as_integer("image_width", width, 1, MAX_IMAGE_SIZE),
        as_integer("image_height", height, 1, MAX_IMAGE_SIZE),
    ]
    tangents = [as_number("tanfovx", tan_x, 1e-9, 1e9), as_number("tanfovy", tan_y, 1e-9, 1e9)]
    numbers = _to_host(
        as_matrix("viewmatrix", view), as_matrix("projmatrix", projection), as_floats("bg", bg, 3)
    )
    viewmats, projections = numbers[:32].reshape(2, 1, 4, 4).swapaxes(2, 3).astype(float, order="C")
    Ks = Ks_from_inria(viewmats, projections, [tangents], [size])
    return HostCamera(viewmats, Ks, size), tuple(numbers[32:].tolist()), degree, modifier


def _to_host(*tensors: Tensor) -> NDArray[Any]:
    """All of their entries, by one copy if they are on one device."""
    if len({tensor.device for tensor in tensors}) > 1:
        return np.concatenate([_to_host(tensor) for tensor in tensors])
    joined = torch.cat([tensor.flatten() for tensor in tensors])
    return (joined.float() if joined.dtype is torch.bfloat16 else joined).numpy(force=True)


def as_matrix(name: str, matrix: Tensor) -> Tensor:
    return as_floats(name, matrix[0] if getattr(matrix, "shape", ()) == (1, 4, 4) else matrix, 4, 4)


@lru_cache
def inria_rules(
    background: tuple[float, ...], near: float = 0.2, *, lists: bool = False
) -> RasterSettings:
    """Any finite background goes here, as callers paint values other than RGB."""
    red, green, blue = (as_number("bg", x, -1e30, 1e30) for x in background)
    rules = RenderSettings.inria(near=near).raster()
    return rules._replace(background=(red, green, blue), inria_lists=lists)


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
    count = (means3D := as_floats("means3D", means3D, "N", 3)).shape[0]
    tensors = {"means3D": means3D}
    if cov3D_precomp is None:
        modifier = as_number("scale_modifier", scale_modifier, 0, 1e9)
        scales = as_floats("scales", scales, count, 3)
        tensors["scales"] = scales if modifier == 1 else scales * modifier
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
        tensors["shs"] = shs if shs.shape[1] == active else shs[:, :active]
    for name, tensor in tensors.items():
        if tensor.device != means3D.device:
            raise ValueError(
                f"{name} must be on {means3D.device} as means3D is, got {tensor.device}"
            )
    form = "activated" if cov3D_precomp is None else "covariance"
    return prepare_scene(tensors, form, plain_color=shs is None)

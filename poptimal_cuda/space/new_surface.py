"""The area of surface that a view's rays should find in unknown space."""

from collections.abc import Callable

import torch
from torch import Tensor

from .depth import DepthViews
from .space_map import SpaceMap

Interest = Callable[[Tensor], Tensor]
"""Whether each of the points [..., 3] matters."""

_STRATA = 6  # points along a ray at which its interest is read


def expected_new_area(
    views: DepthViews, space: SpaceMap, claimed: SpaceMap, interest: Interest | None = None
) -> Tensor:
    """[C, H W]: for each ray, in the scene's units squared.

    Unknown space stops a ray after a length that is exponential, with the mean L that seen rays
    have had. A ray that stops r from the camera finds an area in proportion to r^2. So one that
    crosses the free length f and then the unknown length U expects the integral of
    (f + u)^2 exp(-u / L) / L over u up to U. If it comes through, it may still end on a known
    surface whose near side nobody has seen, such as the back of a thin wall.

    `claimed` is `space` with earlier picks carved in. What it knows earns nothing, but may still
    stop a ray.
    """
    assert space.voxels is not None
    assert claimed.voxels is not None
    rays = views.rays()
    slants = rays.norm(dim=2)
    directions, eyes = rays / slants[..., None], views.centers[:, None]
    to_model = views.depth.flatten(1) * slants
    spans = to_model.clamp(max=space.reach)
    shares, hits = space.voxels.cast(views.centers, eyes + spans[..., None] * directions)
    free, unknown = (spans[..., None] * shares).unbind(-1)
    lengths, left = free + unknown, unknown
    if claimed is not space:
        shares, _ = claimed.voxels.cast(views.centers, eyes + lengths[..., None] * directions)
        left = torch.minimum(lengths * shares[..., 1], unknown)

    path = space.mean_free_path

    def beyond(u: Tensor) -> Tensor:
        return torch.exp(-u / path) * ((free + u + path) ** 2 + path**2)

    in_the_open = (beyond(unknown - left) - beyond(unknown)).clamp_(min=0)
    in_front = eyes + (lengths - 0.5 * space.voxels.voxel_size)[..., None] * directions
    is_new_side = ((hits >= 0) | (to_model <= space.reach)) & (
        claimed.voxels.occupancy(in_front) < 0
    )
    at_the_end = torch.exp(-unknown / path) * lengths**2 * is_new_side
    if interest is not None:
        strata = (torch.arange(_STRATA, device=free.device) + 0.5) / _STRATA
        along = free[..., None] + unknown[..., None] * strata
        points = eyes[:, None] + along[..., None] * directions[:, :, None]
        in_the_open *= interest(points).float().mean(-1)
        at_the_end *= interest(in_front)
    solid_angles = views.pixel_area()[:, None] / slants**3
    return (in_the_open + at_the_end) * solid_angles

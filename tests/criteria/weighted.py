"""Float64 Hessians with weights on pixels and on depth, found once for all back ends."""

import functools

from .. import scenes
from ..raster.test_gradients import noise
from ..reference import renderer

DEPTH_WEIGHT = 0.7


@functools.cache
def weighted_views(name):
    """Four cameras of a case, their pixel weights [4, H, W], and their blocks [4, N, D, D]."""
    case = scenes.case(name)
    cameras = case.cameras[:4]
    weights = (noise(0, 4, cameras.height, cameras.width) * 3 - 1).clamp(min=0)
    blocks = renderer.view_blocks(case.gaussians, cameras, case.settings, weights, DEPTH_WEIGHT)
    return cameras, weights, blocks

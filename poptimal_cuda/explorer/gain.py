"""What a ray should add to the map, in square metres of surface."""

import numpy as np

from ..mapping.fusion import reading_weights
from ..mapping.rgbd import Array
from .surroundings import Sight

_SLANT = 0.7  # a typical cosine between a ray and the surface that it meets
_OBLIQUITY = 2  # surfaces that lie any way have twice the area that they show
_UNSEEN = 0.5  # of the surfaces that a ray reaches straight from unknown space


def expected_gain(
    sight: Sight, resolved: float, path: float, detail: float, beyond: float
) -> Array:
    """[places, rays], for each steradian.

    A surface whose readings weigh w has the share 1 / (1 + w) of it still to be mapped, so a far
    view, with coarse pixels, earns less. A ray gains in three ways:

    - Unknown space stops it after an exponential length u with the mean `path`, and it finds an
      area of (free + u)^2. That counts `beyond` times, since it leads on to more.
    - It comes through, and ends on the unseen side of something.
    - It ends on a known surface, and shows it better. That is worth `detail` of a new one.

    Args:
        resolved: The distance at which a pixel is as large as the map's spacing.
    """
    free, unknown, length, is_stopped, weights = sight

    def mapped(distance: Array, before: Array | float = 0.0) -> Array:
        return 1 / (1 + before) - 1 / (1 + before + reading_weights(distance / _SLANT, resolved))

    through = np.exp(-unknown / path)
    inside = (free + path) ** 2 + path**2 - through * ((free + unknown + path) ** 2 + path**2)
    is_hidden = (unknown > 0) & (length < free + unknown + 0.15)
    at_end = np.where(is_hidden, _UNSEEN, detail) * mapped(length, weights * ~is_hidden)
    inside *= beyond * mapped(free + np.minimum(unknown / 2, path))
    return _OBLIQUITY * (inside + through * is_stopped * length**2 * at_end)

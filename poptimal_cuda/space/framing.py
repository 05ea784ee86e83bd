"""How well a sample of the surface has been framed: from near, and from the sides that matter."""

import torch
from torch import Tensor

from .depth import DepthViews

_PRIOR = 0.1  # of one ideal view
HIDDEN = 0.15  # a point this share behind a small depth image's pixel is hidden
_GOLDEN = 0.618034  # its multiples are spread evenly, and need no seed
_VIEWS = 32  # at a time


class Framing:
    """Each sample is a point, with a direction and a sharpness at which it is wanted.

    A view that sees it tells it up to 1: less from another side, or with larger pixels. Its error
    is the prior over the prior plus all that it has been told.
    """

    def __init__(self, points: Tensor, targets: DepthViews, focals: Tensor) -> None:
        """Each of `points` [K, 3] is wanted as one of the `targets` sees it.

        That one is drawn in proportion to the pixels that the point covers in it. `focals`
        [C] are in pixels of the full images.
        """
        is_seen, z, _ = targets.see(points, HIDDEN)
        sharpness = (focals[:, None] / z).where(is_seen, 0)  # pixels for each unit of length
        chances = sharpness.square().cumsum(0)
        draws = (torch.arange(len(points), device=z.device) * _GOLDEN + 0.5) % 1
        chosen = (chances <= draws * chances[-1]).sum(0).clamp_(max=len(z) - 1)
        kept = (chances[-1] > 0).nonzero()[:, 0]
        self.count, self.points, chosen = len(points), points[kept], chosen[kept]
        self.sharpness = sharpness[chosen, kept]
        self.directions = torch.nn.functional.normalize(self.points - targets.centers[chosen])
        self.told = torch.full_like(self.sharpness, _PRIOR)

    def _tell(self, views: DepthViews, focals: Tensor, pixel_weights: Tensor | None) -> Tensor:
        """[C, K]."""
        is_seen, z, pixels = views.see(self.points, HIDDEN)
        along = (self.points * self.directions).sum(1) - views.centers @ self.directions.T
        cosines = along.div_(torch.cdist(views.centers, self.points))
        told = cosines.sub_(1).mul_(2).exp_().mul_(0.7).add_(0.3)
        told *= (focals[:, None] / (z * self.sharpness)).clamp_(0, 1).sqrt_()
        if pixel_weights is not None:
            told *= pixel_weights.gather(1, pixels)
        return told.where(is_seen, 0).nan_to_num_(0)

    def add(self, views: DepthViews, focals: Tensor, pixel_weights: Tensor | None = None) -> None:
        for first in range(0, len(focals), _VIEWS):
            run = slice(first, first + _VIEWS)
            weights = None if pixel_weights is None else pixel_weights[run]
            self.told += self._tell(views.take(run), focals[run], weights).sum(0)

    def gains(self, views: DepthViews, focals: Tensor, pixel_weights: Tensor | None) -> Tensor:
        """[C]: the fall in the mean error. `pixel_weights` are [C, H W]."""
        told = self._tell(views, focals, pixel_weights)
        falls = told.div_((told + self.told).mul_(self.told))
        return falls.sum(1, dtype=torch.float64) * (_PRIOR / max(self.count, 1))

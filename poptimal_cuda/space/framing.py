"""How well a sample of the surface has been framed: from near, and from the sides that matter.

The kernels are `Tell` and `FramingFall` in csrc/space/outlook.h.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from .depth import DepthViews
from .kernels import PackedViews, engine_for

SAMPLES = 4096
HIDDEN = 0.15  # a point this share behind a small depth image's pixel is hidden
_PRIOR = 0.1  # of one ideal view
_GOLDEN = 0.6180339887498949  # its multiples are spread evenly, and need no seed
_PARTS = 32  # of the samples, which a GPU's threads sum apart


class Framing(NamedTuple):
    """Each sample is a point, with a direction and a sharpness at which it is wanted.

    A view that sees it tells it up to 1: less from another side, or with larger pixels. Its error
    is the prior over the prior plus all that it has been told.
    """

    samples: Tensor  # [K, 7]: the point, the direction, and pixels for each unit of length, or 0
    told: Tensor  # [K], with the prior

    @classmethod
    def of_pixels(cls, targets: DepthViews, focals: Tensor) -> "Framing":
        """Wants what the targets show, as they show it. `focals` [C] are in full-size pixels."""
        depth = targets.depth.flatten()
        # Drawn for every pixel, so that one which turns empty changes no other's lot.
        lots = _lots(len(depth), depth.device).where(depth.isfinite(), -1)
        pixels = lots.topk(min(SAMPLES, len(depth)), sorted=False).indices.sort().values
        views = pixels // targets.depth[0].numel()
        rays, z = targets.rays().flatten(0, 1)[pixels], depth[pixels]
        points = torch.addcmul(targets.centers[views], rays, z[:, None])
        return cls._of(points, rays, focals[views] / z)

    @classmethod
    def of_points(cls, points: Tensor, targets: DepthViews, focals: Tensor) -> "Framing":
        """Wants each point as one target sees it, drawn by the pixels that it covers there."""
        is_seen, z, _ = targets.see(points, HIDDEN)
        sharpness = (focals[:, None] / z).where(is_seen, 0)
        chances = sharpness.square().cumsum(0)
        draws = _lots(len(points), z.device) * chances[-1]
        chosen = (chances <= draws).sum(0).clamp_(max=len(z) - 1)
        return cls._of(
            points, points - targets.centers[chosen], sharpness.gather(0, chosen[None])[0]
        )

    @classmethod
    def _of(cls, points: Tensor, rays: Tensor, sharpness: Tensor) -> "Framing":
        directions = torch.nn.functional.normalize(rays)
        samples = torch.cat([points, directions, sharpness[:, None]], dim=1)
        return cls(samples, torch.full_like(sharpness, _PRIOR))

    def after(self, views: PackedViews, rows: range | None = None) -> "Framing":
        """Once the views at `rows` have been taken, or all of them."""
        told, rows = self.told.clone(), range(len(views.depth)) if rows is None else rows
        engine_for(told.device).tell(views, self.samples, told, HIDDEN, rows.start, rows.stop)
        return Framing(self.samples, told)

    def share_told(self) -> float:
        """Of the samples, that some view has seen."""
        counts = torch.stack([self.told > _PRIOR, self.samples[:, 6] > 0]).sum(1).tolist()
        return float(counts[0] / max(counts[1], 1))

    def gains(self, views: PackedViews, rows: Tensor) -> Tensor:
        """The fall in the mean error, for each of the views at the indices `rows`."""
        falls = self.told.new_empty(_PARTS, len(rows))
        engine_for(falls.device).framing_fall(views, *self, HIDDEN, rows, falls)
        return falls.sum(0, dtype=torch.float64).mul_(_PRIOR / len(self.told))


def _lots(count: int, device: torch.device) -> Tensor:
    """From 0 to 1."""
    return torch.arange(1, count + 1, dtype=torch.float64, device=device).mul_(_GOLDEN).frac_()

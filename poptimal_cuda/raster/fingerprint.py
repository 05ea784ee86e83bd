"""A small sample of a model, by which a Hessian knows the model that it belongs to."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..scene.gaussians import Gaussians

_COUNT = 256
_DRIFT = 0.05  # of the scene's radius; training moves means less, and reordering moves them more
# A model in training is given more room. A row has jumped if it lies further from its old place
# than this share of the radius, than its own reach, and than eight times the median row does.
_JUMP = 0.25
_MOST_JUMPED = 0.04  # of the rows: a few floaters do wander that far
_FEWEST = 8  # rows from which a radius means something


class Fingerprint(NamedTuple):
    places: Tensor | range  # [S]
    values: Tensor  # [S, 6]: means and log-scales

    @classmethod
    def of(cls, gaussians: Gaussians, rows: Tensor | None = None) -> "Fingerprint":
        count = len(gaussians)
        evenly = range(0, count, count // _COUNT + 1)
        index = slice(None, None, evenly.step) if rows is None else rows.to(gaussians.device)
        values = torch.cat((gaussians.means[index], gaussians.log_scales[index]), 1)
        return cls(
            evenly if rows is None else rows, values.detach() if values.requires_grad else values
        )

    @property
    def rows(self) -> Tensor:
        return torch.as_tensor(self.places, dtype=torch.int64, device="cpu")

    def check(self, other: "Fingerprint", name: str) -> None:
        """Raises if the rows that both have are far apart."""
        mine, theirs = (self.rows[:, None] == other.rows).nonzero().unbind(1)
        if not len(mine):
            return
        means, log_scales = self.values.cpu().double()[mine].split(3, dim=1)
        distance = (other.values.cpu()[theirs, :3] - means).norm(dim=1).median()
        radius = (means - means.median(0).values).norm(dim=1).median()
        allowed = max(_DRIFT * radius, log_scales.amax(1).median().exp())
        if distance > allowed:
            raise ValueError(
                f"{name} was saved for another model, or for one whose rows were in another order: "
                f"its Gaussians lay {distance:.3g} from these, and training explains {allowed:.3g}"
            )

    def check_rows(self, gaussians: Gaussians) -> None:
        """Raises if a model's rows were reordered or replaced. It may have gone on training."""
        places = self.places
        rows = slice(None, None, places.step) if isinstance(places, range) else places
        means = gaussians.means.detach()
        now = means[rows if isinstance(rows, slice) else rows.to(means.device)]
        then = self.values[:, :3].to(now)
        if torch.equal(now, then):
            return
        distances = (now.cpu().double() - (old := then.cpu().double())).norm(dim=1)
        radius = (old - old.median(0).values).norm(dim=1).median()
        reaches = 3 * self.values[:, 3:].cpu().double().amax(1).exp()
        typical = distances.median()
        jumped = distances > reaches.clamp(min=max(_JUMP * radius, 8 * typical).item())
        has_trained = ((distances > 0) & ~jumped).any()
        is_scattered = len(now) >= _FEWEST and (
            typical > 3 * _JUMP * radius
            or jumped.sum() > max(1, _MOST_JUMPED * len(now) * has_trained)
        )
        if is_scattered or _count_among(old[distances > 0].to(now), means) > 1:
            raise ValueError(
                "the model's rows are no longer those that seen was made for: after pruning, "
                "cloning or reordering Gaussians, call reindex with the old row of each"
            )

    def follow(self, parents: Tensor, count: int) -> "Fingerprint":
        """For the model whose row i comes from row parents[i] of `count`, or from none if -1."""
        children = torch.full((count + 1,), -1, dtype=torch.int64, device=parents.device)
        places = torch.arange(len(parents), device=parents.device)
        children.scatter_reduce_(0, parents + 1, places, "amin", include_self=False)
        rows = children[self.rows.to(parents.device) + 1]
        return Fingerprint(rows[rows >= 0], self.values.to(parents.device)[rows >= 0])


def _count_among(points: Tensor, means: Tensor) -> int:
    """How many of a few points are exactly some row's mean, as training would never leave them.

    This finds rows that have shifted by a few places in a model that is sorted in space.
    """
    if not len(points):
        return 0
    points = points[points[:, 0].argsort()]
    xs = points[:, 0].contiguous()
    places = torch.searchsorted(xs, means[:, 0].contiguous()).clamp(max=len(xs) - 1)
    return len(places[(points[places] == means).all(1)].unique())

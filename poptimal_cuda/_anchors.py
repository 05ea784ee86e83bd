"""A small sample of a model, by which a stored Hessian knows the model that it belongs to."""

from typing import NamedTuple

import torch
from torch import Tensor

from .gaussians import Gaussians

_COUNT = 64
_DRIFT = 0.05  # of the scene's radius; training moves means less, and reordering moves them more


class Anchors(NamedTuple):
    rows: Tensor  # [S]
    values: Tensor  # [S, 6] in float64: means and log-scales

    @classmethod
    def of(cls, gaussians: Gaussians, rows: Tensor | None = None) -> "Anchors":
        if rows is None:
            rows = torch.arange(
                0, len(gaussians), len(gaussians) // _COUNT + 1, device=gaussians.device
            )
        rows = rows.to(gaussians.device)
        parts = (gaussians.means.detach()[rows], gaussians.log_scales.detach()[rows])
        return cls(rows, torch.cat([part.double() for part in parts], dim=1))

    def check(self, other: "Anchors", name: str) -> None:
        """Raises if the rows that both have are far apart."""
        mine, theirs = (self.rows.cpu()[:, None] == other.rows.cpu()).nonzero().unbind(1)
        if not len(mine):
            return
        means, log_scales = self.values.cpu()[mine].split(3, dim=1)
        distance = (other.values.cpu()[theirs, :3] - means).norm(dim=1).median()
        radius = (means - means.median(0).values).norm(dim=1).median()
        allowed = max(_DRIFT * radius, log_scales.amax(1).median().exp())
        if distance > allowed:
            raise ValueError(
                f"{name} was saved for another model, or for one whose rows were in another order: "
                f"its Gaussians lay {distance:.3g} from these, and training explains {allowed:.3g}"
            )

    def follow(self, parents: Tensor, count: int) -> "Anchors":
        """For the model whose row i comes from row parents[i] of `count`, or from none if -1."""
        children = torch.full((count + 1,), -1, dtype=torch.int64, device=parents.device)
        places = torch.arange(len(parents), device=parents.device)
        children.scatter_reduce_(0, parents + 1, places, "amin", include_self=False)
        rows = children[self.rows.to(parents.device) + 1]
        return Anchors(rows[rows >= 0], self.values.to(parents.device)[rows >= 0])

"""A small sample of a model, by which a stored Hessian knows the model that it belongs to."""

from typing import NamedTuple

import torch
from torch import Tensor

from ..scene.gaussians import Gaussians

_COUNT = 64
_DRIFT = 0.05  # of the scene's radius; training moves means less, and reordering moves them more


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

    def follow(self, parents: Tensor, count: int) -> "Fingerprint":
        """For the model whose row i comes from row parents[i] of `count`, or from none if -1."""
        children = torch.full((count + 1,), -1, dtype=torch.int64, device=parents.device)
        places = torch.arange(len(parents), device=parents.device)
        children.scatter_reduce_(0, parents + 1, places, "amin", include_self=False)
        rows = children[self.rows.to(parents.device) + 1]
        return Fingerprint(rows[rows >= 0], self.values.to(parents.device)[rows >= 0])

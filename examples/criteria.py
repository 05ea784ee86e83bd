"""Criteria written in plain PyTorch. Pass one as `criterion=`, or name it on the command line:

poptimal select scene.ply cameras.json --seen 0-3 --criterion examples/criteria.py:Cover
"""

import torch
from torch import Tensor
from torch.nn.functional import normalize

import poptimal_cuda as po


def diagonal_d(history: Tensor, view: Tensor) -> Tensor:
    """Criterion D, for the diagonal structure."""
    return (view / history).log1p() / 2


diagonal_d.diminishing = True


class BlockD(po.BlockCriterion):
    """Criterion D for any structure. The history's half is worked out once, not for each view."""

    diminishing = True

    def summarize(self, chunk):
        return chunk.history.double().logdet()

    def gains(self, chunk):
        return (chunk.after.double().logdet() - chunk.summary).sum(1) / 2


class Cover(po.BlockCriterion):
    """COVER (Chen et al., 2026): prefers views from directions that no earlier camera had.

    A Gaussian is covered by (1 + cos) / 2, for the angle to the nearest direction from which it has
    been in frame. A view's gain is the mean of what is left to cover. The paper keeps directions in
    bins and weighs by blending weights; this keeps them exactly, and weighs by their squares.
    """

    diminishing = True

    def start(self, gaussians, candidates, seen):
        self.means, self.candidates = gaussians.means, candidates
        self.centers = candidates.centers.to(self.means)
        self.take(seen)

    def picked(self, index):
        self.take(self.seen + self.candidates[index])

    def take(self, seen):
        self.seen, self.eyes = seen, seen.centers.to(self.means)
        projections = seen.Ks.double() @ seen.viewmats[:, :3].double()
        projections[:, :2] /= torch.from_numpy(seen.sizes).to(projections)[:, :, None]
        self.projections = projections.to(self.means)  # to an image from 0 to 1

    def gains(self, chunk):
        means = self.means[chunk.rows]
        rays = normalize(means - self.centers[chunk.views])
        covered = torch.zeros_like(chunk.coverage)
        for eyes, lenses in zip(self.eyes.split(16), self.projections.split(16), strict=True):
            x, y, z = (lenses[:, :, :3] @ means.T + lenses[:, :, 3:]).unbind(1)
            in_frame = (x > 0) & (x < z) & (y > 0) & (y < z)
            cosines = ((means * rays).sum(1) - eyes @ rays.T) / torch.cdist(eyes, means)
            covered = torch.cat([covered[None], (1 + cosines) / 2 * in_frame]).amax(0)
        return torch.stack([(1 - covered) * chunk.coverage, chunk.coverage], dim=1)

    def total(self, gains, summary, weights):
        left, whole = (gains if weights is None else gains * weights[:, None]).sum(1).unbind(1)
        return left / whole.clamp(min=1e-30)

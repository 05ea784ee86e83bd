"""The criteria, from their definitions on dense eigenvalues."""

import math

import torch

from .renderer import columns

POWERS = {"T": 1, "A": -1, "D": 0, "E": math.inf}


def restrict(blocks, structure, groups=None):
    """[..., D, D] over the chosen parameters, with zeros where the structure keeps nothing."""
    chosen = columns(groups, blocks.shape[-1])
    index = torch.arange(len(chosen))
    part = index // {"diagonal": 1, "block2": 2, "block": len(chosen)}[structure]
    return blocks[..., chosen, :][..., chosen] * (part[:, None] == part)


def log_variances(blocks, regularization):
    """[N, D]."""
    eigenvalues = torch.linalg.eigvalsh(blocks)
    exact = eigenvalues > 1e-15 * eigenvalues[..., -1:]  # the rest are zeros, rounded
    return -(eigenvalues * exact + regularization).log()


def log_uncertainty(logs, criterion):
    """log U_p along the last axis."""
    power = POWERS.get(criterion, criterion)
    if power == 0:
        return logs.mean(-1)
    if math.isinf(power):
        return logs.amax(-1) if power > 0 else logs.amin(-1)
    return ((power * logs).logsumexp(-1) - math.log(logs.shape[-1])) / power


def gain(seen, view, criterion, regularization):
    if criterion == "fisherrf":
        prior = seen + regularization * torch.eye(seen.shape[-1]).double()
        return torch.linalg.solve(prior, view).diagonal(dim1=1, dim2=2).sum()
    before, after = (log_variances(H, regularization).flatten() for H in (seen, seen + view))
    return (
        len(before) / 2 * (log_uncertainty(before, criterion) - log_uncertainty(after, criterion))
    )


def gains(seen, views, criterion, regularization):
    return torch.stack([gain(seen, view, criterion, regularization) for view in views])


def integrated_gains(seen, views, targets, structure, groups=None, regularization=0, weights=1):
    """Criterion I. The blocks are whole, and `targets` is one for each target view."""
    mean, size = targets.mean(0).diagonal(dim1=1, dim2=2), targets.shape[-1]
    chosen = columns(groups, size)
    counts = torch.tensor([column < 14 or min(chosen) >= 14 for column in chosen])
    prior = mean[:, chosen] / 2 + regularization
    scales = prior.rsqrt().where(counts & (prior > 1e-30), 0)
    worth = mean[:, 11:14].sum(1) ** 0.25 * weights

    def total(blocks):
        scaled = restrict(blocks, structure, groups) * scales[:, :, None] * scales[:, None]
        variances = (scaled + torch.eye(len(chosen))).inverse().diagonal(dim1=1, dim2=2)
        return variances.sum(1) @ worth

    count = (torch.ones(len(mean)) * weights).sum() * len(chosen)
    return torch.stack([count / 2 * (total(seen) / total(seen + view)).log() for view in views])


def greedy(seen, views, count, criterion, regularization):
    picks, picked_gains = [], []
    for _ in range(count):
        scores = gains(seen, views, criterion, regularization)
        scores[picks] = -1
        picks.append(int(scores.argmax()))
        picked_gains.append(float(scores.max()))
        seen = seen + views[picks[-1]]
    return picks, picked_gains

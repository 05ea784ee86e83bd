"""Small places with known walls, z up and the floor at 0."""

import math

import torch

import poptimal_cuda as po

STEP = 0.15  # between Gaussians


def slab(low, high, step=STEP):
    """The means, scales and colors of a rectangle, whose corners agree along one axis."""
    axes = [
        torch.linspace(a, b, max(1, round((b - a) / step) + 1))
        for a, b in zip(low, high, strict=True)
    ]
    means = torch.cartesian_prod(*axes)
    scales = torch.tensor([0.8 * step if len(axis) > 1 else 0.01 for axis in axes])
    return means, scales.expand(len(means), 3), 0.5 + 0.4 * torch.sin(3 * means)


def box(low, high, step=STEP):
    """Its six sides."""
    return [
        slab(*([*c[:axis], side[axis], *c[axis + 1 :]] for c in (low, high)), step)
        for axis in range(3)
        for side in (low, high)
    ]


def model(slabs):
    means, scales, colors = map(torch.cat, zip(*slabs, strict=True))
    quats = torch.tensor([1.0, 0, 0, 0]).repeat(len(means), 1)
    return po.Gaussians.from_activated(means, scales, quats, torch.full((len(means),), 0.9), colors)


def two_rooms(door):
    """From -5 to 5 by -2 to 2, and 2.6 high. The wall at x = 0 has a gap that wide."""
    wall = [slab((0, -2, 0), (0, -door / 2, 2.6)), slab((0, door / 2, 0), (0, 2, 2.6))]
    return model([*box((-5, -2, 0), (5, 2, 2.6), 0.2), *wall])


def looking_about(eyes, turns=6):
    angles = torch.arange(turns) * 2 * math.pi / turns
    gazes = torch.stack([angles.cos(), angles.sin(), torch.full_like(angles, -0.2)], dim=1)
    eyes = torch.tensor(eyes).float().repeat_interleave(turns, 0)
    targets = eyes + gazes.repeat(len(eyes) // turns, 1)
    return po.Cameras.look_at(eyes, targets, width=40, height=30, fov=70)

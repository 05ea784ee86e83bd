"""What must hold for any scene, on seeded random ones too large for the dense reference."""

import random

import pytest
import torch

import poptimal_cuda as po

from .. import scenes
from ..compare import assert_blocks_close, assert_close, dense
from .test_hessians import STRUCTURES

pytestmark = pytest.mark.parametrize(("seed", "structure"), list(enumerate(STRUCTURES * 2)))


def draw(seed, device):
    choose = random.Random(seed)
    scales = choose.choice([(1e-3, 0.05), (0.02, 0.2), (1e-3, 0.6)])
    gaussians = scenes.random_gaussians(seed, choose.randint(100, 600), seed % 4, scales)
    size = choose.randint(20, 70), choose.randint(20, 70)
    return gaussians.to(device), scenes.sphere(5, *size, radius=choose.uniform(1, 3))


def test_views_add_up(device, seed, structure):
    gaussians, cameras = draw(seed, device)
    whole, first, rest = (
        po.hessian(gaussians, part, structure=structure)
        for part in (cameras, cameras[:2], cameras[2:])
    )
    assert_blocks_close(dense(first + rest), dense(whole), 1e-5)


def test_storage_order_does_not_matter(device, seed, structure):
    gaussians, cameras = draw(seed, device)
    order = torch.randperm(len(gaussians), generator=torch.Generator().manual_seed(seed))
    shuffled = po.hessian(scenes.subset(gaussians, order), cameras[::-1], structure=structure)
    expected = dense(po.hessian(gaussians, cameras, structure=structure))[order]
    assert_blocks_close(dense(shuffled), expected, 1e-5)


def test_batching_does_not_matter(device, seed, structure):
    gaussians, cameras = draw(seed, device)
    seen = po.hessian(gaussians, cameras[0], structure=structure)
    together = po.score_views(gaussians, cameras, seen, regularization=1e-2)
    alone = [po.score_views(gaussians, camera, seen, regularization=1e-2) for camera in cameras]
    assert_close(torch.cat(alone), together, rtol=1e-5)


def test_blocks_are_positive_semidefinite(device, seed, structure):
    gaussians, cameras = draw(seed, device)
    blocks = po.hessian(gaussians, cameras[:2], structure=structure).blocks().cpu().double()
    eigenvalues = torch.linalg.eigvalsh(blocks)
    assert eigenvalues.max() > 0
    assert (eigenvalues[..., 0] >= -1e-14 * eigenvalues[..., -1]).all()


def test_gains_are_finite_and_never_negative(device, seed, structure):
    gaussians, cameras = draw(seed, device)
    seen = po.hessian(gaussians, cameras[:2], structure=structure)
    for criterion, regularization in zip(
        ["D", "T", "A", "fisherrf", "E", -3, "T"],
        [1e-12, 1e-9, 1e3, 1e-6, 1, 1e-6, 1e6],
        strict=True,
    ):
        gains = po.score_views(
            gaussians, cameras[1:3], seen, criterion=criterion, regularization=regularization
        )
        assert (gains.isfinite() & (gains >= 0)).all()


def test_d_gains_shrink_as_the_history_grows(device, seed, structure):
    gaussians, cameras = draw(seed, device)
    histories = (po.hessian(gaussians, cameras[:n], structure=structure) for n in range(4))
    gains = torch.stack([po.score_views(gaussians, cameras[2:], seen) for seen in histories])
    assert (gains[1:] < gains[:-1]).all()

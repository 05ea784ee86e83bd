"""The fake GPU has cuSOLVER's limits: see tests/fake_gpu/operators.py."""

import pytest
import torch

from poptimal_cuda.engine import eigenvalues

from ..compare import assert_close


@pytest.mark.parametrize(("count", "side"), [(40_000, 2), (50, 59), (0, 59)])
def test_many_or_large_matrices_take_few_launches(fake_gpu, monkeypatch, threads, count, side):
    monkeypatch.setattr(eigenvalues, "LARGEST_BATCHED_SIDE", 32)
    threads(3)
    roots = torch.randn(count, side, side, generator=torch.Generator().manual_seed(0)).double()
    matrices = (roots @ roots.mT).cuda()
    with fake_gpu.counting() as counts:
        found = eigenvalues.symmetric_eigenvalues(matrices)
    assert found.is_cuda
    assert len(counts.launches) < 10
    assert_close(found, torch.linalg.svdvals(roots).flip(1) ** 2, atol=1e-9)

"""That the emulator finds faults, and what it can count of the kernels' work."""

import pytest

import poptimal_cuda as po
from poptimal_cuda import _backend

from . import scenes, simt

pytestmark = pytest.mark.emulated


@pytest.fixture
def library(monkeypatch):
    engine = simt.Engine(reverse=False)
    monkeypatch.setattr(_backend, "engine_for", lambda device: engine)
    return engine.library


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("missing barrier", "wrong result"),
        ("split warp", "deadlock"),
        ("default stream", "another device or stream"),
        ("too much shared memory", "invalid launch"),
    ],
)
def test_planted_faults_are_found(library, fault, report):
    reports = []
    for reverse in (False, True):
        library.simt_reverse(reverse)
        assert library.simt_try_fault(b"none") == b""
        reports.append(library.simt_try_fault(fault.encode()).decode())
    assert report in " ".join(reports)


def test_atomics_are_for_each_cell_and_not_for_each_pixel(library):
    """Five splats each fill a 32 x 32 image: 5,120 pairs, in 160 visits of a cell."""
    gaussians = scenes.random_gaussians(0, 5, 1, scales=(20, 30), logits=(-1, 0))
    before = library.simt_atomics()
    po.hessian(gaussians, scenes.sphere(1, 32, 32))
    assert library.simt_atomics() - before == 160 * (34 if simt.SANITIZED else 9)


def test_a_batch_of_views_takes_the_launches_of_one(library):
    gaussians, counts = scenes.random_gaussians(0, 20), []
    for views in (1, 32):
        before = library.simt_launches()
        po.hessian(gaussians, scenes.sphere(views))
        counts.append(library.simt_launches() - before)
    assert 0 < counts[0] == counts[1] <= 12

import numpy as np
import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.criteria import sketch
from poptimal_cuda.engine.pipeline import Pipeline
from poptimal_cuda.scene.synthetic import around, knot
from poptimal_cuda.scene.thinning import even_sample
from poptimal_cuda.views.screening import Screen
from poptimal_cuda.views.selection import choose_views

from ..compare import assert_close

COUNT = 3000


@pytest.fixture
def job(monkeypatch):
    """A tenth of the size at which screening starts."""
    monkeypatch.setattr(sketch, "_GAUSSIANS", 300)
    monkeypatch.setattr(sketch, "_SIDE", 20)
    gaussians = knot(COUNT, 1)
    return gaussians, around(gaussians, 60, (48, 40))


@pytest.fixture
def rendered(monkeypatch):
    """The views whose moments are found on the whole scene."""
    views, fill = [], Pipeline._filled

    def counted(pipeline, step, *rest):
        views.extend(step.batch.indices * (pipeline.count == COUNT))
        return fill(pipeline, step, *rest)

    monkeypatch.setattr(Pipeline, "_filled", counted)
    return views


def variations(gaussians, cameras):
    half = torch.zeros(40, 48)
    half[:, :20] = 1
    return {
        "plain": ({}, {}),
        "a box": ({}, {"weights": gaussians.means[:, 0] > 0.6}),
        "costs and targets": ({}, {"costs": torch.linspace(1, 2, 60), "targets": cameras[::3]}),
        "pixel weights": ({"depth_weight": 1}, {"pixel_weights": half, "regularization": 1e-3}),
        "blocks": ({"structure": "block2", "parameters": ["means", "sh_dc"]}, {}),
    }


@pytest.mark.parametrize("name", ["plain", "a box", "costs and targets", "pixel weights", "blocks"])
def test_screened_picks_are_as_good_and_their_gains_exact(job, rendered, name):
    gaussians, cameras = job
    making, options = variations(gaussians, cameras)[name]
    seen = po.hessian(gaussians, cameras[[0, 30]], **making)
    rendered.clear()
    quick = po.select_views(gaussians, cameras, seen, count=3, **options)
    assert len(set(rendered)) < 45
    plain = po.select_views(gaussians, cameras, seen, count=3, screening=False, **options)
    assert len(set(rendered)) == 60
    assert quick.gains.sum() >= 0.97 * plain.gains.sum()
    options.pop("costs", None)
    alone = po.score_views(gaussians, cameras, seen, criterion="explore", **options)
    assert_close(quick.gains[0], alone[quick.indices[0]], rtol=1e-6)


@pytest.mark.gpu
def test_a_gpu_screens_as_the_cpu_does(job):
    gaussians, cameras = job
    found, expected = (
        po.select_views(model, cameras, po.hessian(model, cameras[:2]), count=3)
        for model in (gaussians.to("cuda"), gaussians)
    )
    assert found.indices.tolist() == expected.indices.tolist()
    assert_close(found.gains.cpu(), expected.gains, rtol=1e-2)


def test_the_first_gains_of_those_screened_out_are_estimated(job):
    gaussians, cameras = job
    seen = po.hessian(gaussians, cameras[:2])
    estimated = torch.tensor(choose_views(gaussians, cameras, seen, count=1).first_gains)
    exact = po.score_views(gaussians, cameras, seen, criterion="explore")
    assert 0 < (estimated / exact).log().abs().median() < 0.1


def test_a_poor_estimate_has_more_views_scored(job, rendered, monkeypatch):
    gaussians, cameras = job
    seen, counts = po.hessian(gaussians, cameras[:2]), []
    noise, estimate = np.random.default_rng(0).normal(size=60), Screen.estimate
    for spread in (0, 1.5):

        def noisy(screen, indices, spread=spread):
            estimate(screen, indices)
            screen.estimates[indices] *= np.exp(spread * noise[indices])

        monkeypatch.setattr(Screen, "estimate", noisy)
        rendered.clear()
        po.select_views(gaussians, cameras, seen, count=2)
        counts.append(len(rendered))
    assert counts[1] > 1.5 * counts[0]


@pytest.mark.parametrize("seed", range(3))
def test_an_even_sample_stands_for_the_whole(seed):
    generator = torch.Generator().manual_seed(seed)
    masses = torch.randn(20_000, generator=generator, dtype=torch.float64).mul(2).exp()
    directions = 2 * torch.rand(20_000, 3, generator=generator) - 1
    rows, quantum = even_sample(masses, directions, 500)
    assert abs(len(rows) - 500) <= 1
    assert torch.isin((masses > quantum).nonzero()[:, 0], rows).all()
    for part in (directions[:, 0] > 0, directions[:, 2] < -0.5):
        stood_for = masses[rows].clamp(min=quantum)[part[rows]].sum()
        assert_close(stood_for, masses[part].sum(), rtol=0.06)

import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.engine import backend

from .. import scenes
from ..compare import assert_close
from ..raster.test_hessians import STRUCTURES
from ..reference import criteria


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("criterion", ["D", "T", "A", "fisherrf", 2.0])
def test_picks_are_those_of_plain_greedy(device, structure, criterion):
    case = scenes.case("inside")
    gaussians, blocks = case.gaussians.to(device), criteria.restrict(case.blocks, structure)
    seen = po.hessian(gaussians, case.cameras[0], structure=structure, settings=case.settings)
    before = seen.blocks()
    best = po.select_views(
        gaussians, case.cameras[1:], seen, count=4, criterion=criterion, regularization=0.1
    )
    picks, gains = criteria.greedy(blocks[0], blocks[1:], 4, criterion, 0.1)
    assert best.indices.tolist() == picks
    assert_close(best.gains, gains, rtol=2e-3)
    assert torch.equal(seen.blocks(), before)


def test_ties_go_to_the_lowest_index_and_nothing_is_picked_twice(device):
    gaussians, cameras = scenes.random_gaussians(1, 40).to(device), scenes.sphere(1)[[0, 0, 0]]
    best = po.select_views(gaussians, cameras, po.hessian(gaussians, cameras[:0]), count=3)
    assert best.indices.tolist() == [0, 1, 2]
    assert best.gains[0] > best.gains[1] > best.gains[2] > 0


def test_the_likely_cause_of_no_gain_is_named(device):
    gaussians, cameras = scenes.random_gaussians(1, 20).to(device), scenes.sphere(3)
    seen = po.hessian(gaussians, cameras[0], structure="block")
    with pytest.raises(ValueError, match="different coordinate frames"):
        po.select_views(gaussians, scenes.facing_away(), seen, count=1)
    with pytest.raises(ValueError, match="criterion E follows only the largest variance"):
        po.select_views(gaussians, cameras, seen, count=1, criterion="E")
    nothing = scenes.random_gaussians(0, 0).to(device)
    with pytest.raises(ValueError, match="no Gaussians"):
        po.select_views(nothing, cameras, po.hessian(nothing, cameras), count=1)


def test_later_picks_without_gain_are_flagged():
    gaussians, cameras = scenes.random_gaussians(1, 20), scenes.facing_away() + scenes.sphere(1)
    with pytest.warns(UserWarning, match="1 of the 2 picks have no gain"):
        best = po.select_views(gaussians, cameras, po.hessian(gaussians, cameras[:0]), count=2)
    assert best.indices.tolist() == [1, 0]
    assert best.gains[1] == 0


@pytest.mark.parametrize(
    ("count", "message"), [(4, "at most the 3 candidates, got 4"), (-1, "got -1"), (1.5, "whole")]
)
def test_bad_counts(count, message):
    gaussians, cameras = scenes.random_gaussians(1, 5), scenes.sphere(3)
    with pytest.raises(ValueError, match=message):
        po.select_views(gaussians, cameras, po.hessian(gaussians, cameras), count=count)


@pytest.mark.parametrize(
    ("structure", "criterion"),
    [("diagonal", name) for name in ("D", "fisherrf", "T", "I")]
    + [("block", "D"), ("block2", "T")],
)
@pytest.mark.parametrize("max_memory", [None, 450_000], ids=["all cached", "some cached"])
def test_caching_and_laziness_change_no_pick(device, structure, criterion, max_memory):
    gaussians = scenes.random_gaussians(2, 150, spread=1.2, scales=(0.03, 0.2)).to(device)
    cameras, options = scenes.sphere(24, 16, 16), {"criterion": criterion, "regularization": 1e-3}
    best = po.select_keyframes(
        gaussians, cameras, count=7, structure=structure, max_memory=max_memory, **options
    )
    picks = []
    for gain in best.gains:
        gains = po.score_views(
            gaussians,
            cameras,
            po.hessian(gaussians, cameras[picks], structure=structure),
            **options,
        )
        gains[picks] = -1
        picks.append(int(gains.argmax()))
        assert_close(gain, gains.max(), rtol=1e-4)
    assert best.indices.tolist() == picks


@pytest.mark.parametrize(
    ("criterion", "structure", "is_lazy"),
    [
        ("D", "block2", True),
        ("T", "diagonal", True),
        ("I", "diagonal", True),
        ("T", "block2", False),
    ],
)
def test_each_view_is_rendered_once_and_scored_only_while_it_could_win(
    monkeypatch, criterion, structure, is_lazy
):
    views = {"moments": 0, "score": 0}
    for name in views:

        def counted(engine, batch, *rest, name=name, call=getattr(backend._native.Engine, name)):  # noqa: B008
            views[name] += len(batch.indices)
            call(engine, batch, *rest)

        monkeypatch.setattr(backend._native.Engine, name, counted)
    gaussians, cameras = scenes.random_gaussians(2, 150, spread=2), scenes.sphere(50)
    po.select_keyframes(gaussians, cameras, count=8, criterion=criterion, structure=structure)
    assert views["moments"] == 50
    assert (views["score"] < sum(range(43, 51))) == is_lazy


@pytest.mark.parametrize(("structure", "criterion"), [("diagonal", "T"), ("block", "D")])
def test_a_views_removal_loses_its_gain_given_the_rest(device, structure, criterion):
    case = scenes.case("inside")
    blocks = criteria.restrict(case.blocks, structure)
    losses = po.removal_losses(
        case.gaussians.to(device),
        case.cameras,
        structure=structure,
        criterion=criterion,
        settings=case.settings,
    )
    expected = [
        criteria.gain(blocks[torch.arange(5) != i].sum(0), blocks[i], criterion, 1e-6)
        for i in range(5)
    ]
    assert_close(losses, torch.stack(expected), rtol=2e-2)

"""Criteria in plain PyTorch, and each Gaussian's part in a gain."""

import runpy
from pathlib import Path

import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.util.argument_types import parse_criterion

from .. import scenes
from ..compare import assert_close, assert_near_largest, dense
from ..reference import criteria as reference

FILE = Path(__file__).parents[2] / "examples" / "criteria.py"
EXAMPLES = runpy.run_path(str(FILE))
STRUCTURES = ["diagonal", "block2", "block"]


def problem(device, structure="diagonal"):
    case = scenes.case("degree1")
    gaussians = case.gaussians.to(device)
    seen = po.hessian(gaussians, case.cameras[:2], structure=structure, settings=case.settings)
    return gaussians, case.cameras[2:], seen


def reference_blocks(structure):
    blocks = reference.restrict(scenes.case("degree1").blocks, structure)
    return blocks[:2].sum(0), blocks[2:]


@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_users_d_picks_as_the_reference_does(device, structure):
    criterion = EXAMPLES["diagonal_d" if structure == "diagonal" else "BlockD"]
    picks, gains = reference.greedy(*reference_blocks(structure), 3, "D", 1e-2)
    inputs = problem(device, structure)
    best = po.select_views(*inputs, count=3, criterion=criterion, regularization=1e-2)
    assert best.indices.tolist() == picks
    assert_close(best.gains, gains, 1e-3)


@pytest.mark.parametrize("max_memory", [None, 2_000_000])
def test_chunks_cover_each_pair_that_shows_once(device, max_memory):
    gaussians = scenes.random_gaussians(0, 1500, scales=(0.01, 0.05), spread=1.5).to(device)
    cameras = scenes.sphere(2) + scenes.facing_away() + scenes.sphere(1)
    seen, chunks = po.hessian(gaussians, cameras[:1]), []

    class Recorder(po.BlockCriterion):
        def summarize(self, chunk):
            return 2 * chunk.rows

        def gains(self, chunk):
            assert not torch.is_grad_enabled()
            assert torch.equal(chunk.summary, 2 * chunk.rows)
            assert_close(chunk.history.flatten(1), seen.diagonal()[chunk.rows] + 1e-6, 1e-6)
            chunks.append((chunk.views, chunk.rows, chunk.view.flatten(1), chunk.coverage))
            return chunk.view.sum((1, 2, 3))

    weights = torch.rand(1500, generator=torch.Generator().manual_seed(0)).to(device)
    options = {"criterion": Recorder(), "weights": weights, "max_memory": max_memory}
    gains = po.score_views(gaussians, cameras, seen, **options)
    assert len(chunks) == 1 if max_memory is None else len(chunks) > 6
    views, rows, blocks, coverage = map(torch.cat, zip(*chunks, strict=True))
    found = blocks.new_zeros(4 * 1500, 14).index_add_(0, views * 1500 + rows, blocks)
    expected = torch.stack([po.hessian(gaussians, camera).diagonal() for camera in cameras])
    assert_near_largest(found.view(4, 1500, 14), expected, 1e-5)
    assert_close(gains, expected.sum(2) @ weights, 1e-4)
    lit = blocks[:, 11] > 0
    assert_close(coverage[lit], blocks[lit, 11] * 4 * torch.pi, 1e-4)


def test_cover_follows_its_definition(device):
    gaussians, cameras = scenes.random_gaussians(1, 30, spread=1.3), scenes.sphere(7, fov=35)
    gaussians.sh.abs_()  # so that sh_dc's diagonal holds the squared blending weights
    means = gaussians.means.double()
    rays = torch.nn.functional.normalize(means - cameras.centers[:, None], dim=2)
    local = means @ cameras.viewmats[:, :3, :3].mT + cameras.viewmats[:, None, :3, 3]
    pixels = (local @ cameras.Ks.mT)[..., :2] / local[..., 2:]
    in_frame = ((pixels > 0) & (pixels < torch.tensor([26, 21]))).all(2)
    assert 0.2 < in_frame.double().mean() < 0.9
    shown = torch.stack([po.hessian(gaussians, camera).diagonal()[:, 11] for camera in cameras])
    taken, expected = [0], []
    for _ in range(3):
        covered = ((1 + (rays[:, None] * rays[taken]).sum(3)) / 2 * in_frame[taken]).amax(1)
        scores = 1 - (covered * shown).sum(1) / shown.sum(1)
        scores[taken] = -1
        taken.append(int(scores.argmax()))
        expected.append(float(scores.max()))

    gaussians, cover = gaussians.to(device), EXAMPLES["Cover"]()
    for _ in range(2):  # an instance can be used again
        seen = po.hessian(gaussians, cameras[:1])
        best = po.select_views(gaussians, cameras[1:], seen, count=3, criterion=cover)
        assert (best.indices + 1).tolist() == taken[1:]
        assert_close(best.gains, expected, 1e-4)
    nothing = po.hessian(gaussians, cameras[:0])
    assert_close(po.score_views(gaussians, cameras, nothing, criterion=cover), [1.0] * 7)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_each_gaussians_gain_is_its_own_part(device, structure):
    gaussians, cameras, history = inputs = problem(device, structure)
    how = {"structure": structure, "settings": history.settings}
    views = torch.stack([dense(po.hessian(gaussians, camera, **how)) for camera in cameras])
    seen = dense(history)
    weights = torch.linspace(0, 2, len(seen))
    before = seen + torch.eye(seen.shape[-1])

    def trace(blocks):
        return blocks.diagonal(dim1=-2, dim2=-1).sum(-1)

    d = (before + views).logdet() - before.logdet()
    parts = {
        "D": d,
        EXAMPLES["BlockD"]: d,
        "T": trace(before.inverse() - (before + views).inverse()),
        "A": trace(views),
        "fisherrf": trace(before.inverse() @ views),
    }
    for criterion, own in parts.items():
        options = {"criterion": criterion, "regularization": 1.0, "weights": weights}
        found = torch.stack(list(po.gaussian_gains(*inputs, **options)))
        gains = po.score_views(*inputs, **options).cpu()
        expected = own * weights * (gains / (own @ weights.double()))[:, None]
        assert_near_largest(found, expected, 1e-4, str(criterion))


@pytest.mark.parametrize("structure", STRUCTURES)
def test_the_parts_of_criterion_i_rank_as_targets_of_one_gaussian_do(structure):
    inputs = problem("cpu", structure)
    parts = torch.stack(list(po.gaussian_gains(*inputs, criterion="I")))
    assert_close(parts.sum(1), po.score_views(*inputs, criterion="I"), 1e-6)
    blocks = scenes.case("degree1").blocks
    seen, views = blocks[:2].sum(0), blocks[2:]
    whole = reference.integrated_gains(seen, views, views, structure)
    falls = -torch.expm1(-whole / (37 * 23 / 2))
    for row in (0, 20):
        alone = torch.eye(37)[row]
        own = reference.integrated_gains(seen, views, views, structure, weights=alone)
        # Each is its fall over its own trace, and that trace is the same for all views.
        ratios = parts[:, row] / parts.sum(1) * falls / -torch.expm1(-own / (23 / 2))
        assert_close(ratios, ratios.mean().expand(4), 1e-2)


def test_a_view_of_nothing_has_no_parts_and_some_criteria_have_none():
    gaussians, cameras, seen = problem("cpu")
    (parts,) = po.gaussian_gains(gaussians, scenes.facing_away(), seen)
    assert parts.tolist() == [0] * 37
    for name in ("E", "explore"):
        with pytest.raises(ValueError, match=f"criterion {name} does not add up"):
            po.gaussian_gains(gaussians, cameras, seen, criterion=name)


@pytest.mark.parametrize(
    ("criterion", "message"),
    [
        (lambda history, view: view.sum(), r"one row for each of the \d+ .* got shape \[\]"),
        (lambda history, view: None, "got None"),
        (lambda history, view: (-history).log(), "must give finite gains, got nan for camera '2'"),
        (lambda history, view: -view, "higher must be better"),
        (dict, "must subclass BlockCriterion, got dict"),
    ],
)
def test_a_faulty_criterion_is_told_so(criterion, message):
    with pytest.raises((ValueError, TypeError), match=message):
        po.select_views(*problem("cpu"), criterion=criterion)


def test_only_the_command_line_can_name_a_file():
    inputs, text = problem("cpu"), f"{FILE}:diagonal_d"
    found = po.score_views(*inputs, criterion=parse_criterion(text))
    assert_close(found, po.score_views(*inputs), 1e-5)
    with pytest.raises(ValueError, match="criterion must be explore"):
        po.score_views(*inputs, criterion=text)
    for wrong, message in (
        (f"{FILE}:E", "has no function or class E"),
        ("no.py:f", "not a Python"),
    ):
        with pytest.raises(ValueError, match=message):
            po.score_views(*inputs, criterion=parse_criterion(wrong))

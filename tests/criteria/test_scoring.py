import math

import pytest
import torch

import poptimal_cuda as po

from .. import scenes
from ..compare import assert_close
from ..raster.test_hessians import STRUCTURES
from ..reference import criteria, renderer

CRITERIA = ["D", "T", "A", "fisherrf", 2.5, -0.5, -math.inf]
REGULARIZATIONS = (0.1, 1e-6)


def tolerance_for(structure, regularization):
    """A full block's least eigenvalues are 1e-12 of its largest, and a small lambda shows them."""
    return 2e-3 if structure == "block" and regularization < 0.1 else 1e-4


def check_gains(device, case, structure, names, seen_count, groups=None):
    gaussians = case.gaussians.to(device)
    blocks = criteria.restrict(case.blocks, structure, groups)
    seen = po.hessian(
        gaussians,
        case.cameras[:seen_count],
        structure=structure,
        parameters=groups,
        settings=case.settings,
    )
    for regularization in REGULARIZATIONS:
        for name in names:
            gains = po.score_views(
                gaussians,
                case.cameras[seen_count:],
                seen,
                criterion=name,
                regularization=regularization,
            )
            expected = criteria.gains(
                blocks[:seen_count].sum(0), blocks[seen_count:], name, regularization
            )
            assert expected.max() > 0
            assert_close(gains, expected, tolerance_for(structure, regularization), 1e-9)


@pytest.mark.parametrize(
    "name", ["degree0", "degree3", "sub_pixel", "needles", "opaque", "off_center"]
)
@pytest.mark.parametrize("structure", STRUCTURES)
def test_gains_match_dense_eigenvalues(device, structure, name):
    check_gains(device, scenes.case(name), structure, CRITERIA, seen_count=2)


@pytest.mark.parametrize("structure", STRUCTURES)
def test_gains_from_an_empty_history(device, structure):
    check_gains(device, scenes.case("degree1"), structure, [*CRITERIA, 40, -40, 1e-4], 0)


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize(
    "groups",
    [
        ["means", "log_scales", "quats", "logit_opacities", "sh_dc"],
        ["means", "quats"],
        ["logit_opacities"],
        ["logit_opacities", "sh_rest"],
        ["quats", "sh_dc", "sh_rest"],
        ["sh_rest"],
    ],
    ids="+".join,
)
def test_gains_for_groups_of_parameters(device, structure, groups):
    check_gains(device, scenes.case("degree2"), structure, ["D", "T", "A", "fisherrf"], 3, groups)


@pytest.mark.parametrize("seen_count", [0, 2])
@pytest.mark.parametrize("structure", STRUCTURES)
def test_gains_when_a_view_bears_on_every_parameter(device, structure, seen_count):
    """On the means E is not zero, and from an empty history T takes nearly the whole trace."""
    check_gains(device, scenes.case("few"), structure, ["E", "T", 3], seen_count, ["means"])


def test_t_is_not_swamped_by_the_length_of_the_quaternions(device):
    """After eight views that length is all that is unknown, and no view can tell it."""
    check_gains(device, scenes.case("few"), "block", ["T"], 8)


@pytest.mark.parametrize("criterion", ["D", "T"])
def test_a_model_may_go_on_training(device, criterion):
    case = scenes.case("few")
    seen = po.hessian(
        case.gaussians.to(device), case.cameras[:8], structure="block", settings=case.settings
    )
    moved = scenes.subset(case.gaussians, list(range(len(case.gaussians))))
    moved.quats += 0.02
    blocks = scenes.Case(moved, case.cameras[8:]).blocks
    gains = po.score_views(moved.to(device), case.cameras[8:], seen, criterion=criterion)
    assert_close(gains, criteria.gains(case.blocks[:8].sum(0), blocks, criterion, 1e-6), rtol=2e-3)


def test_e_is_exactly_zero_while_a_direction_stays_unseen(device):
    case = scenes.case("few")
    gaussians = case.gaussians.to(device)
    seen = po.hessian(gaussians, case.cameras[:8], structure="block")
    assert not po.score_views(gaussians, case.cameras, seen, criterion="E").any()


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("criterion", ["T", "A", "D", "E", 0.5, -math.inf])
def test_uncertainty(device, structure, criterion):
    case = scenes.case("degree1")
    seen = po.hessian(
        case.gaussians.to(device), case.cameras, structure=structure, settings=case.settings
    )
    for regularization in REGULARIZATIONS:
        logs = criteria.log_variances(
            criteria.restrict(case.blocks.sum(0), structure), regularization
        )
        options = {"criterion": criterion, "regularization": regularization}
        tolerance = tolerance_for(structure, regularization)
        whole = criteria.log_uncertainty(logs.flatten(), criterion).exp()
        assert_close(po.uncertainty(seen, **options), whole, rtol=tolerance)
        each = criteria.log_uncertainty(logs, criterion).exp()
        assert_close(po.uncertainty(seen, per_gaussian=True, **options), each, rtol=tolerance)


@pytest.mark.parametrize("structure", STRUCTURES)
@pytest.mark.parametrize("criterion", ["T", "A", "D", 2])
def test_a_gain_is_the_fall_in_uncertainty(structure, criterion):
    gaussians, cameras = scenes.random_gaussians(3, 30, 1), scenes.sphere(3)
    before, after = (po.hessian(gaussians, cameras[:n], structure=structure) for n in (2, 3))
    options = {"criterion": criterion, "regularization": 0.01}
    ratio = po.uncertainty(before, **options) / po.uncertainty(after, **options)
    half_count = renderer.flatten(gaussians).numel() / 2
    gain = po.score_views(gaussians, cameras[2], before, **options)[0]
    assert_close(gain, half_count * ratio.log(), rtol=1e-4)


def test_what_was_never_seen_is_the_more_uncertain(device):
    gaussians = scenes.random_gaussians(0, 2, logits=(1, 2))
    gaussians.means[1] = torch.tensor([0, 0, 100])
    seen = po.hessian(gaussians.to(device), po.Cameras.orbit(10, 3, width=20, height=20))
    often, never = po.uncertainty(seen, per_gaussian=True).tolist()
    assert never == pytest.approx(1e6)
    assert often < never / 100


def test_progress_counts_up_to_the_total():
    gaussians, cameras, calls = scenes.random_gaussians(0, 5), scenes.sphere(40), []
    seen = po.hessian(gaussians, cameras[:0])
    options = {"count": 2, "criterion": "D", "progress": lambda *call: calls.append(call)}
    po.select_views(gaussians, cameras, seen, **options)
    assert calls[:2] == [(32, 79), (40, 79)]
    assert calls == sorted(set(calls))
    assert calls[-1] == (79, 79)


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"criterion": "G"}, ValueError, "must be explore, I, T, A, D, E, fisherrf or a number p"),
        ({"criterion": math.nan}, ValueError, "criterion must be .* got nan"),
        ({"criterion": None}, TypeError, "criterion must be a number, got None"),
        ({"regularization": 0}, ValueError, "regularization must be from 1e-15 .* got 0"),
        ({"regularization": math.nan}, ValueError, "regularization .* got nan"),
        ({"settings": scenes.COLORED}, ValueError, r"background \(0.9, 0.3, 0.6\) and \(0.0"),
        ({"seen": torch.zeros(10, 14)}, TypeError, "seen must be a Hessian, got Tensor"),
        ({"candidates": [1]}, TypeError, "candidates must be a Cameras, got list"),
        ({"gaussians": scenes.random_gaussians(0, 12)}, ValueError, "10 Gaussians .* has 12"),
        ({"gaussians": scenes.random_gaussians(0, 10, 2)}, ValueError, "degree 0, .* degree 2"),
        ({"progress": True}, TypeError, "progress must be a function"),
    ],
)
def test_bad_arguments(options, error, message):
    gaussians, cameras = scenes.random_gaussians(0, 10), scenes.sphere(2)
    good = {"gaussians": gaussians, "candidates": cameras, "seen": po.hessian(gaussians, cameras)}
    with pytest.raises(error, match=message):
        po.score_views(**{**good, **options})


def test_fisherrf_has_no_uncertainty():
    seen = po.hessian(scenes.random_gaussians(0, 3), scenes.sphere(1))
    with pytest.raises(ValueError, match="scores only views"):
        po.uncertainty(seen, criterion="fisherrf")

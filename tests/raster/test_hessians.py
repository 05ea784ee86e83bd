import itertools

import pytest
import torch

import poptimal_cuda as po

from .. import scenes
from ..compare import assert_blocks_close, dense
from ..reference.criteria import restrict

STRUCTURES = ["diagonal", "block2", "block"]
GROUPS = ["means", "log_scales", "quats", "logit_opacities", "sh_dc", "sh_rest"]
TOLERANCE = 1e-4


@pytest.mark.parametrize("name", scenes.BUILDERS)
@pytest.mark.parametrize("structure", STRUCTURES)
def test_every_entry_matches_float64(device, structure, name):
    case = scenes.case(name)
    gaussians = case.gaussians.to(device)
    result = po.hessian(gaussians, case.cameras, structure=structure, settings=case.settings)
    expected = restrict(case.blocks.sum(0), structure)
    assert_blocks_close(dense(result), expected, TOLERANCE)
    assert torch.equal(result.diagonal().cpu().double(), dense(result).diagonal(dim1=1, dim2=2))


@pytest.mark.parametrize("structure", STRUCTURES)
def test_every_choice_of_parameters(device, structure):
    case = scenes.case("degree1")
    gaussians, camera = case.gaussians.to(device), case.cameras[2]
    for size in range(1, len(GROUPS) + 1):
        for groups in itertools.combinations(GROUPS, size):
            result = po.hessian(
                gaussians,
                camera,
                structure=structure,
                parameters=groups[::-1],
                settings=case.settings,
            )
            assert result.parameters == groups
            assert_blocks_close(
                dense(result), restrict(case.blocks[2], structure, groups), TOLERANCE
            )


@pytest.mark.parametrize(
    ("structure", "shape"),
    [("diagonal", (23, 1, 1)), ("block2", (12, 2, 2)), ("block", (1, 23, 23))],
)
def test_results_are_copies_of_the_stated_shapes(structure, shape):
    result = po.hessian(scenes.random_gaussians(0, 5, 1), scenes.sphere(1), structure=structure)
    assert result.blocks().shape == (5, *shape)
    assert result.diagonal().shape == (5, 23)
    result.diagonal().zero_()
    result.blocks().zero_()
    assert result.diagonal().any()


def test_only_like_hessians_add():
    gaussians, camera = scenes.random_gaussians(0, 10), scenes.sphere(1)
    plain = po.hessian(gaussians, camera)
    unlike = {
        "Gaussians 10 and 12": po.hessian(scenes.random_gaussians(0, 12), camera),
        "SH degree 0 and 1": po.hessian(scenes.random_gaussians(0, 10, 1), camera),
        "structure diagonal and block": po.hessian(gaussians, camera, structure="block"),
        r"parameters .* and \('means',\)": po.hessian(gaussians, camera, parameters="means"),
        "near 0.01 and 0.2": po.hessian(gaussians, camera, settings=po.RenderSettings(near=0.2)),
    }
    for difference, other in unlike.items():
        with pytest.raises(ValueError, match=difference):
            plain + other
    assert torch.equal(sum([plain, plain]).diagonal(), 2 * plain.diagonal())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"structure": "full"}, ValueError, "structure must be one of diagonal.*'full'"),
        ({"parameters": ["xyz"]}, ValueError, "parameters must be one of means.*'xyz'"),
        ({"parameters": []}, ValueError, "parameters must name something"),
        ({"parameters": ["sh_rest"]}, ValueError, "SH degree 0"),
        ({"parameters": 3}, TypeError, "parameters must be a list"),
        ({"settings": "white"}, TypeError, "settings must be a RenderSettings, got str"),
        ({"max_memory": "1GB"}, TypeError, "max_memory must be a number, got '1GB'"),
        ({"max_memory": -1}, ValueError, "max_memory must be from 1"),
    ],
)
def test_bad_arguments(options, error, message):
    with pytest.raises(error, match=message):
        po.hessian(scenes.random_gaussians(0, 3), scenes.sphere(1), **options)

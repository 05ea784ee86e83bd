"""What can be done with `Gaussians` and a `Hessian` besides handing them on."""

import numpy as np
import pytest
import torch

import poptimal_cuda as po

from .. import scenes
from ..compare import assert_close, assert_near_largest, dense

MASK = [True, False, False, True, True]


@pytest.mark.parametrize(
    ("index", "rows"),
    [
        (3, [3]),
        (-1, [4]),
        (np.int64(2), [2]),
        (torch.tensor(2), [2]),
        (slice(1, None, 2), [1, 3]),
        ([4, 0, 0], [4, 0, 0]),
        ([], []),
        (MASK, [0, 3, 4]),
        (np.array(MASK), [0, 3, 4]),
        (torch.tensor(MASK), [0, 3, 4]),
    ],
)
def test_indexing_picks_rows(device, index, rows):
    gaussians = scenes.random_gaussians(0, 5, 1).replace(settings=scenes.COLORED)
    picked = gaussians.to(device)[index]
    assert (picked.settings, picked.device) == (scenes.COLORED, device)
    for actual, whole in zip(picked.tensors(), gaussians.tensors(), strict=True):
        assert torch.equal(actual.cpu(), whole[rows])


@pytest.mark.parametrize("index", [5, [0, 9], [True, False], [0.5], [[0]]])
def test_a_bad_index_is_refused(index):
    with pytest.raises(IndexError):
        scenes.random_gaussians(0, 5)[index]


def test_joined_sets_render_as_the_whole(device):
    whole, cameras = scenes.random_gaussians(1, 20, 2).to(device), scenes.sphere(2)
    whole.sh[8:, 1:] = 0
    plain = whole[8:].replace(sh=whole.sh[8:, :1], settings=scenes.COLORED).to("cpu")
    joined = whole[:8] + plain
    assert (joined.sh_degree, joined.settings) == (2, scenes.COLORED)
    expected = po.render(whole, cameras, settings=scenes.COLORED).color
    assert torch.equal(po.render(joined, cameras).color, expected)
    with pytest.raises(ValueError, match="same settings to join, got background"):
        joined + whole.replace(settings=po.RenderSettings())
    with pytest.raises(TypeError, match="must be a Gaussians, got int"):
        whole + 1


def test_gradients_pass_through_indexing_and_joining_but_not_detach():
    gaussians = scenes.random_gaussians(2, 4)
    gaussians.means.requires_grad_()
    (gaussians[[1, 1]] + gaussians[2:] + gaussians.detach()).means.sum().backward()
    assert gaussians.means.grad[:, 0].tolist() == [0, 2, 1, 1]
    shared, copy = gaussians.detach(), gaussians.detach().clone()
    shared.quats.zero_()
    assert not gaussians.quats.any()
    assert copy.quats.all()


@pytest.mark.parametrize("degree", [0, 1])
def test_groups_are_the_hessians_of_each_group(device, degree):
    gaussians, cameras = scenes.random_gaussians(3, 9, degree).to(device), scenes.sphere(2)
    groups = po.hessian(gaussians, cameras).groups()
    shapes = [(9, 3), (9, 3), (9, 4), (9,), (9, 1, 3), (9, 3 * degree, 3)]
    assert [part.shape for part in groups.values()] == shapes
    for name, part in groups.items():
        if part.numel():
            alone = po.hessian(gaussians, cameras, parameters=[name]).diagonal()
            assert_near_largest(part.reshape(9, -1), alone, 1e-4, name)


def test_a_step_is_added_to_the_groups_that_it_names():
    gaussians = scenes.random_gaussians(4, 6, 1)
    seen = po.hessian(gaussians, scenes.sphere(1), parameters=["sh_rest", "logit_opacities"])
    step = torch.arange(60.0).view(6, 10)
    moved = gaussians.stepped(seen.groups(step))
    assert torch.equal(moved.logit_opacities, gaussians.logit_opacities + step[:, 0])
    assert torch.equal(moved.sh.flatten(1)[:, 3:], gaussians.sh.flatten(1)[:, 3:] + step[:, 1:])
    assert torch.equal(moved.sh[:, 0], gaussians.sh[:, 0])
    with pytest.raises(ValueError, match="each key of step must be one of"):
        gaussians.stepped({"colors": step})
    with pytest.raises(ValueError, match=r"step\['means'\] must have shape \[6, 3\]"):
        gaussians.stepped({"means": step})


@pytest.mark.parametrize("structure", ["diagonal", "block2", "block"])
def test_scaling_and_solving_follow_the_dense_matrix(device, structure):
    gaussians = scenes.random_gaussians(5, 40, 1).to(device)  # 23 parameters: the last has no pair
    seen = po.hessian(gaussians, scenes.sphere(3), structure=structure)
    matrices, random = dense(seen), torch.Generator().manual_seed(0)
    factors = torch.rand(40, generator=random)
    assert_close(dense(0.25 * seen), matrices / 4)
    assert_close(dense(seen * factors), matrices * factors[:, None, None], 1e-6)
    assert_close(dense(seen), matrices)

    vector = torch.randn(40, 23, generator=random)
    for ridge in (0.5, 0.1 + torch.rand(40, 23, generator=random)):
        damped = matrices + (2 * matrices.diagonal(dim1=1, dim2=2) + ridge).diag_embed()
        solved = seen.solve(vector, damping=2, regularization=ridge)
        assert solved.device == device
        assert_near_largest(solved, torch.linalg.solve(damped, vector.double()), 1e-6)


def test_bad_factors_and_dampings_are_refused():
    seen = po.hessian(scenes.random_gaussians(6, 3), scenes.sphere(1))
    with pytest.raises(ValueError, match="factor must be from 0"):
        seen * -1
    with pytest.raises(ValueError, match="damping must be from 0"):
        seen.solve(torch.ones(3, 14), damping=-1)
    with pytest.raises(ValueError, match=r"regularization\[0\] must be above 0"):
        seen.solve(torch.ones(3, 14), regularization=torch.zeros(3, 14))

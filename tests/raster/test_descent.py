"""The damped step."""

import pytest
import torch

import poptimal_cuda as po

from .. import scenes
from ..compare import assert_close

BUILT = ["degree0", "degree3", "sub_pixel", "needles", "discs", "deep_stack", "opaque", "inria"]


def shaken(gaussians):
    random = torch.Generator().manual_seed(0)
    sizes = (0.02, 0.2, 0.1, 0.5, 0.1)
    pairs = zip(gaussians.tensors(), sizes, strict=True)
    return po.Gaussians(*(t + size * torch.randn(t.shape, generator=random) for t, size in pairs))


def loss_of(gaussians, case, images):
    rendered = po.render(gaussians, case.cameras, settings=case.settings).color
    return float((rendered - images.to(rendered)).double().square().sum() / 2)


@pytest.mark.parametrize("structure", ["diagonal", "block"])
@pytest.mark.parametrize("name", BUILT)
def test_steps_on_all_parameters_lower_the_loss(name, structure):
    case = scenes.case(name)
    images = po.render(case.gaussians, case.cameras, settings=case.settings).color
    gaussians = shaken(case.gaussians)
    losses = [loss_of(gaussians, case, images)]
    for _ in range(4):
        how = {"structure": structure, "settings": case.settings}
        step = po.damped_step(gaussians, case.cameras, images, **how)
        gaussians = step.gaussians
        losses.append(loss_of(gaussians, case, images))
        assert_close([step.fit.loss, step.loss], losses[-2:], 1e-4)
    assert losses == sorted(set(losses), reverse=True)
    if name not in ("sub_pixel", "needles"):  # those are shaken by many times their width
        assert losses[-1] < losses[0] / 2


def test_only_the_chosen_parameters_move_and_a_perfect_model_stays(device):
    case = scenes.case("degree1")
    perfect, how = case.gaussians.to(device), {"settings": case.settings}
    images = po.render(perfect, case.cameras[:2], **how).color
    start = shaken(case.gaussians).to(device)
    step = po.damped_step(start, case.cameras[:2], images, parameters=["quats", "sh_dc"], **how)
    assert step.loss < step.fit.loss
    same = [
        torch.equal(*pair) for pair in zip(start.tensors(), step.gaussians.tensors(), strict=True)
    ]
    assert same == [True, True, False, True, False]
    step = po.damped_step(perfect, case.cameras[:2], images, **how)
    assert step.loss <= step.fit.loss < 1e-8

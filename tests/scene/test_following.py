"""Gaussians from a trainer keep up with it."""

import pickle
from types import SimpleNamespace

import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.scene.gaussians import SH_DC

from .. import scenes
from ..compare import assert_close

CAMERAS = scenes.sphere(4)


def gsplat(g):
    names = ["means", "scales", "quats", "opacities", "sh0", "shN"]
    return dict(zip(names, [*g.tensors()[:4], g.sh[:, :1], g.sh[:, 1:]], strict=True))


def inria(g):
    names = ["_xyz", "_scaling", "_rotation", "_opacity", "_features_dc", "_features_rest"]
    tensors = dict(zip(names, gsplat(g).values(), strict=True))
    return tensors | {"_opacity": g.logit_opacities[:, None]}


def splatfacto(g):
    tensors = gsplat(g) | {"opacities": g.logit_opacities[:, None]}
    return tensors | {"features_dc": tensors.pop("sh0")[:, 0], "features_rest": tensors.pop("shN")}


def splatam(g):
    names = ["means3D", "log_scales", "unnorm_rotations", "logit_opacities", "rgb_colors"]
    return dict(zip(names, [*g.tensors()[:4], g.sh[:, 0] * SH_DC + 0.5], strict=True))


def activated(g):
    values = [g.means, g.log_scales.exp(), g.quats, g.logit_opacities.sigmoid()]
    names = ["means", "scales", "quats", "opacities"]
    return dict(zip(names, values, strict=True)) | {"colors": splatam(g)["rgb_colors"]}


def from_inria(params):
    return po.Gaussians.from_inria(SimpleNamespace(**params, active_sh_degree=1))


def from_splatfacto(params):
    config = SimpleNamespace(sh_degree=1, sh_degree_interval=1, background_color="black")
    return po.Gaussians.from_splatfacto(SimpleNamespace(gauss_params=params, config=config, step=9))


TRAINERS = {  # how it lays a model out, its adapter, and the SH degree
    "gsplat": (gsplat, po.Gaussians.from_gsplat, 1),
    "inria": (inria, from_inria, 1),
    "splatfacto": (splatfacto, from_splatfacto, 1),
    "splatam": (splatam, po.Gaussians.from_splatam, 0),
    "activated": (activated, lambda params: po.Gaussians.from_activated(**params), 0),
}


def parameters(tensors, trained=True):
    return {name: value.clone().requires_grad_(trained) for name, value in tensors.items()}


@pytest.mark.parametrize("trained", [True, False])
@pytest.mark.parametrize("trainer", TRAINERS)
def test_a_history_sums_new_views_on_the_model_as_it_is_now(device, trainer, trained):
    layout, adapter, degree = TRAINERS[trainer]
    before = scenes.random_gaussians(0, 30, degree).to(device)
    after = scenes.random_gaussians(1, 30, degree).to(device).replace(means=before.means + 0.01)
    params = parameters(layout(before), trained)
    live = adapter(params)
    history = po.History(live.to(device).detach().replace(settings=None))
    for name, value in layout(after).items():
        (params[name].data if trained else params[name]).copy_(value)  # as a fused optimiser does
    history.add(CAMERAS)
    expected = po.hessian(after, CAMERAS).diagonal()
    assert_close(history.hessian.diagonal(), expected, rtol=1e-3, atol=1e-4 * expected.max().item())
    assert_close(live.sh.detach(), after.sh, atol=1e-6)


def test_densification_and_a_rising_degree_are_followed():
    whole, parents = scenes.random_gaussians(0, 30, 2), [*range(5, 30), 7, 8]
    model = SimpleNamespace(**parameters(inria(whole)), active_sh_degree=0)
    live = po.Gaussians.from_inria(model)
    history = po.History(live)
    history.add(CAMERAS[:3])
    history.remove(0)
    vars(model).update(parameters(inria(whole[parents])))
    with pytest.raises(ValueError, match="call reindex"):
        history.add(CAMERAS[3])
    history.reindex(live, parents)
    history.add(CAMERAS[3])
    model.active_sh_degree = 2
    expected = po.hessian(whole[parents], CAMERAS[1:], settings=live.settings).diagonal()
    assert_close(history.hessian.diagonal(), expected, rtol=1e-4, atol=1e-6)


def test_one_adapter_serves_a_whole_training_loop():
    splats = torch.nn.ParameterDict(parameters(gsplat(scenes.random_gaussians(0, 30, 1))))
    with torch.inference_mode():
        live = po.Gaussians.from_gsplat(splats)
    optimizer, losses = torch.optim.Adam([splats["sh0"]], 0.2), []
    for _ in range(20):
        optimizer.zero_grad()
        (loss := po.render(live, CAMERAS[0]).color.mean()).backward()
        optimizer.step()
        losses.append(loss.item())
    assert losses[-1] < 0.2 * losses[0]


@pytest.mark.parametrize("trained", [True, False])
def test_the_callers_own_changes_are_kept(trained):
    splats = parameters(gsplat(scenes.random_gaussians(0, 30, 1)), trained)
    live = po.Gaussians.from_gsplat(splats)
    still, pickled = live.clone(), pickle.loads(pickle.dumps(live.detach()))
    live.sh[:, 0] = 3
    live.quats = torch.ones(30, 4)
    with torch.no_grad():
        for value in splats.values():
            value += 1
    for one in (live, live.detach(), live.replace(settings=None)):
        assert (one.sh[:, 0] == 3).all()
        assert (one.quats == 1).all()
        assert torch.equal(one.means, still.means + 1)
    assert torch.equal(pickled.sh, still.sh)


def test_converted_values_can_be_trained():
    gaussians = po.Gaussians.from_activated(**activated(scenes.random_gaussians(0, 30, 0)))
    tensors = [tensor.requires_grad_() for tensor in gaussians.tensors()]
    po.render(gaussians, CAMERAS[0]).color.sum().backward()
    assert all(tensor.grad.any() for tensor in tensors)

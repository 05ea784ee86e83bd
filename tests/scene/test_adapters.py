"""Other trainers' models and rules."""

import importlib.util
import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch

import poptimal_cuda as po

from .. import scenes
from ..compare import assert_close
from ..fisherrf import inria

G = scenes.random_gaussians(0, 6, 2)
SHAPE = {"means": G.means, "scales": G.log_scales, "quats": G.quats}


def assert_model(gaussians, sh, settings, log_scales=G.log_scales):
    expected = (G.means, log_scales, G.quats, G.logit_opacities, sh)
    for mine, theirs in zip(gaussians.tensors(), expected, strict=True):
        assert_close(mine.detach(), theirs, atol=1e-6)
    assert gaussians.settings == settings


def test_inria():
    assert_model(po.Gaussians.from_inria(inria.Model(G, 1)), G.sh[:, :4], po.RenderSettings.inria())
    cameras = scenes.case("off_center").cameras
    again = po.Cameras.from_inria_cameras(inria.camera_of(camera) for camera in cameras)
    assert_close(again.viewmats, cameras.viewmats, atol=1e-6)
    assert_close(again.Ks, cameras.Ks, atol=1e-4)
    with pytest.raises(TypeError, match="got a Gaussians without _xyz"):
        po.Gaussians.from_inria(G)


def test_gsplat():
    splats = torch.nn.ParameterDict(
        SHAPE | {"opacities": G.logit_opacities, "sh0": G.sh[:, :1], "shN": G.sh[:, 1:]}
    )
    assert_model(
        po.Gaussians.from_gsplat(splats, antialiased=True),
        G.sh,
        po.RenderSettings.gsplat(antialiased=True),
    )
    assert_model(
        po.Gaussians.from_gsplat(splats, sh_degree=0), G.sh[:, :1], po.RenderSettings.gsplat()
    )


def test_splatfacto():
    params = SHAPE | {
        "opacities": G.logit_opacities[:, None],
        "features_dc": G.sh[:, 0],
        "features_rest": G.sh[:, 1:],
    }
    config = SimpleNamespace(sh_degree=2, sh_degree_interval=1000, background_color="random")
    model = SimpleNamespace(
        gauss_params=params, config=config, step=1500, background_color=torch.tensor([0.5, 0, 1])
    )
    assert_model(
        po.Gaussians.from_splatfacto(model), G.sh[:, :4], po.RenderSettings.gsplat((0.5, 0, 1))
    )
    config.sh_degree, config.background_color, config.rasterize_mode = 0, "white", "antialiased"
    settings = po.RenderSettings.gsplat((1, 1, 1), antialiased=True)
    assert_model(
        po.Gaussians.from_splatfacto(model), (G.sh[:, :1].sigmoid() - 0.5) / 0.2820947918, settings
    )


def test_splatam():
    params = {
        "means3D": G.means.numpy(),
        "log_scales": G.log_scales[:, :1],
        "unnorm_rotations": G.quats,
    }
    params |= {
        "logit_opacities": G.logit_opacities[:, None],
        "rgb_colors": G.sh[:, 0] * 0.2820947918 + 0.5,
    }
    tied = G.log_scales[:, :1].expand(-1, 3)
    assert_model(
        po.Gaussians.from_splatam(params), G.sh[:, :1], po.RenderSettings.inria(near=0.001), tied
    )


@pytest.mark.parametrize("name", ["inside", "off_center", "antialiased"])
def test_the_gsplat_preset_against_gsplats_own_projection_and_colors(device, name):
    if not (spec := importlib.util.find_spec("gsplat")):
        pytest.skip("gsplat is not installed")
    theirs = runpy.run_path(str(Path(spec.origin).parent / "cuda" / "_torch_impl.py"))
    case = scenes.case(name)
    means, log_scales, quats, logits, sh = (t.double() for t in case.gaussians.tensors())
    settings = po.RenderSettings.gsplat(antialiased=name == "antialiased")
    covariances, _ = theirs["_quat_scale_to_covar_preci"](quats, log_scales.exp())
    for camera in case.cameras:
        width, height = int(camera.width), int(camera.height)
        _, centers, depths, conics, compensations = (
            t[0]
            for t in theirs["_fully_fused_projection"](
                means,
                covariances,
                camera.viewmats,
                camera.Ks,
                width,
                height,
                calc_compensations=True,
            )
        )
        colors = theirs["_spherical_harmonics"](
            case.gaussians.sh_degree, means - camera.centers, sh
        )
        opacities = logits.sigmoid() * (compensations if settings.antialiased else 1)
        rows, columns = torch.meshgrid(
            torch.arange(height) + 0.5, torch.arange(width) + 0.5, indexing="ij"
        )
        for n in range(0, len(means), 5):  # each by itself, so that its image shows only its splat
            dx, dy, (a, b, c) = (
                columns.double() - centers[n, 0],
                rows.double() - centers[n, 1],
                conics[n],
            )
            alpha = (opacities[n] * torch.exp(-0.5 * (a * dx**2 + c * dy**2) - b * dx * dy)).clamp(
                max=0.999
            )
            alpha = alpha * (alpha >= 1 / 255) * (depths[n] > 0.01)
            image = po.render(
                scenes.subset(case.gaussians, [n]).to(device), camera, settings=settings
            )
            assert_close(
                image.color[0], alpha[..., None] * (colors[n] + 0.5).clamp(min=0), atol=1e-5
            )

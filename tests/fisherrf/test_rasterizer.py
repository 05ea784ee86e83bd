import dataclasses
import math

import pytest
import torch

from poptimal_cuda import fisherrf

from .. import scenes
from ..compare import assert_close, assert_near_largest
from ..reference import renderer
from . import inria

UPPER = ([0, 0, 0, 1, 1, 2], [0, 1, 2, 1, 2, 2])
SYMMETRIC = torch.tensor([[0, 1, 2], [1, 3, 4], [2, 4, 5]])


@pytest.mark.parametrize("name", ["degree0", "degree3_white", "inside_scene"])
def test_outputs_are_fisherrfs_own(device, data, name):
    file, model, cameras = inria.load_reference(data, name, device)
    result = fisherrf.modified_render(cameras[0], model, inria.PIPE, file["background"].to(device))
    result["render"].backward(torch.ones_like(result["render"]))
    for key in ("render", "depth"):
        assert_near_largest(result[key], file[key], 1e-4, key)
    for key in inria.RAW:
        assert_near_largest(getattr(model, key).grad, file[f"grad{key}"], 1e-4, key)
    for key in ("radii", "pixel_gaussian_counter"):
        assert result[key].dtype == torch.int32
        assert (result[key].cpu() == file[key]).float().mean() >= 0.998, key
    assert torch.equal(result["visibility_filter"], result["radii"] > 0)


def settings_for(case, device="cpu", **changes):
    c = inria.camera_of(case.cameras[1], device)
    background = torch.tensor(case.settings.background, device=device)
    tangents = math.tan(c.FoVx / 2), math.tan(c.FoVy / 2)
    matrices = c.world_view_transform[None], c.full_proj_transform[None]
    settings = fisherrf.GaussianRasterizationSettings(
        c.image_height,
        c.image_width,
        *tangents,
        background,
        1.0,
        *matrices,
        1,
        c.camera_center,
        False,
    )
    return settings._replace(**changes)


def inputs_for(case, plain, covariance):
    g = case.gaussians
    inputs = {
        "means3D": g.means,
        "means2D": torch.zeros(len(g), 3),
        "opacities": g.logit_opacities.sigmoid()[:, None],
    }
    inputs |= (
        {"colors_precomp": 3 * g.sh[:, 0]}
        if plain
        else {"shs": torch.cat([g.sh, g.sh[:, :1].expand(-1, 5, 3)], 1)}
    )
    scales, quats = g.log_scales.exp(), torch.nn.functional.normalize(g.quats)
    if covariance:
        return inputs | {
            "cov3D_precomp": renderer.world_covariance(scales.double(), quats.double())[
                :, UPPER[0], UPPER[1]
            ].float()
        }
    return inputs | {"scales": scales, "rotations": quats}


def expected_for(case, inputs, color_upstream, depth_upstream, power, near):
    """Each pixel's share of the gradient, to a power and summed."""
    camera = case.cameras[1]
    x = {
        k: v.double().expand(camera.width * camera.height, *v.shape).clone().requires_grad_()
        for k, v in inputs.items()
    }
    splats = renderer.Splats(
        x["means3D"],
        x["cov3D_precomp"][..., SYMMETRIC]
        if "cov3D_precomp" in x
        else renderer.world_covariance(x["scales"], x["rotations"]),
        x["opacities"][..., 0],
        x["shs"][..., :4, :] if "shs" in x else x["colors_precomp"],
        x["means2D"][..., :2] * torch.tensor([camera.width, camera.height]) / 2,
    )
    view = renderer.render_view(
        splats, camera, dataclasses.replace(case.settings, near=near), held_depths=True
    )
    (
        (view.color * color_upstream.permute(1, 2, 0)).sum() + (view.depth * depth_upstream).sum()
    ).backward()
    return view, {key: (value.grad**power).sum(0) for key, value in x.items()}


@pytest.mark.parametrize("covariance", [False, True], ids=["scales", "covariance"])
@pytest.mark.parametrize("plain", [False, True], ids=["sh", "plain"])
@pytest.mark.parametrize("variant", ["fisherrf", "depth", "splatam1", "splatam2"])
def test_every_input_gets_its_number_for_any_incoming_gradient(device, variant, plain, covariance):
    case = scenes.case("inria")
    inputs, settings = inputs_for(case, plain, covariance), settings_for(case, device)
    given = {key: value.clone().to(device).requires_grad_() for key, value in inputs.items()}
    generator = torch.Generator().manual_seed(0)
    on_color, on_depth = (
        torch.randn(3, 35, 50, generator=generator),
        torch.randn(35, 50, generator=generator),
    )
    if variant.startswith("splatam"):
        color, _, median = fisherrf.SplaTAMRasterizer(settings, backward_power=int(variant[-1]))(
            **given
        )
        color.backward(on_color.to(device))
    else:
        kind = fisherrf.DepthRasterizer if variant == "depth" else fisherrf.GaussianRasterizer
        color, depth, *rest = kind(raster_settings=settings)(**given)
        assert len(rest) == (1 if variant == "depth" else 2)
        torch.autograd.backward([color, depth], [on_color.to(device), on_depth.to(device)])

    power, near = 1 if variant == "splatam1" else 2, 0.001 if "splatam" in variant else 0.2
    view, expected = expected_for(
        case, inputs, on_color, on_depth * (variant == "depth"), power, near
    )
    assert_near_largest(color, view.color.permute(2, 0, 1), 1e-4)
    if variant.startswith("splatam"):
        assert_close(median[0], view.median.masked_fill(view.median < 0, 15), atol=1e-5)
    else:
        assert_near_largest(depth, view.depth, 1e-4)
    for key, value in given.items():
        assert_near_largest(value.grad, expected[key], 1e-4, key)


def test_the_scale_modifier_and_mark_visible():
    case = scenes.case("inria")
    inputs = inputs_for(case, False, False)
    halved = fisherrf.GaussianRasterizer(settings_for(case, scale_modifier=0.5))(**inputs)
    rasterizer = fisherrf.GaussianRasterizer(settings_for(case))
    assert torch.equal(halved[0], rasterizer(**inputs | {"scales": inputs["scales"] / 2})[0])
    center = case.cameras[1].centers.float()
    points = torch.cat([0 * center, 0.95 * center, 2 * center])  # 2, 0.1 and -2 ahead
    assert rasterizer.markVisible(points).tolist() == [True, False, False]


def test_no_gaussians_give_the_background(device):
    case = scenes.case("inria")
    inputs = {
        k: v[:0].to(device).requires_grad_() for k, v in inputs_for(case, False, False).items()
    }
    color, _, radii, counter = fisherrf.GaussianRasterizer(settings_for(case, device))(**inputs)
    color.sum().backward()
    assert_close(color[:, 3, 4].detach(), case.settings.background, atol=1e-7)
    assert len(radii) == counter.max() == len(inputs["shs"].grad) == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"colors_precomp": torch.zeros(24, 3)}, "exactly one of shs and colors_precomp"),
        ({"shs": None}, "exactly one of shs and colors_precomp"),
        ({"cov3D_precomp": torch.zeros(24, 6)}, "either scales and rotations or cov3D_precomp"),
        ({"rotations": None}, "either scales and rotations or cov3D_precomp"),
        ({"scales": torch.zeros(24, 1)}, r"scales must have shape \[24, 3\], got \[24, 1\]"),
        ({"shs": torch.zeros(24, 1, 3)}, "4 coefficients for sh_degree 1, got 1"),
        ({"means2D": torch.zeros(5, 3)}, "means2D must have shape"),
        ({"opacities": torch.full((24, 1), torch.nan)}, r"opacities\[0\] must be finite"),
    ],
)
def test_bad_inputs(changes, message):
    case = scenes.case("inria")
    with pytest.raises(ValueError, match=message):
        fisherrf.GaussianRasterizer(settings_for(case))(**inputs_for(case, False, False) | changes)

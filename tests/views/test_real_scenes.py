"""Trained scenes and real captures, from the folder that POPTIMAL_DATA names."""

import json

import numpy as np
import pytest
import torch
from PIL import Image

import poptimal_cuda as po
from poptimal_cuda.cli import main

from .. import scenes
from ..compare import assert_blocks_close, dense


@pytest.mark.slow(on="emulated")
def test_the_trained_chair_has_its_trainers_psnr(device, data):
    gaussians = po.load_gaussians(data / "splats/chair_trained.ply").to(device)
    cameras = po.load_cameras(data / "captures/chair/transforms_test.json")
    colors = po.render(gaussians, cameras, settings=po.RenderSettings(background=(1, 1, 1))).color
    photos = np.stack(
        [Image.open(data / f"captures/chair/test/{name}.png") for name in cameras.names]
    )
    rgb, alpha = torch.from_numpy(photos / 255).split([3, 1], dim=-1)
    errors = (colors.cpu().clamp(0, 1) - (rgb * alpha + 1 - alpha)).square().mean((1, 2, 3))
    assert (-10 * errors.log10()).mean().item() == pytest.approx(37.48, abs=0.05)


def test_the_partial_chair_gets_the_picks_of_an_independent_implementation(data, capsys):
    figures = json.loads((data / "splats/chair_figures.json").read_text())
    files = [
        str(data / "splats/chair_partial.ply"),
        str(data / "captures/chair/transforms_train.json"),
    ]
    seen = ",".join(map(str, figures["chair_partial"]["trained_on"]))
    options = ["--seen", seen, "--background", "black", "--criterion", "D", "--json"]
    assert main(["select", *files, *options]) == 0
    picks = json.loads(capsys.readouterr().out)["picks"]
    # Plain greedy D-optimality, in float64, on the diagonals of a separate C++ program.
    expected = {45: 120922.3, 50: 79078.5, 34: 52661.0, 47: 45939.8}
    assert [pick["index"] for pick in picks] == list(expected)
    assert [pick["gain"] for pick in picks] == pytest.approx(list(expected.values()), rel=1e-3)


def test_trained_gaussians_match_float64(device, data):
    """A tight cluster of them, from near enough to fill a small image."""
    scene = po.load_gaussians(data / "splats/playbot_31k.ply")
    distances, rows = (scene.means - scene.means[1000]).norm(dim=1).topk(80, largest=False)
    cameras = po.Cameras.sphere(2, 4 * distances[-1], center=scene.means[1000], width=30, height=24)
    case = scenes.Case(scenes.subset(scene, rows), cameras)
    result = po.hessian(
        case.gaussians.to(device), cameras, structure="block", settings=case.settings
    )
    assert_blocks_close(dense(result), case.blocks.sum(0), 1e-4)


@pytest.mark.filterwarnings("ignore:.*lens distortion")
@pytest.mark.parametrize(
    ("file", "count", "size"),
    [
        ("captures/mic/transforms_train.json", 100, (200, 200)),
        ("captures/garden/transforms.json", 185, (200, 130)),
        ("captures/plush/transforms.json", 97, (200, 150)),
        ("cameras/nerfstudio_transforms.json", 300, (1080, 1920)),
    ],
)
def test_camera_files(data, file, count, size):
    cameras = po.load_cameras(data / file)
    assert (len(cameras), (cameras.width, cameras.height)) == (count, size)


def test_ply_files(data):
    assert po.load_gaussians(data / "splats/inria_pc_short.ply").sh.shape == (100, 16, 3)
    with pytest.raises(ValueError, match="is it a point cloud"):
        po.load_gaussians(data / "captures/garden/sparse_pc.ply")

"""A model is checked against its cameras: by photographs, and else by geometry."""

import json
import warnings

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

import poptimal_cuda as po
from poptimal_cuda.cli import main
from poptimal_cuda.io.outputs.nerfstudio import default_frame
from poptimal_cuda.scene.poses import rigid
from poptimal_cuda.scene.similarity import transformed

from .. import scenes
from ..compare import assert_close
from ..files import ply_bytes, ply_columns, transforms, write
from . import formats

pytestmark = pytest.mark.filterwarnings("ignore:.*(cameras are taken|fits its photographs)")

MODEL = scenes.random_gaussians(0, 400, 1, scales=(0.01, 0.06), logits=(0, 4))
CAMERAS = po.Cameras.sphere(10, 3, center=(0.1, 0, 0), width=64, height=56, fov=40)[:8]
HALF_TURN = np.diag([1.0, -1, -1, 1])
APPLIED = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
OWN = rigid(Rotation.from_rotvec([0.5, 0.3, 0.8]).as_matrix(), np.array([0.2, -0.1, 0.3]))
NERFSTUDIOS = np.diag([0.3, 0.3, 0.3, 1]) @ OWN


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "capture/transforms.json", transforms(CAMERAS))
    po.save_gaussians(MODEL, "model.ply")
    return tmp_path


def photograph(folder, gaussians=MODEL, views=range(8), change=lambda image: image, **settings):
    (folder / "capture/images").mkdir(exist_ok=True)
    images = po.render(gaussians, CAMERAS, settings=po.RenderSettings(**settings)).color
    for view in views:
        levels = (255 * change(images[view]).clamp(0, 1)).round().byte().numpy()
        Image.fromarray(levels).save(folder / f"capture/images/view_{view}.png")


def assert_placed(scene, to_model):
    assert_close(scene.cameras.viewmats, CAMERAS.transformed(to_model).viewmats, atol=1e-6)


def command(capsys, line):
    """The gains, or the error."""
    status = main([*line.split(), "--criterion", "I", "--json"])
    out, err = capsys.readouterr()
    return err if status else [view["gain"] for view in json.loads(out)["scores"]]


def test_a_background_that_is_given_is_taken_without_a_word(folder):
    photograph(folder, background=(1, 1, 1))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        scene = po.load_scene("model.ply", data="capture", background=(1, 0, 0))
    assert scene.settings.background == (1, 0, 0)


def test_a_model_that_fits_is_taken_without_a_word(folder):
    photograph(folder, views=range(6), change=lambda image: 0.6 * image**0.8)  # another exposure
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        scene = po.load_scene("model.ply", data="capture")
    assert_placed(scene, np.eye(4))
    assert (scene.seen, scene.gaussians.settings) == ([0, 1, 2, 3, 4, 5], None)
    assert_close(
        scene.photographs()[2],
        0.6 * po.render(MODEL, CAMERAS[2]).color[0].clamp(0, 1) ** 0.8,
        atol=0.1,
    )


@pytest.mark.parametrize(
    "kind", ["half turn", "applied", "saved", "saved elsewhere", "nerfstudio's default"]
)
def test_the_frame_that_the_files_point_to_is_found(folder, capsys, kind):
    photograph(folder)
    clean = command(capsys, "score model.ply capture --seen 0-3")
    to_model = {
        "half turn": HALF_TURN,
        "applied": APPLIED.T,
        "nerfstudio's default": default_frame(CAMERAS),
    }.get(kind, NERFSTUDIOS)
    if kind == "applied":
        write(
            folder / "capture/transforms.json",
            transforms(CAMERAS) | {"applied_transform": APPLIED[:3].tolist()},
        )
    if kind.startswith("saved"):
        place = "exports" if kind == "saved" else "outputs/a/splatfacto/b"
        write(
            folder / place / "dataparser_transforms.json",
            {"transform": OWN[:3].tolist(), "scale": 0.3},
        )
    write(folder / "exports/splat.ply", ply_bytes(ply_columns(transformed(MODEL, to_model))))
    with pytest.warns(UserWarning, match=r"its cameras are taken .* match photographs to \d+ dB"):
        assert_placed(po.load_scene("exports/splat.ply", data="capture"), to_model)
    assert command(capsys, "score exports/splat.ply capture --seen 0-3") == pytest.approx(
        clean, rel=1e-3
    )


@pytest.mark.parametrize(
    "move", [rigid(np.eye(3), np.array([0.15, 0, 0.1])), np.diag([1.2, 1.2, 1.2, 1]), OWN]
)
def test_a_move_that_no_file_states_is_refused(folder, move):
    photograph(folder)
    po.save_gaussians(transformed(MODEL, move), "model.ply")
    with pytest.raises(
        ValueError, match=r"does not fit .* PSNR of \d.*moved.* or scaled.*--frame stated"
    ):
        po.load_scene("model.ply", data="capture")
    assert_placed(po.load_scene("model.ply", data="capture", frame="stated"), np.eye(4))


def test_a_scaling_about_one_camera_is_refused_though_that_view_matches(folder):
    photograph(folder)
    center = CAMERAS.centers[0].numpy()
    po.save_gaussians(transformed(MODEL, rigid(1.05 * np.eye(3), -0.05 * center)), "model.ply")
    with pytest.raises(ValueError, match="match better shifted or zoomed"):
        po.load_scene("model.ply", data="capture")


def test_a_model_that_matches_two_views_or_a_part_of_each_is_not_refused(folder):
    photograph(folder, scenes.random_gaussians(1, 400, scales=(0.01, 0.06)))
    photograph(folder, views=[3, 5])
    assert_placed(po.load_scene("model.ply", data="capture"), np.eye(4))
    floor = po.Gaussians.from_activated([[0.1, 0, 0]], [0.3], [[1.0, 0, 0, 0]], [1.0], [[0.5] * 3])
    cropped = MODEL + floor
    clutter = scenes.random_gaussians(2, 3000, scales=(0.03, 0.1), spread=9)
    photograph(folder, cropped + clutter[clutter.means.norm(dim=1) > 5])
    po.save_gaussians(cropped, "model.ply")
    assert po.load_scene("model.ply", data="capture").gaussians.settings is None


@pytest.mark.parametrize(
    "settings",
    [
        {"background": (1, 1, 1)},
        {"background": (0, 0.6, 0.2)},
        {"antialiased": True},
        {"antialiased": True, "blur": 0.1},
    ],
    ids=str,
)
def test_photographs_tell_the_background_and_the_antialiasing(folder, settings):
    photograph(folder, **settings)
    with pytest.warns(UserWarning, match="as that fits its photographs"):
        found = po.load_scene("model.ply", data="capture").gaussians.settings
    expected = po.RenderSettings(**settings)
    assert found.background == pytest.approx(expected.background, abs=0.05)
    assert (found.antialiased, found.blur) == (expected.antialiased, expected.blur)


@pytest.mark.parametrize("level", [0.0, 1.0])
def test_haze_tells_what_was_behind_transparent_photographs(folder, level):
    color, _, alpha = po.render(MODEL, CAMERAS)
    (folder / "capture/images").mkdir()
    for view, rgba in enumerate(
        torch.cat([color / alpha[..., None].clamp(min=1e-6), alpha[..., None]], -1)
    ):
        Image.fromarray((255 * rgba.clamp(0, 1)).round().byte().numpy()).save(
            f"capture/images/view_{view}.png"
        )
    shell = po.Cameras.sphere(
        60, 6
    ).centers.float()  # behind the object, where training cannot see it
    haze = po.Gaussians.from_activated(
        shell,
        torch.full((60,), 0.5),
        torch.ones(60, 4),
        torch.full((60,), 0.4),
        torch.full((60, 3), level),
    )
    po.save_gaussians(MODEL + haze, "model.ply")
    scene = po.load_scene("model.ply", data="capture")
    assert (scene.settings.background, scene.knows_background) == ((level,) * 3, True)


def test_inrias_antialiasing_is_found_and_a_wrong_capture_is_refused(folder):
    write(
        folder / "run/cfg_args", b"Namespace(source_path='/gone/capture', white_background=False)"
    )
    write(folder / "run/cameras.json", formats.inria_cameras(CAMERAS))
    write(folder / "run/point_cloud/iteration_7/point_cloud.ply", ply_bytes(ply_columns(MODEL)))
    photograph(folder, antialiased=True)
    assert po.load_scene("run").gaussians.settings == po.RenderSettings.inria(antialiased=True)
    photograph(folder, scenes.random_gaussians(1, 400, scales=(0.01, 0.06)))
    with pytest.raises(ValueError, match="does not fit the photographs"):
        po.load_scene("run")


def test_without_photographs_the_axes_of_a_spz_are_asked_for(folder, capsys):
    write(folder / "model.spz", formats.spz(MODEL, 3, flips=(1, 1, 1)))
    line = "score model.spz capture --seen 0-3"
    assert "does not state its axes" in (error := command(capsys, line))
    assert "--frame half-turn" in error
    clean = command(capsys, "score model.ply capture --seen 0-3")
    assert command(capsys, f"{line} --frame half-turn") == pytest.approx(clean, rel=0.1)
    assert "must be one of stated, as-is, half-turn" in command(capsys, f"{line} --frame up")
    photograph(folder)
    assert command(capsys, line) == pytest.approx(clean, rel=0.1)


def test_geometry_rules_out_a_frame_in_which_nothing_is_seen(folder):
    shift = rigid(np.eye(3), np.array([0.0, 40, 0]))
    write(folder / "capture/transforms.json", transforms(CAMERAS.transformed(shift)))
    write(folder / "model.spz", formats.spz(transformed(MODEL, shift), 3, flips=(1, 1, 1)))
    assert_placed(po.load_scene("model.spz", data="capture"), HALF_TURN @ shift)
    with pytest.raises(ValueError, match="different coordinate frames"):
        po.load_scene("model.ply", data="capture")


def test_an_export_of_nerfstudios_is_in_the_frame_that_lies_beside_it(folder):
    exported = ply_bytes(
        ply_columns(transformed(MODEL, NERFSTUDIOS)), comment="Generated by Nerstudio 1.1"
    )
    write(folder / "run/splat.ply", exported)
    with pytest.raises(ValueError, match=r"frame of nerfstudio's making.*--frame nerfstudio"):
        po.load_scene("run/splat.ply", data="capture")
    write(folder / "run/dataparser_transforms.json", {"transform": OWN[:3].tolist(), "scale": 0.3})
    assert_placed(po.load_scene("run/splat.ply", data="capture"), NERFSTUDIOS)


def test_another_file_is_placed_by_what_it_states_and_by_its_images_names(folder):
    write(folder / "run/cfg_args", b"Namespace(resolution=4)")
    write(folder / "run/cameras.json", formats.inria_cameras(CAMERAS[:4]))
    write(folder / "run/point_cloud/iteration_7/point_cloud.ply", ply_bytes(ply_columns(MODEL)))
    scene, stated = po.load_scene("run"), {"applied_transform": APPLIED[:3].tolist()}
    for content in (
        transforms(CAMERAS.transformed(APPLIED)) | stated,
        transforms(CAMERAS) | stated,
    ):
        cameras = scene.load_cameras(write(folder / "other.json", content))
        assert_close(cameras.viewmats, CAMERAS.viewmats, atol=1e-9)
        assert_close(cameras.Ks, CAMERAS.scaled(0.25).Ks, atol=1e-9)  # as it was trained

    write(folder / "other.json", transforms(CAMERAS.transformed(np.diag([1.1, 1.1, 1.1, 1]) @ OWN)))
    with pytest.raises(ValueError, match=r"same images have other poses .* --frame names"):
        scene.load_cameras("other.json")
    assert_close(
        scene.load_cameras("other.json", frame="names").viewmats, CAMERAS.viewmats, atol=1e-9
    )


def test_candidates_take_the_resolution_of_the_seen_views(folder, capsys):
    write(folder / "small.json", transforms(CAMERAS[:3].scaled(0.25)))
    expected = command(capsys, "score model.ply capture --seen small.json --size 16x14")
    assert command(capsys, "score model.ply capture --seen small.json") == pytest.approx(expected)


def test_real_models_fit_their_capture_and_no_other(data, folder):
    chair = data / "captures/chair"
    for name in ("chair_partial", "chair_trained"):
        turned = transformed(po.load_gaussians(data / f"splats/{name}.ply"), HALF_TURN)
        po.save_gaussians(turned, "model.ply")
        scene = po.load_scene("model.ply", data=chair)
        assert scene.to_model.tolist() == HALF_TURN.tolist()
        assert scene.gaussians.settings == po.RenderSettings((1, 1, 1))
    with pytest.raises(ValueError, match="does not fit"):
        po.load_scene("model.ply", data=data / "captures/mic/transforms_test.json")

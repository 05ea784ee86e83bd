import json
import math

import pytest
from PIL import Image

import poptimal_cuda as po

from .. import scenes
from ..compare import assert_close
from ..files import transforms, write

CAMERAS = scenes.sphere(3, 40, 30)


@pytest.fixture
def load(tmp_path):
    return lambda content, **options: po.load_cameras(
        write(tmp_path / "cameras.json", content), **options
    )


def assert_same(loaded, cameras=CAMERAS):
    assert_close(loaded.viewmats, cameras.viewmats, atol=1e-12)
    assert_close(loaded.Ks, cameras.Ks, atol=1e-12)
    assert (loaded.width, loaded.height) == (cameras.width, cameras.height)
    assert loaded.names == ["view_0", "view_1", "view_2"]


def blender():
    frames = transforms(CAMERAS)["frames"]
    frames = [{**frame, "file_path": f"./view_{i}"} for i, frame in enumerate(frames)]
    return {"camera_angle_x": math.radians(45), "frames": frames}


def test_nerfstudio(load):
    assert_same(load(transforms(CAMERAS)))


def test_blender_takes_the_size_from_whichever_images_exist(load, tmp_path):
    with pytest.raises(ValueError, match=r"image view_0 is missing: give the size"):
        load(blender())
    assert_same(load(blender(), size=(40, 30)))
    Image.new("RGB", (40, 30)).save(tmp_path / "view_1.png")
    assert_same(load(blender()))


def test_size_rescales_and_intrinsics_replace(load):
    assert_same(load(transforms(CAMERAS), size=(80, 60)), CAMERAS.scaled(2))
    assert load(transforms(CAMERAS), intrinsics=(5, 6, 7, 8)).Ks[2, :2].tolist() == [
        [5, 0, 7],
        [0, 6, 8],
    ]


def test_a_frames_own_lens_wins(load):
    content = transforms(CAMERAS)
    content["frames"][1] |= {"w": 64, "fl_y": 11}
    cameras = load(content)
    assert cameras.width.tolist() == [40, 64, 40]
    assert cameras.Ks[:, 1, 1].tolist() == [content["fl_y"], 11, content["fl_y"]]


def test_files_as_people_save_them(load):
    content = transforms(CAMERAS) | {"w": 40.0, "k1": 0, "camera_model": "OPENCV"}
    content["frames"][0]["file_path"] = "images\\view_0.PNG"
    del content["frames"][1]["transform_matrix"][3]
    text = json.dumps(content, indent=2).replace("\n", "\r\n")
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        assert_same(load(text.encode(encoding)))


def test_distortion_is_mentioned_once(load):
    with pytest.warns(UserWarning, match="distortion is left out") as warnings:
        assert_same(load(transforms(CAMERAS) | {"k1": 0.04}))
    assert len(warnings) == 1


def with_frame(**changes):
    content = transforms(CAMERAS)
    content["frames"][1] |= changes
    return content


FAULTS = {
    "cut off, or is not JSON": json.dumps(transforms(CAMERAS)).encode()[:-40],
    'no list of "frames"': [{"id": 0}],
    "frame 1: its camera model is OPENCV_FISHEYE": with_frame(camera_model="OPENCV_FISHEYE"),
    'frame 1: it has no "transform_matrix"': with_frame(transform_matrix=None),
    "frame 1: transform_matrix must be an array": with_frame(transform_matrix=[[1], [1, 2]]),
    r"camera_to_world\[1\] must be rigid": with_frame(transform_matrix=[[2, 0, 0, 0]] * 3),
    r"camera_to_world\[1\] must be finite": with_frame(transform_matrix=[[math.nan] * 4] * 3),
    "frame 1: fl_x must be .* got -5": with_frame(fl_x=-5),
    "frame 1: cx must be a number": with_frame(cx="middle"),
    "width must be from 1 to 16384": with_frame(w=100_000),
    'neither "fl_x" nor "camera_angle_x"': transforms(CAMERAS) | {"fl_x": None, "fl_y": None},
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_name_the_file_and_the_cause(load, message):
    with pytest.raises(ValueError, match=rf"cameras\.json: .*{message}"):
        load(FAULTS[message])

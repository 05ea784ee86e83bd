"""Distortion and the trainers' pinholes, against OpenCV."""

import numpy as np
import pytest
from PIL import Image

from poptimal_cuda.io.lenses import Distortion, Pinhole, balanced, inscribed
from poptimal_cuda.io.photographs import Photograph

CAMERA = Pinhole(430, 440, 205, 148, 403, 301)
K = np.array([[430, 0, 205], [0, 440, 148], [0, 0, 1.0]])
RATIONAL = {
    "k1": -0.2,
    "k2": 0.05,
    "p1": 0.003,
    "p2": -0.002,
    "k3": 0.01,
    "k4": 0.02,
    "k5": 0,
    "k6": 0.1,
}
FISHEYE = {"k1": 0.05, "k2": -0.01, "k3": 0.002, "k4": 0.001}


def test_against_opencv():
    cv2 = pytest.importorskip("cv2")
    points, zero = np.random.default_rng(0).uniform(-0.5, 0.5, (20, 1, 2)), np.zeros(3)
    rays = np.concatenate([points, np.ones((20, 1, 1))], axis=2)
    bent, values = Distortion.parse("FULL_OPENCV", RATIONAL), np.array([*RATIONAL.values()])
    assert bent.apply(points) == pytest.approx(
        cv2.projectPoints(rays, zero, zero, np.eye(3), values)[0]
    )
    theirs, (_, _, *size) = cv2.getOptimalNewCameraMatrix(K, values, CAMERA[4:], 0)
    assert inscribed(CAMERA, bent) == pytest.approx(
        [*theirs[[0, 1, 0, 1], [0, 1, 2, 2]], *size], abs=1
    )

    bent, values = Distortion.parse("OPENCV_FISHEYE", FISHEYE), np.array([*FISHEYE.values()])
    assert bent.apply(points) == pytest.approx(cv2.fisheye.distortPoints(points, np.eye(3), values))
    theirs = cv2.fisheye.estimateNewCameraMatrixForUndistortRectify(
        K, values, CAMERA[4:], np.eye(3)
    )
    assert balanced(CAMERA, bent)[:4] == pytest.approx(theirs[[0, 1, 0, 1], [0, 1, 2, 2]], abs=1)


@pytest.mark.parametrize(
    "bent", [Distortion.parse("FULL_OPENCV", RATIONAL), Distortion.parse("OPENCV_FISHEYE", FISHEYE)]
)
def test_a_photograph_is_read_through_any_pinhole(tmp_path, bent):
    def pattern(camera, undo):
        pixels = np.stack(np.meshgrid(range(camera.width), range(camera.height)), -1) + 0.5
        return 0.5 + 0.4 * np.sin(9 * undo((pixels - camera[2:4]) / camera[:2]))

    colors = np.dstack([pattern(CAMERA, bent.undo), np.zeros((301, 403))])
    (tmp_path / "images_2").mkdir()  # only a reduced copy is there
    Image.fromarray((255 * colors).round().astype("u1")).resize((202, 150)).save(
        tmp_path / "images_2/a.png"
    )
    pinhole = Pinhole(130, 120, 40, 35, 90, 60)
    pixels = Photograph(tmp_path / "images/a.png", CAMERA, bent).read(pinhole)
    assert pixels.inside.all()
    assert pixels.color[..., :2].numpy() == pytest.approx(pattern(pinhole, lambda x: x), abs=0.01)

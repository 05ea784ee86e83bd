"""Lens distortion, and the pinhole cameras that trainers undistort their photographs to."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.polynomial.polynomial import polyval
from numpy.typing import NDArray

from ..util.checks import as_number

Array: TypeAlias = NDArray[Any]

KEYS = ("k1", "k2", "k3", "k4", "k5", "k6", "p1", "p2")  # of a transforms.json
_PERSPECTIVE = ("PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV")
_FISHEYE = ("OPENCV_FISHEYE", "SIMPLE_RADIAL_FISHEYE", "RADIAL_FISHEYE")


class Pinhole(NamedTuple):
    fx: float
    fy: float
    cx: float
    cy: float
    width: int
    height: int

    def scaled(self, x: float, y: float, width: float, height: float) -> "Pinhole":
        """Trainers round the size and the lens apart, so each is given."""
        sizes = max(1, int(width)), max(1, int(height))
        return Pinhole(self.fx * x, self.fy * y, self.cx * x, self.cy * y, *sizes)


class Distortion(NamedTuple):
    """OpenCV's two models. Points are on the plane z = 1."""

    model: str
    radial: tuple[float, ...]  # of r^2 to r^8, where a fisheye's r is an angle
    tangential: tuple[float, ...] = (0.0, 0.0)
    divisor: tuple[float, ...] = (0.0, 0.0, 0.0)  # FULL_OPENCV's k4 to k6

    @classmethod
    def parse(cls, model: str, values: Mapping[str, Any]) -> "Distortion | None":
        """From a camera model's name and any of `KEYS`. A true pinhole gives None."""
        if (model := model.upper()) not in (*_PERSPECTIVE, *_FISHEYE):
            raise not_a_pinhole(model)
        if model not in _FISHEYE and not any(values.get(key) for key in KEYS):
            return None
        k = tuple(as_number(key, values.get(key) or 0, -1e9, 1e9) for key in KEYS)
        if model == "FULL_OPENCV":
            return cls(model, (*k[:3], 0.0), k[6:], k[3:6])
        return cls(model, k[:4]) if model in _FISHEYE else cls(model, k[:4], k[6:])

    @property
    def is_fisheye(self) -> bool:
        return self.model in _FISHEYE

    def as_keys(self) -> dict[str, Any]:
        """As a transforms.json has it."""
        if self.is_fisheye:
            return {"camera_model": "OPENCV_FISHEYE", **dict(zip(KEYS, self.radial, strict=False))}
        is_rational = any(self.divisor)
        higher = self.divisor if is_rational else (self.radial[3], 0, 0)
        values = zip(KEYS, (*self.radial[:3], *higher, *self.tangential), strict=True)
        kept = {key: k for key, k in values if k or key in ("k1", "k2", "p1", "p2")}
        return {"camera_model": "FULL_OPENCV" if is_rational else "OPENCV", **kept}

    def apply(self, points: Array) -> Array:
        """[..., 2]: where the photograph shows what a pinhole would show at `points`."""
        if self.is_fisheye:
            radii = np.maximum(np.linalg.norm(points, axis=-1, keepdims=True), 1e-12)
            angles = np.arctan(radii)
            return points * angles * polyval(angles**2, (1, *self.radial)) / radii
        gain, shift = self._terms(points)
        return points * gain + shift

    def undo(self, points: Array) -> Array:
        """In as many steps as OpenCV takes, so that the trainers' lenses come out alike."""
        if self.is_fisheye:
            lengths = np.maximum(np.linalg.norm(points, axis=-1, keepdims=True), 1e-12)
            angles = goal = np.minimum(lengths, np.pi / 2)
            series = np.array([1, *self.radial])
            for _ in range(10):
                slopes = polyval(angles**2, series * [1, 3, 5, 7, 9])
                angles = angles - (angles * polyval(angles**2, series) - goal) / slopes
            return points * np.tan(angles) / goal
        guess = points
        for _ in range(5):
            gain, shift = self._terms(guess)
            guess = np.where(gain > 0, (points - shift) / gain, points)
        return guess

    def _terms(self, points: Array) -> tuple[Array, Array]:
        squares = np.square(points).sum(-1, keepdims=True)
        gain = polyval(squares, (1, *self.radial)) / polyval(squares, (1, *self.divisor))
        along = np.array(self.tangential[::-1])
        return gain, 2 * points * (points @ along)[..., None] + along * squares


def not_a_pinhole(model: str) -> ValueError:
    return ValueError(f"its camera model is {model}, but splats are rendered through a pinhole")


def inscribed(camera: Pinhole, distortion: Distortion) -> Pinhole:
    """The widest pinhole with no empty pixel, cut to its valid region, which is a pixel smaller.

    This is OpenCV's getOptimalNewCameraMatrix at alpha = 0, with pixel centers at whole numbers.
    """
    last = np.array([camera.width, camera.height]) - 1
    grid = np.stack(np.meshgrid(*np.linspace(0, last, 9).T), axis=-1)
    rays = distortion.undo((grid - camera[2:4]) / camera[:2])
    low = np.array([rays[:, 0, 0].max(), rays[0, :, 1].max()])
    high = np.array([rays[:, -1, 0].min(), rays[-1, :, 1].min()])
    focals = last / (high - low)
    return Pinhole(*focals, *-focals * low, *last)


def balanced(camera: Pinhole, distortion: Distortion) -> Pinhole:
    """OpenCV's fisheye.estimateNewCameraMatrixForUndistortRectify at balance = 0."""
    size, stretch = np.array([camera.width, camera.height]), np.array([1, camera.fx / camera.fy])
    edges = np.array([[0.5, 0], [1, 0.5], [0.5, 1], [0, 0.5]]) * size
    rays = distortion.undo((edges - camera[2:4]) / camera[:2]) * stretch
    middle, half = rays.mean(0), size * stretch / 2
    focal = (half / np.array([middle - rays.min(0), rays.max(0) - middle])).max()
    return Pinhole(*focal / stretch, *(half - focal * middle) / stretch, *size)

"""Cameras from the transforms.json of Blender, nerfstudio or instant-ngp."""

import json
import math
import os
import warnings
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch
from PIL import Image

from .._backend import MAX_IMAGE_SIZE
from .._checks import as_floats, as_integer, as_number
from .._files import naming
from ..cameras import Cameras, compact_sizes

Frame = dict[str, Any]  # a frame's own keys, over those of the whole file

_PINHOLE_MODELS = ("PINHOLE", "SIMPLE_PINHOLE", "SIMPLE_RADIAL", "RADIAL", "OPENCV", "FULL_OPENCV")
_DISTORTION = ("k1", "k2", "k3", "k4", "p1", "p2")
_IMAGE_SUFFIXES = (".png", ".jpg", ".jpeg", ".webp", ".tif", ".tiff", ".exr")


def load_cameras(
    path: str | os.PathLike[str],
    *,
    size: int | Sequence[int] | None = None,
    intrinsics: Sequence[float] | None = None,
) -> Cameras:
    """Reads every frame of a transforms.json, in the file's order and in float64.

    A camera is named after its image, without the folder or the extension. Images are opened only
    to find a size that the file does not state, and need not all exist.

    Args:
        path: The file.
        size: (width, height), or one number for both. It replaces the size of the file and of its
            images, and keeps the field of view.
        intrinsics: (fx, fy, cx, cy), in pixels of the result. They replace the file's.
    """
    path = Path(path)
    wanted = None if size is None else _as_pair(size)
    lens = None if intrinsics is None else as_floats("intrinsics", intrinsics, 4).tolist()
    frames = _read_frames(path)
    with naming(path):
        poses, Ks = np.zeros((len(frames), 4, 4)), np.zeros((len(frames), 3, 3))
        sizes = _frame_sizes(path, frames, wanted)
        for index, frame in enumerate(frames):
            try:
                _check_model(frame)
                poses[index] = _pose(frame)
                width, height = sizes[index]
                fx, fy, cx, cy = lens or _lens(frame, width, height)
            except (ValueError, TypeError) as error:
                raise ValueError(f"frame {index}: {error}") from error
            Ks[index] = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]])
            if wanted and not lens:
                Ks[index, 0] *= wanted[0] / width
                Ks[index, 1] *= wanted[1] / height
        sizes = [wanted] * len(frames) if wanted else sizes
        cameras = Cameras.from_opengl(
            torch.from_numpy(poses),
            torch.from_numpy(Ks),
            *compact_sizes(np.array(sizes).reshape(-1, 2)),
            names=[_name(frame, index) for index, frame in enumerate(frames)],
        )
    if any(frame.get(key) for frame in frames for key in _DISTORTION):
        message = f"{path}: lens distortion is left out, as it is when a trainer undistorts images"
        warnings.warn(message, stacklevel=2)
    return cameras


def has_transparent_images(path: Path) -> bool:
    """Whether a background shows through any of a few images, spread over the file."""
    images = [file for frame in _read_frames(path) if (file := _find_image(path, frame))]
    for file in images[:: len(images) // 8 + 1]:
        with Image.open(file) as image:
            transparent = "A" in image.getbands() or "transparency" in image.info
            if transparent and np.asarray(image.convert("RGBA"))[..., 3].min() < 255:
                return True
    return False


def _read_frames(path: Path) -> list[Frame]:
    with naming(path):
        try:
            content = json.loads(path.read_bytes())
        except ValueError as error:
            raise ValueError(f"it is cut off, or is not JSON: {error}") from error
        frames = content.get("frames") if isinstance(content, dict) else None
        if not isinstance(frames, list) or not all(isinstance(frame, dict) for frame in frames):
            raise ValueError('it has no list of "frames", so it is not a transforms.json')
    return [
        {
            key: value
            for keys in (content, frame)
            for key, value in keys.items()
            if value is not None
        }
        for frame in frames
    ]


def _as_pair(size: int | Sequence[int]) -> tuple[int, int]:
    width, height = as_floats("size", (size, size) if np.ndim(size) == 0 else size, 2).tolist()
    return as_integer("width", width, 1, MAX_IMAGE_SIZE), as_integer(
        "height", height, 1, MAX_IMAGE_SIZE
    )


def _image_path(frame: Frame) -> PurePosixPath:
    return PurePosixPath(str(frame.get("file_path", "")).replace("\\", "/"))


def _name(frame: Frame, index: int) -> str:
    image = _image_path(frame)
    return (image.stem if image.suffix.lower() in _IMAGE_SUFFIXES else image.name) or str(index)


def _find_image(path: Path, frame: Frame) -> Path | None:
    base = path.parent / _image_path(frame)
    files = (Path(f"{base}{suffix}") for suffix in ("", ".png", ".PNG", ".jpg", ".JPG"))
    return next((file for file in files if file.is_file()), None)


def _frame_sizes(
    path: Path, frames: list[Frame], wanted: tuple[int, int] | None
) -> list[tuple[int, int]]:
    """The size that each frame's intrinsics are for."""
    sizes: list[tuple[int, int] | None] = []
    for frame in frames:
        if "w" in frame and "h" in frame:
            sizes.append(_as_pair((frame["w"], frame["h"])))
        elif wanted and not {"fl_x", "fl_y", "cx", "cy"} & frame.keys():
            sizes.append(wanted)
        elif file := _find_image(path, frame):
            with Image.open(file) as image:
                sizes.append(image.size)
        else:
            sizes.append(None)
    # Candidates have not been photographed yet, so they take the size that the others agree on.
    known = {size for size in sizes if size}
    fallback = known.pop() if len(known) == 1 else wanted
    if fallback is None and None in sizes:
        index = sizes.index(None)
        raise ValueError(
            f'frame {index} has no "w" and "h", and its image {_image_path(frames[index])} is '
            "missing: give the size, as size=(width, height) or --size WIDTHxHEIGHT"
        )
    return [size or fallback or (0, 0) for size in sizes]


def _check_model(frame: Frame) -> None:
    model = "fisheye" if frame.get("is_fisheye") else str(frame.get("camera_model", "PINHOLE"))
    if model.upper() not in _PINHOLE_MODELS:
        raise ValueError(f"its camera model is {model}, but splats are rendered through a pinhole")


def _pose(frame: Frame) -> list[list[float]]:
    if "transform_matrix" not in frame:
        raise ValueError('it has no "transform_matrix"')
    rows: list[list[float]] = as_floats(
        "transform_matrix", frame["transform_matrix"], "4", 4
    ).tolist()
    if len(rows) not in (3, 4):
        raise ValueError(f"transform_matrix must have 3 or 4 rows, got {len(rows)}")
    return [*rows, [0.0, 0.0, 0.0, 1.0]][:4]


def _lens(frame: Frame, width: int, height: int) -> tuple[float, float, float, float]:
    def focal(axis: str, pixels: int) -> float | None:
        if (key := f"fl_{axis}") in frame:
            return as_number(key, frame[key], 1e-3, 1e9)
        if (key := f"camera_angle_{axis}") in frame:
            return pixels / 2 / math.tan(as_number(key, frame[key], 1e-6, 3.14) / 2)
        return None

    fx, fy = focal("x", width), focal("y", height)
    if not (either := fx or fy):
        raise ValueError('it has neither "fl_x" nor "camera_angle_x": give the intrinsics')
    cx = as_number("cx", frame.get("cx", width / 2), -1e9, 1e9)
    cy = as_number("cy", frame.get("cy", height / 2), -1e9, 1e9)
    return either, fy or either, cx, cy

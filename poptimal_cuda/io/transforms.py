"""Cameras from the transforms.json of Blender, nerfstudio or instant-ngp."""

import math
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import torch

from ..scene.cameras import Cameras, compact_sizes
from ..util.checks import as_floats, as_number
from .images import find_image, image_size
from .lenses import KEYS, Distortion
from .limits import check_cameras
from .listing import Listing, Pair, as_pair, image_path, lens_matrices, names_of, unscaled

Frame = dict[str, Any]  # a frame's own keys, over those of the whole file

FRAME_KEY = "poptimal_frame"  # ours: "model" marks poses that were made for a model alone
_FOCAL_KEYS = {"fl_x", "fl_y", "camera_angle_x", "camera_angle_y"}
_NUMBER_KEYS = {*_FOCAL_KEYS, *KEYS, "cx", "cy", "w", "h", "transform_matrix"}
_NAMES = ("transforms.json", "transforms_train.json", "cameras.json", "poses_bounds.npy")


def find(folder: Path) -> Path:
    for name in _NAMES:
        if (folder / name).is_file():
            return folder / name
    raise ValueError(f"{folder}: it has no COLMAP model, transforms.json or cameras.json")


def read(path: Path, content: Any, size: Pair | None, lens: list[float] | None) -> Listing:
    """`size` and `lens` stand in for what the file lacks."""
    listed = content.get("frames") if isinstance(content, dict) else None
    if not isinstance(listed, list) or not all(isinstance(frame, dict) for frame in listed):
        raise ValueError(
            'it has no list of "frames", so it is neither a transforms.json nor a cameras.json'
        )
    check_cameras(len(listed))
    about = _tidied({key: value for key, value in content.items() if key != "frames"})
    own = list(map(_tidied, listed))
    frames = [about | frame for frame in own]
    images = [image_path(frame.get("file_path", "")) for frame in frames]
    sizes = _frame_sizes(path.parent, frames, images, size)
    poses, lenses, distortions = np.zeros((len(frames), 4, 4)), [], []
    for index, frame in enumerate(frames):
        try:
            distortions.append(_distortion(frame))
            poses[index] = _pose(frame)
            lenses.append(
                lens if lens and not _FOCAL_KEYS & frame.keys() else _lens(frame, *sizes[index])
            )
        except (ValueError, TypeError) as error:
            raise ValueError(f"frame {index}: {error}") from error
    cameras = Cameras.from_opengl(
        torch.from_numpy(unscaled(poses)),
        lens_matrices(lenses),
        *compact_sizes(np.array(sizes).reshape(-1, 2)),
        names=names_of(images),
    )
    files = [path.parent / image for image in images] if any(i.name for i in images) else []
    listing = Listing(cameras, [path], files, about, own, distortions)
    listing.in_model_frame = about.get(FRAME_KEY) == "model"
    return listing


def _tidied(keys: Frame) -> Frame:
    """Without nulls. Some exporters quote their numbers, and nerfstudio takes those."""
    return {
        key: _unquoted(value) if key in _NUMBER_KEYS else value
        for key, value in keys.items()
        if value is not None
    }


def _unquoted(value: Any) -> Any:
    if isinstance(value, list):
        return list(map(_unquoted, value))
    with suppress(ValueError):  # it is reported with its key and frame
        return float(value) if isinstance(value, str) else value
    return value


def _frame_sizes(
    folder: Path, frames: list[Frame], images: list[PurePosixPath], wanted: Pair | None
) -> list[Pair]:
    """The size that each frame's intrinsics are for."""
    sizes: list[Pair | None] = []
    for frame, image in zip(frames, images, strict=True):
        if "w" in frame and "h" in frame:
            sizes.append(as_pair((frame["w"], frame["h"])))
        elif wanted and not {"fl_x", "fl_y", "cx", "cy"} & frame.keys():
            sizes.append(wanted)
        else:
            sizes.append(image_size(file) if (file := find_image(folder / image)) else None)
    # Candidates have not been photographed yet, so they take the size that the others agree on.
    known = {size for size in sizes if size}
    fallback = known.pop() if len(known) == 1 else wanted
    if fallback is None and None in sizes:
        index = sizes.index(None)
        raise ValueError(
            f'frame {index} has no "w" and "h", and its image {images[index]} is missing: give the '
            "size, as size=(width, height) or --size WIDTHxHEIGHT"
        )
    return [size or fallback or (0, 0) for size in sizes]


def _distortion(frame: Frame) -> Distortion | None:
    model = "OPENCV_FISHEYE" if frame.get("is_fisheye") else frame.get("camera_model", "OPENCV")
    listed = zip(
        ("k1", "k2", "k3", "k4", "p1", "p2"), frame.get("distortion_params", ()), strict=False
    )
    return Distortion.parse(str(model), frame | dict(listed))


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

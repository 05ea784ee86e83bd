"""Writes cameras as a transforms.json or as CSV."""

import csv
import json
import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..scene.cameras import Cameras
from ..util.checks import check_type
from ..util.files import replacing
from ..util.rotations import quaternions_of
from .cameras import read_listing
from .lenses import KEYS
from .listing import Listing, image_path
from .transforms import FRAME_KEY

Columns = Mapping[str, Sequence[float] | Tensor]

SUFFIXES = (".json", ".csv")
_WRITTEN_ANEW = (
    *("file_path", "transform_matrix", "fl_x", "fl_y", "cx", "cy", "w", "h", "camera_model"),
    *("camera_angle_x", "camera_angle_y", "distortion_params", *KEYS),
)
# They name frames that a subset may lack, and then a trainer stops.
_SPLITS = ("train_filenames", "val_filenames", "test_filenames", "test_frames")


def save_cameras(
    cameras: Cameras,
    path: str | os.PathLike[str],
    *,
    columns: Columns | None = None,
    images: Sequence[str | os.PathLike[str]] | None = None,
    source: str | os.PathLike[str] | None = None,
) -> None:
    """Writes a transforms.json that nerfstudio and instant-ngp read, or with ".csv" a table.

    Args:
        columns: Numbers to write with each camera, such as {"gain": [...]}.
        images: Each camera's image. By default it is images/NAME.png beside the file.
        source: The file that `cameras` were picked from. The frames of their names are written as
            it has them, with their images, distortion and all else that a trainer reads.
    """
    check_type("cameras", cameras, Cameras)
    if source is not None:
        if images is not None:
            raise ValueError("images and source must not both be given: source names the images")
        listing = read_listing(Path(source), undistorted=True)
        names, counts = listing.cameras.names, Counter(listing.cameras.names)
        if unknown := [name for name in cameras.names if counts[name] != 1]:
            raise ValueError(f"{source} must have one camera named {unknown[0]!r}")
        places = {name: index for index, name in enumerate(names)}
        save_listing(listing, [places[name] for name in cameras.names], Path(path), columns=columns)
        return
    if images is not None and len(images) != len(cameras):
        raise ValueError(f"images must have {len(cameras)} entries, got {len(images)}")
    listing = Listing(cameras, [], [Path(image) for image in (() if images is None else images)])
    save_listing(listing, range(len(cameras)), Path(path), columns=columns)


def save_listing(
    listing: Listing, indices: Sequence[int], path: Path, *, columns: Columns | None = None
) -> None:
    """Writes some of a file's frames, ready to train on."""
    cameras, columns = listing.cameras[list(indices)], columns or {}
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{path} must end in .json or .csv")
    for name, values in columns.items():
        if len(values) != len(cameras):
            raise ValueError(f"{name} must have {len(cameras)} entries, got {len(values)}")
    columns = {k: v.tolist() if isinstance(v, Tensor) else v for k, v in columns.items()}
    extras = [
        {key: np.asarray(values[i]).item() for key, values in columns.items()}
        for i in range(len(cameras))
    ]
    with (
        replacing(path) as temporary,
        temporary.open("w", encoding="utf-8", errors="backslashreplace", newline="") as file,
    ):
        if path.suffix.lower() == ".csv":
            csv.writer(file).writerows(_table(cameras, list(columns), extras))
        else:
            content = _transforms(listing, indices, extras, path.resolve().parent)
            json.dump(content, file, indent=2)


def opengl_poses(cameras: Cameras) -> list[list[list[float]]]:
    poses = np.linalg.inv(cameras.matrices()[0].astype(float)) * [1, -1, -1, 1]
    poses[:, 3] = [0, 0, 0, 1]
    return poses.tolist()


def _lenses(cameras: Cameras) -> list[dict[str, float]]:
    values = cameras.matrices()[1][:, [0, 1, 0, 1], [0, 1, 2, 2]].tolist()
    keys = ("fl_x", "fl_y", "cx", "cy", "w", "h")
    rows = zip(values, cameras.sizes.tolist(), strict=True)
    return [dict(zip(keys, lens + size, strict=True)) for lens, size in rows]


def _transforms(
    listing: Listing, indices: Sequence[int], extras: list[dict[str, float]], folder: Path
) -> dict[str, Any]:
    # Distortion holds only for the lens that it was measured with.
    cameras = ((listing.stated if any(listing.distortions) else None) or listing.cameras)[
        list(indices)
    ]
    source = listing.files[0].parent if listing.files else folder
    about = _carried(listing.about, source, folder)
    # Zeros are kept too, for readers that look these up without a default.
    zeros = dict.fromkeys((key for key in KEYS if key in listing.about), 0.0)
    if listing.in_model_frame:
        about[FRAME_KEY] = "model"
    if listing.files and (points := source / "points3D.ply").is_file():  # Inria's trainer leaves it
        about.setdefault("ply_file_path", _relative(points, folder))

    distortions = [listing.distortions[i] if listing.distortions else None for i in indices]
    lenses: list[dict[str, Any]] = [
        {"camera_model": "OPENCV", **lens, **zeros, **(distortion.as_keys() if distortion else {})}
        for lens, distortion in zip(_lenses(cameras), distortions, strict=True)
    ]
    # nerfstudio reads the model only from the top, and lets any lens there override a frame's.
    about["camera_model"] = lenses[0]["camera_model"] if lenses else "OPENCV"
    if lenses and all(lens == lenses[0] for lens in lenses):
        about |= lenses[0]
        for axis, side in [("x", "w"), ("y", "h")][: 1 + ("camera_angle_y" in listing.about)]:
            about[f"camera_angle_{axis}"] = 2 * math.atan(about[side] / 2 / about[f"fl_{axis}"])
        lenses = [{}] * len(lenses)

    frames = []
    rows = zip(indices, cameras.names, opengl_poses(cameras), lenses, extras, strict=True)
    for index, name, pose, lens, extra in rows:
        own = listing.frames[index] if listing.frames else {}
        image = f"images/{name}.png"
        if listing.images:
            image = _relative(listing.images[index], folder)
        elif image_path(own.get("file_path", "")).suffix:
            image = f"images/{own['file_path']}"
        frame = {"file_path": image, "transform_matrix": pose}
        frames.append(frame | _carried(own, source, folder) | lens | extra)
    return about | {"frames": frames}


def _carried(keys: dict[str, Any], source: Path, folder: Path) -> dict[str, Any]:
    """Those that are not written anew, with each path now from `folder`."""
    carried = {key: value for key, value in keys.items() if key not in _WRITTEN_ANEW + _SPLITS}
    for key, value in carried.items():
        if isinstance(value, np.ndarray):
            carried[key] = value[:3].tolist()
        elif key.endswith("_path") and isinstance(value, str):
            carried[key] = _relative(source / image_path(value), folder)
    return carried


def _relative(file: Path, folder: Path) -> str:
    """`folder` has no links in it, so that each ".." leads where it seems to."""
    return os.path.relpath(file.parent.resolve() / file.name, folder)


def _table(cameras: Cameras, keys: list[str], extras: list[dict[str, float]]) -> list[list[Any]]:
    poses = np.linalg.inv(cameras.matrices()[0].astype(float))
    places = np.column_stack([poses[:, :3, 3], quaternions_of(poses[:, :3, :3])]).tolist()
    heading = "x y z qw qx qy qz fx fy cx cy width height"
    rows = zip(cameras.names, extras, places, _lenses(cameras), strict=True)
    return [
        ["name", *map(_as_text, keys), *heading.split()],
        *(
            [_as_text(name), *extra.values(), *place, *lens.values()]
            for name, extra, place, lens in rows
        ),
    ]


def _as_text(cell: str) -> str:
    """A spreadsheet would take it for a formula, unless an apostrophe comes first."""
    return f"'{cell}" if cell.lstrip()[:1] in (*"=+-@",) or cell[:1] in ("\t", "\r") else cell

"""Writes cameras as a transforms.json or as CSV."""

import csv
import json
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from ..scene.cameras import Cameras
from ..util.checks import check_type
from ..util.files import replacing
from ..util.rotations import quaternions_of

Columns = Mapping[str, Sequence[float] | Tensor]

SUFFIXES = (".json", ".csv")


def save_cameras(
    cameras: Cameras,
    path: str | os.PathLike[str],
    *,
    columns: Columns | None = None,
    images: Sequence[str | os.PathLike[str]] | None = None,
) -> None:
    """Writes a transforms.json that nerfstudio and instant-ngp read, or with ".csv" a table.

    Args:
        columns: Numbers to write with each camera, such as {"gain": [...]}.
        images: Each camera's image. By default it is images/NAME.png beside the file.
    """
    check_type("cameras", cameras, Cameras)
    path, columns = Path(path), columns or {}
    if path.suffix.lower() not in SUFFIXES:
        raise ValueError(f"{path} must end in .json or .csv")
    for name, values in {**columns, "images": cameras.names if images is None else images}.items():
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
            return
        paths = [f"images/{name}.png" for name in cameras.names]
        if images is not None:
            paths = [os.path.relpath(image, path.parent) for image in images]
        json.dump(_transforms(cameras, paths, extras), file, indent=2)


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
    cameras: Cameras, paths: list[str], extras: list[dict[str, float]]
) -> dict[str, Any]:
    lenses, shared = _lenses(cameras), {}
    if lenses and all(lens == lenses[0] for lens in lenses):
        shared = lenses[0] | {
            "camera_angle_x": 2 * math.atan(lenses[0]["w"] / 2 / lenses[0]["fl_x"])
        }
    frames = [
        {"file_path": path, "transform_matrix": pose, **({} if shared else lens), **extra}
        for path, pose, lens, extra in zip(
            paths, opengl_poses(cameras), lenses, extras, strict=True
        )
    ]
    return {"camera_model": "OPENCV", **shared, "frames": frames}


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

"""Cameras from plain lists of poses: Inria's cameras.json, a TUM trajectory, and SplaTAM's."""

import re
from pathlib import Path
from typing import Any

import numpy as np

from ..scene.poses import invert_poses, rigid
from ..util.checks import as_floats, as_number, fields_of
from ..util.rotations import matrices_of
from .limits import check_cameras, read_text
from .listing import Listing, Pair, as_pair, image_path, make_cameras, name_of, unit_quaternions

_TUM_SIZE = (640, 480)


def read_inria(path: Path, entries: list[Any]) -> Listing:
    """Camera-to-world with our axes. Its trainer takes the principal point to be the center."""
    check_cameras(len(entries))
    poses, lenses, sizes, names = np.tile(np.eye(4), (len(entries), 1, 1)), [], [], []
    for index, entry in enumerate(entries):
        try:
            keys = "rotation position fx fy width height"
            rotation, position, fx, fy, width, height = fields_of("it", entry, keys)
            poses[index, :3, :3] = as_floats("rotation", rotation, 3, 3)
            poses[index, :3, 3] = as_floats("position", position, 3)
            sizes.append(as_pair((width, height)))
            focals = as_number("fx", fx, 1e-3, 1e9), as_number("fy", fy, 1e-3, 1e9)
        except (ValueError, TypeError) as error:
            raise ValueError(f"camera {index}: {error}") from error
        lenses.append((*focals, sizes[-1][0] / 2, sizes[-1][1] / 2))
        names.append(name_of(image_path(entry.get("img_name", "")), index))
    return Listing(
        make_cameras(invert_poses("the pose of camera", poses), lenses, sizes, names), [path]
    )


def read_tum(path: Path, size: Pair | None, lens: list[float] | None) -> Listing:
    """Lines of a time, a position and an xyzw quaternion: camera-to-world, with our axes."""
    lines = read_text(path).splitlines()
    check_cameras(len(lines))
    names, rows = [], []
    for number, line in enumerate(lines, start=1):
        if not (words := re.findall(r"[^\s,]+", line.partition("#")[0])):
            continue
        if len(words) != 8:
            raise ValueError(
                f"it is cut off, or is not a TUM trajectory: line {number} has {len(words)} "
                "values, not time x y z qx qy qz qw"
            )
        names.append(words[0])
        rows.append([float(word) for word in words[1:]])
    if lens is None:
        raise ValueError(
            "it is a TUM trajectory, which has no lens: give intrinsics=(fx, fy, cx, cy) or "
            "--intrinsics FX,FY,CX,CY"
        )
    if size is None:
        centered = (2 * lens[2], 2 * lens[3])
        is_tums = np.allclose(centered, _TUM_SIZE, rtol=0.1, atol=0)
        size = _TUM_SIZE if is_tums else as_pair(np.round(centered).tolist())
    table = np.array(rows).reshape(-1, 7)
    poses = rigid(matrices_of(unit_quaternions(table[:, [6, 3, 4, 5]])), table[:, :3])
    viewmats = invert_poses("pose", poses)
    return Listing(make_cameras(viewmats, [lens] * len(rows), [size] * len(rows), names), [path])


def read_splatam(path: Path) -> Listing:
    """Each frame's world-to-camera pose is relative to the first frame's."""
    with np.load(path, allow_pickle=False) as params:
        check_cameras(count := params["cam_trans"].shape[2])
        with np.errstate(
            all="ignore"
        ):  # a zero quaternion is reported as a pose that is not finite
            rotations = matrices_of(params["cam_unnorm_rots"][0].T.astype(float))
        viewmats = params["w2c"] @ rigid(rotations, params["cam_trans"][0].T)
        lens = params["intrinsics"][[0, 1, 0, 1], [0, 1, 2, 2]]
        size = as_pair((params["org_width"].item(), params["org_height"].item()))
    names = [str(frame) for frame in range(count)]
    return Listing(make_cameras(viewmats, [lens] * count, [size] * count, names), [path])

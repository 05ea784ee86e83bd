"""Cameras from plain lists of poses: those of Inria, ns-export, LLFF and SplaTAM."""

from pathlib import Path
from typing import Any

import numpy as np

from ..scene.poses import invert_poses, rigid
from ..util.checks import as_floats, as_number, fields_of
from ..util.rotations import matrices_of
from . import transforms
from .images import find_image, image_size
from .limits import check_cameras
from .listing import (
    Listing,
    Pair,
    as_pair,
    centered_size,
    image_path,
    make_cameras,
    names_of,
    require_lens,
    unscaled,
)

_LLFF_SUFFIXES = (".jpg", ".jpeg", ".png")


def read_inria(path: Path, entries: list[Any]) -> Listing:
    """Camera-to-world with our axes. Its trainer takes the principal point to be the center."""
    check_cameras(len(entries))
    poses, lenses, sizes = np.tile(np.eye(4), (len(entries), 1, 1)), [], []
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
    viewmats = invert_poses("the pose of camera", unscaled(poses))
    images = [image_path(entry.get("img_name", "")) for entry in entries]
    frames = [{"file_path": str(image)} for image in images]  # in a folder that it does not name
    return Listing(make_cameras(viewmats, lenses, sizes, names_of(images)), [path], frames=frames)


def read_exported(
    path: Path, entries: list[Any], size: Pair | None, lens: list[float] | None
) -> Listing:
    """What `ns-export cameras` writes. Its images' paths are from wherever the trainer ran."""
    lens = require_lens(lens, "a list of poses from ns-export")
    rows = [fields_of("each camera", entry, "file_path transform") for entry in entries]
    first = image_path(rows[0][0])
    folder = next((f for f in path.absolute().parents if find_image(f / first)), path.parent)
    if size is None:
        size = image_size(file) if (file := find_image(folder / first)) else centered_size(lens)
    frames = [{"file_path": image, "transform_matrix": pose} for image, pose in rows]
    listing = transforms.read(path, {"w": size[0], "h": size[1], "frames": frames}, size, lens)
    listing.images = [folder / image_path(image) for image, _ in rows]
    listing.in_model_frame = True
    return listing


def read_llff(path: Path) -> Listing:
    """A row is [3, 5] and two depths: axes down, right and back, the position, and h, w and f."""
    table = np.load(path, mmap_mode="r", allow_pickle=False)
    if table.ndim != 2 or table.shape[1] != 17:
        raise ValueError(
            f"it is an array of shape {list(table.shape)}, and LLFF's poses_bounds.npy has [C, 17]"
        )
    check_cameras(len(table))
    down, right, back, positions, lenses = table[:, :15].astype(float).reshape(-1, 3, 5).T
    poses = rigid(np.stack([right, down, -back]).T, positions.T)
    heights, widths, focals = lenses
    images = sorted(
        file for file in path.parent.glob("images/*") if file.suffix.lower() in _LLFF_SUFFIXES
    )
    images = images if len(images) == len(table) else []
    cameras = make_cameras(
        invert_poses("pose", unscaled(poses)),
        np.column_stack([focals, focals, widths / 2, heights / 2]),
        list(map(as_pair, np.column_stack([widths, heights]).round())),
        names_of([image_path(i) for i in images] or [image_path("")] * len(table)),
    )
    return Listing(cameras, [path], images, {"applied_transform": np.eye(4)})  # COLMAP's frame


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

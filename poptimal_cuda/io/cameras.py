"""Cameras from any of the files that hold them. The content tells which it is."""

import codecs
import json
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..scene.cameras import Cameras
from ..util.checks import as_floats
from ..util.files import decoding, naming
from . import colmap, poses, transforms
from .limits import archive_names, check_size
from .listing import Listing, Pair, as_pair, lens_matrices


def load_cameras(
    path: str | os.PathLike[str],
    *,
    size: int | Sequence[int] | None = None,
    intrinsics: Sequence[float] | None = None,
) -> Cameras:
    """Reads every camera of a file, in float64 and in the file's order (COLMAP's go by name).

    A camera is named after its image, without the folder or the extension. Images are opened only
    to find a size that the file does not state, and need not exist.

    Args:
        path: A transforms.json, Inria's cameras.json, a TUM trajectory, SplaTAM's params.npz, or a
            folder with a COLMAP model or a transforms.json.
        size: (width, height), or one number for both. It replaces the size of the file and of its
            images, and keeps the field of view.
        intrinsics: (fx, fy, cx, cy), in pixels of the result. They replace the file's.
    """
    return read_listing(Path(path), size, intrinsics).cameras


def read_listing(
    path: Path, size: int | Sequence[int] | None = None, intrinsics: Sequence[float] | None = None
) -> Listing:
    wanted = None if size is None else as_pair(size)
    lens = None if intrinsics is None else as_floats("intrinsics", intrinsics, 4).tolist()
    if folder := colmap.find(path):
        listing = colmap.read(folder)
    else:
        path = transforms.find(path) if path.is_dir() else path
        with path.open("rb") as file:
            start = file.read(4096).removeprefix(codecs.BOM_UTF8).lstrip()
        with naming(path):
            listing = _read_file(path, start, wanted, lens)
    listing.cameras = relens(listing.cameras, wanted, lens)
    return listing


def relens(cameras: Cameras, size: Pair | None, lens: Sequence[float] | None) -> Cameras:
    if size:
        cameras = cameras.resized(np.array([as_pair(size)] * len(cameras)).reshape(-1, 2))
    if lens:
        Ks = lens_matrices([lens] * len(cameras))
        cameras = cameras.replace(Ks=Ks)
    return cameras


def _read_file(path: Path, start: bytes, size: Pair | None, lens: list[float] | None) -> Listing:
    if start.startswith(b"PK\x03\x04"):
        with decoding():
            if "cam_trans.npy" not in archive_names(path):
                raise ValueError("it is a zip archive, but not SplaTAM's params.npz with its poses")
            return poses.read_splatam(path)
    if path.suffix.lower() != ".json" and (start[:1].isdigit() or start.startswith(b"#")):
        return poses.read_tum(path, size, lens)
    check_size(path.stat().st_size)
    try:
        content = json.loads(path.read_bytes())
    except ValueError as error:
        raise ValueError(f"it is cut off, or is not JSON: {error}") from error
    if (
        isinstance(content, list)
        and content
        and isinstance(content[0], dict)
        and "rotation" in content[0]
    ):
        return poses.read_inria(path, content)
    return transforms.read(path, content, size, lens)

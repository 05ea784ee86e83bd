"""Cameras from any of the files that hold them. The content tells which it is."""

import json
import os
import warnings
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from ..scene.cameras import Cameras
from ..util.checks import as_floats
from ..util.files import decoding, naming
from . import colmap, poses, tables, transforms
from .lenses import not_a_pinhole
from .limits import archive_names, decode, read_text, refuse_stand_ins
from .listing import Listing, Pair, as_pair, lens_matrices


def load_cameras(
    path: str | os.PathLike[str],
    *,
    size: int | Sequence[int] | None = None,
    intrinsics: Sequence[float] | None = None,
) -> Cameras:
    """Reads every camera of a file, in float64 and in the file's order (COLMAP's go by name).

    A camera is named after its image, without the extension, and with folders only if two images
    would have one name. Images are opened only
    to find a size that the file does not state, and need not exist.

    Args:
        path: A transforms.json, Inria's cameras.json, a TUM trajectory or CSV of poses, the cameras
            of ns-export, poses_bounds.npy, SplaTAM's params.npz, or a folder
            with a COLMAP model or a transforms.json.
        size: (width, height), or one number for both. It replaces the size of the file and of its
            images, and keeps the field of view.
        intrinsics: (fx, fy, cx, cy), in pixels of the result. They replace the file's.
    """
    return read_listing(Path(path), size, intrinsics).cameras


def read_listing(
    path: Path,
    size: int | Sequence[int] | None = None,
    intrinsics: Sequence[float] | None = None,
    *,
    undistorted: bool = False,
) -> Listing:
    """`undistorted` says that the caller knows which pinhole a trainer made of each lens."""
    wanted = None if size is None else as_pair(size)
    lens = None if intrinsics is None else as_floats("intrinsics", intrinsics, 4).tolist()
    if folder := colmap.find(path):
        listing = colmap.read(folder, path.suffix if path.is_file() else ".bin")
    else:
        path = transforms.find(path) if path.is_dir() else path
        with path.open("rb") as file:
            start = file.read(4096)
        with naming(path):
            listing = _read_file(path, start, wanted, lens)
    if not undistorted and lens is None:
        _leave_distortion_out(listing, folder or path)
    if wanted or lens:
        listing.stated, listing.cameras = listing.cameras, relens(listing.cameras, wanted, lens)
    return listing


def _leave_distortion_out(listing: Listing, path: Path) -> None:
    for index, distortion in enumerate(listing.distortions):
        if distortion and distortion.is_fisheye:
            raise ValueError(
                f"{path}: frame {index}: {not_a_pinhole(distortion.model)}: give the trainer's "
                "output folder, or the undistorted cameras, or their intrinsics"
            )
    if any(listing.distortions):
        message = f"{path}: lens distortion is left out, as it is when a trainer undistorts images"
        warnings.warn(message, stacklevel=1)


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
    if start.startswith(b"\x93NUMPY"):
        with decoding():
            return poses.read_llff(path)
    refuse_stand_ins(start)
    text = decode(start).lstrip()
    if not start.strip():
        raise ValueError("it is cut off: it is empty")
    if text.split()[:1] == ["ply"] or "\0" in text:
        raise ValueError("it is not JSON or a table of poses, so it holds no cameras")
    if path.suffix.lower() != ".json" and not text.startswith(("{", "[")):
        return tables.read(path, size, lens)
    text = read_text(path)
    try:
        content = json.loads(text)
    except ValueError as error:
        raise ValueError(f"it is cut off, or is not JSON: {error}") from error
    first = content[0] if isinstance(content, list) and content else None
    if isinstance(first, dict) and "rotation" in first:
        return poses.read_inria(path, content)
    if isinstance(first, dict) and "transform" in first:
        return poses.read_exported(path, content, size, lens)
    return transforms.read(path, content, size, lens)

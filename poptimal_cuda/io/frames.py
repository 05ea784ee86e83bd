"""The frames that a file of cameras may be in, and what the files say of them."""

import json
from collections import Counter
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..scene.cameras import Cameras
from ..scene.poses import rigid
from ..util.checks import as_floats, as_number, fields_of
from ..util.files import naming
from .limits import MAX_SETTINGS, read_text
from .listing import Array, Listing

NERFSTUDIO_FILE = "dataparser_transforms.json"
_OLD_COLMAP_AXES = [[0, 1, 0, 0], [1, 0, 0, 0], [0, 0, -1, 0]]  # applied but not noted, once
_SAME = 0.03  # of the cameras' spread, and in radians: more than refining a pose changes it


class Frame(NamedTuple):
    name: str  # as frame= and --frame take it
    to_model: Array  # [4, 4]: a rotation, a shift and a uniform scale
    reason: str = ""  # what the user is told; nothing for the frame that they would expect


def similarity(name: str, rows: object, scale: object = 1) -> Array:
    matrix = np.eye(4)
    matrix[:3] = as_floats(name, rows, "3", 4)[:3].numpy() * as_number("scale", scale, 1e-12, 1e12)
    if not (np.isfinite(matrix).all() and np.linalg.det(matrix) > 0):
        raise ValueError(f"{name} must be a rotation and a shift, got {matrix[:3].tolist()}")
    return matrix


def applied_to(listing: Listing) -> Array | None:
    """What took COLMAP's poses to this file's, if it says. nerfstudio's importer turns them."""
    rows = listing.about.get("applied_transform")
    if rows is None and listing.about and (listing.files[0].parent / "colmap/sparse/0").exists():
        rows = None if listing.in_model_frame else _OLD_COLMAP_AXES
    with naming(listing.files[0]):
        scale = listing.about.get("applied_scale", 1)
        return None if rows is None else similarity("applied_transform", rows, scale)


def nerfstudios(saved: Path, listing: Listing) -> Array:
    """From the listing to a model of nerfstudio's. The saved transform starts from COLMAP's."""
    with naming(saved):
        content = json.loads(read_text(saved, MAX_SETTINGS))
        whole = similarity("transform", *fields_of("it", content, "transform scale"))
    if (applied := applied_to(listing)) is None:
        return whole
    # It folds applied_scale into its own scale, and applied_transform into its own transform.
    shrink = np.diag([*[np.linalg.det(applied) ** (-1 / 3)] * 3, 1])
    return shrink @ whole @ np.linalg.inv(shrink @ applied)


def half_turn(axis: str) -> Array:
    return np.diag([*(1.0 if name == axis else -1.0 for name in "xyz"), 1.0])


def count_shared(ours: Cameras, theirs: Cameras) -> int:
    """How many of `ours` have a camera of the same image at the same pose among `theirs`."""
    places: dict[str, list[int]] = {}
    for index, name in enumerate(theirs.names):
        places.setdefault(_stem(name), []).append(index)
    pairs = [(i, j) for i, name in enumerate(ours.names) for j in places.get(_stem(name), ())[:8]]
    if not pairs:
        return 0
    mine, others = map(list, zip(*pairs, strict=True))
    return int(_are_alike(ours[mine], theirs[others], _spread(theirs)).sum())


def by_names(ours: Cameras, theirs: Cameras) -> Array | None:
    """The similarity that takes our cameras to theirs of the same images, if there is one.

    Two runs of COLMAP on one capture differ so.
    """
    counts = Counter(map(_stem, ours.names)) + Counter(map(_stem, theirs.names))
    places = {_stem(name): index for index, name in enumerate(theirs.names)}
    shared = [
        i for i, name in enumerate(map(_stem, ours.names)) if counts[name] == 2 and name in places
    ]
    if len(shared) < 3 or ours.names == list(map(str, range(len(ours)))):  # not names of images
        return None
    ours = ours[shared]
    theirs = theirs[[places[_stem(name)] for name in ours.names]]
    if not _spread(ours) or not _spread(theirs):
        return None
    turns = [cameras.matrices()[0][:, :3, :3] for cameras in (theirs, ours)]
    left, _, right = np.linalg.svd(np.einsum("cji,cjk->ik", *turns))
    linear = _spread(theirs) / _spread(ours) * left @ right
    if np.linalg.det(linear) <= 0:
        return None
    matrix = rigid(linear, (theirs.centers.numpy() - ours.centers.numpy() @ linear.T).mean(0))
    is_alike = _are_alike(ours.transformed(matrix), theirs, _spread(theirs))
    return matrix if is_alike.mean() > 0.8 else None


def _stem(name: str) -> str:
    return name.rpartition("/")[2]


def _spread(cameras: Cameras) -> float:
    centers = cameras.centers.numpy()
    return float(np.linalg.norm(centers - centers.mean(0), axis=1).mean())


def _are_alike(ours: Cameras, theirs: Cameras, spread: float) -> Array:
    turns = ours.matrices()[0][:, :3, :3] - theirs.matrices()[0][:, :3, :3]
    shifts = (ours.centers - theirs.centers).norm(dim=1).numpy()
    return (np.abs(turns).max((1, 2)) < _SAME) & (shifts <= _SAME * spread + 1e-6)

"""A capture's sparse points, and in a COLMAP model the tracks that say which images see each."""

import struct
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..util.files import naming
from .listing import Array, Listing, image_path
from .ply_format import read_header, read_vertices

# A row of points3D.bin up to its track, whose length is the last field.
POINT = np.dtype(
    [("id", "<u8"), ("xyz", "<f8", 3), ("rgb", "u1", 3), ("error", "<f8"), ("length", "<u8")]
)


class ColmapPoints(NamedTuple):
    rows: Array  # [n] of POINT
    observations: Array  # [m, 2] in uint32, point after point: an image's id, and its keypoint

    @property
    def owners(self) -> Array:
        """[m]: the row of each observation."""
        return np.repeat(np.arange(len(self.rows)), self.rows["length"].astype(np.int64))


class SparsePoints(NamedTuple):
    positions: Array  # [n, 3]
    tracks: Array | None  # [m, 2]: the index of a camera in the listing, and of a point it sees


def points_file(listing: Listing) -> Path | None:
    if named := listing.about.get("ply_file_path"):
        return listing.files[0].parent / image_path(named)
    beside = (file.with_name("points3D.ply") for file in listing.files[:1])
    own = (file for file in listing.files if file.stem.lower() == "points3d")
    return next((file for file in (*own, *beside) if file.is_file()), None)


def read_sparse_points(listing: Listing) -> SparsePoints | None:
    """None if the capture has none. They are in the frame of its cameras."""
    if not (path := points_file(listing)):
        return None
    if path.suffix.lower() == ".ply":
        with naming(path), path.open("rb") as file:
            return SparsePoints(read_vertices(file, read_header(file), [["x", "y", "z"]])[0], None)
    points = read_colmap_points(path)
    ids = np.array([frame["colmap_im_id"] for frame in listing.frames], np.int64)
    if not len(ids):
        return SparsePoints(points.rows["xyz"].copy(), None)
    order, wanted = ids.argsort(), points.observations[:, 0]
    cameras = order[np.searchsorted(ids[order], wanted).clip(max=len(ids) - 1)]
    tracks = np.stack([cameras, points.owners], axis=1)
    if not (is_known := ids[cameras] == wanted).all():  # images may have been deleted by hand
        tracks = tracks[is_known]
    return SparsePoints(points.rows["xyz"].copy(), tracks)


def read_colmap_points(path: Path) -> ColmapPoints:
    with naming(path):
        return _text_points(path) if path.suffix.lower() == ".txt" else _binary_points(path)


def _binary_points(path: Path) -> ColmapPoints:
    data, lengths, at, size = path.read_bytes(), [], 8, POINT.itemsize
    take = struct.Struct("<Q").unpack_from
    try:
        for _ in range(take(data)[0]):
            lengths.append(length := take(data, at + size - 8)[0])
            at += size + 8 * length
    except (struct.error, OverflowError):
        at = len(data) + 1
    if at > len(data):
        raise ValueError("it is cut off, or is not a COLMAP file")
    body, is_row = np.frombuffer(data, np.uint8, at - 8, 8), row_bytes(np.array(lengths, np.int64))
    return ColmapPoints(body[is_row].view(POINT), body[~is_row].view("<u4").reshape(-1, 2))


def row_bytes(lengths: Array) -> Array:
    """For each byte of points3D.bin after its count: whether it is of a POINT, or of a track."""
    runs = np.stack([np.full_like(lengths, POINT.itemsize), 8 * lengths], axis=1)
    return np.repeat(np.tile([True, False], len(lengths)), runs.ravel())


def _text_points(path: Path) -> ColmapPoints:
    rows, tracks = [], []
    with path.open(encoding="utf-8-sig") as file:
        for number, line in enumerate(file, start=1):
            if not (words := line.split(None, 8)) or words[0].startswith("#"):
                continue
            try:
                track = np.array(words[8].split() if words[8:] else (), np.uint32).reshape(-1, 2)
                point, x, y, z, red, green, blue, error = map(float, words[:8])
            except ValueError as fault:
                raise ValueError(f"it is cut off or damaged at line {number}") from fault
            rows.append((point, (x, y, z), (red, green, blue), error, len(track)))
            tracks.append(track)
    return ColmapPoints(
        np.array(rows, POINT), np.concatenate([np.empty((0, 2), np.uint32), *tracks])
    )

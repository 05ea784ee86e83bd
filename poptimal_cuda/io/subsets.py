"""Writes some of a capture's frames: as a list, as a transforms.json, or as a COLMAP project."""

import shutil
import struct
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from ..util.files import check_outputs, replacing
from .listing import Listing, image_path
from .saving import SUFFIXES, Columns, save_listing
from .tracks import POINT, ColmapPoints, points_file, read_colmap_points, row_bytes

_POSE_BYTES = 64  # of a row of images.bin, before its name: the id, the pose and the camera


def check_subsets(listing: Listing, paths: Sequence[Path]) -> None:
    """Refuses, before any work is done, what `save_subset` could not write or would write over."""
    folders = [path for path in paths if _is_project(path)]
    for folder in folders:
        if not listing.frames or "colmap_im_id" not in listing.frames[0] or len(listing.files) < 2:
            raise ValueError(
                f"{folder} must end in .json, .csv or .txt: only a COLMAP model makes a folder"
            )
        if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
            raise ValueError(f"{folder} is there already: name a new or an empty folder")
    new = [path for path in paths if not (path in folders and path.exists())]
    is_taken = any(map(Path.exists, new))
    check_outputs(new, [*listing.files, *listing.images, points_file(listing)] * is_taken)


def save_subset(listing: Listing, indices: Sequence[int], path: Path, columns: Columns) -> None:
    """The suffix tells the form, and any other name is a folder. `columns` go where they fit."""
    if _is_project(path):
        with tempfile.TemporaryDirectory(dir=path.resolve().parent, suffix=".part") as scratch:
            _write_project(listing, indices, project := Path(scratch, "project"))
            project.replace(path.resolve())
    elif path.suffix.lower() == ".txt":
        with replacing(path) as file:
            lines = "".join(f"{_file_name(listing, index)}\n" for index in indices)
            file.write_text(lines, encoding="utf-8", errors="surrogateescape")
    else:
        save_listing(listing, indices, path, columns=columns)


def _is_project(path: Path) -> bool:
    return path.suffix.lower() not in (*SUFFIXES, ".txt")


def _file_name(listing: Listing, index: int) -> str:
    """As the capture's own file has it."""
    frame = listing.frames[index] if listing.frames else {}
    return str(frame.get("file_path", listing.cameras.names[index]))


def _write_project(listing: Listing, indices: Sequence[int], project: Path) -> None:
    """sparse/0 and images, as trainers expect. Every point stays, since they start from those."""
    (model := project / "sparse" / "0").mkdir(parents=True)
    names = {listing.frames[i]["colmap_im_id"]: _file_name(listing, i) for i in indices}
    for source in {*listing.files, *filter(None, [points_file(listing)])}:
        part, suffix = source.stem.lower(), source.suffix.lower()
        target = model / f"{part.replace('3d', '3D')}{suffix}"
        if part == "images":
            rows = list((_binary_images if suffix == ".bin" else _text_images)(source, names))
            target.write_bytes(struct.pack("<Q", len(rows)) * (suffix == ".bin") + b"".join(rows))
        elif part == "points3d" and suffix != ".ply":
            points = _seen_by(read_colmap_points(source), list(names))
            (_write_binary_points if suffix == ".bin" else _write_text_points)(points, target)
        else:
            shutil.copyfile(source, target)
    for index in indices:
        name = image_path(_file_name(listing, index))
        if name.is_absolute() or ".." in name.parts:
            raise ValueError(f"the image {name} lies outside its folder: write a .json instead")
        images = listing.images[index].parents[len(name.parts) - 1]
        for ending in ("", "_2", "_4", "_8"):  # the reduced copies that trainers look for
            if (source := Path(f"{images}{ending}", name)).is_file():
                (target := project / f"images{ending}" / name).parent.mkdir(
                    parents=True, exist_ok=True
                )
                shutil.copyfile(source, target)


def _binary_images(path: Path, names: dict[int, str]) -> Iterator[bytes]:
    data, at = path.read_bytes(), 8
    for _ in range(struct.unpack_from("<Q", data)[0]):
        keypoints = data.index(b"\0", at + _POSE_BYTES) + 1
        end = keypoints + 8 + 24 * struct.unpack_from("<Q", data, keypoints)[0]
        if struct.unpack_from("<I", data, at)[0] in names:
            yield data[at:end]
        at = end


def _text_images(path: Path, names: dict[int, str]) -> Iterator[bytes]:
    """Each with its line of keypoints, which an editor may have dropped if it was empty."""
    with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
        lines = [line for line in map(str.strip, file) if line and not line.startswith("#")]
    for line, following in zip(lines, [*lines[1:], ""], strict=True):
        words = line.split(None, 9)
        if len(words) == 10 and names.get(int(float(words[0]))) == " ".join(words[9].split()):
            is_keypoints = not following.strip("0123456789+-.eE \t")
            yield f"{line}\n{following * is_keypoints}\n".encode(errors="surrogateescape")


def _seen_by(points: ColmapPoints, ids: list[int]) -> ColmapPoints:
    is_kept, rows = np.isin(points.observations[:, 0], ids), points.rows.copy()
    rows["length"] = np.bincount(points.owners[is_kept], minlength=len(rows))
    return ColmapPoints(rows, points.observations[is_kept])


def _write_binary_points(points: ColmapPoints, path: Path) -> None:
    is_row = row_bytes(points.rows["length"].astype(np.int64))
    body = np.empty(len(is_row), np.uint8)
    body[is_row], body[~is_row] = (
        points.rows.view(np.uint8),
        points.observations.ravel().view(np.uint8),
    )
    path.write_bytes(struct.pack("<Q", len(points.rows)) + body.tobytes())


def _write_text_points(points: ColmapPoints, path: Path) -> None:
    words, at = list(map(str, points.observations.ravel().tolist())), 0
    with path.open("w", encoding="utf-8") as file:
        for point, xyz, rgb, error, length in zip(
            *(points.rows[k].tolist() for k in POINT.names or ()), strict=True
        ):
            print(point, *xyz, *rgb, error, *words[at : (at := at + 2 * length)], file=file)

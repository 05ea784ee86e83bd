"""A COLMAP model, as text or binary."""

import mmap
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np

from ..scene.poses import rigid
from ..util.checks import as_integer
from ..util.files import naming
from ..util.rotations import matrices_of
from .lenses import Distortion, not_a_pinhole
from .limits import check_cameras
from .listing import (
    Array,
    Listing,
    Pair,
    as_pair,
    image_path,
    make_cameras,
    names_of,
    unit_quaternions,
)

T = TypeVar("T")

# In the order of their ids, with their parameters.
_MODELS = {
    name: parameters.split()
    for name, parameters in {
        "SIMPLE_PINHOLE": "f cx cy",
        "PINHOLE": "fx fy cx cy",
        "SIMPLE_RADIAL": "f cx cy k1",
        "RADIAL": "f cx cy k1 k2",
        "OPENCV": "fx fy cx cy k1 k2 p1 p2",
        "OPENCV_FISHEYE": "fx fy cx cy k1 k2 k3 k4",
        "FULL_OPENCV": "fx fy cx cy k1 k2 p1 p2 k3 k4 k5 k6",
        "FOV": "fx fy cx cy omega",
        "SIMPLE_RADIAL_FISHEYE": "f cx cy k1",
        "RADIAL_FISHEYE": "f cx cy k1 k2",
        "THIN_PRISM_FISHEYE": "fx fy cx cy k1 k2 p1 p2 k3 k4 sx1 sy1",
    }.items()
}
_PLACES = ("", "0", "sparse/0", "sparse", "colmap/sparse/0")
_PARTS = ("cameras", "images", "points3D")


class _Lens(NamedTuple):
    id: int
    model: str
    size: Pair
    parameters: list[float]


class _Image(NamedTuple):
    name: str
    lens: int
    pose: list[float]  # world to camera: wxyz, then the translation
    id: int


def find(path: Path) -> Path | None:
    """The model in a folder, or the one that a file is a part of."""
    is_part = path.stem.lower() in ("cameras", "images") and path.suffix.lower() in (".bin", ".txt")
    if is_part and path.is_file():
        return path.parent
    folders = (path / place for place in _PLACES)
    return next((folder for folder in folders if folder.is_dir() and _file(folder, "images")), None)


def _file(folder: Path, part: str, preferred: str = ".bin") -> Path | None:
    files = {file.name.lower(): file for file in folder.iterdir()}
    found = (files.get(f"{part}{suffix}".lower()) for suffix in (preferred, ".bin", ".txt"))
    return next(filter(None, found), None)


def read(folder: Path, preferred: str = ".bin") -> Listing:
    """By name, as most trainers order them. `preferred` decides where both forms are there."""
    lenses = _records(folder, "cameras", _binary_lens, _text_lenses, preferred)
    images = sorted(_records(folder, "images", _binary_image, _text_images, preferred))
    with naming(folder):
        used, pinholes, distortions = {image.lens for image in images}, {}, {}
        sizes = {lens.id: lens.size for lens in lenses}
        if missing := used - sizes.keys():
            raise ValueError(f"an image has camera {min(missing)}, which its cameras file lacks")
        for number, model, _, parameters in (lens for lens in lenses if lens.id in used):
            values = dict(zip(_MODELS.get(model, ()), parameters, strict=False))
            distortions[number] = Distortion.parse(model, values)
            pinholes[number] = [values.get(key, parameters[0]) for key in ("fx", "fy", "cx", "cy")]
        poses = np.array([image.pose for image in images]).reshape(-1, 7)
        paths = [image_path(image.name) for image in images]
        cameras = make_cameras(
            rigid(matrices_of(unit_quaternions(poses[:, :4])), poses[:, 4:]),
            [pinholes[image.lens] for image in images],
            [sizes[image.lens] for image in images],
            names_of(paths),
        )
    return Listing(
        cameras,
        [file for part in _PARTS if (file := _file(folder, part, preferred))],
        list(map(_photographs_of(folder).joinpath, paths)),
        {"applied_transform": np.eye(4)},
        [{"colmap_im_id": image.id, "file_path": image.name} for image in images],
        [distortions[image.lens] for image in images],
    )


def _photographs_of(model: Path) -> Path:
    """The folder that its images' names count from."""
    above = [model, *model.resolve().parents[:3]]
    if distorted := [f.parent / "input" for f in above if f.name == "distorted"]:
        return distorted[0]  # Inria's convert.py keeps the model of the originals there
    return next((f for f in above if any(f.glob("images*/*"))), model) / "images"


def read_points(folder: Path) -> Array:
    """[n, 3]."""
    return np.array(_records(folder, "points3D", _binary_point, _text_points)).reshape(-1, 3)


class _Cursor:
    def __init__(self, data: mmap.mmap) -> None:
        self.data, self.at = data, 0

    def skip(self, size: int) -> int:
        start, self.at = self.at, self.at + size
        if self.at > len(self.data):
            raise ValueError("it is cut off, or is not a COLMAP file")
        return start

    def take(self, layout: str) -> tuple[Any, ...]:
        return struct.unpack_from(f"<{layout}", self.data, self.skip(struct.calcsize(f"<{layout}")))


def _records(
    folder: Path,
    part: str,
    binary: Callable[[_Cursor], T],
    text: Callable[[Iterator[list[str]]], Iterator[T]],
    preferred: str = ".bin",
) -> list[T]:
    if not (path := _file(folder, part, preferred)):
        raise ValueError(f"{folder}: the COLMAP model has no {part}.bin or {part}.txt")
    with naming(path):
        if not path.stat().st_size:
            raise ValueError("it is cut off: it is empty")
        if path.suffix.lower() == ".txt":
            return _text_records(path, text)
        with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
            cursor = _Cursor(data)
            (count,) = cursor.take("Q")
            if 24 * count > len(data):
                raise ValueError(
                    f"it is cut off, or is not a COLMAP file: it claims {count:,} rows"
                )
            if part != "points3D":
                check_cameras(count)
            return [binary(cursor) for _ in range(count)]


def _binary_lens(cursor: _Cursor) -> _Lens:
    number, kind, width, height = cursor.take("IiQQ")
    if not 0 <= kind < len(_MODELS):
        raise not_a_pinhole(f"number {kind}")
    model = list(_MODELS)[kind]
    return _Lens(
        number,
        model,
        as_pair((float(width), float(height))),
        list(cursor.take(f"{len(_MODELS[model])}d")),
    )


def _binary_image(cursor: _Cursor) -> _Image:
    number, *pose, lens = cursor.take("I7dI")
    end = cursor.data.find(b"\0", cursor.at)
    name = cursor.take(f"{(len(cursor.data) if end < 0 else end) - cursor.at}sx")[0]
    cursor.skip(24 * cursor.take("Q")[0])
    return _Image(name.decode("utf-8", "replace"), lens, pose, number)


def _binary_point(cursor: _Cursor) -> list[float]:
    *point, track = cursor.take("8x3d11xQ")
    cursor.skip(8 * track)
    return point


def _text_records(path: Path, parse: Callable[[Iterator[list[str]]], Iterator[T]]) -> list[T]:
    promised, number = 0, 0

    def rows() -> Iterator[list[str]]:
        nonlocal promised, number
        with path.open(encoding="utf-8-sig", errors="surrogateescape") as file:
            for line in file:
                number += 1
                if stated := re.match(r"# Number of \w+: (\d+)", line):
                    promised = int(stated[1])
                if (line := line.strip()) and not line.startswith("#"):
                    yield line.split()

    try:
        records = list(parse(rows()))
    except ValueError as error:
        raise ValueError(f"it is cut off or damaged at line {number}: {error}") from error
    if len(records) < promised:
        raise ValueError(
            f"it is cut off: its comment promises {promised:,} rows, and it has {len(records):,} "
            "(if rows were deleted, delete that comment too)"
        )
    return records


def _id(word: str) -> int:
    return as_integer("an id", float(word), 0, 2**32)


def _text_lenses(rows: Iterator[list[str]]) -> Iterator[_Lens]:
    for number, model, width, height, *values in rows:
        if (model := model.upper()) in _MODELS and len(values) != len(_MODELS[model]):
            raise ValueError(f"{model} has {len(_MODELS[model])} parameters, got {len(values)}")
        yield _Lens(
            _id(number), model, as_pair((float(width), float(height))), list(map(float, values))
        )


def _text_images(rows: Iterator[list[str]]) -> Iterator[_Image]:
    """An image's second line lists its points. It may be empty, and editors drop empty lines."""
    expects_points = False
    for words in rows:
        is_numbers = all(re.fullmatch(r"[-+.\deE]+", word) for word in (*words[9:12], words[-1]))
        if expects_points and len(words) % 3 == 0 and is_numbers:
            expects_points = False
            continue
        if len(words) < 10 or (is_numbers and len(words) > 10):
            raise ValueError("it is neither an image nor a whole list of points")
        yield _Image(
            " ".join(words[9:]), _id(words[8]), list(map(float, words[1:8])), _id(words[0])
        )
        expects_points = True


def _text_points(rows: Iterator[list[str]]) -> Iterator[list[float]]:
    for _, x, y, z, *_ in rows:
        yield [float(x), float(y), float(z)]

"""Gaussians from the ply that Inria's trainer writes, as do gsplat, nerfstudio and others."""

import codecs
import os
import re
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import torch
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from ..scene.gaussians import SH_DC, Gaussians
from ..scene.settings import RenderSettings
from ..util.checks import check_type
from ..util.files import replacing
from .limits import check_gaussians
from .packed import rest_columns, unpack_ply

_MAX_HEADER = 1 << 20  # bytes
_CHUNK_ROWS = 2048  # rows are regrouped while they are still in the cache
_ORDER_FROM_FORMAT = {"binary_little_endian": "<", "binary_big_endian": ">", "ascii": "="}
_CODE_FROM_TYPE = {
    name: code
    for code, names in {
        "i1": "char int8",
        "u1": "uchar uint8",
        "i2": "short int16",
        "u2": "ushort uint16",
        "i4": "int int32",
        "u4": "uint uint32",
        "f2": "half float16",
        "f4": "float float32",
        "f8": "double float64",
    }.items()
    for name in names.split()
}
_ANTIALIASED = re.compile(r"SplatRenderMode:\s*mip|postshot\.anti_aliasing=1", re.IGNORECASE)
_RGB = ["red", "green", "blue"]


@dataclass
class _Element:
    count: int
    columns: list[tuple[str, str]] = field(default_factory=list)  # name and numpy code
    has_lists: bool = False

    def row(self, order: str) -> np.dtype[Any]:
        return np.dtype([(name, order + code) for name, code in self.columns])


@dataclass
class _Header:
    format: str = ""
    elements: dict[str, _Element] = field(default_factory=dict)
    antialiased: bool = False


def starts_a_ply(start: bytes) -> bool:
    return start.removeprefix(codecs.BOM_UTF8).split()[:1] == [b"ply"]


def read(path: Path) -> Gaussians:
    """Binary or ASCII, plain or compressed. Columns are found by name."""
    with path.open("rb") as file:
        header = _read_header(file)
        if "chunk" in header.elements:
            return _read_compressed(file, header)
        vertex = header.elements["vertex"]
        for name, element in header.elements.items():
            if name == "vertex":
                break
            if element.count:
                raise ValueError(f"the element {name!r} comes before the vertices")
        groups = _column_groups([name for name, _ in vertex.columns])
        means, log_scales, quats, logits, sh = _read_columns(file, header.format, vertex, groups)
    if groups[-1] == _RGB:
        full = 255 if dict(vertex.columns)["red"].endswith("u1") else 1
        sh = (sh / full - 0.5) / SH_DC
    settings = RenderSettings(antialiased=True) if header.antialiased else None
    sh = sh.unflatten(1, (sh.shape[1] // 3, 3))
    return Gaussians(means, log_scales, quats, logits[:, 0], sh, settings)


def save_gaussians(gaussians: Gaussians, path: str | os.PathLike[str]) -> None:
    """Writes a binary ply in Inria's layout, which splat viewers open."""
    check_type("gaussians", gaussians, Gaussians)
    g = gaussians.to("cpu")
    rest = g.sh[:, 1:].transpose(1, 2).flatten(1)
    columns = [g.means, torch.zeros_like(g.means), g.sh[:, 0], rest, g.logit_opacities[:, None]]
    table = torch.cat([part.detach().float() for part in (*columns, g.log_scales, g.quats)], dim=1)
    names = ["x", "y", "z", "nx", "ny", "nz", "f_dc_0", "f_dc_1", "f_dc_2"]
    names += [*(f"f_rest_{i}" for i in range(rest.shape[1])), "opacity"]
    names += [*(f"scale_{i}" for i in range(3)), *(f"rot_{i}" for i in range(4))]
    lines = ["ply", "format binary_little_endian 1.0"]
    if g.settings and g.settings.antialiased:
        lines.append("comment SplatRenderMode: mip")
    lines += [f"element vertex {len(g)}", *(f"property float {name}" for name in names)]
    with replacing(Path(path)) as temporary, temporary.open("wb") as file:
        file.write("\n".join([*lines, "end_header\n"]).encode())
        table.numpy().tofile(file)


def _read_header(file: BinaryIO) -> _Header:
    file.readline(16)
    header, element = _Header(), None
    while (raw := file.readline(_MAX_HEADER)) and file.tell() < _MAX_HEADER:
        line = raw.decode("utf-8", "replace")
        match line.split():
            case ["end_header"]:
                if not header.format or "vertex" not in header.elements:
                    raise ValueError("its header has no format or no vertex element")
                return header
            case ["format", name, _] if name in _ORDER_FROM_FORMAT:
                header.format = name
            case ["element", name, count] if count.isdecimal() and name not in header.elements:
                element = header.elements[name] = _Element(int(count))
            case ["property", kind, name] if element and kind in _CODE_FROM_TYPE:
                element.columns.append((name, _CODE_FROM_TYPE[kind]))
            case ["property", "list", *_] if element and element is not header.elements.get(
                "vertex"
            ):
                element.has_lists = True
            case [] | ["comment" | "obj_info", *_]:
                header.antialiased |= bool(_ANTIALIASED.search(line))
            case _ if raw.endswith(b"\n"):
                raise ValueError(
                    f"its header has a line that cannot be read: {line.strip()[:80]!r}"
                )
    raise ValueError("it is cut off: its header has no end_header")


def _require_bytes(file: BinaryIO, size: int, count: int) -> None:
    if (present := os.fstat(file.fileno()).st_size - file.tell()) < size:
        raise ValueError(
            f"it is cut off: {present:,} bytes cannot hold the {count:,} Gaussians that its header "
            "promises"
        )


def _read_compressed(file: BinaryIO, header: _Header) -> Gaussians:
    elements, order = header.elements, _ORDER_FROM_FORMAT[header.format]
    packed = {name for name, code in elements["vertex"].columns if code == "u4"}
    is_odd = header.format == "ascii" or any(element.has_lists for element in elements.values())
    if is_odd or not packed >= {
        f"packed_{part}" for part in ("position", "rotation", "scale", "color")
    }:
        raise ValueError("it has chunks, but is not a binary compressed ply with packed columns")
    count, size = (
        elements["vertex"].count,
        sum(e.count * e.row(order).itemsize for e in elements.values()),
    )
    _require_bytes(file, size, count)
    check_gaussians(count, 1 + len(elements.get("sh", _Element(0)).columns) // 3)
    rows = {
        name: np.fromfile(file, e.row(order), e.count) for name, e in elements.items() if e.columns
    }
    return unpack_ply(rows, antialiased=header.antialiased)


def _column_groups(names: list[str]) -> list[list[str]]:
    """The columns of the means, log-scales, quaternions, opacities and SH, each in our order."""
    if "scale_1" in names and "scale_2" not in names:
        raise ValueError("it has two scales, so it holds 2D Gaussians (2DGS), not 3D ones")
    colors = [*(f"f_dc_{c}" for c in range(3)), *rest_columns(names)]
    groups = [
        ["x", "y", "z"],
        [f"scale_{i}" for i in range(3)],
        [f"rot_{i}" for i in range(4)],
        ["opacity"],
        _RGB if "f_dc_0" not in names and "red" in names else colors,
    ]
    if missing := [name for group in groups for name in group if name not in names]:
        raise ValueError(
            f"it has no column {', '.join(missing)}, so it is not a trained Gaussian scene "
            "(is it a point cloud or a mesh?)"
        )
    return groups


def _read_columns(
    file: BinaryIO, form: str, vertex: _Element, groups: list[list[str]]
) -> list[torch.Tensor]:
    row, names = vertex.row(_ORDER_FROM_FORMAT[form]), [name for name, _ in vertex.columns]
    least_row = 2 * len(names) - 1 if form == "ascii" else row.itemsize
    _require_bytes(file, vertex.count * least_row, vertex.count)
    check_gaussians(vertex.count, len(groups[-1]) // 3)
    places = [np.array([names.index(name) for name in group]) for group in groups]
    # Means keep their precision, for scenes in map coordinates.
    kinds = [np.result_type(row["x"], np.float32), *[np.dtype(np.float32)] * 4]
    arrays = [np.empty((vertex.count, len(g)), kind) for g, kind in zip(groups, kinds, strict=True)]
    is_uniform = len({code for _, code in vertex.columns}) == 1
    for first in range(0, vertex.count, _CHUNK_ROWS):
        count = min(_CHUNK_ROWS, vertex.count - first)
        if form == "ascii":
            table = _read_text(file, count, len(names))
        elif is_uniform:
            table = np.fromfile(file, row[0], count * len(names)).reshape(count, -1)
        else:
            table = structured_to_unstructured(np.fromfile(file, row, count))
        with np.errstate(all="ignore"):  # a value past float32 is reported by its name and row
            for array, columns in zip(arrays, places, strict=True):
                # Any mode but the default writes straight to `out`.
                source, out = table.astype(array.dtype, copy=False), array[first : first + count]
                np.take(source, columns, axis=1, out=out, mode="wrap")
    return [torch.from_numpy(array) for array in arrays]


def _read_text(file: BinaryIO, count: int, columns: int) -> NDArray[Any]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # numpy remarks on blank lines
        try:
            table = np.loadtxt(file, max_rows=count, ndmin=2)
        except ValueError as error:
            raise ValueError(f"it is cut off or damaged: {str(error).split(';')[0]}") from error
    if table.shape != (count, columns):
        raise ValueError("it is cut off: it has fewer rows or columns than its header promises")
    return table

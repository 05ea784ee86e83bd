"""Gaussians from the ply that Inria's trainer writes, as do gsplat, nerfstudio and others."""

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

from .._checks import check_type
from .._files import naming, replacing
from ..gaussians import SH_DC, Gaussians
from ..settings import RenderSettings

_MAX_HEADER = 1 << 20  # bytes
_CHUNK_ROWS = 4096  # rows are regrouped while they are still in the cache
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
class _Header:
    format: str = ""
    count: int = 0
    columns: list[tuple[str, str]] = field(default_factory=list)  # name and numpy code
    antialiased: bool = False


def load_gaussians(path: str | os.PathLike[str]) -> Gaussians:
    """Reads a 3D Gaussian Splatting ply, binary or ASCII, onto the CPU.

    Columns are found by name. `.settings` is set only if a comment says that the scene was trained
    with antialiasing.
    """
    path = Path(path)
    with path.open("rb") as file, naming(path):
        header = _read_header(file)
        groups = _column_groups([name for name, _ in header.columns])
        means, log_scales, quats, logits, sh = _read_columns(file, header, groups)
        if groups[-1] == _RGB:
            full = 255 if dict(header.columns)["red"].endswith("u1") else 1
            sh = (sh / full - 0.5) / SH_DC
        settings = RenderSettings(antialiased=True) if header.antialiased else None
        sh = sh.unflatten(1, (sh.shape[1] // 3, 3))
        gaussians = Gaussians(means, log_scales, quats, logits[:, 0], sh, settings)
        gaussians._scene().check()  # so that a bad value is blamed on this file
        return gaussians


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
    if file.readline(16).decode("utf-8-sig", "replace").strip() != "ply":
        raise ValueError("this is not a ply file: it does not start with 'ply'")
    header, elements = _Header(), []
    while (raw := file.readline(_MAX_HEADER)) and file.tell() < _MAX_HEADER:
        line = raw.decode("utf-8", "replace")
        match line.split():
            case ["end_header"]:
                if not header.format or "vertex" not in elements:
                    raise ValueError("its header has no format or no vertex element")
                return header
            case ["format", name, _] if name in _ORDER_FROM_FORMAT:
                header.format = name
            case ["element", "chunk", _]:
                raise ValueError("this is a compressed ply: export the scene as a plain one")
            case ["element", name, count] if count.isdecimal():
                if name == "vertex":
                    header.count = int(count)
                elif int(count) and "vertex" not in elements:
                    raise ValueError(f"the element {name!r} comes before the vertices")
                elements.append(name)
            case ["property", *_] if elements and elements[-1] != "vertex":
                pass
            case ["property", kind, name] if elements and kind in _CODE_FROM_TYPE:
                header.columns.append((name, _CODE_FROM_TYPE[kind]))
            case [] | ["comment" | "obj_info", *_]:
                header.antialiased |= bool(_ANTIALIASED.search(line))
            case _ if raw.endswith(b"\n"):
                raise ValueError(
                    f"its header has a line that cannot be read: {line.strip()[:80]!r}"
                )
    raise ValueError("it is cut off: its header has no end_header")


def _column_groups(names: list[str]) -> list[list[str]]:
    """The columns of the means, log-scales, quaternions, opacities and SH, each in our order."""
    if "scale_1" in names and "scale_2" not in names:
        raise ValueError("it has two scales, so it holds 2D Gaussians (2DGS), not 3D ones")
    rest = sum(name.startswith("f_rest_") for name in names)
    if rest not in (0, 9, 24, 45):
        raise ValueError(f"it has {rest} f_rest columns, but SH degrees 0 to 3 have 0, 9, 24 or 45")
    # In the file, all of one channel's coefficients come before the next channel's.
    colors = [f"f_dc_{c}" for c in range(3)]
    colors += [f"f_rest_{c * rest // 3 + k}" for k in range(rest // 3) for c in range(3)]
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


def _read_columns(file: BinaryIO, header: _Header, groups: list[list[str]]) -> list[torch.Tensor]:
    order, is_text = _ORDER_FROM_FORMAT[header.format], header.format == "ascii"
    row = np.dtype([(name, order + code) for name, code in header.columns])
    least_row = 2 * len(header.columns) - 1 if is_text else row.itemsize
    present = os.fstat(file.fileno()).st_size - file.tell()
    if present < header.count * least_row:
        raise ValueError(
            f"it is cut off: {present:,} bytes cannot hold the {header.count:,} Gaussians that its "
            "header promises"
        )
    names = [name for name, _ in header.columns]
    places = [[names.index(name) for name in group] for group in groups]
    # Means keep their precision, for scenes in map coordinates.
    kinds = [np.result_type(row["x"], np.float32), *[np.dtype(np.float32)] * 4]
    arrays = [np.empty((header.count, len(g)), kind) for g, kind in zip(groups, kinds, strict=True)]
    for first in range(0, header.count, _CHUNK_ROWS):
        count = min(_CHUNK_ROWS, header.count - first)
        if is_text:
            table = _read_text(file, count, len(names))
        else:
            table = structured_to_unstructured(np.fromfile(file, row, count))
        with np.errstate(all="ignore"):  # a value past float32 is reported by its name and row
            for array, columns in zip(arrays, places, strict=True):
                array[first : first + count] = table[:, columns]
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

"""The ply container: a header, and then each element's rows, as binary or ASCII."""

import codecs
import os
import warnings
from dataclasses import dataclass, field
from typing import Any, BinaryIO

import numpy as np
from numpy.lib.recfunctions import structured_to_unstructured
from numpy.typing import NDArray

from .limits import check_gaussians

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


@dataclass
class Element:
    count: int
    columns: list[tuple[str, str]] = field(default_factory=list)  # name and numpy code
    has_lists: bool = False

    @property
    def names(self) -> list[str]:
        return [name for name, _ in self.columns]

    def row(self, order: str) -> np.dtype[Any]:
        return np.dtype([(name, order + code) for name, code in self.columns])


@dataclass
class Header:
    format: str = ""
    elements: dict[str, Element] = field(default_factory=dict)
    comments: list[str] = field(default_factory=list)

    @property
    def order(self) -> str:
        return _ORDER_FROM_FORMAT[self.format]


def starts_a_ply(start: bytes) -> bool:
    return start.removeprefix(codecs.BOM_UTF8).split()[:1] == [b"ply"]


def read_header(file: BinaryIO) -> Header:
    file.readline(16)
    header, element = Header(), None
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
                element = header.elements[name] = Element(int(count))
            case ["property", kind, name] if element and kind in _CODE_FROM_TYPE:
                element.columns.append((name, _CODE_FROM_TYPE[kind]))
            case ["property", "list", *_] if element and element is not header.elements.get(
                "vertex"
            ):
                element.has_lists = True
            case ["comment" | "obj_info", *words]:
                header.comments.append(" ".join(words))
            case []:
                pass
            case _ if raw.endswith(b"\n"):
                raise ValueError(
                    f"its header has a line that cannot be read: {line.strip()[:80]!r}"
                )
    raise ValueError("it is cut off: its header has no end_header")


def require_bytes(file: BinaryIO, size: int, count: int) -> None:
    if (present := os.fstat(file.fileno()).st_size - file.tell()) < size:
        raise ValueError(
            f"it is cut off: {present:,} bytes cannot hold the {count:,} Gaussians that its header "
            "promises"
        )


def read_vertices(file: BinaryIO, header: Header, groups: list[list[str]]) -> list[NDArray[Any]]:
    """[N, len(group)] for each group of columns: float32, but the first keeps its precision."""
    for name, element in header.elements.items():
        if name == "vertex":
            break
        if element.count:
            raise ValueError(f"the element {name!r} comes before the vertices")
    vertex, form = header.elements["vertex"], header.format
    row, names = vertex.row(header.order), vertex.names
    least_row = 2 * len(names) - 1 if form == "ascii" else row.itemsize
    require_bytes(file, vertex.count * least_row, vertex.count)
    check_gaussians(vertex.count, sum(map(len, groups)) // 3 - 3)
    places = [np.array([names.index(name) for name in group]) for group in groups]
    kinds = [np.result_type(row[groups[0][0]], np.float32)]
    kinds += [np.dtype(np.float32)] * (len(groups) - 1)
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
    return arrays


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

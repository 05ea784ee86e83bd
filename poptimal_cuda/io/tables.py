"""Cameras from a table of poses: a TUM trajectory, or a CSV with a heading such as ours."""

import csv
import re
from pathlib import Path

import numpy as np

from ..scene.poses import invert_poses, rigid
from ..util.rotations import matrices_of
from .limits import check_cameras, read_text
from .listing import (
    Listing,
    Pair,
    as_pair,
    centered_size,
    make_cameras,
    require_lens,
    unit_quaternions,
)

_TUM_SIZE = (640, 480)
_TUM_COLUMNS = ["name", "x", "y", "z", "qx", "qy", "qz", "qw"]
_POSE = ["x", "y", "z", "qw", "qx", "qy", "qz"]
_LENS = ["fx", "fy", "cx", "cy", "width", "height"]
_COMMENT = re.compile(r'"?#(?!N/A|[A-Z/0]+[!?])')  # but not a spreadsheet's error, such as #REF!
_NUMBER = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?|[-+]?(nan|inf)", re.IGNORECASE)


def read(path: Path, size: Pair | None, lens: list[float] | None) -> Listing:
    """Poses are camera-to-world, with our axes. A heading may name the columns, in any order."""
    lines = read_text(path).splitlines()
    check_cameras(len(lines))
    columns, has_heading, names = _TUM_COLUMNS, False, []
    rows: list[list[float]] = []
    for number, line in enumerate(lines, start=1):
        is_comment = bool(_COMMENT.match(line := line.strip(" ")))
        cells = _cells(line.lstrip("# ") if is_comment else re.sub(r"\s#[^\"]*$", "", line))
        if not rows and set(_POSE) <= set(heading := list(map(_column_of, cells))):
            columns, has_heading = heading, True
        elif is_comment or not cells or (not rows and _is_title(cells)):
            continue
        elif len(cells) < len(columns) or (len(cells) > len(columns) and not has_heading):
            kind = "has an empty cell" if has_heading else "is not a TUM trajectory"
            raise ValueError(
                f"it is cut off, or {kind}: line {number} has {len(cells)} "
                f"values, not {' '.join(columns).replace('name', 'time', not has_heading)}"
            )
        else:
            row = dict(zip(columns[::-1], cells[len(columns) - 1 :: -1], strict=True))
            names.append(row.get("name", str(len(rows))).removeprefix("'"))
            wanted = _POSE + _LENS * (set(_LENS) <= set(columns))
            rows.append([_number(row[column], number) for column in wanted])
            if set(".,") <= set("".join(row[column] for column in wanted)):
                raise ValueError(f"line {number} has numbers with a comma, and others with a point")
    if not rows and not has_heading and any(line.strip()[:1] not in "#" for line in lines):
        raise ValueError("it is neither JSON nor a table of poses, such as a TUM trajectory")
    has_lenses = set(_LENS) <= set(columns)
    table = np.array(rows).reshape(len(rows), 13 if has_lenses else 7)
    poses = rigid(matrices_of(unit_quaternions(table[:, 3:7])), table[:, :3])
    if has_lenses:
        lenses, sizes = table[:, 7:11], list(map(as_pair, table[:, 11:].tolist()))
    else:
        lacking = [column for column in _LENS if column not in columns]
        kind = "a TUM trajectory" if lacking == _LENS else f"a table with no column {lacking[0]}"
        lens = require_lens(lens, kind)
        is_tums = np.allclose(np.multiply(2, lens[2:]), _TUM_SIZE, rtol=0.1, atol=0)
        lenses = np.tile(lens, (len(rows), 1))
        sizes = [size or (_TUM_SIZE if is_tums else centered_size(lens))] * len(rows)
    return Listing(make_cameras(invert_poses("pose", poses), lenses, sizes, names), [path])


def _cells(line: str) -> list[str]:
    """A comma parts cells only if nothing else does, since it may be a decimal comma."""
    bare = re.sub(r'"[^"]*"', "q", line)
    delimiter = next((d for d in ";\t|" if d in bare), "," if _has_comma_cells(bare) else " ")
    cells = [
        cell.strip()
        for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    ]
    while cells and not cells[-1]:
        cells.pop()
    if delimiter in " \t" and len(line.split()) == len(_TUM_COLUMNS) and '"' not in line:
        return line.split()  # lined up with any mixture of tabs and spaces
    return _cells(cells[0]) if len(cells) == 1 and cells[0] != line.strip() and cells[0] else cells


def _is_title(cells: list[str]) -> bool:
    """Such as "Walk 3". A row of poses is mostly numbers, even if a cell is damaged."""
    return 2 * sum(bool(_NUMBER.fullmatch(cell)) for cell in cells) <= min(len(cells), 5)


def _has_comma_cells(line: str) -> bool:
    words = line.split()
    return "," in line and not (len(words) > 1 and all(map(_NUMBER.fullmatch, words[1:])))


def _column_of(heading: str) -> str:
    """Such as qw from "Q_W", or from EuRoC's "q_RS_w []"."""
    word = re.sub(r"[(\[].*", "", heading).strip("# ").lower()
    if match := re.fullmatch(
        r"(?:(q|quat|rot|orientation)|t|p|pos|position)?(?:\w*[_. ])?([wxyz])", word
    ):
        return "q" * bool(match[1]) + match[2]
    return "name" if re.search(r"^t$|time|stamp|name|frame|image", word) else word


def _number(cell: str, line: int) -> float:
    text = cell.replace("\N{MINUS SIGN}", "-").removeprefix("'")
    if not _NUMBER.fullmatch(text) or not np.isfinite(value := float(text.replace(",", "."))):
        raise ValueError(f"line {line} has {cell[:40]!r} in place of a finite number")
    return value

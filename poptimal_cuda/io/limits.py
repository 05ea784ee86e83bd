"""The most that a file may claim. Each is checked before anything is allocated."""

import json
from pathlib import Path
from zipfile import ZipFile

import torch

from ..engine.memory import MB, check_fits, describe

MAX_GAUSSIANS = 200_000_000
MAX_CAMERAS = 1_000_000
MAX_TEXT = 500 * MB  # of a file that is parsed whole
MAX_SETTINGS = 1 * MB  # of a trainer's configuration, or an archive's index
# Real archives expand under 20 times. A small one may expand as it likes.
_MAX_EXPANSION, _HARMLESS = 200, 64 * MB


def check_gaussians(count: int, coefficients: int) -> None:
    if not 0 <= count <= MAX_GAUSSIANS:
        raise ValueError(f"it claims {count:,} Gaussians, and the limit is {MAX_GAUSSIANS:,}")
    size = 4 * count * (11 + 3 * coefficients)
    check_fits(f"loading {count:,} Gaussians", size, torch.device("cpu"), "prune the scene")


def check_cameras(count: int) -> None:
    if count > MAX_CAMERAS:
        raise ValueError(f"it claims {count:,} cameras, and the limit is {MAX_CAMERAS:,}")


def check_expansion(packed: int, expanded: int) -> None:
    if expanded > max(_HARMLESS, _MAX_EXPANSION * packed):
        raise ValueError(
            f"its {describe(packed)} would expand to {describe(expanded)}, and the limit is "
            f"{_MAX_EXPANSION} times"
        )
    check_fits("unpacking it", expanded, torch.device("cpu"), "prune the scene")


def archive_names(path: Path) -> list[str]:
    with ZipFile(path) as archive:
        check_expansion(path.stat().st_size, sum(item.file_size for item in archive.infolist()))
        return archive.namelist()


def check_size(size: int, limit: int = MAX_TEXT) -> None:
    if size > limit:
        raise ValueError(f"it has {describe(size)}, and the limit is {describe(limit)}")


def read_text(path: Path, limit: int = MAX_TEXT) -> str:
    check_size(path.stat().st_size, limit)
    return decode(path.read_bytes())


def decode(data: bytes) -> str:
    return data.decode(json.detect_encoding(data), "replace")


def refuse_stand_ins(start: bytes) -> None:
    """What a download leaves in place of a file."""
    if start.startswith(b"version https://git-lfs"):
        raise ValueError("it is a Git LFS pointer, and not the file itself: run `git lfs pull`")
    if start.lstrip().lower().startswith((b"<!doctype html", b"<html")):
        raise ValueError("it is a web page, and not the file that the page offers")

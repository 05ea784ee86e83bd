"""The options of `poptimal prune`."""

import argparse
from collections.abc import Callable
from pathlib import Path

from ...util.argument_types import parse_count
from .common import CAMERAS, MODEL, add_background, add_cameras, add_running

SUMMARY = "make a smaller splat that looks like the original"
EXAMPLES = [
    "prune scene.ply --keep 20%",
    "prune scene.ply transforms.json --psnr 40 --output small.ply",
    "prune output/garden --count 500000,100000,20000",
]
DEFAULT_PSNR = 40.0


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help=MODEL)
    add(
        "cameras",
        type=Path,
        nargs="?",
        metavar="CAMERAS",
        help=f"the views to stay good near: {CAMERAS} (default: an output folder's, or else "
        "all that a visitor could see)",
    )
    about = f"One of these; commas give several levels (default: --psnr {DEFAULT_PSNR:g})."
    goal = parser.add_argument_group("size", about).add_mutually_exclusive_group().add_argument
    goal("--keep", type=_list_of(_share), metavar="SHARE", help="such as 0.2 or 20%%")
    goal("--count", type=_list_of(parse_count), metavar="N", help="a number of Gaussians")
    goal(
        "--psnr",
        type=_list_of(_decibels),
        metavar="DB",
        help="as few as stay within this PSNR of the original's renders",
    )
    add(
        "--output",
        type=_ending_in(".ply"),
        metavar="FILE.ply",
        help="several levels get _1, _2 and so on (default: the model's name and _pruned, here)",
    )
    add(
        "--picture",
        type=_ending_in(".png"),
        metavar="FILE.png",
        help="before and after (default: the output's name and _compare)",
    )
    add("--effort", type=float, default=1.0, help="a factor on the steps of fitting (default: 1)")
    add_background(add)
    add_cameras(parser)
    add_running(parser)


def _list_of(parse: Callable[[str], float]) -> Callable[[str], list[float]]:
    def numbers(text: str) -> list[float]:
        return [parse(part.strip()) for part in text.split(",")]

    return numbers


def _share(text: str) -> float:
    try:
        share = float(text[:-1]) / 100 if text.endswith("%") else float(text)
    except ValueError:
        share = 0
    if not 0 < share <= 1:
        raise argparse.ArgumentTypeError(
            f"must be a share such as 0.2 or 20%, got {text!r} (a number of Gaussians is --count)"
        )
    return share


def _decibels(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"must be a number such as 40, got {text!r}") from None


def _ending_in(suffix: str) -> Callable[[str], Path]:
    def file(text: str) -> Path:
        if Path(text).suffix.lower() != suffix:
            raise argparse.ArgumentTypeError(f"must end in {suffix}, got {text!r}")
        return Path(text)

    return file

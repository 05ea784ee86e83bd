"""The options of `poptimal keyframes`."""

import argparse
from pathlib import Path

from ...util import argument_types
from .common import CAMERAS, MODEL, add_scoring

SUMMARY = "pick the views that best stand for all, before training or after"
EXAMPLES = [
    "keyframes capture --count 100 --output subset",
    "keyframes scene.ply transforms.json --count 10",
    "keyframes output/garden --rank",
]


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        type=Path,
        metavar="CAPTURE|MODEL",
        help=f"before training, a COLMAP model or a transforms.json with points; after it, {MODEL}",
    )
    add("cameras", type=Path, nargs="?", metavar="CAMERAS", help=f"a model's views: {CAMERAS}")
    add(
        "--output",
        type=Path,
        action="append",
        default=[],
        metavar="PATH",
        help="write the views as a transforms .json or a .csv; from a capture also as a .txt list "
        "of images, or as a new folder with a COLMAP model and its images; may be given twice",
    )
    add(
        "--count",
        type=argument_types.parse_count,
        help="how many (default: 30 of a capture and 10 of a model, or all if fewer)",
    )
    add("--report", type=Path, metavar="FILE.html", help="write a page that shows a model's picks")
    add(
        "--rank",
        action="store_true",
        help="instead rank all by what dropping each would lose (by criterion I, unless given)",
    )
    add_scoring(parser)
    parser.set_defaults(seen=None, criterion=None)

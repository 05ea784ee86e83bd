"""The options of `poptimal uncertainty`."""

import argparse
from pathlib import Path

from ...util import argument_types
from .common import add_files, add_scoring, add_seen

SUMMARY = "write heat maps, and a ply colored by uncertainty"
EXAMPLES = ["uncertainty scene.ply transforms.json --seen 0-3 --output maps"]


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_files(add)
    add_seen(add)
    add(
        "--count",
        type=argument_types.parse_count,
        default=8,
        help="maps of the most uncertain views (default: 8)",
    )
    add("--output", type=Path, default=Path("uncertainty"), help="a folder (default: %(default)s)")
    add_scoring(parser, criterion="D")

"""The options of `poptimal uncertainty`."""

import argparse
from pathlib import Path

from ...util import argument_types
from .common import add_background, add_box, add_files, add_running, add_scene, add_seen

SUMMARY = "show where the model is bad: maps of its expected error, and a ply colored by it"
EXAMPLES = [
    "uncertainty output/garden",
    "uncertainty scene.ply transforms.json --seen 0-3 --output maps",
]


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_files(add)
    add_seen(add)
    add(
        "--count",
        type=argument_types.parse_count,
        default=8,
        help="pictures of bad views that differ from each other (default: 8)",
    )
    add("--output", type=Path, default=Path("uncertainty"), help="a folder (default: %(default)s)")
    add_background(add)
    add_box(add, "a target, which generated views stand round")
    add_scene(parser)
    add_running(parser)
    # The error model is calibrated for this Hessian, and picks no views.
    parser.set_defaults(
        structure="diagonal", parameters=None, depth_weight=0.0, criterion=None, regularization=None
    )

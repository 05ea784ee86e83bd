"""The options of `poptimal keyframes`."""

import argparse

from .common import add_files, add_output, add_picks, add_scoring

SUMMARY = "pick the views that best stand for all"
EXAMPLES = ["keyframes scene.ply transforms.json --count 10", "keyframes output/garden --rank"]


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_files(add)
    add_output(add)
    add_picks(add, usual_count=10)
    add(
        "--rank",
        action="store_true",
        help="instead rank all by what dropping each would lose (by criterion I, unless given)",
    )
    add_scoring(parser)
    parser.set_defaults(seen=None, criterion=None)

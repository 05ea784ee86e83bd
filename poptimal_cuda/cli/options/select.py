"""The options of `poptimal select`."""

import argparse

from .common import add_files, add_output, add_picks, add_scoring, add_seen

SUMMARY = "pick the best views, each given the picks before it"
EXAMPLES = [
    "select output/garden --report next.html",
    "select phone.spz --output picks.json --output picks.csv",
    "select scene.ply transforms.json --seen 0-3 --count 4 --background white",
    "select scene.ply sparse/0 --generate 300 --box -1,-1,0,1,1,2 --resolution 4",
]


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_files(add)
    add_seen(add)
    add_output(add)
    add_picks(add, usual_count=4)
    add(
        "--advice",
        action="store_true",
        help="also predict the PSNR, and list bad regions and photographs (--report does too)",
    )
    add_scoring(parser)

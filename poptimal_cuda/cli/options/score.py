"""The options of `poptimal score`."""

import argparse

from .common import add_files, add_output, add_scoring, add_seen

SUMMARY = "give the gain of each candidate by itself"
EXAMPLES = ["score scene.ply candidates.json --seen transforms_train.json --json"]


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_files(add)
    add_seen(add)
    add_output(add)
    add_scoring(parser, picks=False)

"""The options of `poptimal explore`."""

import argparse
from pathlib import Path

SUMMARY = "let a simulated robot map a generated flat, and write an animation and a ply"
EXAMPLES = ["explore", "explore --robot ground --seed 3 --output flat.gif"]


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--robot", choices=["drone", "ground"], default="drone", help="(default: %(default)s)")
    add("--seed", type=int, default=0, help="picks the flat and the start (default: %(default)s)")
    add("--frames", type=int, default=2000, help="the most to take (default: %(default)s)")
    add(
        "--output",
        type=Path,
        default=Path("poptimal-explore.gif"),
        help="the animation; the ply goes beside it (default: %(default)s)",
    )

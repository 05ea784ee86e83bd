"""The options of `poptimal demo`."""

import argparse
from pathlib import Path

from .common import add_device

SUMMARY = "make a scene, pick views of it, and draw them"
EXAMPLES = ["demo"]


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--output", type=Path, default=Path("poptimal-demo.png"), help="(default: %(default)s)")
    add_device(add)

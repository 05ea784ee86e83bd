"""The options of `poptimal doctor`."""

import argparse

SUMMARY = "show what was built and which back end will run"
EXAMPLES = ["doctor"]


def add_options(parser: argparse.ArgumentParser) -> None:
    """It has none."""

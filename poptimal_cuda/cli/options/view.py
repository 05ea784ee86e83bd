"""The options of `poptimal view`."""

import argparse

from ...util import argument_types
from .common import add_count, add_files, add_output, add_scoring, add_seen

SUMMARY = "look round the scene and its picks in a browser, and add views of your own"
EXAMPLES = ["view output/garden", "view phone.spz --output picks.json"]


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add_files(add)
    add_seen(add)
    add_output(add)
    add_count(add, usual_count=4)
    add(
        "--host",
        default="127.0.0.1",
        help="the address to listen on; it asks for no password (default: this machine only)",
    )
    add(
        "--port",
        type=argument_types.parse_port,
        default=8080,
        help="or the next that is free (default: %(default)s)",
    )
    add_scoring(parser)

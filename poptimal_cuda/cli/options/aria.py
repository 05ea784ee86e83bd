"""The options of `poptimal aria`."""

import argparse
from pathlib import Path

from ...util import argument_types
from .common import CAMERAS, add_device, add_output

SUMMARY = "rank views of one target in a Project Aria recording"
EXAMPLES = ["aria mps/slam --box -2.7,-4.2,-1.4,-1.2,-2.7,-0.7 --output ranked.csv"]


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recording", type=Path, metavar="RECORDING", help="a folder of Project Aria's MPS output")
    add("cameras", type=Path, nargs="?", metavar="CAMERAS", help=f"the candidates: {CAMERAS}")
    add(
        "--box",
        type=argument_types.parse_box,
        required=True,
        metavar="X,Y,Z,X,Y,Z",
        help="the target",
    )
    add(
        "--generate",
        type=argument_types.parse_count,
        default=60,
        metavar="N",
        help="candidates round the box, if there are no others (default: 60)",
    )
    add("--count", type=argument_types.parse_count, default=4, help="diverse picks (default: 4)")
    add(
        "--feature",
        choices=["u_info", "u_signed"],
        default="u_signed",
        help="to rank by: how seldom, or from which sides, cells were seen (default: %(default)s)",
    )
    add("--voxel-size", type=float, default=0.05, metavar="METRES", help="(default: 0.05)")
    add("--reachable", action="store_true", help="only those in a clear line from the last pose")
    add("--picture", type=Path, default=Path("poptimal-aria.png"), help="(default: %(default)s)")
    add_output(add)
    add_device(add)
    add("--json", action="store_true", help="print only the result, as JSON")

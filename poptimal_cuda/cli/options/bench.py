"""The options of `poptimal bench`."""

import argparse
from pathlib import Path

from ...util import argument_types
from .common import MODEL, add_cameras, add_method, add_running

SUMMARY = "time a scene, stage by stage and beside its peers"
EXAMPLES = [
    "bench",
    "bench scene.ply --size 1920x1080",
    "bench --generate room --gaussians 1000000",
]


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        type=Path,
        nargs="?",
        metavar="MODEL",
        help=f"{MODEL} (default: a generated scene)",
    )
    add(
        "cameras",
        type=Path,
        nargs="?",
        metavar="CAMERAS",
        help="(default: a folder's own, or else all round it at 800x800)",
    )
    add("--generate", choices=["object", "room"], help="the kind of scene (default: object)")
    add(
        "--gaussians",
        type=argument_types.parse_count,
        metavar="N",
        help="to generate (default: 100000)",
    )
    add("--sh-degree", type=int, choices=range(4), help="to generate (default: 3)")
    add("--views", type=argument_types.parse_count, help="(default: 16 on a CPU, 100 on a GPU)")
    add(
        "--repeats",
        type=argument_types.parse_count,
        default=5,
        help="at least this many (default: 5)",
    )
    add("--threads", type=argument_types.parse_count, help="on a CPU (default: torch's)")
    add("--no-peers", action="store_true", help="leave out FisherRF, gsplat and PyTorch autograd")
    add(
        "--output",
        default="poptimal-bench",
        metavar="NAME",
        help="of the .json and the .png (default: %(default)s)",
    )
    add_cameras(parser)
    add_method(parser, criterion="D")
    add_running(parser)

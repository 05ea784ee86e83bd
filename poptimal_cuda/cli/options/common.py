"""Options that several commands share. `add` is a parser's or a group's `add_argument`."""

import argparse
from collections.abc import Callable
from pathlib import Path

from ...util import argument_types

Add = Callable[..., argparse.Action]

MODEL = "a training output folder, or a .ply, .splat, .spz, .sog, .glb or checkpoint"
CAMERAS = "a transforms.json, cameras.json, COLMAP folder, TUM trajectory or CSV"
DEFAULT_CRITERION = "explore"


def add_files(add: Add) -> None:
    add("model", type=Path, metavar="MODEL", help=MODEL)
    add("cameras", type=Path, nargs="?", metavar="CAMERAS", help=f"the candidates: {CAMERAS}")


def add_seen(add: Add) -> None:
    add(
        "--seen",
        help="the views so far: indices such as 0-3,17, or another camera file "
        "(default: those that an output folder was trained on)",
    )


def add_count(add: Add, *, usual_count: int) -> None:
    add(
        "--count",
        type=argument_types.parse_count,
        help=f"how many (default: {usual_count}, or all if fewer)",
    )


def add_picks(add: Add, *, usual_count: int) -> None:
    add_count(add, usual_count=usual_count)
    add("--report", type=Path, metavar="FILE.html", help="write a page that shows the picks")


def add_output(add: Add) -> None:
    add(
        "--output",
        type=argument_types.parse_poses_file,
        action="append",
        default=[],
        metavar="FILE",
        help="write the views as a transforms .json or a .csv; may be given twice",
    )


def add_device(add: Add) -> None:
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def add_cameras(parser: argparse.ArgumentParser) -> Add:
    """What `Inputs` and `at_resolution` read. Returns the group's `add`."""
    add = parser.add_argument_group("cameras").add_argument
    add(
        "--resolution",
        type=argument_types.parse_resolution,
        metavar="R",
        help="work on smaller images: a divisor up to 8, a width in pixels, or WxH",
    )
    add(
        "--size",
        type=argument_types.parse_size,
        metavar="WxH",
        help="the image size, in place of the cameras' own",
    )
    add(
        "--intrinsics",
        type=argument_types.parse_intrinsics,
        metavar="FX,FY,CX,CY",
        help="in pixels, in place of the cameras' own",
    )
    add(
        "--data",
        type=Path,
        metavar="CAPTURE",
        help="what the model was trained on, if an output folder's has moved or there is no folder",
    )
    add(
        "--frame",
        metavar="NAME",
        help="how the cameras reach the model's coordinates, where the command cannot tell and "
        "lists the choices; `stated` trusts the files, even if the photographs do not fit",
    )
    return add


def add_generation(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("generated candidates").add_argument
    add(
        "--generate",
        type=argument_types.parse_count,
        nargs="?",
        const=100,
        metavar="N",
        help="make N candidates (default: 100, where there are no others)",
    )
    add(
        "--up",
        type=argument_types.parse_up,
        metavar="AXIS",
        help="such as z (default: the cameras', or else found from the model)",
    )
    add(
        "--start",
        type=argument_types.parse_point,
        metavar="X,Y,Z",
        help="a point where a camera can stand, which they are joined to by free space",
    )
    add(
        "--height",
        type=argument_types.parse_range,
        metavar="LOW,HIGH",
        help="above the floor (default: about that of the seen cameras)",
    )
    add(
        "--within",
        type=argument_types.parse_length,
        metavar="DISTANCE",
        help="from the nearest seen camera, or else from --start",
    )


def add_method(parser: argparse.ArgumentParser, *, criterion: str) -> Add:
    """Returns the group's `add`."""
    add = parser.add_argument_group("method").add_argument
    add(
        "--criterion",
        type=argument_types.parse_criterion,
        default=criterion,
        help=f"explore, I, T, A, D, E, fisherrf, a number p or FILE.py:NAME (default: {criterion})",
    )
    add(
        "--structure",
        choices=["diagonal", "block2", "block"],
        default="diagonal",
        help="what to keep of each Gaussian's Hessian (default: diagonal)",
    )
    add(
        "--parameters",
        type=lambda text: text.replace(",", " ").split(),
        metavar="A,B",
        help="out of means, log_scales, quats, logit_opacities, sh_dc and sh_rest (default: all)",
    )
    return add


def add_background(add: Add) -> None:
    add(
        "--background",
        type=argument_types.parse_background,
        metavar="COLOR",
        help="what the model was trained on: black, white or R,G,B",
    )


def add_running(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("running").add_argument
    add_device(add)
    add(
        "--max-memory",
        type=argument_types.parse_bytes,
        metavar="SIZE",
        help="for scratch, such as 2GB",
    )
    add("--json", action="store_true", help="print only the result, as JSON")


def add_scene(parser: argparse.ArgumentParser) -> None:
    """A `Job`'s cameras, given or generated."""
    add_cameras(parser)(
        "--scale",
        type=argument_types.parse_length,
        metavar="METRES",
        help="in one unit of the cameras' file: for directions, --height and --within",
    )
    add_generation(parser)


def add_box(add: Add, meaning: str) -> None:
    add("--box", type=argument_types.parse_box, metavar="X,Y,Z,X,Y,Z", help=meaning)


def add_scoring(parser: argparse.ArgumentParser, *, picks: bool = True) -> None:
    """All that a `Job` reads, but for its files and `--seen`."""
    add_scene(parser)
    add = add_method(parser, criterion=DEFAULT_CRITERION)
    add(
        "--regularization",
        type=float,
        metavar="LAMBDA",
        help="added to the Hessian's diagonal (default: 0 for explore and I, or else 1e-6)",
    )
    add_background(add)
    add("--depth-weight", type=float, default=0.0, metavar="W", help="for an RGB-D camera")
    add_box(add, "a target: only the Gaussians in it count")
    if picks:
        add(
            "--no-screening",
            dest="screening",
            action="store_false",
            help="score every candidate in full, and not only those that a sample says could win",
        )
    add_running(parser)

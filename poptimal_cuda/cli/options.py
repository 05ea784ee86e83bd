"""The commands, their options and their help. It imports nothing slow."""

import argparse
import re
from pathlib import Path
from typing import Any, NoReturn

from .. import __version__
from ..util import argument_types
from ..util.text import printable

_EXAMPLES = {
    "select": [
        "select output/garden --report next.html",
        "select phone.spz --output picks.json --output picks.csv",
        "select scene.ply transforms.json --seen 0-3 --count 4 --background white",
        "select scene.ply sparse/0 --generate 300 --box -1,-1,0,1,1,2 --resolution 4",
    ],
    "score": ["score scene.ply candidates.json --seen transforms_train.json --json"],
    "keyframes": [
        "keyframes scene.ply transforms.json --count 10",
        "keyframes output/garden --rank",
    ],
    "uncertainty": ["uncertainty scene.ply transforms.json --seen 0-3 --output maps"],
    "aria": ["aria mps/slam --box -2.7,-4.2,-1.4,-1.2,-2.7,-0.7 --output ranked.csv"],
    "bench": [
        "bench",
        "bench scene.ply --size 1920x1080",
        "bench --generate room --gaussians 1000000",
    ],
    "doctor": ["doctor"],
    "demo": ["demo"],
}
_MODEL = "a training output folder, or a .ply, .splat, .spz, .sog or checkpoint"
_CAMERAS = "a transforms.json, cameras.json, COLMAP folder or TUM trajectory"


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **options)
        # These are values, such as a corner of a box, and not options.
        self._negative_number_matcher = re.compile(r"-([\d.]|inf$|[xyz]$)", re.IGNORECASE)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)} (see {self.prog} --help)\n")


def _epilog(lines: list[str]) -> str:
    return "examples:" + "".join(f"\n  poptimal {line}" for line in lines)


def _add_device(add: Any) -> None:
    add("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def _add_common(parser: argparse.ArgumentParser, *, scoring: bool, criterion: str = "D") -> None:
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
        help="what an output folder was trained on, if it has moved",
    )
    if scoring:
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
            help="for those, such as z (default: the cameras', or -y)",
        )

    add = parser.add_argument_group("method").add_argument
    add(
        "--criterion",
        type=argument_types.parse_criterion,
        default=criterion,
        help="I, T, A, D, E, fisherrf or a number p (default: %(default)s)",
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
    if scoring:
        add(
            "--regularization",
            type=float,
            metavar="LAMBDA",
            help="added to the Hessian's diagonal (default: 1e-6, or 0 for I)",
        )
        add(
            "--background",
            type=argument_types.parse_background,
            metavar="COLOR",
            help="what the model was trained on: black, white or R,G,B",
        )
        add("--depth-weight", type=float, default=0.0, metavar="W", help="for an RGB-D camera")
        add(
            "--box",
            type=argument_types.parse_box,
            metavar="X,Y,Z,X,Y,Z",
            help="a target: only the Gaussians in it count",
        )

    add = parser.add_argument_group("running").add_argument
    _add_device(add)
    add(
        "--max-memory",
        type=argument_types.parse_bytes,
        metavar="SIZE",
        help="for scratch, such as 2GB",
    )
    add("--json", action="store_true", help="print only the result, as JSON")


def _add_output(add: Any) -> None:
    add(
        "--output",
        type=argument_types.parse_poses_file,
        action="append",
        default=[],
        metavar="FILE",
        help="write the views as a transforms .json or a .csv; may be given twice",
    )


def _add_views(parser: argparse.ArgumentParser, name: str) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help=_MODEL)
    add("cameras", type=Path, nargs="?", metavar="CAMERAS", help=f"the candidates: {_CAMERAS}")
    parser.set_defaults(seen=None, report=None)
    if name != "keyframes":
        add(
            "--seen",
            help="the views so far: indices such as 0-3,17, or another camera file "
            "(default: those that an output folder was trained on)",
        )
    if name == "uncertainty":
        add(
            "--count",
            type=argument_types.parse_count,
            default=8,
            help="maps of the most uncertain views (default: 8)",
        )
        add(
            "--output",
            type=Path,
            default=Path("uncertainty"),
            help="a folder (default: %(default)s)",
        )
    else:
        _add_output(add)
    if name in ("select", "keyframes"):
        add(
            "--count",
            type=argument_types.parse_count,
            help=f"how many (default: {4 if name == 'select' else 10}, or all if fewer)",
        )
        add("--report", type=Path, metavar="FILE.html", help="write a page that shows the picks")
    if name == "keyframes":
        add("--rank", action="store_true", help="instead rank all by what dropping each would lose")
    _add_common(parser, scoring=True, criterion="I" if name in ("select", "keyframes") else "D")


def _add_aria(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recording", type=Path, metavar="RECORDING", help="a folder of Project Aria's MPS output")
    add("cameras", type=Path, nargs="?", metavar="CAMERAS", help=f"the candidates: {_CAMERAS}")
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
    _add_output(add)
    _add_device(add)
    add("--json", action="store_true", help="print only the result, as JSON")


def _add_bench(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model",
        type=Path,
        nargs="?",
        metavar="MODEL",
        help=f"{_MODEL} (default: a generated scene)",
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
    _add_common(parser, scoring=False)


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="poptimal",
        description="Finds the next best camera views for a 3D Gaussian Splatting scene.",
        epilog=_epilog([lines[0] for lines in _EXAMPLES.values()]),
    )
    parser.add_argument("--version", action="version", version=f"poptimal {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, module: str, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(
            name, help=summary, description=summary, epilog=_epilog(_EXAMPLES[name])
        )
        subparser.set_defaults(module=module)
        return subparser

    for name, module, summary in (
        ("select", "views", "pick the best views, each given the picks before it"),
        ("score", "views", "give the gain of each candidate by itself"),
        ("keyframes", "views", "pick the views that best stand for all"),
        ("uncertainty", "maps", "write heat maps, and a ply colored by uncertainty"),
    ):
        _add_views(command(name, module, summary), name)
    _add_aria(command("aria", "aria", "rank views of one target in a Project Aria recording"))
    _add_bench(command("bench", "bench", "time a scene, stage by stage and beside its peers"))
    command("doctor", "doctor", "show what was built and which back end will run")
    add = command("demo", "demo", "make a scene, pick views of it, and draw them").add_argument
    add("--output", type=Path, default=Path("poptimal-demo.png"), help="(default: %(default)s)")
    _add_device(add)
    return parser

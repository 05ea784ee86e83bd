"""The `poptimal` command. Each subcommand is a module that is imported only when it runs."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path
from typing import NoReturn

from .. import __version__
from .._words import (
    parse_background,
    parse_box,
    parse_bytes,
    parse_count,
    parse_criterion,
    parse_size,
)
from ._text import printable

_EXAMPLES = """examples:
  poptimal demo
  poptimal select scene.ply transforms.json --seen 0-3 --count 4 --background white
  poptimal score scene.ply candidates.json --seen transforms_train.json --json
  poptimal keyframes scene.ply transforms.json --count 10
  poptimal uncertainty scene.ply transforms.json --seen 0-3 --output maps
  poptimal bench scene.ply --size 1920x1080
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)} (see {self.prog} --help)\n")


def _add_device(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--device", help="cpu, cuda or cuda:N (default: a GPU if there is one)")


def _add_method(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--criterion",
        type=parse_criterion,
        default="D",
        help="T, A, D, E, fisherrf or a number p (default: D)",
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
    add(
        "--size",
        type=parse_size,
        metavar="WxH",
        help="the image size, in place of the cameras' own",
    )
    add("--max-memory", type=parse_bytes, metavar="SIZE", help="for scratch, such as 2GB")
    _add_device(parser)
    add("--json", action="store_true", help="print the result as JSON")


def _add_scoring(parser: argparse.ArgumentParser, *, seen: bool = True) -> None:
    add = parser.add_argument
    add("model", type=Path, metavar="MODEL", help="a trained 3D Gaussian Splatting .ply")
    add("cameras", type=Path, metavar="CAMERAS", help="a Blender or nerfstudio transforms.json")
    parser.set_defaults(seen=None)
    if seen:
        add(
            "--seen",
            help="the views so far: indices in CAMERAS such as 0-3,17, or another camera file",
        )
    add(
        "--regularization",
        type=float,
        metavar="LAMBDA",
        help="added to the Hessian's diagonal (default: 1e-6)",
    )
    add(
        "--background",
        type=parse_background,
        metavar="COLOR",
        help="what the model was trained on: black, white or R,G,B",
    )
    add("--depth-weight", type=float, default=0.0, metavar="W", help="for an RGB-D camera")
    add("--box", type=parse_box, metavar="X,Y,Z,X,Y,Z", help="count only the Gaussians in this box")
    _add_method(parser)


def _add_bench(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", type=Path, nargs="?", metavar="MODEL", help="(default: a generated scene)")
    add(
        "cameras",
        type=Path,
        nargs="?",
        metavar="CAMERAS",
        help="(default: all round it, at 800x800)",
    )
    add("--generate", choices=["object", "room"], help="the kind of scene (default: object)")
    add("--gaussians", type=parse_count, metavar="N", help="to generate (default: 100000)")
    add("--sh-degree", type=int, choices=range(4), help="to generate (default: 3)")
    add("--views", type=parse_count, help="(default: 16 on a CPU, 100 on a GPU)")
    add("--repeats", type=parse_count, default=5, help="at least this many (default: 5)")
    add("--threads", type=parse_count, help="on a CPU (default: torch's)")
    add("--no-peers", action="store_true", help="leave out FisherRF, gsplat and PyTorch autograd")
    add(
        "--output",
        default="poptimal-bench",
        metavar="NAME",
        help="of the .json and the .png (default: %(default)s)",
    )
    _add_method(parser)


def _parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="poptimal",
        description="Finds the next best camera views for a 3D Gaussian Splatting scene.",
        epilog=_EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"poptimal {__version__}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, module: str, summary: str) -> argparse.ArgumentParser:
        subparser = commands.add_parser(name, help=summary, description=summary)
        subparser.set_defaults(module=module)
        return subparser

    select = command("select", "views", "pick the best views, each given the picks before it")
    _add_scoring(select)
    select.add_argument("--count", type=parse_count, help="how many (default: 4, or all if fewer)")
    _add_scoring(command("score", "views", "give the gain of each candidate by itself"))
    keyframes = command("keyframes", "views", "pick the views that best stand for all")
    _add_scoring(keyframes, seen=False)
    keyframes.add_argument(
        "--count", type=parse_count, help="how many (default: 10, or all if fewer)"
    )
    keyframes.add_argument(
        "--rank", action="store_true", help="instead rank all by what dropping each would lose"
    )
    maps = command("uncertainty", "maps", "write heat maps, and a ply coloured by uncertainty")
    _add_scoring(maps)
    maps.add_argument(
        "--count", type=parse_count, default=8, help="maps of the most uncertain views (default: 8)"
    )
    maps.add_argument(
        "--output", type=Path, default=Path("uncertainty"), help="a folder (default: %(default)s)"
    )
    _add_bench(command("bench", "bench", "time a scene, stage by stage and beside its peers"))
    command("doctor", "doctor", "show what was built and which back end will run")
    demo = command("demo", "demo", "make a scene, pick views of it, and draw them")
    demo.add_argument(
        "--output", type=Path, default=Path("poptimal-demo.png"), help="(default: %(default)s)"
    )
    _add_device(demo)
    return parser


def _say(message: object, *_: object, **__: object) -> None:
    print(f"poptimal: {printable(str(message))}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = _parser().parse_args(argv)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = _say
            module = import_module(f".{arguments.module}", __name__)
            status: int = getattr(module, arguments.command)(arguments)
        sys.stdout.flush()
        return status
    except BrokenPipeError:  # the reader, such as `head`, has seen enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except OSError as error:
        _say(f"{error.filename}: {error.strerror}" if error.filename else error)
    except (ValueError, ImportError) as error:
        _say(error)
    except KeyboardInterrupt:
        return 130
    return 2

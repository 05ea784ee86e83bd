"""The commands, their options and their help. Nothing in this folder imports anything slow.

Command NAME is two files. `options/NAME.py` has `SUMMARY`, `EXAMPLES` and `add_options(parser)`.
`cli/NAME.py` has `NAME(arguments)`, which returns the exit status, and is imported only to run.
"""

import argparse
import pkgutil
import re
from importlib import import_module
from typing import Any, NoReturn

from ... import __version__
from ...util.text import printable

_FIRST = [
    "select",
    "score",
    "keyframes",
    "uncertainty",
    "view",
]  # in the help; the others are by name
_NAMES = sorted({module.name for module in pkgutil.iter_modules(__path__)} - {"common", *_FIRST})
COMMANDS = {name: import_module(f".{name}", __name__) for name in (*_FIRST, *_NAMES)}


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(formatter_class=argparse.RawDescriptionHelpFormatter, **options)
        # These are values, such as a corner of a box, and not options.
        self._negative_number_matcher = re.compile(r"-([\d.]|inf$|[xyz]$)", re.IGNORECASE)

    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)} (see {self.prog} --help)\n")


def _epilog(lines: list[str]) -> str:
    return "examples:" + "".join(f"\n  poptimal {line}" for line in lines)


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(
        prog="poptimal",
        description="Finds the next best camera views for a 3D Gaussian Splatting scene.",
        epilog=_epilog([command.EXAMPLES[0] for command in COMMANDS.values()]),
    )
    parser.add_argument("--version", action="version", version=f"poptimal {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, command in COMMANDS.items():
        summary, epilog = command.SUMMARY, _epilog(command.EXAMPLES)
        command.add_options(
            subparsers.add_parser(name, help=summary, description=summary, epilog=epilog)
        )
    return parser

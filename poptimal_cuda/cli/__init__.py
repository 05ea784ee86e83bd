"""The `poptimal` command. Each subcommand is a module that is imported only when it runs."""

import os
import sys
import warnings
from collections.abc import Sequence
from importlib import import_module
from pathlib import Path

from ..util.text import printable
from .options import make_parser


def _say(message: object, *_: object, **__: object) -> None:
    print(f"poptimal: {printable(str(message))}", file=sys.stderr)


def main(argv: Sequence[str] | None = None) -> int:
    parser = make_parser()
    arguments, rest = parser.parse_known_args(argv)
    # Before Python 3.13, argparse gives up on an optional file once an option has come.
    if len(rest) == 1 and not rest[0].startswith("-") and getattr(arguments, "cameras", 0) is None:
        arguments.cameras = Path(rest.pop())
    if rest:
        parser.error(f"unrecognized arguments: {' '.join(rest)}")
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("default", UserWarning)
            warnings.showwarning = _say
            module = import_module(f".{arguments.command}", __name__)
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

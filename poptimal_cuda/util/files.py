"""What every reader and writer shares."""

import errno
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def naming(path: Path) -> Iterator[None]:
    """Turns a fault in a file's content into a ValueError that starts with the file's name."""
    try:
        yield
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise ValueError(f"{path}: {error}") from error


@contextmanager
def decoding() -> Iterator[None]:
    """For libraries that unpack bytes, each of which has its own errors for damaged ones."""
    try:
        yield
    except Exception as error:
        if type(error) in (ValueError, ModuleNotFoundError) or getattr(error, "filename", None):
            raise
        detail = f"no {error}" if isinstance(error, KeyError) else str(error).partition("\n")[0]
        raise ValueError(f"it is cut off or damaged ({detail[:200]})") from error


def check_outputs(outputs: Iterable[Path], inputs: Iterable[Path | None]) -> None:
    """Refuses, before any work is done, an output that cannot be written or that is an input."""
    sources, taken = [path for path in inputs if path is not None and os.path.exists(path)], set()
    for output in outputs:
        _check_folder(place := output.resolve())
        if place in taken:
            raise ValueError(f"{output} is given for two outputs")
        taken.add(place)
        if output.is_dir():
            raise IsADirectoryError(errno.EISDIR, os.strerror(errno.EISDIR), str(output))
        if output.exists() and any(map(output.samefile, sources)):
            raise ValueError(f"{output} is one of the inputs: give another name to write to")


def _check_folder(path: Path) -> None:
    if not path.parent.is_dir():
        raise FileNotFoundError(errno.ENOENT, os.strerror(errno.ENOENT), str(path.parent))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write, which takes the place of `path` only once it is whole and on disk."""
    _check_folder(path := path.resolve())
    temporary = path.with_name(f".{uuid.uuid4().hex}.part")
    try:
        temporary.touch()
        mode = (path if path.exists() else temporary).stat().st_mode
        yield temporary
        with temporary.open("rb") as file:
            os.fsync(file.fileno())
        temporary.chmod(mode)  # a writer may have made the file anew, for its owner alone
        temporary.replace(path)
    finally:
        temporary.unlink(missing_ok=True)

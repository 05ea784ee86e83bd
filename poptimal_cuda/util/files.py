"""What every reader and writer shares."""

import errno
import os
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO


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
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):  # as torch says
            raise ValueError("there is not enough free memory to load it") from error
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
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise PermissionError(errno.EACCES, "this folder cannot be written to", str(path.parent))


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Gives a file to write into, which takes the place of `path` once it is whole and on disk.

    Until then it has no name, where the system allows that, so a killed process leaves nothing.
    """
    _check_folder(path := path.resolve())
    partial = path.with_name(f"{path.name[:60]}.{uuid.uuid4().hex[:8]}.part")
    try:
        nameless = _open_nameless(path.parent)
        with nameless or partial.open("xb") as file:
            handle = Path(f"/proc/self/fd/{file.fileno()}") if nameless else partial
            yield handle
            os.fsync(file.fileno())
            if path.exists():
                os.fchmod(file.fileno(), path.stat().st_mode)
            if nameless:
                # Only when given a descriptor does Python call linkat, which follows /proc's link.
                os.link(handle, partial, src_dir_fd=file.fileno())
        partial.replace(path)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, str(path)) from error
    finally:
        with suppress(OSError):
            partial.unlink()


def _open_nameless(folder: Path) -> BinaryIO | None:
    with suppress(OSError, AttributeError):  # network file systems and macOS have none
        os.stat("/proc/self/fd")
        return os.fdopen(os.open(folder, os.O_TMPFILE | os.O_WRONLY, 0o666), "wb")
    return None

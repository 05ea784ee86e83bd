"""How long calls say how far they are."""

from collections.abc import Callable

Progress = Callable[[int, int], object]
"""Called with the number of views done so far, and the number that there will be."""


def check_progress(progress: Progress | None) -> None:
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be a function of (done, total), got {progress!r}")

"""The photographs of the seen views, of which any may be missing or damaged."""

import warnings
from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ..io.photographs import Photograph, pinholes_of
from ..scene.cameras import Cameras
from ..scene.settings import Color


class _Readable(Sequence[Tensor | None]):
    """Each is read when it is asked for. One that cannot be read is named once, and is None."""

    def __init__(self, files: list[Photograph | None], cameras: Cameras, background: Color) -> None:
        self._files, self._lenses, self._background = files, pinholes_of(cameras), background

    def __len__(self) -> int:
        return len(self._files)

    def __getitem__(self, index: Any) -> Any:
        if (photograph := self._files[index]) is None:
            return None
        try:
            return photograph.read(self._lenses[index]).over(self._background)
        except (ValueError, OSError) as error:
            self._files[index] = None
            warnings.warn(f"{error}; the other photographs are used", stacklevel=1)
            return None


def readable(
    photographs: list[Photograph], cameras: Cameras, background: Color
) -> Sequence[Tensor | None] | None:
    """None if not one of them is there."""
    files = [photograph if photograph.find() else None for photograph in photographs]
    if not any(files):
        return None
    missing = [str(one.path) for one, file in zip(photographs, files, strict=True) if not file]
    if missing:
        names = ", ".join(missing[:5]) + f" and {len(missing) - 5} more" * (len(missing) > 5)
        warnings.warn(
            f"the other photographs are used, as these are missing: {names}", stacklevel=1
        )
    return _Readable(files, cameras, background)

"""Finds and opens image files."""

import warnings
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import Image

from ..engine.backend import MAX_IMAGE_SIZE
from ..util.files import decoding, naming


def open_image(source: Path | BinaryIO, formats: list[str] | None = None) -> Image.Image:
    """Reads its header, and refuses one that is too large to decode."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", Image.DecompressionBombWarning)
        try:
            image = Image.open(source, formats=formats)
        except Image.DecompressionBombError as error:
            raise ValueError(f"an image is too large: {error}") from error
    if max(image.size) > MAX_IMAGE_SIZE:
        image.close()
        size = f"{image.width:,} x {image.height:,}"
        raise ValueError(f"an image is {size} pixels, and the limit is {MAX_IMAGE_SIZE:,} each way")
    return image


def find_image(base: Path) -> Path | None:
    """Blender's files leave the extension out, and Inria's older ones do."""
    suffixes = ("", ".png", ".PNG", ".jpg", ".JPG", ".jpeg", ".JPEG")
    files = (Path(f"{base}{suffix}") for suffix in suffixes)
    try:
        return next((file for file in files if file.is_file()), None)
    except (OSError, ValueError):  # a name that no file could have
        return None


def image_size(file: Path) -> tuple[int, int]:
    with naming(file), decoding(), open_image(file) as image:
        return image.size


def any_transparent(bases: Sequence[Path]) -> bool:
    """Whether a background shows through any of a few of the images, spread over the list."""
    files = [file for base in bases if (file := find_image(base))]
    for file in files[:: len(files) // 8 + 1]:
        # A damaged one is named by whatever needs its pixels.
        with suppress(ValueError), decoding(), open_image(file) as image:
            transparent = "A" in image.getbands() or "transparency" in image.info
            if transparent and np.asarray(image.convert("RGBA"))[..., 3].min() < 255:
                return True
    return False

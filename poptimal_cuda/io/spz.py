"""Niantic's .spz: versions 2 and 3 are one gzip stream, or bare; version 4 has zstd streams."""

import gzip
import struct
from pathlib import Path

import numpy as np

from .limits import MAX_SETTINGS, check_expansion, check_gaussians
from .model_file import ModelFile
from .packed import Array, assemble, complete_quaternions, fields

MAGIC = b"NGSP"
_HEADER = struct.Struct("<4sIIBBBB")
_ANTIALIASED, _EXTENDED = 1, 2
_AXES_EXTENSION, _RIGHT_UP_BACK = 0xADBE0003, 4
# The axes in which each SH basis function after the first is odd.
_ODD_IN = "y z x xy yz - xz - y xyz y z x z x"


def read(path: Path, *, gzipped: bool) -> ModelFile:
    with gzip.open(path) if gzipped else path.open("rb") as file:
        magic, version, count, degree, fraction, flags, _ = _HEADER.unpack(file.read(_HEADER.size))
        if magic != MAGIC:
            raise ValueError("it is gzipped, but is not a .spz: unpack it first")
        if version not in ((2, 3) if gzipped else (2, 3, 4)):
            raise ValueError(f"it is a .spz of version {version}, and versions 2 to 4 can be read")
        if degree > 3:
            raise ValueError(f"it has SH degree {degree}, and the limit is 3")
        higher = (degree + 1) ** 2 - 1
        sizes = [count * width for width in (9, 1, 3, 3, 3 if version == 2 else 4, 3 * higher)]
        check_gaussians(count, higher + 1)
        check_expansion(path.stat().st_size, sum(sizes))
        if version < 4:
            streams = [file.read(size) for size in sizes]
            extensions = file.read(MAX_SETTINGS)  # reaching the end also checks the checksum
        else:
            streams, extensions = _read_streams(file.read(), sizes)
    if list(map(len, streams)) != sizes:
        raise ValueError(f"it is cut off: it holds fewer than its {count:,} Gaussians")

    places, alphas, colors, scales, turns, sh = (np.frombuffer(s, np.uint8) for s in streams)
    wide = np.zeros((count, 3, 4), np.uint8)  # 24 bits with a sign, moved to the top of 32
    wide[..., 1:] = places.reshape(count, 3, 3)
    means = wide.view("<i4")[..., 0] * 2.0 ** -(fraction + 8)
    if version == 2:
        vector = turns.reshape(count, 3) / 127.5 - 1
        xyzw = np.column_stack([vector, np.sqrt(np.maximum(0, 1 - np.square(vector).sum(1)))])
    else:
        parts = fields(turns.view("<u4"), 2, 1, 9, 1, 9, 1, 9)
        xyzw = complete_quaternions((1 - 2.0 * parts[:, 1::2]) * parts[:, 2::2] / 511, parts[:, 0])

    axes = _stated_axes(extensions if flags & _EXTENDED else b"")
    flips = _flips(axes or _RIGHT_UP_BACK)
    signs = [np.prod(flips[[axis in odd for axis in "xyz"]]) for odd in _ODD_IN.split()[:higher]]
    gaussians = assemble(
        means * flips,
        scales.reshape(count, 3) / 16 - 10,
        np.column_stack([xyzw[:, 3], xyzw[:, :3] * flips * flips.prod()]),
        alphas,
        (colors.reshape(count, 3) / 255 - 0.5) / 0.15,
        (sh.reshape(count, higher, 3) - np.float32(128))
        * np.array(signs, np.float32)[:, None]
        / 128,
        antialiased=bool(flags & _ANTIALIASED),
    )
    # The format asks for right, up and back, but converters now leave a ply's axes as they are.
    return ModelFile(path, gaussians, unsure_axis=None if axes else "x")


def _read_streams(data: bytes, sizes: list[int]) -> tuple[list[bytes], bytes]:
    """Each field's bytes and the extensions, from all that follows the first half of the header."""
    import zstandard  # only version 4 needs it

    table = struct.unpack_from("<I", data)[0] - _HEADER.size
    start, streams = table + 16 * sum(map(bool, sizes)), []
    extensions = data[16:table]
    for size in sizes:
        length = struct.unpack_from("<Q", data, table)[0] if size else 0
        if start + length > len(data):
            raise ValueError("it is cut off: a stream runs past its end")
        with zstandard.ZstdDecompressor().stream_reader(data[start : start + length]) as reader:
            streams.append(reader.read(size) if size else b"")
        start, table = start + length, table + 16 * bool(size)
    return streams, extensions


def _stated_axes(extensions: bytes) -> int:
    """The format's number for them, or 0."""
    axes, at = 0, 0
    while at < len(extensions):
        kind, length = struct.unpack_from("<II", extensions, at)
        if kind == _AXES_EXTENSION:
            axes = struct.unpack_from("<I", extensions, at + 8)[0] or axes
        at += 8 + length
    return axes


def _flips(axes: int) -> Array:
    """The sign of each axis that takes the file's to the ply's right, down and forward."""
    if axes > 8:
        raise ValueError("its axes are in another order than x across and y upright")
    right, up, forward = (axes - 1 >> bit & 1 for bit in range(3))
    return 2.0 * np.array([right, 1 - up, forward]) - 1

"""Gaussians from any of the files that hold them. The content tells which it is."""

import os
from pathlib import Path

from ..scene.gaussians import Gaussians
from ..util.files import decoding, naming
from . import checkpoints, packed, ply, sog, spz
from .limits import archive_names


def load_gaussians(path: str | os.PathLike[str]) -> Gaussians:
    """Reads a ply, a compressed ply, a .splat, .spz or .sog, or a trainer's checkpoint, to the CPU.

    `.settings` is set only if the file says that it was trained with antialiasing, or is a
    checkpoint. No code in a file is ever run.
    """
    path = Path(path)
    with path.open("rb") as file:
        start = file.read(16)
    with naming(path):
        with decoding():
            gaussians = _read(path, start)
        gaussians.prepared().check()  # so that a bad value is blamed on this file
        return gaussians


def _read(path: Path, start: bytes) -> Gaussians:
    if ply.starts_a_ply(start):
        return ply.read(path)
    if start.startswith(b"PK\x03\x04"):
        names = archive_names(path)
        if any(name.endswith("/data.pkl") for name in names):
            return checkpoints.read(path).gaussians
        if "means3D.npy" in names:
            return checkpoints.read_splatam(path)
        if "meta.json" in names:
            return sog.read_archive(path)
        raise ValueError(
            "it is a zip archive, but not a .sog, a checkpoint or SplaTAM's params.npz"
        )
    if start.startswith((spz.MAGIC, b"\x1f\x8b\x08")):
        return spz.read(path, gzipped=not start.startswith(spz.MAGIC))
    if path.suffix.lower() == ".splat":
        return packed.read_splat(path)
    if path.name == "meta.json":
        return sog.read_folder(path)
    raise ValueError(
        "this is not a ply file (it does not start with 'ply'), a .splat, .spz or .sog, or a "
        "checkpoint"
    )

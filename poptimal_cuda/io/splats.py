"""Gaussians from any of the files that hold them. The content tells which it is."""

import os
import warnings
from pathlib import Path

import torch

from ..scene.gaussians import Gaussians
from ..util.files import decoding, naming
from . import checkpoints, gltf, packed, ply, sog, spz
from .limits import archive_names, refuse_stand_ins
from .model_file import ModelFile
from .ply_format import starts_a_ply

_UNREAD = {".ksplat": "a .ksplat", ".lcc": "an LCC scene", ".usdz": "a USDZ scene"}


def load_gaussians(path: str | os.PathLike[str]) -> Gaussians:
    """Reads a ply, a .splat, .spz, .sog or .glb, or a trainer's checkpoint, to the CPU.

    `.settings` is set only if the file states how it is rendered, or is a checkpoint. Rows that are
    not finite are dropped, with a warning. No code in a file is ever run.
    """
    return read_model(Path(path)).gaussians


def read_model(path: Path) -> ModelFile:
    path = path / "meta.json" if is_unpacked_sog(path) else path
    with path.open("rb") as file:
        start = file.read(64)
    with naming(path):
        with decoding():
            found = _read(path, start)
        model = found if isinstance(found, ModelFile) else ModelFile(path, found)
        model.gaussians = checked(model.gaussians, path)
        return model


def is_unpacked_sog(path: Path) -> bool:
    return path.is_dir() and (path / "meta.json").is_file()


def checked(gaussians: Gaussians, path: Path) -> Gaussians:
    """Plain tensors, without the rows that diverged in training, as the exporters drop them."""
    tensors = gaussians.tensors()
    plain = Gaussians(
        tensors[0], tensors[1], tensors[2], tensors[3], tensors[4], gaussians.settings
    )
    try:
        plain.prepared().check()  # so that a bad value is blamed on this file
    except ValueError:
        is_sound = ~plain.logit_opacities.isnan() & (plain.log_scales < torch.inf).all(1)
        is_sound &= plain.quats.any(1)  # rows that an exporter left blank
        for values in (plain.means, plain.quats, plain.sh.flatten(1)):
            is_sound &= values.isfinite().all(1)
        if not 0 < (dropped := int((~is_sound).sum())) <= len(plain) // 2:
            raise
        first, plain = int(is_sound.byte().argmin()), plain[is_sound]
        plain.prepared().check()
        warnings.warn(
            f"{path}: {dropped:,} of {len(is_sound):,} Gaussians are not finite or have no "
            f"rotation, and are left out, from row {first:,} on",
            stacklevel=1,
        )
    return plain


def _read(path: Path, start: bytes) -> Gaussians | ModelFile:
    refuse_stand_ins(start)
    suffix = path.suffix.lower()
    if starts_a_ply(start):
        return ply.read(path)
    if suffix in _UNREAD:
        raise ValueError(f"it is {_UNREAD[suffix]}, which cannot be read: convert it to a ply")
    if start.startswith(b"PK\x03\x04"):
        return _read_archive(path)
    if start.startswith((spz.MAGIC, b"\x1f\x8b\x08")):
        return spz.read(path, gzipped=not start.startswith(spz.MAGIC))
    if start.startswith(gltf.MAGIC) or suffix == ".gltf":
        return gltf.read(path)
    if suffix == ".splat":
        return packed.read_splat(path)
    if path.name == "lod-meta.json":
        raise ValueError("it indexes a SOG in several levels of detail: convert one to a ply")
    if path.name == "meta.json":
        return sog.read_folder(path)
    raise ValueError(
        "this is not a ply file (it does not start with 'ply'), a .splat, .spz, .sog or .glb, or "
        "a checkpoint"
    )


def _read_archive(path: Path) -> Gaussians | ModelFile:
    names = archive_names(path)
    if any(name.endswith("/data.pkl") for name in names):
        checkpoint = checkpoints.read(path)
        return ModelFile(path, checkpoint.gaussians, is_nerfstudios=checkpoint.is_nerfstudios)
    if "means3D.npy" in names:
        return checkpoints.read_splatam(path)
    if "meta.json" in names:
        return sog.read_archive(path)
    plies = [name for name in names if name.lower().endswith(".ply")]
    raise ValueError(
        "it is a zip archive, but not a .sog, a checkpoint or SplaTAM's params.npz"
        + (f": unpack {plies[0]} from it" if plies else "")
    )

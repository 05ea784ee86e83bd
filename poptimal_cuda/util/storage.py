"""The files that this package stores: safetensors, with a version and a checksum."""

import json
import os
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import safetensors.torch
from torch import Tensor

from .files import replacing


class Kind(NamedTuple):
    format: str
    version: int
    name: str


def write(
    path: str | os.PathLike[str],
    about: dict[str, Any],
    tensors: dict[str, Tensor],
    kind: Kind,
) -> None:
    tensors = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    text = json.dumps(about)
    metadata = {
        "format": kind.format,
        "version": str(kind.version),
        "about": text,
        "crc32": _checksum(text, tensors),
    }
    with replacing(Path(path)) as temporary:
        try:
            safetensors.torch.save_file(tensors, temporary, metadata)
        except safetensors.SafetensorError as error:
            raise OSError(f"{path} could not be written: {error}") from error


def read(path: Path, kind: Kind) -> tuple[dict[str, Any], dict[str, Tensor]]:
    path.open("rb").close()  # for the usual errors, which name the file
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != kind.format:
                raise ValueError(f"it is a safetensors file, but not a saved {kind.name}")
            if metadata.get("version") not in map(str, range(1, kind.version + 1)):
                raise ValueError(
                    f"it has format version {metadata.get('version')}, and this release reads "
                    f"up to version {kind.version}: upgrade poptimal-cuda"
                )
            names = file.keys()
            # Copied, as they may be mapped from a file that is later written over.
            tensors = {name: file.get_tensor(name).clone() for name in names}
    except safetensors.SafetensorError as error:
        raise ValueError(f"it is cut off, or is not a saved {kind.name} ({error})") from error
    if metadata.get("crc32") != _checksum(metadata.get("about", ""), tensors):
        raise ValueError("it is damaged: its checksum is wrong")
    return json.loads(metadata["about"]), tensors


def _checksum(text: str, tensors: dict[str, Tensor]) -> str:
    crc = zlib.crc32(text.encode())
    for name, tensor in sorted(tensors.items()):
        crc = zlib.crc32(f"{name}{tensor.dtype}{list(tensor.shape)}".encode(), crc)
        crc = zlib.crc32(tensor.flatten().numpy().data, crc)
    return f"{crc:08x}"

"""The files that this package stores: safetensors, with a version and a checksum."""

import json
import os
import zlib
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import torch
from torch import Tensor

from .files import replacing

_DTYPES = {
    torch.bool: "BOOL",
    torch.uint8: "U8",
    torch.int8: "I8",
    torch.int16: "I16",
    torch.int32: "I32",
    torch.int64: "I64",
    torch.float16: "F16",
    torch.float32: "F32",
    torch.float64: "F64",
}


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
    # The library's own writer leaves a hidden file if it is killed, or else holds a second copy.
    header: dict[str, Any] = {"__metadata__": metadata}
    ordered, start = sorted(tensors.items(), key=lambda item: -item[1].element_size()), 0
    for name, tensor in ordered:
        offsets = [start, start := start + tensor.numel() * tensor.element_size()]
        header[name] = {
            "dtype": _DTYPES[tensor.dtype],
            "shape": tensor.shape,
            "data_offsets": offsets,
        }
    index = json.dumps(header).encode()
    index += b" " * (-len(index) % 8)
    with replacing(Path(path)) as temporary, temporary.open("wb") as file:
        file.write(len(index).to_bytes(8, "little") + index)
        file.writelines(tensor.flatten().numpy().data for _, tensor in ordered)


def read(path: Path, kind: Kind) -> tuple[dict[str, Any], dict[str, Tensor]]:
    path.open("rb").close()  # for the usual errors, which name the file
    try:
        with safetensors.safe_open(path, "pt") as file:
            metadata = file.metadata() or {}
            if metadata.get("format") != kind.format:
                raise ValueError(f"it is a safetensors file, but not a saved {kind.name}")
            if metadata.get("version") not in [str(n + 1) for n in range(kind.version)]:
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

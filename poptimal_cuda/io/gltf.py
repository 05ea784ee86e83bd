"""Gaussians from glTF's extension KHR_gaussian_splatting, as a .glb or a .gltf."""

import base64
import json
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import numpy as np

from ..scene.gaussians import Gaussians
from ..scene.poses import rigid
from ..scene.similarity import transformed
from ..util.rotations import matrices_of
from .limits import check_gaussians, read_text
from .model_file import ModelFile
from .packed import Array, assemble

MAGIC = b"glTF"
_NAME = "KHR_gaussian_splatting"
_DTYPES = {5120: "i1", 5121: "u1", 5122: "<i2", 5123: "<u2", 5125: "<u4", 5126: "<f4"}
_WIDTHS = {"SCALAR": 1, "VEC3": 3, "VEC4": 4}
_TO_PLY_AXES = np.diag([-1.0, -1, 1, 1])  # from left, up and forward


def read(path: Path) -> ModelFile:
    """Every primitive of the scene, where its nodes put it."""
    asset = _Asset(path)
    if packed := [
        name for name in asset.about.get("extensionsRequired", ()) if "compression" in name
    ]:
        raise ValueError(f"it is compressed with {packed[0]}: export it plain, or as a ply")
    parts = []
    for primitive, placement in asset.primitives():
        if _NAME in primitive.get("extensions", {}):
            parts.append(transformed(_gaussians(asset, primitive), _TO_PLY_AXES @ placement))
            check_gaussians(sum(map(len, parts)), 16)
    if not parts:
        raise ValueError(f"it is a glTF without {_NAME}, so it holds no Gaussians (is it a mesh?)")
    is_known = asset.about["asset"].get("generator", "").startswith("splat-transform")
    return ModelFile(path, Gaussians.join(parts), unsure_axis=None if is_known else "z")


def _gaussians(asset: "_Asset", primitive: dict[str, Any]) -> Gaussians:
    attributes = {name.removeprefix(f"{_NAME}:"): i for name, i in primitive["attributes"].items()}
    if (kernel := primitive["extensions"][_NAME].get("kernel", "ellipse")) != "ellipse":
        raise ValueError(f"its splats have the kernel {kernel!r}, and not a Gaussian's ellipse")
    names = ["POSITION", "SCALE", "ROTATION", "OPACITY", "SH_DEGREE_0_COEF_0"]
    if missing := [name for name in names if name not in attributes]:
        raise ValueError(f"it has no {missing[0]}, so it follows an early draft of {_NAME}")
    for degree in range(1, 4):
        if f"SH_DEGREE_{degree}_COEF_0" in attributes:
            names += [f"SH_DEGREE_{degree}_COEF_{i}" for i in range(2 * degree + 1)]
    rows = asset.array(primitive["indices"])[:, 0] if "indices" in primitive else slice(None)
    means, scales, xyzw, alphas, dc, *rest = (asset.array(attributes[n])[rows] for n in names)
    if (scales < 0).any():
        raise ValueError(f"its scales are logarithms, so it follows an early draft of {_NAME}")
    with np.errstate(all="ignore"):  # a bad value is reported by its name and row
        log_scales, alphas = np.log(scales, dtype=np.float32), 255.0 * alphas[:, 0].clip(0, 1)
    higher = np.stack(rest, 1) if rest else None
    return assemble(means, log_scales, np.roll(xyzw, 1, axis=1), alphas, dc, higher)


class _Asset:
    def __init__(self, path: Path) -> None:
        self.folder, self.buffers = path.parent, dict[int, Array]()
        data = np.memmap(path, np.uint8, "r")
        if bytes(data[:4]) != MAGIC:
            self.about = json.loads(read_text(path))
            return
        size, length = struct.unpack_from("<II", data.data, 8)
        if size > len(data):
            raise ValueError(f"it is cut off: it has {len(data):,} of its {size:,} bytes")
        self.about = json.loads(bytes(data[20 : 20 + length]))
        if "uri" not in (self.about.get("buffers") or [{}])[0]:
            self.buffers[0] = data[28 + length :]

    def primitives(self) -> Iterator[tuple[dict[str, Any], Array]]:
        """Each with its node's place in the scene."""
        about, visited = self.about, set()
        roots = about["scenes"][about.get("scene", 0)].get("nodes", ()) if "scenes" in about else ()
        waiting = [(index, np.eye(4)) for index in roots]
        for index, above in waiting:
            if index in visited:
                raise ValueError(f"it is damaged: node {index} has two parents")
            visited.add(index)
            placement = above @ _placement(node := about["nodes"][index])
            waiting += [(child, placement) for child in node.get("children", ())]
            for primitive in about["meshes"][node["mesh"]]["primitives"] if "mesh" in node else ():
                yield primitive, placement

    def array(self, index: int) -> Array:
        """An accessor's values, [count, width]."""
        accessor = self.about["accessors"][index]
        if "sparse" in accessor or "bufferView" not in accessor:
            raise ValueError("it has a sparse or compressed accessor: export it plain, or as a ply")
        view, dtype = (
            self.about["bufferViews"][accessor["bufferView"]],
            np.dtype(_DTYPES[accessor["componentType"]]),
        )
        shape = accessor["count"], _WIDTHS[accessor["type"]]
        check_gaussians(shape[0], 1)
        start = view.get("byteOffset", 0) + accessor.get("byteOffset", 0)
        strides = view.get("byteStride") or shape[1] * dtype.itemsize, dtype.itemsize
        values: Array = np.ndarray(shape, dtype, self._buffer(view["buffer"]), start, strides)
        if accessor.get("normalized"):
            return np.maximum(values / np.float32(np.iinfo(dtype).max), -1)
        return values

    def _buffer(self, index: int) -> Array:
        if index not in self.buffers:
            if (uri := self.about["buffers"][index]["uri"]).startswith("data:"):
                data = np.frombuffer(base64.b64decode(uri.partition(",")[2]), np.uint8)
            else:
                data = np.memmap(self.folder / unquote(uri), np.uint8, "r")
            self.buffers[index] = data
        return self.buffers[index]


def _placement(node: dict[str, Any]) -> Array:
    if "matrix" in node:
        return np.array(node["matrix"], float).reshape(4, 4).T
    rotation = matrices_of(np.roll([node.get("rotation", (0, 0, 0, 1))], 1, axis=1))[0]
    return rigid(rotation * node.get("scale", 1), np.array(node.get("translation", (0, 0, 0))))

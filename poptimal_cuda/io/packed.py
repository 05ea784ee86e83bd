"""Quantised Gaussians: the .splat file, the compressed ply, and what all such formats share."""

from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import NDArray

from ..scene.gaussians import SH_DC, Gaussians
from ..scene.settings import RenderSettings
from .limits import check_gaussians

Array: TypeAlias = NDArray[Any]

_SPLAT_ROW = np.dtype(
    [("means", "<f4", 3), ("scales", "<f4", 3), ("rgba", "u1", 4), ("quats", "u1", 4)]
)
_CHUNK = 256  # rows of a compressed ply that share their ranges


def assemble(
    means: Array,
    log_scales: Array,
    quats: Array,
    alphas: Array,
    dc: Array,
    rest: Array | None = None,
    *,
    antialiased: bool = False,
) -> Gaussians:
    """`alphas` run to 255. That and 0 give infinite logits. `rest` is [N, K - 1, 3]."""
    sh = dc[:, None] if rest is None else np.concatenate([dc[:, None], rest], 1, dtype=np.float32)
    tensors = [
        torch.from_numpy(np.array(a, np.float32, order="C")) for a in (means, log_scales, quats)
    ]
    logits = torch.from_numpy(alphas / 255).logit().float()
    settings = RenderSettings(antialiased=True) if antialiased else None
    colors = torch.from_numpy(np.ascontiguousarray(sh, np.float32))
    return Gaussians(tensors[0], tensors[1], tensors[2], logits, colors, settings)


def fields(words: Array, *widths: int) -> Array:
    """[N, len(widths)]: the bit fields of each word, highest first."""
    shifts = sum(widths) - np.cumsum(widths)
    return words[:, None] >> shifts.astype(np.uint32) & (2 ** np.array(widths, np.uint32) - 1)


def complete_quaternions(others: Array, largest: Array) -> Array:
    """From the three smallest entries, as shares of their bound, and the place of the fourth."""
    quats = np.empty((len(others), 4), np.float32)
    is_largest = np.arange(4) == largest[:, None]
    quats[~is_largest] = others.ravel() * 0.5**0.5
    quats[is_largest] = np.sqrt(np.maximum(0, 1 - 0.5 * np.square(others).sum(1)))
    return quats


def read_splat(path: Path) -> Gaussians:
    size = path.stat().st_size
    if size % _SPLAT_ROW.itemsize or not size:
        raise ValueError(f"it is cut off, or is not a .splat: {size:,} bytes are not rows of 32")
    check_gaussians(size // _SPLAT_ROW.itemsize, 1)
    rows = np.fromfile(path, _SPLAT_ROW)
    if not (valid := (rows["scales"] >= 0) & (rows["scales"] < 1e10)).all():
        raise ValueError(
            f"it is not a .splat, or is damaged: row {valid.all(1).argmin()} has no valid scales"
        )
    with np.errstate(divide="ignore"):
        log_scales = np.log(rows["scales"])
    dc = (rows["rgba"][:, :3] / 255 - 0.5) / SH_DC
    return assemble(rows["means"], log_scales, rows["quats"] / 128 - 1, rows["rgba"][:, 3], dc)


def unpack_ply(elements: dict[str, Array]) -> Gaussians:
    """PlayCanvas's compressed ply, from the rows of its elements chunk, vertex and perhaps sh."""
    chunks, rows = elements["chunk"], elements["vertex"]
    if len(chunks) != -(-len(rows) // _CHUNK):
        raise ValueError(f"its {len(chunks):,} chunks do not go with its {len(rows):,} Gaussians")

    def shares(name: str, *widths: int) -> Array:
        return np.divide(
            fields(rows[f"packed_{name}"], *widths), 2 ** np.array(widths) - 1, dtype=np.float32
        )

    def within(share: Array, names: str) -> Array:
        low, high = (
            np.stack([chunks[f"{end}_{name}"] for name in names.split()], 1).repeat(_CHUNK, 0)
            for end in ("min", "max")
        )
        with np.errstate(all="ignore"):  # a damaged range is reported by its name and row
            return low[: len(rows)] * (1 - share) + high[: len(rows)] * share

    rgb = shares("color", 8, 8, 8, 8)[:, :3]
    if "min_r" in (chunks.dtype.names or ()):
        rgb = within(rgb, "r g b")
    rest = None
    if "sh" in elements:
        names = elements["sh"].dtype.names or ()
        if len(elements["sh"]) != len(rows):
            raise ValueError("its sh element has another length than its vertices")
        levels = np.stack([elements["sh"][name] for name in rest_columns(list(names))], 1)
        values = np.concatenate([[-4], (np.arange(1, 255) + 0.5) / 32 - 4, [4]], dtype=np.float32)
        rest = values[levels].reshape(len(rows), len(names) // 3, 3)
    return assemble(
        within(shares("position", 11, 10, 11), "x y z"),
        within(shares("scale", 11, 10, 11), "scale_x scale_y scale_z"),
        complete_quaternions(2 * shares("rotation", 10, 10, 10) - 1, rows["packed_rotation"] >> 30),
        rows["packed_color"] & 255,
        (rgb - 0.5) / SH_DC,
        rest,
    )


def rest_columns(names: list[str]) -> list[str]:
    """In our order. In a ply, all of one channel's coefficients come before the next channel's."""
    count = sum(name.startswith("f_rest_") for name in names)
    if count not in (0, 9, 24, 45):
        kind = ", so it has SH degree 4" * (count == 72)
        raise ValueError(
            f"it has {count} f_rest columns{kind}, but SH degrees 0 to 3 have 0, 9, 24 or 45"
        )
    return [f"f_rest_{c * count // 3 + k}" for k in range(count // 3) for c in range(3)]

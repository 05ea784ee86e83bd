"""PlayCanvas's SOG, versions 1 to 3: WebP images of quantised values, indexed by meta.json."""

import io
import json
from collections.abc import Callable
from pathlib import Path, PurePosixPath
from zipfile import ZipFile

import numpy as np

from ..scene.gaussians import Gaussians
from .images import open_image
from .limits import MAX_SETTINGS, check_expansion, check_gaussians, check_size
from .packed import Array, assemble, complete_quaternions

_PALETTE_ROW = 64  # entries


def read_archive(path: Path) -> Gaussians:
    with ZipFile(path) as archive:
        check_size(archive.getinfo("meta.json").file_size, MAX_SETTINGS)
        return _read(archive.read("meta.json"), archive.read)


def read_folder(meta: Path) -> Gaussians:
    check_size(meta.stat().st_size, MAX_SETTINGS)
    return _read(
        meta.read_bytes(), lambda name: (meta.parent / PurePosixPath(name).name).read_bytes()
    )


def _read(index: bytes, fetch: Callable[[str], bytes]) -> Gaussians:
    meta = json.loads(index)
    if "means" not in meta:
        raise ValueError("it is not the meta.json of a SOG")
    if (version := meta.get("version", 1)) not in (1, 2, 3):
        raise ValueError(f"it is a SOG of version {version}, and versions 1 to 3 can be read")
    if "files" not in meta["means"]:
        raise ValueError("it is gsplat's PNG compression, and not a SOG: use the trainer's ply")
    if meta.get("model") == "2dgs":
        raise ValueError("it holds 2D Gaussians (2DGS), not 3D ones")
    if "mins" in meta["quats"]:
        raise ValueError("it is an early SOG, whose rotations are not packed: export it again")
    count = int(meta["means"]["shape"][0] if version == 1 else meta["count"])
    check_gaussians(count, 16 if "shN" in meta else 1)

    # Opening reads only an image's header, so all sizes are known before any is decoded.
    numbers = {"means": 2, "scales": 1, "quats": 1, "sh0": 1, "shN": 2 * ("shN" in meta)}
    files = [fetch(meta[group]["files"][i]) for group, n in numbers.items() for i in range(n)]
    images = [open_image(io.BytesIO(file), ["WEBP", "PNG"]) for file in files]
    check_expansion(sum(map(len, files)), sum(4 * image.width * image.height for image in images))
    tables = [np.asarray(image.convert("RGBA")).reshape(-1, 4) for image in images]
    palette = tables.pop(5) if "shN" in meta else None
    if min(map(len, tables)) < count:
        raise ValueError(f"its images are too small for its {count:,} Gaussians")
    low, high, scales, quats, base, *labels = (table[:count] for table in tables)

    def decoded(group: str, levels: Array, top: int = 255) -> Array:
        if "codebook" in (entry := meta[group]):
            return np.array(entry["codebook"], np.float32)[levels]
        least, most = (
            np.array(entry[end], float).ravel()[: levels.shape[1]] for end in ("mins", "maxs")
        )
        return least + (most - least) * levels / top

    rest = None
    if palette is not None:
        if (higher := images[5].width / _PALETTE_ROW) not in (3, 8, 15):
            raise ValueError(f"its palette has {higher:g} SH coefficients, and degree 3 has 15")
        places = labels[0][:, : 2 + (version == 3)] @ 256 ** np.arange(2 + (version == 3))
        rest = decoded("shN", palette[:, :3]).astype(np.float32).reshape(-1, int(higher), 3)[places]
    with np.errstate(all="ignore"):  # a damaged range is reported by its name and row
        logs = decoded("means", low[:, :3] + 256.0 * high[:, :3], 65535)
        if version == 3:
            turns, alphas = _from_exponential(quats), np.minimum(base[:, 3] / 204, 1) ** 2 * 255
        else:
            turns = complete_quaternions(quats[:, :3] / 127.5 - 1, quats[:, 3] & 3)
            alphas = base[:, 3] if version == 2 else 255 / (1 + np.exp(-decoded("sh0", base)[:, 3]))
        return assemble(
            np.sign(logs) * np.expm1(np.abs(logs)),
            decoded("scales", scales[:, :3]),
            turns,
            alphas,
            decoded("sh0", base[:, :3]),
            rest,
            antialiased=bool(meta.get("antialias")) or meta.get("model") == "antialiased",
        )


def _from_exponential(levels: Array) -> Array:
    """Three bytes are the axis, with a length of 1 for half a turn."""
    vectors = (levels[:, :3] - 128.0) / 127
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    return np.hstack([np.cos(np.pi / 2 * lengths), vectors * np.pi / 2 * np.sinc(lengths / 2)])

"""PlayCanvas's SOG, version 2: WebP images of quantised values, with their index in meta.json."""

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
    if meta.get("version") != 2:
        raise ValueError("it is not a SOG of version 2: export it again, or as a ply")
    if meta.get("model") == "2dgs":
        raise ValueError("it holds 2D Gaussians (2DGS), not 3D ones")
    count, degree = int(meta["count"]), int(meta.get("shN", {}).get("bands", 0))
    if not 0 <= degree <= 3:
        raise ValueError(f"it has SH degree {degree}, and the limit is 3")
    higher = (degree + 1) ** 2 - 1
    check_gaussians(count, higher + 1)

    # Opening reads only an image's header, so all sizes are known before any is decoded.
    numbers = {"means": 2, "scales": 1, "quats": 1, "sh0": 1, "shN": 2 * bool(degree)}
    files = [fetch(meta[group]["files"][i]) for group, n in numbers.items() for i in range(n)]
    images = [open_image(io.BytesIO(file), ["WEBP", "PNG"]) for file in files]
    check_expansion(sum(map(len, files)), sum(4 * image.width * image.height for image in images))
    tables = [np.asarray(image.convert("RGBA")).reshape(-1, 4) for image in images]
    palette = tables.pop(5) if degree else None
    if min(map(len, tables)) < count:
        raise ValueError(f"its images are too small for its {count:,} Gaussians")
    low, high, scales, quats, base, *labels = (table[:count] for table in tables)

    def look_up(group: str, levels: Array) -> Array:
        return np.array(meta[group]["codebook"], np.float32)[levels]

    least, most = (np.array(meta["means"][end], float) for end in ("mins", "maxs"))
    logs = least + (most - least) * (low[:, :3] + 256.0 * high[:, :3]) / 65535
    rest = None
    if palette is not None:
        rest = look_up("shN", palette[:, :3]).reshape(-1, higher, 3)
        rest = rest[labels[0][:, 0] + 256 * labels[0][:, 1].astype(int)]
    with np.errstate(all="ignore"):  # a damaged range is reported by its name and row
        return assemble(
            np.sign(logs) * np.expm1(np.abs(logs)),
            look_up("scales", scales[:, :3]),
            complete_quaternions(quats[:, :3] / 127.5 - 1, quats[:, 3] & 3),
            base[:, 3],
            look_up("sh0", base[:, :3]),
            rest,
            antialiased=bool(meta.get("antialias")) or meta.get("model") == "antialiased",
        )

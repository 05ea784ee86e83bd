"""The output of Inria's trainer, and of FisherRF's, which has the same layout."""

import ast
import json
import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ...scene.cameras import Cameras
from ...scene.settings import RenderSettings
from ...util.checks import as_number
from ...util.files import decoding, naming
from .. import checkpoints, frames
from ..cameras import read_listing
from ..images import find_image, image_size
from ..limits import MAX_SETTINGS, archive_names, read_text
from ..listing import Array, Listing, image_path
from ..splats import checked, load_gaussians
from .config import latest, look_for_capture, step_of
from .scene import Scene

_HOLD_OUT = 8  # every eighth view of a COLMAP capture is for testing
_WIDEST = 1600  # pixels; wider images are reduced to this by default
_OPTIONS = "white_background eval resolution antialiasing images source_path kernel_size"


def read(folder: Path, model: Path | None, data: Path | None) -> Scene:
    options = _options(config := folder / "cfg_args")
    if moving := [
        *folder.glob("deform/*/deform.pth"),
        *folder.glob("point_cloud/*/deformation.pth"),
    ]:
        raise ValueError(f"{moving[0]} moves the Gaussians with time, so the ply is not the scene")
    is_fisherrf = (folder / "last.pth").exists() or (folder / "init.ckpt").exists()
    checkpoint = None
    if is_fisherrf:
        model, checkpoint = _fisherrf_model(folder, model)
    is_mip = "kernel_size" in options  # its checkpoints lack the 3D filter
    places = ["point_cloud/iteration_*/point_cloud.ply", "chkpnt*.pth"][: 1 if is_mip else 2]
    model = model or latest(folder, *places)
    if is_mip and model.suffix == ".pth":
        raise ValueError(f"{model} lacks Mip-Splatting's 3D filter: give one of the run's plies")
    gaussians = load_gaussians(model) if checkpoint is None else checkpoint.gaussians
    is_antialiased = is_mip or bool(gaussians.settings and gaussians.settings.antialiased)
    with naming(config):
        gaussians.settings = RenderSettings.inria(
            (1.0, 1.0, 1.0) if options.get("white_background") else (0.0, 0.0, 0.0),
            antialiased=is_antialiased or bool(options.get("antialiasing")),
            blur=max(1e-4, as_number("kernel_size", options.get("kernel_size", 0.3), 0, 100)),
        )

    poses = folder / "cameras.json"
    listing = read_listing(poses) if poses.exists() else Listing(Cameras.join([]), [])
    capture = look_for_capture(folder, str(options.get("source_path", "")), data)
    splits = _blender_splits(capture, listing)
    images = str(options.get("images") or "images")
    if splits:
        listing.images = [image for split in splits for image in split.images]
    elif capture:
        listing.images = [capture / images / frame["file_path"] for frame in listing.frames]
    with naming(config):
        originals = listing.cameras.sizes if splits else _original_sizes(listing, images)
        cameras = listing.cameras.resized(_trained_sizes(originals, options.get("resolution", -1)))

    tested = _test_count(folder, listing, splits) if options.get("eval") else 0
    training = None if tested is None else list(range(tested, len(cameras)))
    scene = Scene(
        gaussians, cameras, training, "Mip-Splatting" if is_mip else "Inria", model, listing
    )
    scene.files, scene.applied = [config], frames.applied_to(splits[-1]) if splits else None
    scene.knows_background = "white_background" in options
    scene.knows_antialiasing = is_fisherrf or is_antialiased or "antialiasing" in options
    if is_fisherrf:  # it trains on only the views that it has picked
        scene.trainer, scene.seen, scene.pool = "FisherRF", None, training or []
        picked = checkpoint.trained_on if checkpoint else None
        if picked and set(picked) <= set(range(len(scene.pool))):
            scene.seen = sorted(scene.pool[place] for place in picked)
    return scene


def _options(path: Path) -> dict[str, Any]:
    """cfg_args is a printed Namespace. The trainer evaluates it, and here it is only parsed."""
    if not path.exists():
        return {}
    with naming(path):
        try:
            call = ast.parse(read_text(path, MAX_SETTINGS).strip(), mode="eval").body
        except (SyntaxError, MemoryError):
            call = None
        if not isinstance(call, ast.Call):
            raise ValueError("it is cut off, or is not the Namespace(...) that the trainer writes")
    options = {}
    for keyword in call.keywords:
        if keyword.arg in _OPTIONS.split():
            with naming(path):
                options[keyword.arg] = ast.literal_eval(keyword.value)
    return options


def _fisherrf_model(
    folder: Path, model: Path | None
) -> tuple[Path | None, checkpoints.Checkpoint | None]:
    """Only a checkpoint says which views were picked, so one is taken if it is up to date."""
    plies = list(folder.glob("point_cloud/iteration_*/point_cloud.ply"))
    newest = model or max(plies, key=step_of, default=None)
    path = model if model and model.suffix.lower() != ".ply" else folder / "last.pth"
    if not path.exists() or (newest and newest is not path and not checkpoints.can_be_read()):
        return newest, None
    with naming(path), decoding():
        archive_names(path)
        checkpoint = checkpoints.read(path)
    with naming(path):
        checkpoint = checkpoint._replace(gaussians=checked(checkpoint.gaussians, path))
    if newest is None or newest is path:
        return path, checkpoint
    ahead = (checkpoint.iteration or 0) - step_of(newest)
    return (path, checkpoint) if ahead == 0 or (ahead > 0 and model is None) else (newest, None)


def _blender_splits(capture: Path | None, listing: Listing) -> list[Listing]:
    """The capture's files of test and training views, in the order of cameras.json."""
    files = [capture / f"transforms_{split}.json" for split in ("test", "train")] if capture else []
    if not capture or (capture / "sparse").exists() or not all(map(Path.is_file, files)):
        return []
    splits = [read_listing(file, (1, 1), undistorted=True) for file in files]
    for order in (splits, splits[::-1]):  # without --eval, the test views are added at the end
        joined = order[0].cameras + order[1].cameras
        if len(joined) == len(listing.cameras) and np.allclose(
            joined.centers, listing.cameras.centers, atol=1e-3
        ):
            return order
    return []


def _test_count(folder: Path, listing: Listing, splits: list[Listing]) -> int | None:
    """The test cameras come first. None if nothing tells how many they are."""
    if splits:
        return len(splits[0].cameras)
    names = [frame["file_path"] for frame in listing.frames]
    held_out = sorted(set(names))[
        ::_HOLD_OUT
    ]  # --train_test_exp lists them again, and trains on them
    if names[: len(held_out)] == held_out and len(set(names)) >= len(names) - len(held_out):
        return len(held_out)
    if (exposures := folder / "exposure.json").is_file():  # it names the training images
        with naming(exposures):
            trained = list(json.loads(read_text(exposures)))
        if trained and names[-len(trained) :] == trained:
            return len(names) - len(trained)
    # What is left is the order of the names: the training views start anew, and run in order.
    keys = [[part.zfill(20) for part in re.split(r"(\d+)", name)] for name in names]
    kinds = ["test" in name for name in names]
    if kinds[:1] == [True] and False in kinds:
        return kinds.index(False)
    starts = [i for i, (a, b) in enumerate(pairwise(keys), start=1) if b <= a]
    if len(starts) > 1 and (len(names) - starts[-1] < 5 or len(starts) - 1 < starts[-1] / 5):
        return None  # the training views are out of order too, or come in several runs
    return starts[-1] if starts else None


def _original_sizes(listing: Listing, images: str) -> Array:
    """Of the files that it opened. cameras.json has COLMAP's sizes, whatever folder -i names."""
    sizes = listing.cameras.sizes
    reduced = re.fullmatch(r"images_([1-9]\d*)", image_path(images).name)
    originals = np.maximum(1, np.floor(sizes / (int(reduced[1]) if reduced else 1) + 0.5))
    for size in np.unique(sizes, axis=0) if listing.images else ():
        (rows,) = (sizes == size).all(1).nonzero()
        if file := find_image(listing.images[rows[0]]):
            originals[rows] = image_size(file)
    return originals


def _trained_sizes(sizes: Array, resolution: Any) -> Array:
    resolution = as_number("resolution", resolution, -1, 1e6)
    if resolution in (1, 2, 4, 8):
        return sizes / resolution
    widths = np.minimum(sizes[:, :1], _WIDEST) if resolution <= 0 else resolution
    return np.floor(sizes / (sizes[:, :1] / widths))

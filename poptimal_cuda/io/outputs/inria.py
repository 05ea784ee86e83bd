"""The output of Inria's trainer, and of FisherRF's, which has the same layout."""

import ast
import re
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

from ...scene.cameras import Cameras
from ...scene.settings import RenderSettings
from ...util.checks import as_number
from ...util.files import decoding, naming
from .. import checkpoints
from ..cameras import read_listing
from ..limits import MAX_SETTINGS, archive_names, read_text
from ..listing import Array, Listing
from ..splats import load_gaussians
from .scene import Scene, latest, step_of

_HOLD_OUT = 8  # every eighth view of a COLMAP capture is for testing
_WIDEST = 1600  # pixels; wider images are reduced to this by default


def read(folder: Path, model: Path | None, data: Path | None) -> Scene:
    options = _options(config := folder / "cfg_args")
    is_fisherrf = (folder / "last.pth").exists() or (folder / "init.ckpt").exists()
    checkpoint = None
    if is_fisherrf:
        model, checkpoint = _fisherrf_model(folder, model)
    model = model or latest(folder, "point_cloud/iteration_*/point_cloud.ply", "chkpnt*.pth")
    gaussians = load_gaussians(model) if checkpoint is None else checkpoint.gaussians
    gaussians.settings = RenderSettings.inria(
        (1.0, 1.0, 1.0) if options.get("white_background") else (0.0, 0.0, 0.0),
        antialiased=bool(
            options.get("antialiasing") or (gaussians.settings and gaussians.settings.antialiased)
        ),
    )
    poses = folder / "cameras.json"
    listing = read_listing(poses) if poses.exists() else Listing(Cameras.join([]), [])
    names = listing.cameras.names
    training = list(range(_test_count(names) if options.get("eval") else 0, len(names)))
    with naming(config):
        cameras = listing.cameras.resized(
            _trained_sizes(listing.cameras, options.get("resolution", -1))
        )
    scene = Scene(gaussians, cameras, training, "Inria", model, listing, files=[config])
    scene.states_background = "white_background" in options
    if is_fisherrf:  # it trains on only the views that it has picked
        scene.trainer, scene.seen, scene.pool = "FisherRF", None, training
        if (
            checkpoint
            and checkpoint.trained_on
            and set(checkpoint.trained_on) <= set(range(len(training)))
        ):
            scene.seen = sorted(training[place] for place in checkpoint.trained_on)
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
        if keyword.arg in ("white_background", "eval", "resolution", "antialiasing"):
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
        checkpoint.gaussians.prepared().check()
    if newest is None or newest is path:
        return path, checkpoint
    ahead = (checkpoint.iteration or 0) - step_of(newest)
    return (path, checkpoint) if ahead == 0 or (ahead > 0 and model is None) else (newest, None)


def _test_count(names: list[str]) -> int:
    """The test cameras come first, and each part is in order."""
    held_out = sorted(names)[::_HOLD_OUT]
    if names[: len(held_out)] == held_out:
        return len(held_out)
    keys = [
        ("test" not in name, [part.zfill(20) for part in re.split(r"(\d+)", name)])
        for name in names
    ]
    starts = (i for i, (a, b) in enumerate(pairwise(keys), start=1) if b <= a or a[0] != b[0])
    return next(starts, 0)


def _trained_sizes(cameras: Cameras, resolution: Any) -> Array:
    sizes, resolution = cameras.sizes, as_number("resolution", resolution, -1, 1e6)
    if resolution in (1, 2, 4, 8):
        return sizes / resolution
    widths = np.minimum(sizes[:, :1], _WIDEST) if resolution <= 0 else resolution
    return np.floor(sizes * widths / sizes[:, :1])

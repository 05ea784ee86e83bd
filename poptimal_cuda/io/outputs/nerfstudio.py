"""The output of nerfstudio's splatfacto."""

import json
import math
from pathlib import Path

import numpy as np

from ...scene.settings import RenderSettings
from ...util.checks import fields_of
from ...util.files import naming
from .. import colmap
from ..cameras import read_listing
from ..limits import MAX_SETTINGS, read_text
from ..listing import Listing, image_path
from ..splats import load_gaussians
from ..transforms import find
from .scene import Config, Scene, applied_to, find_capture, latest, similarity

_PARSER = "pipeline.datamanager.dataparser"
_BACKGROUNDS = {"black": (0.0, 0.0, 0.0), "white": (1.0, 1.0, 1.0)}
_VIEWER_BACKGROUND = (0.149, 0.1647, 0.2157)  # what a model trained on random ones is shown on
_OLD_COLMAP_AXES = [
    [0, 1, 0, 0],
    [1, 0, 0, 0],
    [0, 0, -1, 0],
]  # applied, but not noted, by old versions
_LONGEST = 1600  # pixels; by default a longer image is halved if the capture has a copy that is


def read(folder: Path, model: Path | None, data: Path | None) -> Scene:
    config = Config(folder / "config.yml")
    model = model or latest(folder, "nerfstudio_models/step-*.ckpt")
    noted = (
        config.get("data")
        or config.get("pipeline.datamanager.data")
        or config.get(f"{_PARSER}.data")
    )
    capture = find_capture(folder, noted, data)
    if sparse := config.get(f"{_PARSER}.colmap_path"):
        listing = colmap.read(colmap.find(capture / sparse) or colmap.find(capture) or capture)
    else:
        listing = read_listing(find(capture) if capture.is_dir() else capture)
        if (listing.files[0].parent / "colmap/sparse/0").exists():
            listing.about.setdefault("applied_transform", _OLD_COLMAP_AXES)

    saved = folder / "dataparser_transforms.json"
    with naming(saved):
        transform, scale = fields_of(
            "it", json.loads(read_text(saved, MAX_SETTINGS)), "transform scale"
        )
        from_original = similarity("transform", transform, scale)
    applied = applied_to(listing)  # the capture's poses have come part of the way
    with naming(saved):
        to_model = from_original @ np.linalg.inv(applied)
        cameras = listing.cameras.transformed(to_model).scaled(1 / _reduction(config, listing))

    gaussians = load_gaussians(model)
    gaussians.settings = RenderSettings.gsplat(
        _BACKGROUNDS.get(config.get("pipeline.model.background_color"), _VIEWER_BACKGROUND),
        antialiased=config.get("pipeline.model.rasterize_mode") == "antialiased",
    )
    seen = _training_views(config, listing)
    return Scene(
        gaussians,
        cameras,
        seen,
        "nerfstudio",
        model,
        listing,
        to_model,
        [config.path, saved],
        _from_original=from_original,
    )


def _reduction(config: Config, listing: Listing) -> float:
    if config.get(f"{_PARSER}.downscale_factor") or not listing.images:
        return config.number(f"{_PARSER}.downscale_factor", 1)
    longest, factor, image = listing.cameras.sizes[0].max(), 1, listing.images[0]
    makes_copies = bool(config.get(f"{_PARSER}.colmap_path"))
    while longest / factor > _LONGEST and (
        makes_copies or (listing.files[0].parent / f"images_{2 * factor}" / image.name).exists()
    ):
        factor *= 2
    return factor


def _training_views(config: Config, listing: Listing) -> list[int]:
    images, mode = listing.images, config.get(f"{_PARSER}.eval_mode", "all")
    by_name = sorted(range(len(images)), key=lambda index: images[index])
    if isinstance(listed := listing.about.get("train_filenames"), list):
        wanted = {listing.files[0].parent / image_path(name) for name in listed}
        return [index for index, image in enumerate(images) if image in wanted]
    if mode == "fraction":
        count = math.ceil(
            len(images) * min(1, config.number(f"{_PARSER}.train_split_fraction", 0.9))
        )
        return sorted(
            {by_name[place] for place in np.linspace(0, len(images) - 1, count, dtype=int)}
        )
    if mode == "interval":
        every = config.number(f"{_PARSER}.eval_interval", 8)
        return sorted(index for place, index in enumerate(by_name) if place % every)
    if mode == "filename":
        return [index for index, image in enumerate(images) if "train" in image.name]
    return list(range(len(listing.cameras)))

"""The output of nerfstudio's splatfacto."""

import json
import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from ...scene.cameras import Cameras
from ...scene.poses import rigid
from ...scene.settings import RenderSettings
from ...util.files import naming
from ...util.rotations import shortest_turn
from .. import colmap, frames, transforms
from ..images import find_image, image_size
from ..lenses import KEYS, Distortion, Pinhole, balanced, inscribed
from ..limits import read_text
from ..listing import Array, Listing, image_path, with_pinholes
from ..photographs import pinholes_of
from ..splats import load_gaussians
from .config import Config, find_capture, latest
from .scene import Scene, undistorted

_PARSER = "pipeline.datamanager.dataparser"
_PARSERS = ("nerfstudio", "colmap", "blender", "instant_ngp", "scannetpp")
_BACKGROUNDS = {"black": (0.0, 0.0, 0.0), "white": (1.0, 1.0, 1.0)}
_VIEWER_BACKGROUND = (0.149, 0.1647, 0.2157)  # what a model trained on random ones is shown on
_LONGEST = 1600  # pixels; by default a longer image is halved if the capture has a copy that is
_ROUNDING = {"floor": 0, "round": 0.5, "ceil": 0.999}


def read(folder: Path, model: Path | None, data: Path | None) -> Scene:
    config, saved = Config(folder / "config.yml"), folder / frames.NERFSTUDIO_FILE
    model = model or latest(folder, "nerfstudio_models/step-*.ckpt")
    noted = (config.get(key) for key in ("data", "pipeline.datamanager.data", f"{_PARSER}.data"))
    parser = _parser(config)
    capture = find_capture(folder, next(filter(None, noted), ""), data)
    listing = _capture_as_read(parser, config, capture)

    # Only two of the parsers count what was applied to the poses before they got them.
    bare = Listing(listing.cameras, listing.files)
    to_model = frames.nerfstudios(saved, listing if parser in _PARSERS[:2] else bare)
    factor = _reduction(parser, config, listing) if parser in _PARSERS[:2] else 1
    shift = _ROUNDING.get(config.get(f"{_PARSER}.downscale_rounding_mode"), 0)
    pinholes = pinholes_of(listing.cameras)
    for scale in (1 / factor, config.number("pipeline.datamanager.camera_res_scale_factor", 1)):
        pinholes = [
            p.scaled(scale, scale, *np.multiply(p[4:], scale) + shift + 1e-6) for p in pinholes
        ]
        shift = 0
    pinholes = undistorted(pinholes, listing.distortions, _undistort)
    with naming(saved):
        cameras = with_pinholes(listing.cameras.transformed(to_model), pinholes)

    gaussians = load_gaussians(model)
    gaussians.settings = RenderSettings.gsplat(
        _BACKGROUNDS.get(config.get("pipeline.model.background_color"), _VIEWER_BACKGROUND),
        antialiased=config.get("pipeline.model.rasterize_mode") == "antialiased",
    )
    seen = _training_views(parser, config, listing, capture, factor)
    scene = Scene(gaussians, cameras, seen, "nerfstudio", model, listing, to_model)
    scene.files, scene.undistort = [config.path, saved], _undistort
    scene.applied = frames.applied_to(listing)
    return scene


def default_frame(cameras: Cameras) -> Array:
    """It turns the cameras' mean up to z, centers them, and fits them in a box from -1 to 1."""
    turn = shortest_turn(-cameras.matrices()[0][:, 1, :3].mean(0), np.array([0.0, 0, 1]))
    centers = cameras.centers.numpy() @ turn.T
    scale = 1 / np.abs(centers - centers.mean(0)).max()
    return rigid(scale * turn, -scale * centers.mean(0))


def _parser(config: Config) -> str:
    tag = re.search(r" dataparser: .*!!python/object:(?:\w+\.)*(\w+)\.(\w+)", config.text)
    if not tag:
        return "colmap" if config.get(f"{_PARSER}.colmap_path") else "nerfstudio"
    if (name := tag[1].removesuffix("_dataparser")) not in _PARSERS:
        raise ValueError(
            f"{config.path}: its parser is {tag[2]}, whose captures cannot be read: give the ply "
            "of `ns-export gaussian-splat` and the cameras of `ns-export cameras`"
        )
    return name


def _capture_as_read(parser: str, config: Config, capture: Path) -> Listing:
    if parser == "colmap":
        sparse = capture / config.get(f"{_PARSER}.colmap_path", "colmap/sparse/0")
        listing = colmap.read(colmap.find(sparse) or colmap.find(capture) or capture, ".txt")
        folder = capture / config.get(f"{_PARSER}.images_path", "images")
    else:
        usual = {"blender": "transforms_train.json", "scannetpp": "dslr/nerfstudio/transforms.json"}
        file = capture / config.get(
            f"{_PARSER}.transforms_path", usual.get(parser, "transforms.json")
        )
        if not file.is_file():
            file = transforms.find(capture) if capture.is_dir() else capture
        with naming(file):
            listing = transforms.read(file, _with_shared_lens(file, parser), None, None)
        if parser != "scannetpp":
            return listing
        folder = capture / config.get(f"{_PARSER}.images_dir", "dslr/resized_images")
    listing.images = [folder / image_path(frame.get("file_path", "")) for frame in listing.frames]
    return listing


def _with_shared_lens(file: Path, parser: str) -> Any:
    """A transforms.json as nerfstudio takes it: a lens at the top overrides each frame's own."""
    try:
        content = json.loads(read_text(file))
    except ValueError as error:
        raise ValueError(f"it is cut off, or is not JSON: {error}") from error
    if isinstance(content, dict) and isinstance(listed := content.get("frames"), list):
        listed += content.get("test_frames", []) * (parser == "scannetpp")
        if parser == "instant_ngp" and "y_fov" not in content:  # it then takes fl_x for both axes
            content |= {"fl_y": None, "camera_angle_y": None}
        bending = {*KEYS, "distortion_params"}
        shared = content.keys() & {"fl_x", "fl_y", "cx", "cy", "w", "h"}
        for key in shared | (bending if bending & content.keys() else set()):
            for frame in filter(lambda frame: isinstance(frame, dict), listed):
                frame.pop(key, None)
    return content


def _reduction(parser: str, config: Config, listing: Listing) -> float:
    if config.get(f"{_PARSER}.downscale_factor") or not listing.images:
        return config.number(f"{_PARSER}.downscale_factor", 1)
    image, factor = listing.images[0], 1
    longest = max(image_size(file) if (file := find_image(image)) else listing.cameras.sizes[0])
    while longest / factor > _LONGEST and (
        parser == "colmap"  # it makes the copies that it lacks
        or (listing.files[0].parent / f"images_{2 * factor}" / image.name).exists()
    ):
        factor *= 2
    return factor


def _undistort(camera: Pinhole, distortion: Distortion) -> Pinhole:
    if not any(distortion.radial + distortion.tangential):
        return camera
    # OpenCV has pixel centers at whole numbers.
    shifted = camera._replace(cx=camera.cx - 0.5, cy=camera.cy - 0.5)
    made = (balanced if distortion.is_fisheye else inscribed)(shifted, distortion)
    return made._replace(cx=made.cx + 0.5, cy=made.cy + 0.5)


def _training_views(
    parser: str, config: Config, listing: Listing, capture: Path, factor: float
) -> list[int]:
    """It stops at a frame with no photograph, or skips it, so such a frame was not trained on."""
    views, images = listing.photographed(), listing.images
    if parser == "blender" or not images:
        return views
    if parser == "scannetpp":
        tests = {frame.get("file_path") for frame in listing.about.get("test_frames", ())}
        return [index for index in views if listing.frames[index].get("file_path") not in tests]
    if parser == "colmap":
        views.sort(key=lambda index: listing.frames[index]["colmap_im_id"])
        if (listed := capture / "train_list.txt").is_file():
            wanted = {image_path(line.strip()) for line in read_text(listed).splitlines()}
            return sorted(i for i in views if image_path(listing.frames[i]["file_path"]) in wanted)
    elif parser == "nerfstudio":
        # The reduced copies lie in one folder, so they are told apart by name alone.
        def path_of(image: Path) -> Path:
            return Path(image.name) if factor > 1 else image

        views.sort(key=lambda index: path_of(images[index]))
        if isinstance(names := listing.about.get("train_filenames"), list):
            paths = {path_of(listing.files[0].parent / image_path(name)) for name in names}
            return sorted(index for index in views if path_of(images[index]) in paths)

    mode = config.get(f"{_PARSER}.eval_mode", "all")
    if mode == "fraction":
        share = min(1, config.number(f"{_PARSER}.train_split_fraction", 0.9))
        places = np.linspace(0, len(views) - 1, math.ceil(len(views) * share), dtype=int)
        views = [views[place] for place in places]
    elif mode == "interval":
        every = config.number(f"{_PARSER}.eval_interval", 8)
        views = [index for place, index in enumerate(views) if place % every]
    elif mode == "filename":
        views = [index for index in views if "train" in images[index].name]
    return sorted(views)

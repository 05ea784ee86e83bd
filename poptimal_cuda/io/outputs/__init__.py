"""A trainer's output folder: its latest model, its cameras and its rules, all in one frame."""

import os
from collections.abc import Callable
from pathlib import Path

from ...scene.settings import Color
from ..cameras import read_listing
from ..splats import is_unpacked_sog, read_model
from . import gsplat, inria, loose, nerfstudio, splatam
from .scene import Scene

__all__ = ["Scene", "is_loose", "load_scene", "output_of", "outputs_under"]

Reader = Callable[[Path, Path | None, Path | None], Scene]  # from a folder, a model and a capture

# By the file that marks such a folder.
_READERS: dict[str, Reader] = {
    "cfg_args": inria.read,
    "cfg.yml": gsplat.read,
    "dataparser_transforms.json": nerfstudio.read,
    "params.npz": splatam.read,
    "point_cloud": inria.read,
    "ckpts/../cfg.json": gsplat.read,  # its 2DGS trainer, and early versions
}
_MODEL_PLACES = ("point_cloud/iteration_*/*", "ckpts/*", "ply/*", "nerfstudio_models/*", "*")
_DEPTH = 3  # nerfstudio writes to outputs/NAME/METHOD/TIME


def load_scene(
    folder: str | os.PathLike[str],
    *,
    data: str | os.PathLike[str] | None = None,
    frame: str | None = None,
    background: Color | None = None,
) -> Scene:
    """Reads the output of Inria's trainer, FisherRF, gsplat, nerfstudio's splatfacto or SplaTAM.

    If the capture's photographs are there, a few are compared with small renders. That tells what
    no file states, such as the background, and a model that does not fit them is refused.

    Args:
        folder: That output, or a folder with just one under it. The path of a model inside it
            picks that one in place of the latest. Any other model will do too, with `data`.
        data: The capture that it was trained on, if it is no longer where the trainer noted.
        frame: How the capture's cameras reach the model's frame, where that is open or the
            photographs do not fit. The error lists the choices.
        background: In place of what the files or the photographs say.

    >>> scene = load_scene("output/garden")
    >>> seen = hessian(scene.gaussians, scene.cameras[scene.seen])
    """
    path, capture = Path(folder), None if data is None else Path(data)
    path.stat()
    if capture and is_loose(path):
        listing = read_listing(capture)
        return loose.join(
            read_model(path), listing, listing.photographed(), frame, background=background
        )
    found = outputs_under(path) if path.is_dir() else [root] if (root := output_of(path)) else []
    if len(found) > 1:
        listed = ", ".join(str(output.relative_to(path)) for output in found[:4])
        raise ValueError(f"{path} holds {len(found)} training outputs: name one, such as {listed}")
    if not found or not (reader := _reader(found[0])):
        raise ValueError(
            f"{path} is not a training output: it has no cfg_args (Inria, FisherRF), cfg.yml "
            "(gsplat), dataparser_transforms.json (nerfstudio) or params.npz (SplaTAM)"
        )
    scene = reader(found[0], None if path.is_dir() else path, capture)
    scene.check(frame, background)
    return scene


def is_loose(path: Path) -> bool:
    """Whether it is a model that lies outside any training output."""
    return is_unpacked_sog(path) or not (path.is_dir() or output_of(path))


def output_of(model: Path) -> Path | None:
    """The output folder in which a model lies where its trainer puts it, if there is one."""
    model = model.absolute()
    for place in _MODEL_PLACES:
        if model.match(place) and len(model.parents) > (up := place.count("/")):
            reader = _reader(folder := model.parents[up])
            is_export = not up and model.name != "params.npz" and not (folder / "cfg_args").exists()
            if reader and not is_export:
                return folder
    return None


def _reader(folder: Path) -> Reader | None:
    return next((read for mark, read in _READERS.items() if (folder / mark).exists()), None)


def outputs_under(folder: Path) -> list[Path]:
    for depth in range(_DEPTH + 1):
        places = folder.glob("/".join("*" * depth)) if depth else [folder]
        if found := sorted(
            place for place in places if os.access(place, os.X_OK) and _reader(place)
        ):
            return found
    return []

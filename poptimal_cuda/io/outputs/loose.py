"""A model that has left its output folder, together with a file of its capture's cameras."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from ...scene.settings import Color, RenderSettings
from .. import colmap, frames
from ..cameras import read_listing
from ..frames import NERFSTUDIO_FILE, Frame, half_turn
from ..listing import Listing
from ..model_file import ModelFile
from ..placing import Question
from ..transforms import FRAME_KEY
from . import gsplat, nerfstudio
from .scene import Scene

_MOST_RUNS = 8  # of nerfstudio's, near one exported model


def join(
    model: ModelFile,
    listing: Listing,
    seen: Sequence[int],
    frame: str | None,
    *,
    must_fit: bool = True,
    background: Color | None = None,
) -> Scene:
    """`frame` is a frame's name, or the path of a dataparser_transforms.json."""
    gaussians, stated = model.gaussians, model.gaussians.settings
    if model.has_3d_filter and stated is None:
        gaussians.settings = RenderSettings.inria(antialiased=True, blur=0.1)  # Mip-Splatting's
    likely, doubt = _likely_frames(model, listing)
    if frame is not None and frame.endswith(".json"):
        likely = [Frame(frame, frames.nerfstudios(Path(frame), listing))]
    unlikely = _unlikely_frames(model, listing, likely)
    question = Question(
        model.path, gaussians, listing, listing.photographs, seen, likely, unlikely, doubt
    )
    chosen, fit = question.settle(frame, must_fit=must_fit)
    cameras = listing.cameras.transformed(chosen.to_model)
    scene = Scene(gaussians, cameras, list(seen), "", model.path, listing, chosen.to_model)
    scene.applied, scene.knows_background = (
        frames.applied_to(listing),
        any(scene.settings.background),
    )
    scene.knows_antialiasing = False
    scene.learn_rules(fit, background)
    return scene


def _likely_frames(model: ModelFile, listing: Listing) -> tuple[list[Frame], str]:
    """With the reason why there is more than one."""
    as_is, likely, doubt = Frame("as-is", np.eye(4)), [], ""
    if listing.in_model_frame:
        likely = [as_is]
    elif model.is_nerfstudios:
        likely = list(_saved_by_nerfstudio(model.path, listing))
        doubt = f"{model.path} is in a frame of nerfstudio's making"
        # nerfstudio puts the cameras in a box of this size, so these may be in its frame already.
        if not likely or listing.cameras.centers.abs().amax(1).le(1.01).all():
            likely = [as_is, *(likely or _default_of_nerfstudio(listing))]
    else:
        likely = [as_is, *_undone(listing)]
        doubt = f"{model.path} may be in the frame of COLMAP or in that of its applied_transform"
    if (axis := model.unsure_axis) and FRAME_KEY not in listing.about:
        likely += [_turned(frame, axis) for frame in likely]
        doubt = (
            f"{model.path} does not state its axes, which some programs leave as the ply has them "
            "and others turn" + " (recent converters call for half-turn)" * (axis == "x")
        )
    return likely, doubt


def _unlikely_frames(model: ModelFile, listing: Listing, likely: list[Frame]) -> Iterator[Frame]:
    """One at a time, as some take a while to work out. A conversion may have turned any of them."""
    yield from (_turned(frame, "x") for frame in likely if "half-turn" not in frame.name)
    others: tuple[Callable[[], Iterable[Frame]], ...] = (
        lambda: [Frame("as-is", np.eye(4), "as they are")],
        lambda: _undone(listing),
        lambda: _saved_by_nerfstudio(model.path, listing),
        lambda: _applied_beside(listing),
        lambda: _default_of_nerfstudio(listing),
        lambda: _made_by_gsplat(model, listing),
    )
    for make in others:
        for frame in make():
            yield frame
            yield _turned(frame, model.unsure_axis or "x")


def _turned(frame: Frame, axis: str) -> Frame:
    name = "half-turn" if frame.name == "as-is" else f"{frame.name}+half-turn"
    reasons = [frame.reason] * (frame.name != "as-is") + [f"through half a turn about {axis}"]
    return Frame(name, half_turn(axis) @ frame.to_model, ", and then ".join(reasons))


def _undone(listing: Listing) -> list[Frame]:
    if (applied := frames.applied_to(listing)) is None:
        return []
    return [Frame("original", np.linalg.inv(applied), "with their applied_transform undone")]


def _saved_by_nerfstudio(model: Path, listing: Listing) -> Iterator[Frame]:
    """ns-export writes to a folder of the user's choice, which is mostly near that of the runs."""
    above = model.absolute().parents[:4]
    beside = [folder / NERFSTUDIO_FILE for folder in (*above[:2], listing.files[0].parent)]
    runs = (run for folder in above for run in folder.glob(f"outputs/*/*/*/{NERFSTUDIO_FILE}"))
    for file in [file for file in beside if file.is_file()][:1] or sorted(runs)[-_MOST_RUNS:]:
        yield Frame(str(file), frames.nerfstudios(file, listing), f"into the frame of {file}")


def _default_of_nerfstudio(listing: Listing) -> list[Frame]:
    if len(listing.cameras) < 2 or not np.ptp(listing.cameras.centers.numpy(), axis=0).any():
        return []
    reason = "into the frame that nerfstudio makes of them by default"
    return [Frame("nerfstudio", nerfstudio.default_frame(listing.cameras), reason)]


def _applied_beside(listing: Listing) -> Iterator[Frame]:
    """A model may have been trained on the transforms.json that was made of this COLMAP model."""
    if colmap.find(listing.files[0]):
        for folder in listing.files[0].absolute().parents[:4]:
            if (file := folder / "transforms.json").is_file():
                applied = frames.applied_to(read_listing(file, (1, 1), undistorted=True))
                if applied is not None:
                    yield Frame("applied", applied, f"through the applied_transform of {file}")


def _made_by_gsplat(model: ModelFile, listing: Listing) -> Iterator[Frame]:
    if (sparse := colmap.find(listing.files[0])) and len(listing.files) == 3:
        made = gsplat.normalized(listing.cameras, colmap.read_points(sparse), model.gaussians)
        if made is not None:
            yield Frame("gsplat", made, "into the frame that gsplat makes of them")

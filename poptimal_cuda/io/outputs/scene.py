"""What every reader of a training output gives, and the pieces that they share."""

import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import yaml

from ...scene.cameras import Cameras
from ...scene.gaussians import Gaussians
from ...util.checks import as_floats, as_number, check_type
from ...util.files import naming
from ..limits import MAX_SETTINGS, read_text
from ..listing import Array, Listing, image_path


@dataclass(eq=False, repr=False)
class Scene:
    """A trained model and its capture's cameras, in the model's frame.

    Attributes:
        gaussians: With the trainer's rules and background as `.settings`.
        cameras: All of the capture's, at the size that was trained on.
        seen: The indices of those that were trained on, or None if the output does not tell.
        trainer: Its name.
        model: The file that the Gaussians are from.
    """

    gaussians: Gaussians
    cameras: Cameras
    seen: list[int] | None
    trainer: str
    model: Path
    listing: Listing  # the same cameras, as the capture has them
    _to_model: Array = field(default_factory=lambda: np.eye(4))
    files: list[Path] = field(default_factory=list)  # that were read, beside the model's and those
    pool: list[int] = field(default_factory=list)  # cameras that the trainer could still add
    states_background: bool = True
    _from_original: Array | None = None  # where that is not the capture's frame

    def __repr__(self) -> str:
        return f"Scene({self.trainer}, {self.gaussians}, {self.cameras})"

    def from_capture(self, cameras: Cameras) -> Cameras:
        """Into the model's frame. gsplat and nerfstudio turn, shift and scale the capture's."""
        check_type("cameras", cameras, Cameras)
        return cameras.transformed(self._to_model)

    def place(self, listing: Listing) -> Cameras:
        """A file is in the capture's frame, unless it is COLMAP's or says what was applied."""
        states_frame = "applied_transform" in listing.about
        if self._from_original is None or not states_frame:
            return self.from_capture(listing.cameras)
        return listing.cameras.transformed(self._from_original @ np.linalg.inv(applied_to(listing)))

    def to_capture(self, cameras: Cameras) -> Cameras:
        """Back into the capture's frame, which is the one to give a robot or a trainer."""
        check_type("cameras", cameras, Cameras)
        return cameras.transformed(np.linalg.inv(self._to_model))


def similarity(name: str, rows: object, scale: object) -> Array:
    matrix = np.eye(4)
    matrix[:3] = as_floats(name, rows, "3", 4)[:3].numpy() * as_number("scale", scale, 1e-12, 1e12)
    return matrix


def applied_to(listing: Listing) -> Array:
    """What nerfstudio's importer did to the poses that it got from COLMAP."""
    with naming(listing.files[0]):
        rows = listing.about.get("applied_transform", np.eye(4))
        return similarity("applied_transform", rows, listing.about.get("applied_scale", 1))


def step_of(model: Path) -> int:
    """The first number in its name, or else in its folder's."""
    match = re.search(r"\d+", model.name) or re.search(r"\d+", model.parent.name)
    return int(match[0]) if match else -1


def latest(folder: Path, *patterns: str) -> Path:
    """Of equals, the one that the earlier pattern finds."""
    if not (models := [model for pattern in patterns for model in sorted(folder.glob(pattern))]):
        raise ValueError(f"{folder} has no model yet: nothing is at {' or '.join(patterns)}")
    return max(models, key=step_of)


class Config:
    """A trainer's YAML, as text. Its tags name Python classes, and are passed over."""

    def __init__(self, path: Path) -> None:
        self.path = path
        with naming(path):
            try:
                self.content = yaml.load(read_text(path, MAX_SETTINGS), yaml.BaseLoader)
            except yaml.YAMLError as error:
                raise ValueError(
                    f"it is cut off, or is not YAML: {' '.join(str(error).split())[:200]}"
                ) from error
            if not isinstance(self.content, dict):
                raise ValueError("it is cut off, or is not a trainer's configuration")

    def get(self, keys: str, default: str = "") -> str:
        """By a dotted path. A list is joined as the parts of a file's path are."""
        value: Any = self.content
        for key in keys.split("."):
            value = value.get(key) if isinstance(value, dict) else None
        if isinstance(value, list) and all(isinstance(part, str) for part in value):
            value = str(Path(*value)) if value else None
        return value if isinstance(value, str) and value not in ("", "null") else default

    def flag(self, keys: str, default: str) -> bool:
        return self.get(keys, default).lower() == "true"

    def number(self, keys: str, default: float) -> float:
        with naming(self.path):
            if not 0 < (value := float(self.get(keys, str(default)))) < 1e9:
                raise ValueError(f"{keys} must be above 0, got {value}")
        return value


def find_capture(output: Path, noted: str, given: Path | None) -> Path:
    """A noted path may be relative to wherever the trainer was started, or on another machine."""
    if given is not None:
        return given
    path = Path(image_path(noted))
    above = [output.resolve(), *output.resolve().parents]
    places = [
        *(folder / path for folder in above),
        path,
        *(folder / path.name for folder in above[:5] if folder / path.name not in above),
    ]
    if path.name and (found := next((p for p in places if p.exists()), None)):
        return found
    raise ValueError(
        f"{output} was trained on {noted or 'a capture that it does not name'}, which is not "
        "there: give its place, as data= or --data"
    )

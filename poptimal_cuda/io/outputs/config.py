"""What the readers of training outputs share: configurations, and finding files."""

import os
import re
from pathlib import Path
from typing import Any

import yaml

from ...util.files import naming
from ..limits import MAX_SETTINGS, read_text
from ..listing import image_path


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
            self.text = read_text(path, MAX_SETTINGS)
            try:
                self.content = yaml.load(self.text, yaml.BaseLoader)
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


def look_for_capture(output: Path, noted: str, given: Path | None) -> Path | None:
    """A noted path may be relative to wherever the trainer was started, or on another machine."""
    if given is not None:
        given.stat()
        return given
    path = Path(image_path(noted))
    above = [output.resolve(), *output.resolve().parents]
    places = [
        *(folder / path for folder in above),
        path,
        *(folder / path.name for folder in above[:5] if folder / path.name not in above),
    ]
    return next(filter(os.path.exists, places), None) if path.name else None


def find_capture(output: Path, noted: str, given: Path | None) -> Path:
    if found := look_for_capture(output, noted, given):
        return found
    raise ValueError(
        f"{output} was trained on {noted or 'a capture that it does not name'}, which is not "
        "there: give its place, as data= or --data"
    )

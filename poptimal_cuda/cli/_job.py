"""What the subcommands that take a model and cameras share: the files, the options, the report."""

import dataclasses
import json
import math
import re
from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..criteria import DEFAULT_REGULARIZATION
from ..hessians import Hessian, hessian
from ..io.ply import load_gaussians
from ..io.transforms import has_transparent_images, load_cameras
from ..settings import resolve_settings
from ._running import Place, describe_device

_WHITE_BACKGROUND = re.compile(rb"\bwhite_background=(True|False)")

View = tuple[int, str, float]  # its index in CAMERAS, its name and a number


class Job:
    def __init__(self, arguments: Namespace, place: Place) -> None:
        self.arguments, self.place = arguments, place
        self.gaussians = load_gaussians(arguments.model).to(place.device)
        self.cameras = load_cameras(arguments.cameras, size=arguments.size)
        files = [arguments.cameras]
        text = arguments.seen or ""
        if re.fullmatch(r"[\d,\s-]*", text):
            taken = _parse_indices(text, len(self.cameras))
            self.seen = self.cameras[sorted(taken)]
        else:
            taken = set()
            files.append(Path(text))
            if not files[-1].exists():
                raise ValueError(f"--seen must be like 0-3,17 or be a camera file, got {text!r}")
            self.seen = load_cameras(text, size=arguments.size)
        self.indices = [i for i in range(len(self.cameras)) if i not in taken]
        if not self.indices:
            raise ValueError(f"{arguments.cameras} has no camera that is not seen already")
        self.candidates = self.cameras[self.indices]

        background = arguments.background or _find_background(arguments.model, files)
        stated = resolve_settings(None, self.gaussians.settings)
        self.settings = dataclasses.replace(stated, background=background)
        given = arguments.regularization
        self.regularization = DEFAULT_REGULARIZATION if given is None else given
        # The keywords for what makes a Hessian, and for what scores views.
        self.making: dict[str, Any] = {
            "structure": arguments.structure,
            "parameters": arguments.parameters,
            "settings": self.settings,
            "depth_weight": arguments.depth_weight,
        }
        self.scoring: dict[str, Any] = {
            "criterion": arguments.criterion,
            "regularization": self.regularization,
            "weights": self.gaussians.in_box(*arguments.box) if arguments.box else None,
            "max_memory": arguments.max_memory,
        }

    def history(self) -> Hessian:
        limit = self.arguments.max_memory
        return hessian(
            self.gaussians, self.seen, max_memory=limit, group=self.place.group, **self.making
        )

    def named(self, candidates: Iterable[int], numbers: Iterable[float]) -> list[View]:
        indices = (self.indices[candidate] for candidate in candidates)
        return [
            (i, self.cameras.names[i], number) for i, number in zip(indices, numbers, strict=True)
        ]

    def report(self, result: dict[str, Any], text: str) -> None:
        """Prints `result` as JSON, or else `text`, with the options that they come from."""
        if not self.place.speaks:
            return
        arguments, background = self.arguments, self.settings.background
        criterion = arguments.criterion
        if isinstance(criterion, float) and math.isinf(criterion):
            criterion = str(criterion)  # JSON has no infinity
        if arguments.json:
            options = {
                "criterion": criterion,
                "structure": arguments.structure,
                "regularization": self.regularization,
                "background": background,
                "seen": len(self.seen),
                "candidates": len(self.indices),
                "device": str(self.place.device),
            }
            print(json.dumps(result | options, indent=2))
            return
        names = {(0.0, 0.0, 0.0): "black", (1.0, 1.0, 1.0): "white"}
        color = names.get(background) or ",".join(f"{channel:g}" for channel in background)
        print(
            f"{len(self.gaussians):,} Gaussians, {len(self.seen)} views seen, "
            f"{len(self.indices)} candidates, on {describe_device(self.place.device)}\n"
            f"criterion {criterion}, structure {arguments.structure}, "
            f"regularization {self.regularization:g}, background {color}\n\n{text}"
        )


def records(views: list[View], number: str = "gain") -> list[dict[str, Any]]:
    return [{"index": index, "name": name, number: value} for index, name, value in views]


def highest_first(views: list[View]) -> list[View]:
    return sorted(views, key=lambda view: -view[2])


def _parse_indices(text: str, count: int) -> set[int]:
    """From a list such as 0-3,17, in which a range includes both its ends."""
    indices: set[int] = set()
    for part in filter(str.strip, text.split(",")):
        match = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part)
        if not match or int(match[1]) > (last := int(match[2] or match[1])):
            raise ValueError(f"--seen must be like 0-3,17, got {part!r}")
        if last >= count:
            raise ValueError(f"--seen has {last}, but the {count} cameras are numbered from 0")
        indices.update(range(int(match[1]), last + 1))
    return indices


def _find_background(model: Path, camera_files: list[Path]) -> tuple[float, float, float]:
    # Inria's trainer writes cfg_args two folders above point_cloud/iteration_N/point_cloud.ply.
    folders = model.absolute().parents
    in_output = len(folders) > 2 and folders[1].name == "point_cloud"
    config = folders[2 if in_output else 0] / "cfg_args"
    if config.is_file() and (stated := _WHITE_BACKGROUND.search(config.read_bytes())):
        return (1.0, 1.0, 1.0) if stated[1] == b"True" else (0.0, 0.0, 0.0)
    for file in camera_files:
        if has_transparent_images(file):
            raise ValueError(
                f"the images of {file} are transparent, so the picks depend on the background that "
                "the model was trained on: give --background white, black or R,G,B"
            )
    return (0.0, 0.0, 0.0)

"""`poptimal select` and `poptimal score`."""

import dataclasses
import json
import math
import re
from argparse import Namespace
from pathlib import Path
from typing import Any

from ..cameras import Cameras
from ..criteria import DEFAULT_REGULARIZATION
from ..hessians import hessian
from ..io.ply import load_gaussians
from ..io.transforms import has_transparent_images, load_cameras
from ..scoring import score_views
from ..selection import select_views
from ..settings import resolve_settings
from ._running import choose_device, describe_device, progress_bar
from ._text import view_table

_DEFAULT_COUNT = 4
_WHITE_BACKGROUND = re.compile(rb"\bwhite_background=(True|False)")


def select(arguments: Namespace) -> int:
    job = _Job(arguments)
    count = arguments.count or min(_DEFAULT_COUNT, len(job.indices))
    with progress_bar() as progress:
        best = select_views(*job.inputs, count=count, progress=progress, **job.options)
    views = job.named(best.indices.tolist(), best.gains.tolist())
    job.report("picks", views, view_table("pick", views))
    return 0


def score(arguments: Namespace) -> int:
    job = _Job(arguments)
    with progress_bar() as progress:
        gains = score_views(*job.inputs, progress=progress, **job.options).tolist()
    if not any(gains):
        select_views(*job.inputs, count=1, **job.options)  # raises, with the likely cause
    views = job.named(list(range(len(gains))), gains)
    job.report("scores", views, view_table("rank", sorted(views, key=lambda view: -view[2])))
    return 0


class _Job:
    """The files, loaded, and the history of the seen views."""

    def __init__(self, arguments: Namespace) -> None:
        self.arguments = arguments
        self.device = choose_device(arguments.device)
        gaussians = load_gaussians(arguments.model).to(self.device)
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

        background = arguments.background or _find_background(arguments.model, files)
        self.settings = dataclasses.replace(
            resolve_settings(None, gaussians.settings), background=background
        )
        self.history = hessian(
            gaussians,
            self.seen,
            structure=arguments.structure,
            parameters=arguments.parameters,
            settings=self.settings,
            max_memory=arguments.max_memory,
        )
        candidates: Cameras = self.cameras[self.indices]
        self.inputs = (gaussians, candidates, self.history)
        given = arguments.regularization
        self.options: dict[str, Any] = {
            "criterion": arguments.criterion,
            "regularization": DEFAULT_REGULARIZATION if given is None else given,
            "max_memory": arguments.max_memory,
        }

    def named(self, candidates: list[int], gains: list[float]) -> list[tuple[int, str, float]]:
        indices = (self.indices[candidate] for candidate in candidates)
        return [(i, self.cameras.names[i], gain) for i, gain in zip(indices, gains, strict=True)]

    def report(self, key: str, views: list[tuple[int, str, float]], table: str) -> None:
        criterion, background = self.arguments.criterion, self.settings.background
        if isinstance(criterion, float) and math.isinf(criterion):
            criterion = str(criterion)  # JSON has no infinity
        if self.arguments.json:
            result = {
                key: [{"index": index, "name": name, "gain": gain} for index, name, gain in views],
                "criterion": criterion,
                "structure": self.history.structure,
                "parameters": self.history.parameters,
                "regularization": self.options["regularization"],
                "background": background,
                "seen": len(self.seen),
                "candidates": len(self.indices),
                "device": str(self.device),
            }
            print(json.dumps(result, indent=2))
            return
        names = {(0.0, 0.0, 0.0): "black", (1.0, 1.0, 1.0): "white"}
        color = names.get(background) or ",".join(f"{channel:g}" for channel in background)
        print(
            f"{len(self.history):,} Gaussians, {len(self.seen)} views seen, "
            f"{len(self.indices)} candidates, on {describe_device(self.device)}\n"
            f"criterion {criterion}, structure {self.history.structure}, "
            f"regularization {self.options['regularization']:g}, background {color}\n\n{table}"
        )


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

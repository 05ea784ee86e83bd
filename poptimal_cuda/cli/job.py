"""What the subcommands that take a model share: its views, the options, and what is printed."""

import json
import math
from argparse import Namespace
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from ..criteria import make_criterion
from ..io.saving import opengl_poses, save_cameras
from ..raster.accumulation import hessian
from ..raster.hessians import Hessian
from ..scene.cameras import Cameras
from ..util.files import check_outputs
from ..util.text import printable
from ..views.proposals import propose_views
from .inputs import Inputs, at_resolution
from .running import Place, describe_device, progress_bar
from .tables import view_table

_GENERATED = 100


class View(NamedTuple):
    place: int  # among the candidates
    number: float


class Job:
    def __init__(self, arguments: Namespace, place: Place, outputs: Sequence[Path] = ()) -> None:
        """`outputs` are checked now, so that no work is lost to them."""
        self.arguments, self.place = arguments, place
        check_outputs(outputs, [arguments.model, arguments.cameras])
        self.inputs = inputs = Inputs(arguments)
        self.gaussians = inputs.gaussians.to(place.device)
        seen, self.indices = self._divide()
        check_outputs(outputs, inputs.files if any(map(Path.exists, outputs)) else [])
        self.settings = inputs.settings()

        # `captured` are the candidates as they are written out: in the capture's frame.
        self.is_generated = not self.indices
        if self.is_generated:
            candidates = propose_views(
                self.gaussians,
                seen if len(seen) else inputs.cameras,
                count=arguments.generate or _GENERATED,
                box=arguments.box,
                up=arguments.up,
            )
            if not len(seen) and not len(inputs.cameras) and arguments.size:
                candidates = with_size(candidates, arguments.size)
            self.indices = list(range(len(candidates)))
            self.captured = inputs.scene.to_capture(candidates) if inputs.scene else candidates
        else:
            candidates, self.captured = (
                inputs.cameras[self.indices],
                inputs.listing.cameras[self.indices],
            )
        self.seen, self.candidates = (
            at_resolution(c, arguments.resolution) for c in (seen, candidates)
        )

        given = arguments.regularization
        self.regularization = make_criterion(arguments.criterion).regularization_for(given)
        # The keywords for what makes a Hessian, and for what scores views.
        self.making: dict[str, Any] = {
            "structure": arguments.structure,
            "parameters": arguments.parameters,
            "settings": self.settings,
            "depth_weight": arguments.depth_weight,
        }
        self.scoring: dict[str, Any] = {
            "criterion": arguments.criterion,
            "regularization": given,
            "weights": self.gaussians.in_box(*arguments.box) if arguments.box else None,
            "max_memory": arguments.max_memory,
        }

    def _divide(self) -> tuple[Cameras, list[int]]:
        """The views so far, and the candidates' indices: none if they are to be generated."""
        arguments, inputs = self.arguments, self.inputs
        every = list(range(len(inputs.cameras)))
        if arguments.cameras and not every:
            raise ValueError(f"{arguments.cameras} has no cameras")
        if arguments.command == "keyframes":
            return inputs.cameras[:0], [] if arguments.generate else every
        seen, taken = inputs.find_seen()
        wants_maps = arguments.command == "uncertainty"
        if arguments.seen is None and not len(seen) and (arguments.generate or wants_maps):
            seen = inputs.cameras
        if arguments.generate:
            return seen, []
        if wants_maps and arguments.seen is None:
            return seen, every
        # A scene's other cameras were held out for testing, unless the user divides them.
        if inputs.scene and not arguments.cameras and (arguments.seen is None or taken is None):
            every = [] if taken is None else inputs.scene.pool
        left = sorted(set(every) - set(taken or ()))
        if arguments.cameras and not left:
            raise ValueError(
                f"{arguments.cameras} has no camera that is not seen already: try --generate"
            )
        return seen, left

    def history(self) -> Hessian:
        options = {"max_memory": self.arguments.max_memory, "group": self.place.group}
        with progress_bar("seen", shown=self.place.has_terminal and len(self.seen) > 0) as progress:
            return hessian(self.gaussians, self.seen, progress=progress, **options, **self.making)

    def records(self, views: Iterable[View], number: str) -> list[dict[str, Any]]:
        """A generated view also has its pose, since no file does."""
        poses = opengl_poses(self.captured) if self.is_generated else None
        return [
            {"index": self.indices[place], "name": self.candidates.names[place], number: value}
            | ({"transform_matrix": poses[place]} if poses else {})
            for place, value in views
        ]

    def table(self, first_heading: str, views: Iterable[View], number: str) -> str:
        names = self.candidates.names
        if self.is_generated:
            places = (
                ", ".join(f"{x:.4g}" for x in center) for center in self.captured.centers.tolist()
            )
            names = [f"{name} at {place}" for name, place in zip(names, places, strict=True)]
        rows = ((self.indices[place], names[place], value) for place, value in views)
        return view_table(first_heading, rows, number)

    def save(self, path: Path, views: list[View], number: str) -> None:
        places, images = [view.place for view in views], self.inputs.listing.images
        indices = [self.indices[place] for place in places]
        save_cameras(
            self.captured[places],
            path,
            columns={"index": indices, number: [view.number for view in views]},
            images=[images[i] for i in indices] if images and not self.is_generated else None,
        )

    def summary(self) -> list[str]:
        arguments, scene, background = self.arguments, self.inputs.scene, self.settings.background
        names = {(0.0, 0.0, 0.0): "black", (1.0, 1.0, 1.0): "white"}
        color = names.get(background) or ",".join(f"{channel:g}" for channel in background)
        kind = "generated candidates" if self.is_generated else "candidates"
        return [
            *([f"{scene.trainer}'s {printable(str(scene.model))}"] if scene else []),
            f"{len(self.gaussians):,} Gaussians, {len(self.seen)} views seen, {len(self.indices)} "
            f"{kind}, on {describe_device(self.place.device)}",
            f"criterion {arguments.criterion}, structure {arguments.structure}, "
            f"regularization {self.regularization:g}, background {color}",
        ]

    def print(self, result: dict[str, Any], text: str) -> None:
        """Prints `result` as JSON, or else `text`, with the options that they come from."""
        if not self.arguments.json:
            print(*self.summary(), "", text, sep="\n")
            return
        criterion = self.arguments.criterion
        if isinstance(criterion, float) and math.isinf(criterion):
            criterion = str(criterion)  # JSON has no infinity
        options = {
            "criterion": criterion,
            "structure": self.arguments.structure,
            "regularization": self.regularization,
            "background": self.settings.background,
            "model": str(self.inputs.model),
            "seen": len(self.seen),
            "candidates": len(self.indices),
            "generated": self.is_generated,
            "device": str(self.place.device),
        }
        print(json.dumps(result | options, indent=2))

    def finish(self, key: str, listed: list[View], ranked: list[View], number: str) -> None:
        """JSON has the views as `listed`, and the table and the files have them as `ranked`."""
        for path in self.arguments.output:
            self.save(path, ranked, number)
        text = self.table("pick" if key == "picks" else "rank", ranked, number)
        if written := output_files(self.arguments):
            text += f"\n\nWrote {printable(' and '.join(map(str, written)))}"
        elif self.is_generated:
            text += "\n\nAdd --output picks.json for their poses, "
            text += "or --report picks.html to see them."
        self.print({key: self.records(listed, number)}, text)


def output_files(arguments: Namespace) -> list[Path]:
    report = getattr(arguments, "report", None)
    return [*arguments.output, *([report] if report else [])]


def with_size(cameras: Cameras, size: tuple[int, int]) -> Cameras:
    """Square cameras at another size, with the same field of view along its shorter side."""
    Ks = cameras.Ks.clone()
    Ks[:, [0, 1], [0, 1]] *= min(size) / int(cameras.width)
    Ks[:, :2, 2] = Ks.new_tensor(size) / 2
    return cameras.replace(Ks=Ks, width=size[0], height=size[1])


def highest_first(numbers: Iterable[float]) -> list[View]:
    return sorted(map(View._make, enumerate(numbers)), key=lambda view: -view.number)

"""What the subcommands that take a model share: its views, the options, and what is printed."""

import json
import math
from argparse import Namespace
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..criteria import make_criterion
from ..io.saving import opengl_poses
from ..raster.accumulation import hessian
from ..raster.hessians import Hessian
from ..report.findings import Subject
from ..scene.cameras import Cameras
from ..scene.poses import upright_frame
from ..scene.upright import up_of
from ..util.files import check_outputs
from ..util.text import printable
from .candidates import divide, generate, refuse_limits
from .inputs import Inputs, at_resolution
from .photographs import readable
from .running import Place, describe_device, progress_bar
from .tables import view_table

_POOL = "--seen counts in the trainer's pool, as its log does, and index counts in cameras.json"


class View(NamedTuple):
    place: int  # among the candidates
    number: float


class Job:
    """Cameras are in the model's frame, and at the resolution that is worked at.

    Attributes:
        indices: Of the candidates, in their file.
        captured: The candidates as they are written out: in the capture's frame, at full size.
        unit: One of the model's units, in the capture's.
        metres: The same in metres, if that is known.
    """

    def __init__(self, arguments: Namespace, place: Place, outputs: Sequence[Path] = ()) -> None:
        """`outputs` are checked now, so that no work is lost to them."""
        self.arguments, self.place, self.name = arguments, place, arguments.model.absolute().name
        seen_file = Path(arguments.seen) if arguments.seen else None
        check_outputs(outputs, [arguments.model, arguments.cameras, seen_file])
        self.inputs = inputs = Inputs(arguments)
        self.gaussians = inputs.gaussians.to(place.device)
        seen, self.indices = divide(arguments, inputs)
        check_outputs(outputs, inputs.files if any(map(Path.exists, outputs)) else [])
        self.settings = inputs.settings()
        pair = inputs.to_capture(Cameras.orbit(2, 0.5, elevation=0)).centers
        self.unit = float((pair[0] - pair[1]).norm())
        scale = arguments.scale or (1 if _is_metric(inputs) else None)
        self.metres = None if scale is None else scale * self.unit

        self.is_generated, self.proposals = not self.indices, None
        if self.is_generated:
            self.proposals = generate(arguments, inputs, self.gaussians, seen, self.metres)
            candidates, self.up = self.proposals.cameras, self.proposals.up
            self.indices, self.captured = (
                list(range(len(candidates))),
                inputs.to_capture(candidates),
            )
        else:
            refuse_limits(arguments)
            candidates, self.captured = (
                inputs.cameras[self.indices],
                inputs.listing.cameras[self.indices],
            )
            self.up = upright_frame(arguments.up or up_of(seen + candidates))[2]
        self.seen, self.candidates = (
            at_resolution(c, arguments.resolution) for c in (seen, candidates)
        )

        given = arguments.regularization
        # How views are scored, by a command that scores them.
        self.method: dict[str, Any] = {}
        if arguments.criterion is not None:
            self.method = {
                "criterion": arguments.criterion,
                "structure": arguments.structure,
                "regularization": make_criterion(arguments.criterion).regularization_for(given),
            }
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

    def history(self) -> Hessian:
        options = {"max_memory": self.arguments.max_memory, "group": self.place.group}
        with progress_bar("seen", shown=self.place.has_terminal and len(self.seen) > 0) as progress:
            return hessian(self.gaussians, self.seen, progress=progress, **options, **self.making)

    def subject(self, history: Hessian, *, with_photographs: bool = True) -> Subject:
        listed = self.inputs.seen_photographs() if with_photographs and len(self.seen) else []
        photographs = readable(listed, self.seen, self.settings.background)
        scene = (self.gaussians, history, self.seen, self.candidates, self.up)
        return Subject(*scene, self.metres, photographs, self.arguments.max_memory)

    def records(self, views: Iterable[View], number: str) -> list[dict[str, Any]]:
        """A generated view also has its pose, since no file does."""
        poses = opengl_poses(self.captured) if self.is_generated else None
        return [
            {"index": self.indices[place], "name": self.candidates.names[place], number: value}
            | ({"transform_matrix": poses[place]} if poses else {})
            for place, value in views
        ]

    def table(
        self,
        first_heading: str,
        views: Iterable[View],
        number: str,
        columns: Mapping[str, Sequence[str]] | None = None,
        notes: Sequence[str] = (),
    ) -> str:
        names = self.candidates.names
        if self.is_generated:
            places = map(_numbers, self.captured.centers)
            names = [f"{name} at {place}" for name, place in zip(names, places, strict=True)]
        rows = ((self.indices[place], names[place], value) for place, value in views)
        return view_table(first_heading, rows, number, columns, notes)

    def save_all(self, views: list[View], number: str) -> None:
        """To each --output."""
        places = [view.place for view in views]
        indices = [self.indices[place] for place in places]
        columns: dict[str, Any] = {"index": indices, number: [view.number for view in views]}
        for path in self.arguments.output:
            if self.is_generated:
                self.inputs.save_generated(path, self.captured[places], columns)
            else:
                self.inputs.save_picks(path, indices, columns)

    def save_poses(self, cameras: Cameras, gains: list[float]) -> None:
        """Any at all, to each --output, with the lens of the first candidate."""
        lenses = self.captured[[0] * len(cameras)]
        posed = lenses.replace(
            viewmats=self.inputs.to_capture(cameras).viewmats, names=cameras.names
        )
        for path in self.arguments.output:
            self.inputs.save_generated(path, posed, {"gain": gains})

    def summary(self) -> list[str]:
        scene, background = self.inputs.scene, self.settings.background
        method = [
            f"{k} {v:g}" if k == "regularization" else f"{k} {v}" for k, v in self.method.items()
        ]
        names = {(0.0, 0.0, 0.0): "black", (1.0, 1.0, 1.0): "white"}
        color = names.get(background) or ",".join(f"{channel:g}" for channel in background)
        kind = "generated candidates" if self.is_generated else "candidates"
        return [
            *(
                [f"{scene.trainer}'s {printable(str(scene.model))}"]
                if scene and scene.trainer
                else []
            ),
            f"{len(self.gaussians):,} Gaussians, {len(self.seen)} views seen, {len(self.indices)} "
            f"{kind}, on {describe_device(self.place.device)}",
            ", ".join([*method, f"background {color}"]),
            *self._placing(),
            *([_POOL] if self.inputs.pool and self.arguments.seen else []),
        ]

    def _placing(self) -> list[str]:
        """What was found out with no cameras to go by, so that it can be corrected."""
        if self.proposals is None or len(self.seen) or len(self.inputs.cameras):
            return []
        up = _numbers(self.up.round(decimals=2))
        return [f"taken to be {self.proposals.kind}, with up along {up}"]

    def print(self, result: dict[str, Any], *paragraphs: str) -> None:
        """Prints `result` as JSON, or else `paragraphs`, with the options that they come from."""
        if not self.arguments.json:
            print("\n".join(self.summary()), *filter(None, paragraphs), sep="\n\n")
            return
        # JSON has no infinity.
        method = {k: str(v) if v in (math.inf, -math.inf) else v for k, v in self.method.items()}
        options = method | {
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
        self.save_all(ranked, number)
        self.print(
            {key: self.records(listed, number)}, self.table("rank", ranked, number), self.footer()
        )

    def footer(self) -> str:
        if written := output_files(self.arguments):
            return f"Wrote {printable(' and '.join(map(str, written)))}"
        seeing = ", or --report picks.html to see them" * hasattr(self.arguments, "report")
        return f"Add --output picks.json for their poses{seeing}." * self.is_generated


def _numbers(vector: torch.Tensor) -> str:
    return ", ".join(f"{x + 0:.4g}" for x in vector.tolist())


def _is_metric(inputs: Inputs) -> bool:
    """Poses that come with measured depth are in metres."""
    if inputs.scene and inputs.scene.trainer == "SplaTAM":
        return True
    return any("depth_file_path" in frame for one in inputs.listings for frame in one.frames[:1])


def output_files(arguments: Namespace) -> list[Path]:
    report = getattr(arguments, "report", None)
    return [*arguments.output, *([report] if report else [])]


def highest_first(numbers: Iterable[float]) -> list[View]:
    return sorted(map(View._make, enumerate(numbers)), key=lambda view: -view.number)

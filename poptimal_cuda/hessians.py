"""The Gauss-Newton Hessian of a set of views: what they tell about each Gaussian."""

import dataclasses
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from . import _storage
from ._anchors import Anchors
from ._checks import as_tensor, check_rows, check_type
from ._distributed import Team
from ._files import naming
from ._memory import check_fits
from ._pipeline import Pipeline
from ._steps import Step
from ._structures import Structure, make_structure
from .cameras import Cameras
from .gaussians import Gaussians
from .settings import RenderSettings, resolve_settings

Progress = Callable[[int, int], object]
"""Called with the number of views done so far, and the number that there will be."""


@dataclasses.dataclass(eq=False, repr=False)
class Hessian:
    """J^T J for each Gaussian, summed over views. `hessian` makes one, and `+` joins two.

    Attributes:
        settings: The `RenderSettings` that it was made with.
    """

    _values: Tensor  # [N, structure.width]
    _structure: Structure
    settings: RenderSettings
    _anchors: Anchors
    _file: str | None = None  # that it was loaded from; then its anchors are checked on use

    @property
    def structure(self) -> str:
        return self._structure.name

    @property
    def parameters(self) -> tuple[str, ...]:
        return self._structure.parameters.groups

    @property
    def sh_degree(self) -> int:
        return self._structure.parameters.sh_degree

    @property
    def depth_weight(self) -> float:
        return self._structure.depth_weight

    @property
    def device(self) -> torch.device:
        return self._values.device

    def __len__(self) -> int:
        return self._values.shape[0]

    def __repr__(self) -> str:
        size = f"{len(self)} Gaussians x {self._structure.size} parameters"
        return f"Hessian({self.structure}, {size}, on {self.device})"

    def diagonal(self) -> Tensor:
        """A copy, [N, D]: float32 for the diagonal structure, and float64 for the others."""
        return self._structure.diagonal(self._values).clone(memory_format=torch.contiguous_format)

    def blocks(self) -> Tensor:
        """A copy, [N, B, k, k], with k = 1, 2 or D. An odd last parameter is padded with zeros."""
        check_fits("unpacking the blocks", 2 * self._bytes, self.device, "reindex a few at a time")
        return self._structure.blocks(self._values)

    def to(self, device: torch.device | str) -> "Hessian":
        return dataclasses.replace(self, _values=self._values.to(device))

    def __add__(self, other: "Hessian") -> "Hessian":
        check_type("the other term", other, Hessian)
        traits = (
            ("Gaussians", len(self), len(other)),
            ("structure", self.structure, other.structure),
            ("SH degree", self.sh_degree, other.sh_degree),
            ("parameters", self.parameters, other.parameters),
            ("depth_weight", self.depth_weight, other.depth_weight),
        )
        differences = [
            f"{name} {mine} and {theirs}" for name, mine, theirs in traits if mine != theirs
        ]
        if differences := differences + self.settings._differences(other.settings):
            raise ValueError(f"Hessians must be alike to be added, got {'; '.join(differences)}")
        total = self._copy(self.device)
        total._anchors, total._file = other._anchors, self._file or other._file
        if total._file:
            self._anchors.check(other._anchors, total._file)
        total._values += other._values.to(self.device)
        return total

    def __radd__(self, other: "int | Hessian") -> "Hessian":
        """Lets `sum` add Hessians."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def reindex(self, parents: Tensor | Sequence[int]) -> "Hessian":
        """Follows pruning and densification.

        Args:
            parents: For each Gaussian of the new model, its row in the old one, whose information
                it inherits, or -1 to start with none. A mask [N] keeps the rows where it is true.
        """
        given = as_tensor("parents", parents).to(self.device)
        if given.dtype == torch.bool and given.shape == (len(self),):
            given = given.nonzero()[:, 0]
        if given.ndim != 1 or given.dtype == torch.bool:
            raise ValueError(
                f"parents must be rows or a mask [{len(self)}], got shape {list(given.shape)}"
            )
        valid = (given >= -1) & (given < len(self)) & (given % 1 == 0)
        check_rows("parents", given, valid, f"be -1 or a row under {len(self)}")
        rows = given.long()
        values = self._structure.zeros(len(rows), self.device)
        if len(self):
            torch.index_select(self._values, 0, rows.clamp(min=0), out=values)
            values[rows < 0] = 0
        return dataclasses.replace(
            self, _values=values, _anchors=self._anchors.follow(rows, len(self))
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file. An older one is replaced only once the new one is whole."""
        _storage.write(path, *self._pack())

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Hessian":
        """Reads one onto the CPU. Used with a model that it does not belong to, it raises."""
        with naming(Path(path)):
            return cls._unpack(*_storage.read(Path(path)), str(path))

    def _pack(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        about = {
            name: getattr(self, name)
            for name in ("structure", "parameters", "sh_degree", "depth_weight")
        }
        about["settings"] = dataclasses.asdict(self.settings)
        return about, {
            "values": self._values,
            "anchor_rows": self._anchors.rows,
            "anchors": self._anchors.values.double(),
        }

    @classmethod
    def _unpack(cls, about: dict[str, Any], tensors: dict[str, Tensor], file: str) -> "Hessian":
        structure = make_structure(
            about["structure"], about["parameters"], about["sh_degree"], about["depth_weight"]
        )
        anchors = Anchors(tensors["anchor_rows"], tensors["anchors"])
        return cls(tensors["values"], structure, RenderSettings(**about["settings"]), anchors, file)

    @property
    def _bytes(self) -> int:
        return self._values.numel() * self._values.element_size()

    def _copy(self, device: torch.device) -> "Hessian":
        structure = self._structure
        values = structure.allocate(
            "a copy of the Hessian", len(self), structure.width, structure.dtype, device
        )
        return dataclasses.replace(self, _values=values.copy_(self._values))

    def _add(self, step: Step) -> None:
        step.add_to(self._values, self._structure.parameters.columns, self.structure)

    def _add_views(
        self, pipeline: Pipeline, indices: Sequence[int], progress: Progress | None = None
    ) -> None:
        done = 0
        for step in pipeline.moments(self._structure.layout, indices):
            self._add(step)
            done += len(step)
            if progress is not None:
                progress(done, len(indices))

    def _check_use(self, gaussians: Gaussians, settings: RenderSettings | None) -> None:
        if (len(self), self.sh_degree) != (len(gaussians), gaussians.sh_degree):
            raise ValueError(
                f"{self._file or 'seen'} is a Hessian of {len(self)} Gaussians of SH degree "
                f"{self.sh_degree}, but gaussians has {len(gaussians)} of SH degree "
                f"{gaussians.sh_degree}"
            )
        if settings is not None and (
            differences := resolve_settings(settings, None)._differences(self.settings)
        ):
            raise ValueError(
                f"settings must be those that seen was made with, got {'; '.join(differences)}"
            )
        if self._file:
            self._anchors.check(Anchors.of(gaussians, self._anchors.rows), self._file)


def start_hessian(
    gaussians: Gaussians,
    cameras: Cameras,
    structure: str,
    parameters: str | Iterable[str] | None,
    settings: RenderSettings | None,
    pixel_weights: Tensor | None,
    depth_weight: float,
    max_memory: int | None,
) -> tuple[Pipeline, Hessian]:
    """Checks the arguments of `hessian`, and gives the cameras' pipeline and a Hessian of zeros."""
    check_type("gaussians", gaussians, Gaussians)
    settings = resolve_settings(settings, gaussians.settings)
    kind = make_structure(structure, parameters, gaussians.sh_degree, depth_weight)
    rules = settings._rules(kind.depth_weight)
    pipeline = Pipeline(gaussians._scene(), cameras, rules, max_memory, pixel_weights)
    zeros = kind.zeros(len(gaussians), pipeline.device)
    return pipeline, Hessian(zeros, kind, settings, Anchors.of(gaussians))


def check_progress(progress: Progress | None) -> None:
    if progress is not None and not callable(progress):
        raise TypeError(f"progress must be a function of (done, total), got {progress!r}")


def hessian(
    gaussians: Gaussians,
    cameras: Cameras,
    *,
    structure: str = "diagonal",
    parameters: str | Iterable[str] | None = None,
    settings: RenderSettings | None = None,
    pixel_weights: Tensor | None = None,
    depth_weight: float = 0.0,
    max_memory: int | None = None,
    progress: Progress | None = None,
    group: Any = None,
) -> Hessian:
    """H = J^T J, where J has a row for each pixel and channel of each camera. It needs no images.

    Args:
        gaussians: The scene, whose device picks the back end.
        cameras: The views to sum over. For none the result is zero.
        structure: What to keep of each Gaussian's D x D block: "diagonal", "block2" (2 x 2 blocks
            over consecutive parameters) or "block". Terms between Gaussians are dropped.
        parameters: Names out of means, log_scales, quats, logit_opacities, sh_dc and sh_rest. The
            default is all. They are always taken in that order.
        settings: By default the Gaussians' own, or else `RenderSettings()`.
        pixel_weights: [C, H, W], or [H, W] for all cameras: a mask, or a factor for each pixel.
        depth_weight: For RGB-D. Each pixel gets a row for its depth, whose square is times this.
        max_memory: Bytes of scratch. By default 512 MB on a CPU and half of what is free on a GPU.
        progress: Called as progress(done, total) after each batch of views.
        group: A torch.distributed process group, whose ranks all make this same call. They share
            the cameras out, and each gets the whole result.

    >>> hessian(gaussians, cameras[:4], parameters=["means"]).diagonal()  # [N, 3]
    """
    team = Team(group)
    with team.together():
        check_progress(progress)
        pipeline, result = start_hessian(
            gaussians,
            cameras,
            structure,
            parameters,
            settings,
            pixel_weights,
            depth_weight,
            max_memory,
        )
        team.describe(pipeline, result.structure, result._structure.parameters)
        result._add_views(pipeline, team.share(len(cameras)), progress)
    result._values = team.sum(result._values)
    return result

"""The Gauss-Newton Hessian of a set of views: what they tell about each Gaussian."""

from collections.abc import Iterable

import torch
from torch import Tensor

from ._checks import check_type
from ._parameters import Parameters
from ._pipeline import Pipeline
from ._structures import Structure, make_structure
from .cameras import Cameras
from .gaussians import Gaussians
from .settings import RenderSettings, resolve_settings


class Hessian:
    """J^T J for each Gaussian, summed over views. `hessian` makes one, and `+` joins two.

    Attributes:
        settings: The `RenderSettings` that it was made with.
    """

    def __init__(self, values: Tensor, structure: Structure, settings: RenderSettings) -> None:
        self._values = values  # [N, structure.width]
        self._structure = structure
        self.settings = settings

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
    def device(self) -> torch.device:
        return self._values.device

    def __len__(self) -> int:
        return len(self._values)

    def __repr__(self) -> str:
        size = f"{len(self)} Gaussians x {self._structure.size} parameters"
        return f"Hessian({self.structure}, {size}, on {self.device})"

    def diagonal(self) -> Tensor:
        """A copy, [N, D]: float32 for the diagonal structure, and float64 for the others."""
        return self._structure.diagonal(self._values).clone(memory_format=torch.contiguous_format)

    def blocks(self) -> Tensor:
        """A copy, [N, B, k, k], with k = 1, 2 or D. An odd last parameter is padded with zeros."""
        size = 2 * self._values.numel() * self._values.element_size()
        self._structure.check_fits("unpacking the blocks", size, self.device)
        return self._structure.blocks(self._values)

    def to(self, device: torch.device | str) -> "Hessian":
        return Hessian(self._values.to(device), self._structure, self.settings)

    def __add__(self, other: "Hessian") -> "Hessian":
        check_type("the other term", other, Hessian)
        traits = (
            ("Gaussians", len(self), len(other)),
            ("structure", self.structure, other.structure),
            ("SH degree", self.sh_degree, other.sh_degree),
            ("parameters", self.parameters, other.parameters),
        )
        differences = [
            f"{name} {mine} and {theirs}" for name, mine, theirs in traits if mine != theirs
        ]
        if differences := differences + self.settings._differences(other.settings):
            raise ValueError(f"Hessians must be alike to be added, got {'; '.join(differences)}")
        total = self._copy(self.device)
        total._values += other._values.to(self.device)
        return total

    def __radd__(self, other: "int | Hessian") -> "Hessian":
        """Lets `sum` add Hessians."""
        return self if isinstance(other, int) and other == 0 else NotImplemented

    def _copy(self, device: torch.device) -> "Hessian":
        size = self._values.numel() * self._values.element_size()
        self._structure.check_fits("a copy of the Hessian", size, device)
        return Hessian(self._values.to(device, copy=True), self._structure, self.settings)

    def _check_use(self, gaussians: Gaussians, settings: RenderSettings | None) -> None:
        if (len(self), self.sh_degree) != (len(gaussians), gaussians.sh_degree):
            raise ValueError(
                f"seen is a Hessian of {len(self)} Gaussians of SH degree {self.sh_degree}, but "
                f"gaussians has {len(gaussians)} of SH degree {gaussians.sh_degree}"
            )
        if differences := resolve_settings(settings, self.settings)._differences(self.settings):
            raise ValueError(
                f"settings must be those that seen was made with, got {'; '.join(differences)}"
            )


def hessian(
    gaussians: Gaussians,
    cameras: Cameras,
    *,
    structure: str = "diagonal",
    parameters: str | Iterable[str] | None = None,
    settings: RenderSettings | None = None,
    max_memory: int | None = None,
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
        max_memory: Bytes of scratch. By default 512 MB on a CPU and half of what is free on a GPU.

    >>> hessian(gaussians, cameras[:4], parameters=["means"]).diagonal()  # [N, 3]
    """
    check_type("gaussians", gaussians, Gaussians)
    settings = resolve_settings(settings, gaussians.settings)
    pipeline = Pipeline(gaussians, cameras, settings, max_memory)
    layout = make_structure(structure, Parameters.parse(parameters, gaussians.sh_degree))
    values = layout.zeros(len(gaussians), pipeline.device)
    for step in pipeline.moments(layout.stride):
        step.add_to(values, layout)
    return Hessian(values, layout, settings)

"""The Gauss-Newton Hessian of a set of views: what they tell about each Gaussian."""

import dataclasses
import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..engine.information import Information
from ..engine.memory import budget_for, check_fits, step_bytes
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings, resolve_settings
from ..util import storage
from ..util.checks import as_floats, as_number, as_tensor, as_weights, check_rows, check_type
from ..util.files import naming
from . import hessian_file
from .fingerprint import Fingerprint


@dataclasses.dataclass(eq=False, repr=False)
class Hessian:
    """J^T J for each Gaussian, summed over views. `hessian` makes one, and `+` joins two.

    Multiplying by a number, or by one for each Gaussian, makes its views count for more or less.

    Attributes:
        settings: The `RenderSettings` that it was made with.
        cameras: A copy of the views in the sum; None if it is from a file that does not hold them.
    """

    information: Information
    settings: RenderSettings
    fingerprint: Fingerprint
    cameras: Cameras | None
    file: str | None = None  # that it was loaded from; then its fingerprint is checked on use
    # That of the oldest term of a sum, until a use shows that all terms belong to one model.
    # Comparing them in `+` would wait for the GPU.
    earlier: Fingerprint | None = None

    @property
    def structure(self) -> str:
        return self.information.structure.name

    @property
    def parameters(self) -> tuple[str, ...]:
        return self.information.structure.parameters.groups

    @property
    def sh_degree(self) -> int:
        return self.information.structure.parameters.sh_degree

    @property
    def depth_weight(self) -> float:
        return self.information.structure.depth_weight

    @property
    def device(self) -> torch.device:
        return self.information.values.device

    def __len__(self) -> int:
        return self.information.values.shape[0]

    def __repr__(self) -> str:
        size = f"{len(self)} Gaussians x {self.information.structure.size} parameters"
        return f"Hessian({self.structure}, {size}, on {self.device})"

    def diagonal(self) -> Tensor:
        """A copy, [N, D]: float32 for the diagonal structure, and float64 for the others."""
        return self.information.structure.diagonal(self.information.values).clone(
            memory_format=torch.contiguous_format
        )

    def blocks(self) -> Tensor:
        """A copy, [N, B, k, k], with k = 1, 2 or D. An odd last parameter is padded with zeros."""
        check_fits(
            "unpacking the blocks",
            2 * self.information.nbytes,
            self.device,
            "reindex a few at a time",
        )
        return self.information.structure.blocks(self.information.values)

    def groups(self, values: Tensor | None = None) -> dict[str, Tensor]:
        """The diagonal by parameter group, or likewise any `values` [N, D], such as a gradient.

        Each has the shape of its tensor in `Gaussians`. sh_dc is [N, 1, 3], sh_rest [N, K - 1, 3].
        """
        parameters = self.information.structure.parameters
        values = self.diagonal() if values is None else values
        values = as_floats("values", values, len(self), parameters.size)
        groups = {name: values[:, parameters.span(name)] for name in parameters.groups}
        for name, part in groups.items():
            if name == "logit_opacities":
                groups[name] = part[:, 0]
            elif name.startswith("sh_"):
                groups[name] = part.reshape(len(self), part.shape[1] // 3, 3)
        return groups

    def solve(
        self, vector: Tensor, *, damping: float = 0.0, regularization: float | Tensor = 1e-6
    ) -> Tensor:
        """(H + damping diag(H) + regularization)^-1 vector, for each Gaussian. Both are [N, D].

        `regularization` is added to the diagonal: a number, or [N, D] above 0. Gaussians that share
        a pixel each correct all of its error, so an undamped step overshoots: see `damped_step`.
        """
        structure, stored = self.information.structure, self.information.values
        vector = as_floats("vector", vector, len(self), structure.size).detach().to(self.device)
        damping = as_number("damping", damping, 0, 1e15)
        if as_tensor("regularization", regularization).ndim:
            ridge = as_weights("regularization", regularization, self.device, *vector.shape)
            check_rows("regularization", ridge, ridge > 0, "be above 0")
        else:
            number = as_number("regularization", regularization, 1e-15, 1e15)
            ridge = stored.new_full((), number).expand(vector.shape)
        result = torch.empty_like(vector, memory_format=torch.contiguous_format)
        room = step_bytes(budget_for(None, self.device), self.device)
        for run in structure.chunks(len(self), room):
            added = damping * structure.diagonal(stored[run]) + ridge[run]
            result[run] = structure.solve(stored[run], added, vector[run])
        return result

    def __mul__(self, factor: float | Tensor) -> "Hessian":
        scaled = self.information.copy()
        if as_tensor("factor", factor).ndim:
            scaled.values *= as_weights("factor", factor, self.device, len(self))[:, None]
        else:
            scaled.values *= as_number("factor", factor, 0, 1e15)
        return dataclasses.replace(self, information=scaled)

    __rmul__ = __mul__

    def to(self, device: torch.device | str) -> "Hessian":
        return self._with_values(self.information.values.to(device))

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
        if differences := differences + self.settings.differences(other.settings):
            raise ValueError(f"Hessians must be alike to be added, got {'; '.join(differences)}")
        total = dataclasses.replace(self, information=self.information.copy())
        total.fingerprint, total.file = other.fingerprint, self.file or other.file
        total.earlier = self.fingerprint if self.earlier is None else self.earlier
        if total.file:
            self.fingerprint.check(other.fingerprint, total.file)
        total.cameras = (
            self.cameras + other.cameras
            if self.cameras is not None and other.cameras is not None
            else None
        )
        total.information.values += other.information.values.to(self.device)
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
        values = self.information.structure.zeros(len(rows), self.device)
        if len(self):
            torch.index_select(self.information.values, 0, rows.clamp(min=0), out=values)
            values[rows < 0] = 0
        return self._with_values(
            values,
            fingerprint=self.fingerprint.follow(rows, len(self)),
            earlier=None if self.earlier is None else self.earlier.follow(rows, len(self)),
        )

    def _with_values(self, values: Tensor, **changes: Any) -> "Hessian":
        information = Information(values, self.information.structure)
        return dataclasses.replace(self, information=information, **changes)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file. An older one is replaced only once the new one is whole."""
        storage.write(path, *self.pack(), hessian_file.KIND)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Hessian":
        """Reads one onto the CPU. Used with a model that it does not belong to, it raises."""
        with naming(Path(path)):
            return cls.unpack(*storage.read(Path(path), hessian_file.KIND), str(path))

    def pack(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """What its file holds."""
        return hessian_file.pack(self.information, self.settings, self.fingerprint, self.cameras)

    @classmethod
    def unpack(cls, about: dict[str, Any], tensors: dict[str, Tensor], file: str) -> "Hessian":
        return cls(*hessian_file.unpack(about, tensors), file=file)

    def check_use(self, gaussians: Gaussians, settings: RenderSettings | None) -> None:
        """Raises unless it belongs to this model and these settings."""
        if (len(self), self.sh_degree) != (len(gaussians), gaussians.sh_degree):
            raise ValueError(
                f"{self.file or 'seen'} is a Hessian of {len(self)} Gaussians of SH degree "
                f"{self.sh_degree}, but gaussians has {len(gaussians)} of SH degree "
                f"{gaussians.sh_degree}"
                + ": after pruning or cloning, call reindex"
                * (len(self) != len(gaussians))
            )
        if settings is not None and (
            differences := resolve_settings(settings, None).differences(self.settings)
        ):
            raise ValueError(
                f"settings must be those that seen was made with, got {'; '.join(differences)}"
            )
        if self.file:
            self.fingerprint.check(Fingerprint.of(gaussians, self.fingerprint.rows), self.file)
        else:
            self.fingerprint.check_rows(gaussians)
        if self.earlier is not None:
            self.earlier.check_rows(gaussians)
            self.earlier = None

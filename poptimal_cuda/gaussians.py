"""A trained scene."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from ._backend import Scene
from ._checks import as_floats, as_tensor, check_rows, check_type
from .settings import RenderSettings

SH_DC = 0.28209479177387814  # the basis function of degree 0

# Past these, float32 overflows somewhere between the parameters and the Hessian.
_RANGES = {
    "means": (-1e15, 1e15, "be finite and within 1e15 of 0"),
    "log_scales": (-math.inf, 25.0, "be a logarithm of at most 25"),
    "quats": (1e-18, 1e18, "be finite, with a length from 1e-9 to 1e9"),  # squared
    "logit_opacities": (-math.inf, math.inf, "not be NaN"),
    "sh": (-1e6, 1e6, "be finite and within 1e6 of 0"),
}


@dataclass(eq=False, repr=False)
class Gaussians:
    """N Gaussians, as the raw tensors that a trainer optimises. They are kept, not copied.

    Their device picks the back end. Any floating-point dtype and any strides will do. Values are
    checked on each use, so a model may go on training.

    Attributes:
        means: [N, 3].
        log_scales: [N, 3].
        quats: [N, 4], wxyz, of any length.
        logit_opacities: [N].
        sh: [N, K, 3], with K = 1, 4, 9 or 16 for degree 0 to 3.
        settings: How the scene is meant to be rendered, if that is known.
    """

    means: Tensor
    log_scales: Tensor
    quats: Tensor
    logit_opacities: Tensor
    sh: Tensor
    settings: RenderSettings | None = None

    def __post_init__(self) -> None:
        self.means = as_floats("means", self.means, "N", 3)
        count = len(self.means)
        self.log_scales = as_floats("log_scales", self.log_scales, count, 3)
        self.quats = as_floats("quats", self.quats, count, 4)
        self.logit_opacities = as_floats("logit_opacities", self.logit_opacities, count)
        self.sh = as_floats("sh", self.sh, count, "K", 3)
        if self.sh.shape[1] not in (1, 4, 9, 16):
            raise ValueError(
                f"sh must have 1, 4, 9 or 16 coefficients (degree 0 to 3), got {self.sh.shape[1]}"
            )
        for name, tensor in zip(Scene._fields, self._tensors(), strict=True):
            if tensor.device != self.device:
                raise ValueError(
                    f"{name} must be on {self.device} as means is, got {tensor.device}"
                )
        if self.settings is not None:
            check_type("settings", self.settings, RenderSettings)

    @classmethod
    def from_activated(
        cls,
        means: Tensor,
        scales: Tensor,
        quats: Tensor,
        opacities: Tensor,
        colors: Tensor,
        settings: RenderSettings | None = None,
    ) -> "Gaussians":
        """From the values that a rasteriser takes.

        Args:
            means: [N, 3].
            scales: [N, 3], or one tied scale as [N] or [N, 1], which is expanded to three.
            quats: [N, 4], wxyz.
            opacities: [N] or [N, 1], from 0 to 1.
            colors: Plain RGB as [N, 3], or SH coefficients as [N, K, 3].
        """
        count = len(as_floats("means", means, "N", 3))
        scales, opacities = as_tensor("scales", scales), as_tensor("opacities", opacities)
        if scales.shape in ((count,), (count, 1)):
            scales = scales.reshape(count, 1).expand(count, 3)
        if opacities.shape == (count, 1):
            opacities = opacities[:, 0]
        scales = as_floats("scales", scales, count, 3)
        opacities = as_floats("opacities", opacities, count)
        check_rows("scales", scales, scales >= 0, "be at least 0")
        check_rows("opacities", opacities, (opacities >= 0) & (opacities <= 1), "be from 0 to 1")
        sh = as_tensor("colors", colors)
        if sh.ndim != 3:
            sh = (as_floats("colors", colors, count, 3)[:, None] - 0.5) / SH_DC
        return cls(means, scales.log(), quats, opacities.logit(), sh, settings)

    def __len__(self) -> int:
        return len(self.means)

    def __repr__(self) -> str:
        return f"Gaussians({len(self)}, SH degree {self.sh_degree}, on {self.device})"

    @property
    def device(self) -> torch.device:
        return self.means.device

    @property
    def sh_degree(self) -> int:
        return math.isqrt(self.sh.shape[1]) - 1

    def to(self, device: torch.device | str) -> "Gaussians":
        means, log_scales, quats, logit_opacities, sh = (t.to(device) for t in self._tensors())
        return Gaussians(means, log_scales, quats, logit_opacities, sh, self.settings)

    def _tensors(self) -> tuple[Tensor, ...]:
        return self.means, self.log_scales, self.quats, self.logit_opacities, self.sh

    def _scene(self) -> tuple[Scene, list[float]]:
        """The checked tensors that the kernels read, and the origin that their means are from."""
        self.__post_init__()
        means, *rest = (tensor.detach() for tensor in self._tensors())
        origin = [0.0, 0.0, 0.0]
        if means.dtype == torch.float64 and len(means):
            # Far from the origin, float32 would round away what the caller kept float64 for.
            middle = means[:: len(means) // 256 + 1].median(0).values.nan_to_num(0, 0, 0)
            means, origin = means - middle, middle.tolist()
        scene = Scene(*(tensor.float().contiguous() for tensor in (means, *rest)))
        if len(means):
            self._check_values(scene)
        return scene, origin

    def _check_values(self, scene: Scene) -> None:
        squares = scene.quats.square()
        lengths = squares[:, 0] + squares[:, 1] + squares[:, 2] + squares[:, 3]
        measured = scene._replace(quats=lengths)
        # One read of each tensor and one transfer to the host. A NaN comes through aminmax.
        bounds = torch.stack([bound for tensor in measured for bound in tensor.aminmax()]).tolist()
        for i, (name, (low, high, rule)) in enumerate(_RANGES.items()):
            if not low <= bounds[2 * i] <= bounds[2 * i + 1] <= high:
                valid = (measured[i] >= low) & (measured[i] <= high)
                check_rows(name, getattr(self, name), valid, rule)

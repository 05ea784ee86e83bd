"""A trained scene."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..engine.inputs import PreparedScene, prepare_scene
from ..util.checks import (
    as_floats,
    as_integer,
    as_tensor,
    check_choice,
    check_rows,
    check_type,
    fields_of,
)
from .settings import Color, RenderSettings

SH_DC = 0.28209479177387814  # the basis function of degree 0
_BLACK = (0.0, 0.0, 0.0)
_FIELDS = ("means", "log_scales", "quats", "logit_opacities", "sh")


@dataclass(eq=False, repr=False)
class Gaussians:
    """N Gaussians, as the raw tensors that a trainer optimises. They are kept, not copied.

    Their device picks the back end. Any floating-point dtype and any strides will do. Values are
    checked on each use, so a model may go on training. An integer, a slice, a list of indices or a
    mask picks Gaussians as it does rows of a tensor, and `+` joins two sets.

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
        count, device = self.means.shape[0], self.means.device
        self.log_scales = as_floats("log_scales", self.log_scales, count, 3)
        self.quats = as_floats("quats", self.quats, count, 4)
        self.logit_opacities = as_floats("logit_opacities", self.logit_opacities, count)
        self.sh = as_floats("sh", self.sh, count, "K", 3)
        if self.sh.shape[1] not in (1, 4, 9, 16):
            raise ValueError(
                f"sh must have 1, 4, 9 or 16 coefficients (degree 0 to 3), got {self.sh.shape[1]}"
            )
        for name in _FIELDS[1:]:
            if (other := getattr(self, name).device) != device:
                raise ValueError(f"{name} must be on {device} as means is, got {other}")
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
            sh = _sh_from_rgb(as_floats("colors", colors, count, 3))
        return cls(means, scales.log(), quats, opacities.logit(), sh, settings)

    @classmethod
    def from_inria(
        cls, model: Any, *, background: Color = _BLACK, antialiased: bool = False
    ) -> "Gaussians":
        """From the `GaussianModel` of Inria or FisherRF, at its active SH degree."""
        names = "_xyz _scaling _rotation _opacity _features_dc _features_rest active_sh_degree"
        means, scales, quats, logits, dc, rest, degree = fields_of("model", model, names)
        settings = RenderSettings.inria(background, antialiased=antialiased)
        return cls(means, scales, quats, logits.flatten(), _join_sh(dc, rest, degree), settings)

    @classmethod
    def from_gsplat(
        cls,
        splats: Mapping[str, Tensor],
        *,
        sh_degree: int | None = None,
        background: Color = _BLACK,
        antialiased: bool = False,
    ) -> "Gaussians":
        """From the parameters of gsplat's trainer, up to `sh_degree` if it is still rising."""
        means, scales, quats, logits, dc, rest = fields_of(
            "splats", splats, "means scales quats opacities sh0 shN"
        )
        settings = RenderSettings.gsplat(background, antialiased=antialiased)
        return cls(means, scales, quats, logits.flatten(), _join_sh(dc, rest, sh_degree), settings)

    @classmethod
    def from_splatfacto(cls, model: Any, *, background: Color | None = None) -> "Gaussians":
        """From nerfstudio's splatfacto model, by default on the background that it evaluates on."""
        splats, config, step = fields_of("model", model, "gauss_params config step")
        names = "means scales quats opacities features_dc features_rest"
        means, scales, quats, logits, dc, rest = fields_of("model.gauss_params", splats, names)
        if config.sh_degree == 0:  # then it keeps the logit of the color
            sh = _sh_from_rgb(dc.sigmoid())
        else:
            sh = _join_sh(
                dc[:, None], rest, min(step // config.sh_degree_interval, config.sh_degree)
            )
        if background is None:
            named = {"black": _BLACK, "white": (1.0, 1.0, 1.0)}
            background = named.get(config.background_color) or model.background_color
        antialiased = getattr(config, "rasterize_mode", "classic") == "antialiased"
        settings = RenderSettings.gsplat(background, antialiased=antialiased)
        return cls(means, scales, quats, logits.flatten(), sh, settings)

    @classmethod
    def from_splatam(cls, params: Mapping[str, Any]) -> "Gaussians":
        """From SplaTAM's dict. One tied scale is expanded to three."""
        names = "means3D log_scales unnorm_rotations logit_opacities rgb_colors"
        means, scales, quats, logits, colors = (
            as_tensor("params", value) for value in fields_of("params", params, names)
        )
        scales = scales.expand(-1, 3) if scales.shape[1:] == (1,) else scales
        settings = RenderSettings.inria(near=0.001)
        return cls(means, scales, quats, logits.flatten(), _sh_from_rgb(colors), settings)

    def in_box(self, low: Any, high: Any) -> Tensor:
        """[N]: whether each mean lies between two corners. It serves as `weights` for a target."""
        means = self.means.detach()
        low, high = as_floats("low", low, 3).to(means), as_floats("high", high, 3).to(means)
        if not (low <= high).all():
            raise ValueError(f"low must not pass high, got {low.tolist()} and {high.tolist()}")
        return torch.all((means >= low) & (means <= high), dim=1)

    def __len__(self) -> int:
        return self.means.shape[0]

    def __getitem__(self, index: int | slice | Sequence[int] | Tensor) -> "Gaussians":
        rows: Any = index
        if not isinstance(index, slice):
            given = torch.as_tensor(index, device=self.device)
            if given.ndim > 1:
                raise IndexError(f"an index must be rows or a mask, got shape {list(given.shape)}")
            # Turned into rows once, so that a GPU is waited for once and not for each tensor.
            everyone = torch.arange(len(self), device=self.device)
            rows = everyone[given if given.numel() else given.long()].reshape(-1)
        return self.replace(**{name: getattr(self, name)[rows] for name in _FIELDS})

    def __add__(self, other: "Gaussians") -> "Gaussians":
        return Gaussians.join([self, other])

    @classmethod
    def join(cls, sets: Iterable["Gaussians"]) -> "Gaussians":
        """One set from several, on the first one's device and at the highest SH degree."""
        parts = list(sets)
        for part in parts:
            check_type("each term", part, Gaussians)
        if not parts:
            raise ValueError("sets must hold at least one Gaussians, got none")
        stated = [part.settings for part in parts if part.settings is not None]
        if differences := [text for other in stated for text in stated[0].differences(other)]:
            raise ValueError(f"Gaussians must have the same settings to join, got {differences[0]}")
        most, columns = max(part.sh.shape[1] for part in parts), []
        for part in parts:
            sh = torch.nn.functional.pad(part.sh, (0, 0, 0, most - part.sh.shape[1]))
            columns.append(part.replace(sh=sh).to(parts[0].device).tensors())
        joined = dict(zip(_FIELDS, map(torch.cat, zip(*columns, strict=True)), strict=True))
        return cls(**joined, settings=stated[0] if stated else None)

    def __repr__(self) -> str:
        return f"Gaussians({len(self)}, SH degree {self.sh_degree}, on {self.device})"

    @property
    def device(self) -> torch.device:
        return self.means.device

    @property
    def sh_degree(self) -> int:
        return math.isqrt(self.sh.shape[1]) - 1

    def to(self, device: torch.device | str) -> "Gaussians":
        return self.replace(**{name: getattr(self, name).to(device) for name in _FIELDS})

    def detach(self) -> "Gaussians":
        """The same memory, cut off from autograd."""
        return self.replace(**{name: getattr(self, name).detach() for name in _FIELDS})

    def clone(self) -> "Gaussians":
        """A copy that a trainer's later steps, in place, leave alone."""
        return self.replace(**{name: getattr(self, name).clone() for name in _FIELDS})

    def stepped(self, step: Mapping[str, Tensor]) -> "Gaussians":
        """A copy with a step added to some groups of parameters, as `Hessian.groups` names them."""
        check_type("step", step, Mapping)
        groups = {name: getattr(self, name) for name in _FIELDS[:-1]}
        groups |= {"sh_dc": self.sh[:, :1], "sh_rest": self.sh[:, 1:]}
        for name, change in step.items():
            check_choice("each key of step", name, list(groups))
            old = groups[name]
            groups[name] = old + as_floats(f"step[{name!r}]", change, *old.shape).to(old)
        sh = torch.cat([groups.pop("sh_dc"), groups.pop("sh_rest")], dim=1)
        return self.replace(**groups, sh=sh)

    def replace(self, **changes: Any) -> "Gaussians":
        """A copy in which the named attributes are changed, and all others are shared."""
        return replace(self, **changes)

    def tensors(self) -> tuple[Tensor, ...]:
        """The five tensors, in the constructor's order."""
        return self.means, self.log_scales, self.quats, self.logit_opacities, self.sh

    def prepared(self) -> PreparedScene:
        """As the kernels read them."""
        self.__post_init__()
        return prepare_scene({name: getattr(self, name) for name in _FIELDS})


def _sh_from_rgb(colors: Tensor) -> Tensor:
    return (colors[:, None] - 0.5) / SH_DC


def _join_sh(dc: Tensor, rest: Tensor, degree: int | None) -> Tensor:
    if degree is not None:
        most = math.isqrt(rest.shape[1] + 1) - 1
        rest = rest[:, : (as_integer("the SH degree", degree, 0, most) + 1) ** 2 - 1]
    return torch.cat([dc, rest], dim=1)

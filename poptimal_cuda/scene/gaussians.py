"""A trained scene."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from torch import Tensor

from ..engine.inputs import PreparedScene, prepare_scene
from ..util.checks import (
    as_floats,
    as_tensor,
    check_choice,
    check_rows,
    check_type,
    fields_of,
)
from . import adapters
from .adapters import SH_DC as SH_DC
from .following import Follower, Reading
from .settings import DEFAULT_NEAR, Color, RenderSettings

_BLACK = (0.0, 0.0, 0.0)
_FIELDS = ("means", "log_scales", "quats", "logit_opacities", "sh")
_FEWEST = 16  # Gaussians that have a width to speak of


@dataclass(eq=False, repr=False)
class Gaussians:
    """N Gaussians, as the raw tensors that a trainer optimises. They are kept, not copied.

    Their device picks the back end. Any floating-point dtype and any strides will do. Values are
    checked on each use, so a model may go on training. An integer, a slice, a list of indices or a
    mask picks Gaussians as it does rows of a tensor, and `+` joins two sets.

    Those from `from_inria`, `from_gsplat` and the like follow the trainer: each use reads its
    tensors as they are then, through densification too. An attribute that you set, or a joined or
    converted tensor that you write to, stops following. `clone` gives a copy that stands still.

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

    if TYPE_CHECKING:  # they are not fields
        _follower: Follower | None = field(default=None, init=False)
        _width: tuple[int, float] | None = field(default=None, init=False)
    else:
        _follower = _width = None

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
    def _following(
        cls, read: Callable[[], Reading], settings: RenderSettings | None
    ) -> "Gaussians":
        follower = Follower(read)
        checked = cls(**{name: follower.get(name) for name in _FIELDS}, settings=settings)
        return checked._with_follower(follower, {})

    def _with_follower(self, follower: Follower, own: dict[str, Any]) -> "Gaussians":
        """Its tensors are those of `own`, and else come from `__getattr__`."""
        twin = object.__new__(type(self))
        vars(twin).update({"settings": self.settings, "_follower": follower} | own)
        return twin

    if not TYPE_CHECKING:

        def __getattr__(self, name: str) -> Tensor:
            if name not in _FIELDS or self._follower is None:
                raise AttributeError(f"'Gaussians' object has no attribute {name!r}")
            return self._follower.get(name)

    def __getstate__(self) -> dict[str, Any]:
        """A pickle or a copy holds the tensors, and not the trainer."""
        return {name: getattr(self, name) for name in (*_FIELDS, "settings")}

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
        means = as_floats("means", means, "N", 3)
        count, quats = len(means), as_tensor("quats", quats)
        scales, opacities = as_tensor("scales", scales), as_tensor("opacities", opacities)
        is_tied = scales.shape in ((count,), (count, 1))
        as_floats("scales", scales, *(scales.shape if is_tied else (count, 3)))
        as_floats("opacities", opacities, count, *[1] * (opacities.ndim == 2))
        check_rows("scales", scales, scales >= 0, "be at least 0")
        check_rows("opacities", opacities, (opacities >= 0) & (opacities <= 1), "be from 0 to 1")
        if (colors := as_tensor("colors", colors)).ndim != 3:
            as_floats("colors", colors, count, 3)
        read = partial(adapters.activated, means, scales, quats, opacities, colors)
        return cls._following(read, settings)

    @classmethod
    def from_inria(
        cls, model: Any, *, background: Color = _BLACK, antialiased: bool = False
    ) -> "Gaussians":
        """From the `GaussianModel` of Inria or FisherRF, at its active SH degree."""
        settings = RenderSettings.inria(background, antialiased=antialiased)
        return cls._following(partial(adapters.inria, model), settings)

    @classmethod
    def from_gsplat(
        cls,
        splats: Mapping[str, Tensor],
        *,
        sh_degree: int | None = None,
        background: Color = _BLACK,
        antialiased: bool = False,
        eps2d: float = 0.3,
    ) -> "Gaussians":
        """From the parameters of gsplat's trainer, up to `sh_degree` if it is still rising."""
        settings = RenderSettings.gsplat(background, antialiased=antialiased, eps2d=eps2d)
        return cls._following(partial(adapters.gsplat, splats, sh_degree), settings)

    @classmethod
    def from_splatfacto(cls, model: Any, *, background: Color | None = None) -> "Gaussians":
        """From nerfstudio's splatfacto model, by default on the background that it evaluates on."""
        _, config, _ = fields_of("model", model, "gauss_params config step")
        if background is None:
            named = {"black": _BLACK, "white": (1.0, 1.0, 1.0)}
            background = named.get(config.background_color) or model.background_color
        antialiased = getattr(config, "rasterize_mode", "classic") == "antialiased"
        settings = RenderSettings.gsplat(background, antialiased=antialiased)
        return cls._following(partial(adapters.splatfacto, model), settings)

    @classmethod
    def from_splatam(cls, params: Mapping[str, Any]) -> "Gaussians":
        """From SplaTAM's dict. One tied scale is expanded to three."""
        values = fields_of("params", params, adapters.SPLATAM_FIELDS)
        if not all(isinstance(value, Tensor) for value in values):
            tensors = [as_tensor("params", value) for value in values]
            params = dict(zip(adapters.SPLATAM_FIELDS.split(), tensors, strict=True))
        return cls._following(partial(adapters.splatam, params), RenderSettings.inria(near=0.001))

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
        follower = self._follower
        if follower and "sh" not in vars(self) and not follower.is_edited("sh"):
            return follower.read().sh_degree  # without joining the trainer's tensors
        return math.isqrt(self.sh.shape[1]) - 1

    def to(self, device: torch.device | str) -> "Gaussians":
        means = self.means
        if (moved := means.to(device)) is means and not isinstance(device, torch.dtype):
            return self.replace()
        others = {name: getattr(self, name).to(device) for name in _FIELDS[1:]}
        return self.replace(means=moved, **others)

    def detach(self) -> "Gaussians":
        """The same memory, cut off from autograd."""
        own = {name: getattr(self, name).detach() for name in self._own_fields()}
        if self._follower is None:
            return self.replace(**own)
        return self._with_follower(self._follower.detached(), own)

    def _own_fields(self) -> list[str]:
        """Those that do not follow a trainer."""
        follower = self._follower
        return [n for n in _FIELDS if not follower or n in vars(self) or follower.is_edited(n)]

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
        checked = replace(self, **changes)
        if (
            self._follower is None
            or len(own := {*self._own_fields(), *changes} - {"settings"}) == 5
        ):
            return checked
        kept = {name: getattr(checked, name) for name in (*own, "settings")}
        return self._with_follower(self._follower, kept)

    def tensors(self) -> tuple[Tensor, ...]:
        """The five tensors, in the constructor's order."""
        return self.means, self.log_scales, self.quats, self.logit_opacities, self.sh

    def prepared(self) -> PreparedScene:
        """As the kernels read them."""
        now = self if self._follower is None else replace(self)
        now.__post_init__()
        return prepare_scene({name: getattr(now, name) for name in _FIELDS})

    def fitted(self, settings: RenderSettings) -> RenderSettings:
        """With the default near plane brought in, if the scene is under one unit wide."""
        if settings.near != DEFAULT_NEAR or len(means := self.means) < _FEWEST:
            return settings
        if self._width is None or self._width[0] != id(means):  # kept, as it waits for a GPU
            sample = means.detach()[:: len(means) // 128 + 1].cpu().double().numpy()
            sample, edge = np.sort(sample, axis=0), len(sample) // 32
            self._width = id(means), math.dist(sample[edge], sample[-1 - edge])
        if not 1e-7 <= (width := self._width[1]) < 1:
            return settings
        return replace(settings, near=DEFAULT_NEAR * width)

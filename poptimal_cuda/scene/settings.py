"""The rules that a scene is rendered by."""

from dataclasses import dataclass, fields
from functools import cached_property

from ..engine.backend import RasterSettings
from ..util.checks import as_floats, as_number, check_type

Color = tuple[float, float, float]

DEFAULT_NEAR = 0.01


@dataclass(frozen=True)
class RenderSettings:
    """How Gaussians become pixels. The Hessian depends on every field.

    Attributes:
        background: RGB, with 1 as white.
        near: A Gaussian is dropped if its camera z is no more than this, in the scene's units.
            In a scene under one unit wide, the default stands for a hundredth of its width.
        max_alpha: The cap on one Gaussian's alpha at a pixel.
        antialiased: Whether opacity is scaled down to make up for the screen-space blur.
        inria_rules: Whether to follow Inria's rasteriser where it departs from the exact model:
            in a splat's reach, in the clamp on the projection, and in the derivative of the cap.
        blur: The variance added to every splat on the screen, in square pixels. It is gsplat's
            `eps2d` and Mip-Splatting's `kernel_size`.
    """

    background: Color = (0.0, 0.0, 0.0)
    near: float = DEFAULT_NEAR
    max_alpha: float = 0.99
    antialiased: bool = False
    inria_rules: bool = False
    blur: float = 0.3

    def __post_init__(self) -> None:
        channels = as_floats("background", self.background, 3).tolist()
        background = tuple(as_number("background", value, 0, 1) for value in channels)
        object.__setattr__(self, "background", background)
        object.__setattr__(self, "near", as_number("near", self.near, 1e-9, 1e15))
        object.__setattr__(self, "max_alpha", as_number("max_alpha", self.max_alpha, 0.01, 0.9999))
        object.__setattr__(self, "blur", as_number("blur", self.blur, 1e-4, 100))
        check_type("antialiased", self.antialiased, bool)
        check_type("inria_rules", self.inria_rules, bool)

    @classmethod
    def inria(
        cls,
        background: Color = (0.0, 0.0, 0.0),
        *,
        antialiased: bool = False,
        near: float = 0.2,
        blur: float = 0.3,
    ) -> "RenderSettings":
        """The rules of Inria's rasteriser, which FisherRF shares. SplaTAM's `near` is 0.001."""
        return cls(background, near=near, antialiased=antialiased, inria_rules=True, blur=blur)

    @classmethod
    def gsplat(
        cls, background: Color = (0.0, 0.0, 0.0), *, antialiased: bool = False, eps2d: float = 0.3
    ) -> "RenderSettings":
        """The rules of gsplat 1.5, and so of nerfstudio's splatfacto."""
        return cls(background, max_alpha=0.999, antialiased=antialiased, blur=eps2d)

    def raster(self, depth_weight: float = 0.0) -> RasterSettings:
        rules = self._color_rules
        return rules._replace(depth_scale=depth_weight**0.5) if depth_weight else rules

    @cached_property
    def _color_rules(self) -> RasterSettings:
        inria = self.inria_rules
        return RasterSettings(
            background=self.background,
            near=self.near,
            blur=self.blur,
            max_alpha=self.max_alpha,
            flat_alpha=float("inf") if inria else self.max_alpha,
            # Two capped splats leave exactly 1e-4, which is not under it. In float32 they leave a
            # little less, and Inria's rasteriser does stop there.
            min_transmittance=1e-4 if inria else 0.99999e-4,
            min_compensation=0.005 if inria else 1e-6,
            depth_scale=0.0,
            antialiased=self.antialiased,
            inria=inria,
        )

    def differences(self, other: "RenderSettings") -> list[str]:
        pairs = ((f.name, getattr(self, f.name), getattr(other, f.name)) for f in fields(self))
        return [f"{name} {mine} and {theirs}" for name, mine, theirs in pairs if mine != theirs]


_DEFAULT = RenderSettings()


def resolve_settings(given: RenderSettings | None, stated: RenderSettings | None) -> RenderSettings:
    """The caller's settings, else those that came with the Gaussians, else the defaults."""
    settings = given if given is not None else stated if stated is not None else _DEFAULT
    check_type("settings", settings, RenderSettings)
    return settings

"""The jobs that the benchmark makes for itself."""

import torch

from ..engine.memory import check_fits
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.synthetic import around, knot, room

__all__ = ["around", "generate", "knot", "room"]


def generate(
    kind: str, count: int, sh_degree: int, views: int, size: tuple[int, int]
) -> tuple[Gaussians, Cameras]:
    """An "object" seen from all round, or a "room" seen from within."""
    check_fits(f"a scene of {count:,} Gaussians", 700 * count, torch.device("cpu"), "make fewer")
    if kind == "object":
        gaussians = knot(count, sh_degree)
        return gaussians, around(gaussians, views, size)
    lens = {"width": size[0], "height": size[1], "fov": 75}
    return room(count, sh_degree), Cameras.orbit(
        views, 2.5, elevation=20, center=(0, 0, -0.3), up=(0, 0, 1), **lens
    )

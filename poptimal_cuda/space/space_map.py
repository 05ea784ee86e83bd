"""Free, occupied and unknown space, as cameras have seen it."""

import copy
import math
import os
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any, SupportsFloat

import numpy as np
import torch
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings, resolve_settings
from ..util import storage
from ..util.checks import as_floats, as_number, check_type
from ..util.files import naming
from ..util.units import as_depths, check_depth_scale
from .coarse import coarse_model
from .depth import DepthViews, enclosure_of, render_depth
from .measurements import lengths_of
from .raymap import RayMap

_KIND = storage.Kind("poptimal-space", 1, "SpaceMap")
CARVING_SIZE = (48, 36)  # rays for each frame: about one for each voxel at the end of their range
FAINT = 0.05  # a pixel with more alpha shows surface: a young model is half transparent
_VOXELS_IN_REACH = 28
_MOST_FINER = 4  # times that size, for smaller voxels
_RAYS = 1 << 18  # that are carved at a time
_TALLIES = ("rays", "empty", "hits", "length", "enclosure")


class SpaceMap:
    """A map that grows frame by frame, at a cost that does not depend on the frames before.

    Args:
        voxel_size: In the scene's units. By default, a 28th of how far the first frames see.
        max_range: How far a camera sees. By default, as far as the frames so far have seen.
        box: Two corners. Space outside them is of no interest, and earns a view no credit.

    >>> space = SpaceMap(0.2, max_range=5).add(cameras, depth=depth)
    >>> select_views(gaussians, candidates, seen, space=space)
    """

    def __init__(
        self, voxel_size: float | None = None, *, max_range: float | None = None, box: Any = None
    ) -> None:
        self.voxel_size, self.max_range = (
            None if value is None else as_number(name, value, 1e-9, 1e9)
            for name, value in (("voxel_size", voxel_size), ("max_range", max_range))
        )
        self.box = None if box is None else as_floats("box", box, 2, 3).detach().cpu().double()
        if self.box is not None and not (self.box[0] < self.box[1]).all():
            raise ValueError(f"box must have its low corner first, got {self.box.tolist()}")
        self.frames = 0
        self._farthest = 0.0  # that the frames have seen
        # The voxels are laid out from the first camera, so that far-off coordinates lose nothing.
        self.origin = torch.zeros(3, dtype=torch.float64, device="cpu")
        self.voxels: RayMap | None = None  # until a frame has shown something
        # Sums over all rays so far, from which the unknown is guessed.
        self._tallies = dict.fromkeys(_TALLIES, 0.0)

    def __repr__(self) -> str:
        return f"SpaceMap({self.voxel_size or 0:g}, {self.frames} frames)"

    @property
    def reach(self) -> float:
        """How far rays are followed."""
        return self.max_range or self._likely_range()

    def _likely_range(self) -> float:
        """Farther than a few frames saw, unless some of their rays came back empty."""
        is_shown = self._tallies["empty"] > 0.01 * self._tallies["rays"]
        return self._farthest * (1 if is_shown else 1 + 1.5 / max(self.frames, 1))

    @property
    def mean_free_path(self) -> float:
        """How far a ray has gone for each surface that it met."""
        return self._tallies["length"] / max(self._tallies["hits"], 1)

    @property
    def enclosure(self) -> float:
        """The share of the frames' edges that showed surface: 1 in a room, 0 for an object."""
        return self._tallies["enclosure"] / max(self._tallies["rays"], 1)

    def add(
        self,
        cameras: Cameras,
        *,
        depth: Tensor | None = None,
        gaussians: Gaussians | None = None,
        settings: RenderSettings | None = None,
    ) -> "SpaceMap":
        """Adds frames in place, from measured depth, from a model's own depth, or from both.

        Args:
            depth: [C, H, W] of any size: camera z, in the units of the poses. Infinity says that
                nothing is within range. 0 or NaN is no reading, and takes the model's depth if
                there is a model.
            gaussians: Where its render is transparent, space counts as seen to be empty.
        """
        check_type("cameras", cameras, Cameras)
        if depth is None and gaussians is None:
            raise ValueError("depth or gaussians must be given, got neither")
        if not len(cameras):
            return self
        measured = None if depth is None else as_depths("depth", depth, len(cameras), "H", "W")
        if gaussians is not None:
            check_type("gaussians", gaussians, Gaussians)
            settings = resolve_settings(settings, gaussians.settings)
            gaussians = coarse_model(gaussians, Cameras.join([cameras]).centers)
        depth_at = partial(
            _depth_of, cameras, measured=measured, model=gaussians, settings=settings
        )
        before = dict(vars(self))
        try:
            self._add(cameras, depth_at)
        except BaseException:
            vars(self).update(before)
            raise
        return self

    def _add(self, cameras: Cameras, depth_at: Callable[[tuple[int, int]], Tensor]) -> None:
        if self.voxels is None:
            self.origin = Cameras.join([cameras[0]]).centers[0]

        def views_at(factor: int) -> DepthViews:
            image = depth_at((factor * CARVING_SIZE[0], factor * CARVING_SIZE[1]))
            device = image.device if self.voxels is None else self.voxels.device
            return DepthViews.of(cameras, image.to(device), self.origin)

        self._survey(views := views_at(1))
        if not self.reach:
            return  # nothing yet tells how large the scene is
        if self.voxels is None:
            span = min(self.reach, self._likely_range() or math.inf)
            self.voxel_size = self.voxel_size or span / _VOXELS_IN_REACH
            self.voxels = RayMap(self.voxel_size, device=views.depth.device)
        factor = min(_MOST_FINER, round(self.reach / self.voxels.voxel_size / _VOXELS_IN_REACH))
        self._integrate(views if factor <= 1 else views_at(factor))

    def carve(self, views: DepthViews) -> None:
        """`add` for views whose positions are relative to `origin`, once there are voxels."""
        self._survey(views)
        self._integrate(views)

    def _survey(self, views: DepthViews) -> None:
        """Counts the frames, and learns from a sample of them how far rays go."""
        count, some = len(views.depth), views.take(slice(None, None, len(views.depth) // 64 + 1))
        slants = lengths_of(some.rays()).view_as(some.depth)
        lengths = (some.depth * slants).cpu()
        if given := self.max_range or _VOXELS_IN_REACH * (self.voxel_size or 0):
            # A frame may well be far nearer than the range, so only too far a depth is a mistake.
            check_depth_scale("depth", lengths.clamp(min=given), given, "the map's reach")
        read = lengths.numpy()[lengths.numpy() > 0]
        if len(hits := read[np.isfinite(read)]):
            # Nearly the farthest, but not a distant horizon.
            most, nearly_all = np.quantile(hits[:: len(hits) // 8192 * 2 + 1], [0.8, 0.97]).tolist()
            self._farthest = max(self._farthest, min(nearly_all, 3 * most))
        self.frames += count
        span = self.max_range or self._farthest
        sums: tuple[SupportsFloat, ...] = (
            len(read),
            len(read) - len(hits),
            (hits <= span).sum(),
            read.clip(max=span).sum(dtype=np.float64),
            enclosure_of(lengths) * len(read),
        )
        self._tallies = {
            name: self._tallies[name] + float(total) * count / len(lengths)
            for name, total in zip(_TALLIES, sums, strict=True)
        }

    def _integrate(self, views: DepthViews) -> None:
        assert self.voxels is not None
        step = _RAYS // math.prod(views.depth.shape[1:]) + 1
        for first in range(0, len(views.depth), step):
            some = views.take(slice(first, first + step))
            self.voxels.sweep(some.centers, some.rays(), some.depth.flatten(1), self.reach)

    def occupancy(self, points: Tensor) -> Tensor:
        """[N] for points [N, 3]: -1 unknown, 0 free or 1 occupied."""
        points = as_floats("points", points, "N", 3).detach()
        if self.voxels is None:
            return torch.full_like(points[:, 0], -1, dtype=torch.int64)
        return self.voxels.occupancy(points.double() - self.origin.to(points.device))

    def centers(self, occupancy: int = 1) -> Tensor:
        """[n, 3] in float64: of all occupied voxels, or with 0 of all free ones."""
        if self.voxels is None:
            return self.origin.new_empty(0, 3)
        return self.voxels.centers(occupancy) + self.origin.to(self.voxels.device)

    def frontier(self) -> Tensor:
        """[n, 3] in float64: the centers of the unknown voxels that touch free ones, in the box."""
        free = self.centers(0)
        steps = (self.voxel_size or 0) * torch.eye(3, device=free.device).to(free)
        beside = (free[:, None] + torch.cat([steps, -steps])).flatten(0, 1)
        beside = beside[self.occupancy(beside) < 0]
        if self.box is not None:
            low, high = self.box.to(beside.device)
            beside = beside[((beside >= low) & (beside <= high)).all(1)]
        size, origin = self.voxel_size or 1, self.origin.to(beside.device)
        return (((beside - origin) / size).floor().unique(dim=0) + 0.5) * size + origin

    def copy(self) -> "SpaceMap":
        """It costs nothing until one of the two changes."""
        twin = copy.copy(self)
        twin.voxels = None if self.voxels is None else self.voxels.copy()
        return twin

    def to(self, device: torch.device | str) -> "SpaceMap":
        twin = self.copy()
        if self.voxels is not None and self.voxels.device != torch.device(device):
            twin.voxels = self.voxels.to(device)
        return twin

    def pack(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """What its file holds."""
        voxels, tensors = (None, {}) if self.voxels is None else self.voxels.pack()
        about = {name: getattr(self, name) for name in ("voxel_size", "max_range", "frames")}
        box = None if self.box is None else self.box.tolist()
        about |= {"box": box, "origin": self.origin.tolist(), "tallies": self._tallies}
        about["farthest"] = self._farthest
        return about | {"voxels": voxels}, tensors

    @classmethod
    def unpack(cls, about: dict[str, Any], tensors: dict[str, Tensor]) -> "SpaceMap":
        space = cls(about["voxel_size"], max_range=about["max_range"], box=about["box"])
        vars(space).update(
            frames=about["frames"], _farthest=about["farthest"], _tallies=about["tallies"]
        )
        space.origin = space.origin.new_tensor(about["origin"])
        space.voxels = about["voxels"] and RayMap.unpack(about["voxels"], tensors)
        return space

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file. An older one is replaced only once the new one is whole."""
        storage.write(path, *self.pack(), _KIND)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "SpaceMap":
        """Reads one onto the CPU."""
        with naming(Path(path)):
            return cls.unpack(*storage.read(Path(path), _KIND))


def _depth_of(
    cameras: Cameras,
    size: tuple[int, int],
    measured: Tensor | None,
    model: Gaussians | None,
    settings: RenderSettings | None,
) -> Tensor:
    """[C, height, width]: what was measured, and where nothing was, the model's."""
    if measured is not None:
        # From the nearest pixels: a mean would put points in the air at edges.
        small = torch.nn.functional.interpolate(measured[:, None], size[::-1], mode="nearest-exact")
        measured = small[:, 0].float().nan_to_num(0, math.inf, 0)
        if model is None:
            return measured
    assert model is not None
    own = render_depth(model, cameras, size, settings or RenderSettings(), least_alpha=FAINT)
    if measured is None:
        return own
    check_depth_scale("depth", measured := measured.to(own.device), own, "the model's depth")
    return measured.where(measured > 0, own)

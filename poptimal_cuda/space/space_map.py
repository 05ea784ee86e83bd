"""Free, occupied and unknown space, as cameras have seen it."""

import copy
import math
import os
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings, resolve_settings
from ..util import storage
from ..util.checks import as_floats, as_number, check_type
from ..util.files import naming
from .coarse import coarse_model
from .depth import DepthViews, render_depth, typical_depth
from .raymap import RayMap

_KIND = storage.Kind("poptimal-space", 1, "SpaceMap")
CARVING_SIZE = (48, 36)  # rays for each frame: about one for each voxel at the end of their range
_VOXELS_PER_DEPTH = 12
_MOST_DEPTHS = 3.0  # how far space is carved, in typical depths, unless the range is given
_FRAMES = 32  # that are carved at a time


class SpaceMap:
    """A map that grows frame by frame, at a cost that does not depend on the frames before.

    Args:
        voxel_size: In the scene's units. By default, a twelfth of the first frames' typical depth.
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
        self.reach = self.max_range or 0.0  # how far rays are followed
        # The voxels are laid out from the first camera, so that far-off coordinates lose nothing.
        self.origin = torch.zeros(3, dtype=torch.float64, device="cpu")
        self.voxels: RayMap | None = None  # until a frame has shown something
        # Sums over all rays so far, from which the unknown is guessed.
        self._tallies = dict.fromkeys(("hits", "length", "border_hits", "border_rays"), 0.0)

    def __repr__(self) -> str:
        return f"SpaceMap({self.voxel_size or 0:g}, {self.frames} frames)"

    @property
    def mean_free_path(self) -> float:
        """How far a ray has gone for each surface that it met."""
        return self._tallies["length"] / max(self._tallies["hits"], 1)

    @property
    def enclosure(self) -> float:
        """The share of the frames' edges that showed surface: 1 in a room, 0 for an object."""
        return self._tallies["border_hits"] / max(self._tallies["border_rays"], 1)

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
        if depth is not None:
            depth = _sampled(as_floats("depth", depth, len(cameras), "H", "W").detach())
        if gaussians is not None:
            check_type("gaussians", gaussians, Gaussians)
            model = coarse_model(gaussians, Cameras.join([cameras]).centers)
            settings = resolve_settings(settings, gaussians.settings)
            own = render_depth(model, cameras, CARVING_SIZE, settings)
            depth = own if depth is None else (depth := depth.to(own)).where(depth > 0, own)
        assert depth is not None
        if self.voxels is None:
            if (typical := typical_depth(depth.where(depth > 0, math.inf))) is None:
                if not (self.voxel_size and self.max_range):
                    return self  # nothing yet tells how large the scene is
                typical = math.nan
            self.voxel_size = self.voxel_size or typical / _VOXELS_PER_DEPTH
            self.origin = Cameras.join([cameras[0]]).centers[0]
            self.voxels = RayMap(self.voxel_size, device=depth.device)
        self.carve(DepthViews.of(cameras, depth.to(self.voxels.device), self.origin))
        return self

    def carve(self, views: DepthViews) -> None:
        """`add` for views whose positions are relative to `origin`."""
        assert self.voxels is not None
        _, height, width = views.depth.shape
        is_border = torch.ones(height, width, dtype=torch.bool, device=views.depth.device)
        is_border[1:-1, 1:-1] = False
        if self.max_range is None:
            self.reach = max(self.reach, _reach_of(views))
        for first in range(0, len(views.depth), _FRAMES):
            some = views.take(slice(first, first + _FRAMES))
            rays, depth = some.rays(), some.depth.flatten(1)
            slants = rays.norm(dim=2)
            lengths = (depth * slants).where(depth > 0, math.nan)
            # A ray that met nothing ends beyond the range, so it carves and leaves no surface.
            ends = (
                some.centers[:, None]
                + rays * (lengths.clamp(max=2 * self.reach) / slants)[..., None]
            )
            starts = some.centers[:, None].expand_as(ends)
            self.voxels.integrate_points(
                ends.flatten(0, 1), starts.flatten(0, 1), max_range=self.reach
            )
            border = is_border.flatten()
            terms = (
                lengths <= self.reach,
                lengths.clamp(max=self.reach).nan_to_num(0),
                lengths.isfinite() & border,
                (lengths > 0) & border,
            )
            sums = torch.stack([term.sum(dtype=torch.float64) for term in terms]).tolist()
            self._tallies = {
                k: v + s for (k, v), s in zip(self._tallies.items(), sums, strict=True)
            }
        self.frames += len(views.depth)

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
        about = {
            name: getattr(self, name) for name in ("voxel_size", "max_range", "frames", "reach")
        }
        box = None if self.box is None else self.box.tolist()
        about |= {"box": box, "origin": self.origin.tolist(), "tallies": self._tallies}
        return about | {"voxels": voxels}, tensors

    @classmethod
    def unpack(cls, about: dict[str, Any], tensors: dict[str, Tensor]) -> "SpaceMap":
        space = cls(about["voxel_size"], max_range=about["max_range"], box=about["box"])
        vars(space).update(frames=about["frames"], reach=about["reach"], _tallies=about["tallies"])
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


def _sampled(depth: Tensor) -> Tensor:
    """At `CARVING_SIZE`, from the nearest pixels: a mean would put points in the air at edges."""
    width, height = CARVING_SIZE
    small = torch.nn.functional.interpolate(
        depth[:, None].float(), (height, width), mode="nearest-exact"
    )
    return small[:, 0].nan_to_num(0, math.inf, 0)


def _reach_of(views: DepthViews) -> float:
    """Nearly the farthest that they have seen, but not a distant horizon."""
    some = views.take(slice(None, None, len(views.depth) // 64 + 1))
    lengths = (some.depth.flatten(1) * some.rays().norm(dim=2)).flatten().cpu()
    lengths = lengths[(lengths > 0) & lengths.isfinite()]
    if not len(lengths):
        return 0.0
    typical, farthest = lengths.quantile(lengths.new_tensor([0.5, 0.995])).tolist()
    return float(min(farthest, _MOST_DEPTHS * typical))

"""A sparse, unbounded map of occupied, free and unknown space."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..engine.backend import LONGEST_RAY
from ..engine.memory import check_fits, describe
from ..util import storage
from ..util.checks import as_floats, as_integer, as_number, as_tensor, check_rows, check_type
from ..util.files import naming
from ..util.units import as_depths
from .arguments import as_points
from .boxes import Box
from .frames import Frame, Sweep
from .grid import BRICK_BYTES, DESCRIPTORS, OCCUPIED, STATE, Grid
from .kernels import Bricks
from .lenses import as_views
from .measurements import check_depth_units, depth_rays, lengths_of, point_rays
from .queries import Cells, Rays, cast_rays, query_views, read_cells

_KIND = storage.Kind("poptimal-raymap", 1, "RayMap")
_QUERY_RAYS = 1 << 16  # at a time


class RayMap:
    """A point's cell is floor(p / voxel_size). A cell is occupied or free by OctoMap's rule.

    Args:
        device: Picks the back end. By default it is that of the first thing integrated.
        max_memory: In bytes. Whatever would take the map past it is refused, and changes nothing.

    >>> ray_map = RayMap(0.05).integrate_depth(depth, cameras)
    >>> ray_map.query(candidates, box).summary().unknown_length
    """

    def __init__(
        self,
        voxel_size: float,
        *,
        device: torch.device | str | None = None,
        max_memory: int = 4 * 10**9,
    ) -> None:
        self.voxel_size = as_number("voxel_size", voxel_size, 1e-9, 1e9)
        self.max_memory = as_number("max_memory", max_memory, 1, 1e18)
        self.frames = 0
        self._grid = Grid.empty(torch.device(device or "cpu"))
        self._is_placed = device is not None
        self._is_shared = True  # then it is copied before it changes

    @property
    def device(self) -> torch.device:
        return self._grid.keys.device

    def __repr__(self) -> str:
        return f"RayMap({self.voxel_size:g}, {self.frames} frames, on {self.device})"

    def copy(self) -> "RayMap":
        """It costs nothing until one of the two changes."""
        twin = object.__new__(RayMap)
        self._is_shared = True
        vars(twin).update(vars(self))
        return twin

    __copy__ = copy

    def to(self, device: torch.device | str) -> "RayMap":
        moved = self.copy()
        vars(moved).update(_grid=self._grid.copied(torch.device(device)), _is_placed=True)
        return moved

    def integrate_depth(
        self,
        depth: Tensor,
        cameras: Any,
        *,
        is_range: bool = False,
        noise: float = 0.0,
        max_range: float = math.inf,
    ) -> "RayMap":
        """Adds z-depths [F, H, W] in place. A depth that is not finite and above 0 carves nothing.

        Args:
            is_range: Whether they are distances along the ray instead, as ASE's are.
            noise: Their standard deviation. Free space stops two of those short.
            max_range: A farther point is no hit, and its ray carves only this far.
        """
        views = as_views(cameras)
        depth = as_depths("depth", depth, len(views), "H", "W")
        check_rows("cameras", views.table[..., :1], views.valid, "be finite and rigid")
        check_depth_units(depth, self.voxel_size)
        device, sigma = self._device_for(depth), as_number("noise", noise, 0, 1e9)

        def frame(index: int) -> Frame:
            rays = depth_rays(depth[index].to(device), views[index], is_range, sigma)
            return rays.frame(self.voxel_size, max_range)

        return self._integrate(frame, len(views), device)

    def integrate_points(
        self,
        points: Tensor,
        origins: Tensor,
        *,
        noise: Tensor | None = None,
        descriptors: Tensor | None = None,
        max_range: float = math.inf,
    ) -> "RayMap":
        """Adds points [N, 3] in place, as one frame seen from `origins`, [3] or [N, 3].

        A point with a NaN is padding. `noise` [N] is each one's standard deviation along its ray,
        such as MPS's `dist_std`, and `descriptors` is [N, C].
        """
        points = as_points("points", points, batched=False)
        device, known = self._device_for(points), (self._grid.surfaces.shape[1] - DESCRIPTORS) // 2
        rays = point_rays(points.to(device, torch.float64), origins, noise, descriptors, known)
        frame = rays.frame(self.voxel_size, max_range)
        channels = 0 if rays.descriptors is None else rays.descriptors.shape[1]
        return self._integrate(lambda _: frame, 1, device, channels)

    def sweep(self, origins: Tensor, rays: Tensor, depth: Tensor, max_range: float) -> "RayMap":
        """Adds the points `origins` [F, 3] + `depth` [F, R] times `rays` [F, R, 3] as one frame.

        It is quicker than `integrate_points`, and leaves a cell only its state and its counts. A
        depth of infinity carves up to `max_range`, and one that is not above 0 carves nothing.
        """
        limits = max_range / lengths_of(rays)
        steps = torch.minimum(depth, limits).where(depth > 0, math.nan).div_(self.voxel_size)
        starts = origins.double().contiguous() / self.voxel_size
        ends = (rays * steps[..., None]).double().add_(starts[:, None])
        sweep = Sweep(starts, ends, (depth <= limits).char(), max_range / self.voxel_size)
        return self._integrate(lambda _: sweep, 1, self._device_for(depth))

    def _device_for(self, data: Tensor) -> torch.device:
        return self.device if self._is_placed else data.device

    def _integrate(
        self,
        make: Callable[[int], Frame | Sweep],
        count: int,
        device: torch.device,
        channels: int = 0,
    ) -> "RayMap":
        """All that can be refused is, before the map changes. Frames are made twice, not kept."""
        if not count:
            return self
        first = make(0)
        touched = [(make(i) if i else first).touched(self.voxel_size) for i in range(count)]
        grid = self._grid if device == self.device else Grid.empty(device)
        needed = torch.cat(touched).unique() if count > 1 else touched[0]
        new = needed[grid.rows_of(needed) < 0]
        columns = max(grid.surfaces.shape[1], DESCRIPTORS + 2 * channels)
        size = (len(grid.keys) + len(new)) * BRICK_BYTES + 8 * columns * grid.surface_count
        if size > self.max_memory:
            raise ValueError(
                f"the map would need {describe(size)} for voxels of {self.voxel_size:g}, and its "
                f"max_memory is {describe(self.max_memory)}: raise voxel_size, or give max_range"
            )
        check_fits("the map", size if len(new) else 0, device, "raise voxel_size")
        with torch.inference_mode(False):  # or the map could be changed only in that mode
            if self._is_shared:
                grid = grid.copied(device)
            grid.add_bricks(new)
            if columns > grid.surfaces.shape[1]:
                grid.surfaces = torch.nn.functional.pad(grid.surfaces, (0, 2 * channels))
            self._grid, self._is_shared, self._is_placed = grid, False, True
            for index, keys in enumerate(touched):
                (make(index) if index else first).add_to(grid, keys, self.frames)
                self.frames += 1
        return self

    def _locate(self, points: Tensor) -> Tensor:
        return self._grid.locate(
            as_points("points", points).to(self.device).double() / self.voxel_size
        )

    def occupancy(self, points: Tensor) -> Tensor:
        """[..., N]: -1 unknown, 0 free or 1 occupied."""
        return self._grid.occupancy(self._locate(points))

    def cells(self, points: Tensor) -> Cells:
        return read_cells(self._grid, self._locate(points))

    def centers(self, occupancy: int = 1) -> Tensor:
        """[n, 3] in float64: of all occupied cells, or with 0 of all free ones."""
        state = as_integer("occupancy", occupancy, 0, 1) + 1
        indices = (self._grid.states.view(-1) & STATE == state).nonzero()[:, 0]
        return self._grid.positions(indices) * self.voxel_size

    @property
    def occupied_count(self) -> int:
        return int((self._grid.states & STATE == OCCUPIED).sum())

    def bricks(self) -> Bricks:
        return self._grid.bricks(self.voxel_size)

    def cast(self, origins: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
        """Follows rays from origins [O, 3] towards ends [O, R, 3], up to the first occupied cell.

        Gives the shares of each ray's length that are free and unknown, as [O, R, 2], and a number
        [O, R] for the cell that it hits, which is -1 if there is none.
        """
        origins = as_floats("origins", origins, "O", 3).detach()
        ends = as_floats("ends", ends, len(origins), "R", 3).detach()
        return cast_rays(self.bricks(), origins, ends)

    def blocked(self, start: Tensor, ends: Tensor) -> Tensor:
        """[..., N]: whether the line from `start` [..., 3] to each end meets an occupied cell."""
        ends = as_points("ends", ends)
        batch, start = ends if ends.ndim == 3 else ends[None], as_tensor("start", start)
        origins = as_floats("start", start, *[len(batch)] * (start.ndim == 2), 3).detach()
        return self.cast(origins.expand(len(batch), 3), batch)[1].view(ends.shape[:-1]) >= 0

    def query(
        self,
        cameras: Any,
        box: Any = None,
        *,
        size: tuple[int, int] = (32, 32),
        max_range: float = 5.0,
    ) -> Rays:
        """Casts a grid of `size` (width, height) rays over each camera's image, up to `max_range`.

        A camera that is not valid, or a ray outside a fisheye's circle, gives zeros.
        """
        views, target = as_views(cameras), None if box is None else Box.of(box)
        width, height = (
            as_integer("size", n, 1, 16384) for n in as_floats("size", size, 2).tolist()
        )
        reach = as_number("max_range", max_range, 0, LONGEST_RAY * self.voxel_size)
        shape, step = (len(views), height, width), max(1, _QUERY_RAYS // (width * height))
        check_fits("the rays", 64 * math.prod(shape), self.device, "lower size")
        runs = [
            query_views(
                self._grid, self.voxel_size, views[i : i + step], target, width, height, reach
            )
            for i in range(0, max(1, len(views)), step)
        ]
        return Rays(*(torch.cat(parts).view(shape) for parts in zip(*runs, strict=True)))

    def pack(self) -> tuple[dict[str, Any], dict[str, Tensor]]:
        """What a file holds of the map: its numbers and its tensors."""
        about = {name: getattr(self, name) for name in ("voxel_size", "frames", "max_memory")}
        return about, self._grid.tensors()

    @classmethod
    def unpack(cls, about: dict[str, Any], tensors: dict[str, Tensor]) -> "RayMap":
        """From what `pack` gave, on the device of those tensors."""
        grid = Grid(**tensors, surface_count=len(tensors["surfaces"]))
        grid.check()
        ray_map = cls(about["voxel_size"], device=grid.keys.device, max_memory=about["max_memory"])
        vars(ray_map).update(_grid=grid, frames=about["frames"])
        return ray_map

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file. An older one is replaced only once the new one is whole."""
        storage.write(path, *self.pack(), _KIND)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "RayMap":
        """Reads one onto the CPU."""
        with naming(Path(path)):
            return cls.unpack(*storage.read(Path(path), _KIND))


def occluders_of(ray_map: RayMap | None, device: torch.device) -> Bricks | None:
    if ray_map is None:
        return None
    check_type("ray_map", ray_map, RayMap)
    if ray_map.device != device:
        raise ValueError(f"ray_map must be on {device} as the points are, got {ray_map.device}")
    return ray_map.bricks()

"""A sparse, unbounded map of occupied, free and unknown space."""

import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..engine.backend import LONGEST_RAY
from ..engine.memory import check_fits, describe
from ..util import storage
from ..util.checks import as_floats, as_integer, as_number, as_tensor, check_rows, check_type
from ..util.files import naming
from .boxes import Box
from .frames import Frame
from .grid import BRICK_BYTES, DESCRIBED, DESCRIPTORS, FIRST, NOISE, SECOND, STATE, SUPPORT, Grid
from .kernels import Bricks, as_amounts, as_points, engine_for
from .lenses import Views, as_views

_KIND = storage.Kind("poptimal-raymap", 1, "RayMap")
_QUERY_RAYS = 1 << 16  # at a time


class Cells(NamedTuple):
    """What the map holds at [..., N] points. All but the first two are 0 where nothing is known."""

    occupancy: Tensor
    """-1 unknown, 0 free or 1 occupied."""
    last_frame: Tensor
    """The last frame that hit or missed it, counted from 0; -1 for none."""
    hits: Tensor
    """Frames in which a point fell in it."""
    misses: Tensor
    """Frames in which rays only passed through it."""
    support: Tensor
    """Points that fell in it."""
    uncertainty: Tensor
    """Their mean standard deviation."""
    first_moment: Tensor
    second_moment: Tensor
    """As in `ViewHistory`, with one direction for each hit."""
    descriptor_mean: Tensor
    descriptor_variance: Tensor


class Rays(NamedTuple):
    """Each is [Q, height, width] for the rays, or [Q] for a summary."""

    depth: Tensor
    """The camera z at which a ray enters the first occupied cell; 0 if it meets none."""
    free_length: Tensor
    unknown_length: Tensor
    """The two add up to the length travelled."""
    hit: Tensor
    target: Tensor
    """1 where the cell that is hit has its center in the box."""
    support: Tensor
    uncertainty: Tensor
    novelty: Tensor
    """1 - d^T M d / tr M of that cell."""

    def summary(self) -> "Rays":
        """Lengths, `hit` and `target` as means over all rays; the rest over the rays that hit."""
        rays, hits = math.prod(self.hit.shape[1:]), self.hit.sum((1, 2)).clamp(min=1)
        over_all = ("free_length", "unknown_length", "hit", "target")
        return Rays(
            *(v.sum((1, 2)) / (rays if k in over_all else hits) for k, v in self._asdict().items())
        )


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
        depth = as_floats("depth", depth, len(views), "H", "W").detach()
        check_rows("cameras", views.table[..., :1], views.valid, "be finite and rigid")
        device, sigma = self._device_for(depth), as_number("noise", noise, 0, 1e9)

        def frame(index: int) -> Frame:
            ways = views[index].directions(depth.shape[2], depth.shape[1], device).view(-1, 3)
            lengths = depth[index].to(ways).reshape(-1, 1)
            lengths = lengths / ways.norm(dim=1, keepdim=True) if is_range else lengths
            offsets = ways * lengths.where(lengths > 0, math.nan)
            sigmas = offsets.new_full((len(offsets),), sigma) if sigma else None
            return self._frame(
                views.centers[index, None].to(device), offsets, sigmas, None, max_range
            )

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
        points = points.to(device := self._device_for(points), torch.float64)
        given = torch.atleast_2d(as_tensor("origins", origins)).detach().to(points)
        starts = as_floats("origins", given, 1 if len(given) == 1 else len(points), 3)
        is_padding = points.isnan().any(1, keepdim=True)
        check_rows(
            "points", points, points.isfinite() | is_padding, "be finite, or NaN for padding"
        )
        is_needed = ~is_padding if len(starts) > 1 else ~is_padding.all()
        check_rows("origins", starts, starts.isfinite() | ~is_needed, "be finite")
        sigmas = None if noise is None else as_amounts("noise", noise, points, len(points))
        channels = 0
        if descriptors is not None:
            known = self._grid.surfaces.shape[1] - DESCRIPTORS
            descriptors = (
                as_floats("descriptors", descriptors, len(points), known // 2 or "C")
                .detach()
                .to(device)
            )
            check_rows("descriptors", descriptors, descriptors.isfinite() | is_padding, "be finite")
            channels = descriptors.shape[1]
        frame = self._frame(starts, points - starts, sigmas, descriptors, max_range, points)
        return self._integrate(lambda _: frame, 1, device, channels)

    def _device_for(self, data: Tensor) -> torch.device:
        return self.device if self._is_placed else data.device

    def _frame(
        self,
        origins: Tensor,
        offsets: Tensor,
        noise: Tensor | None,
        descriptors: Tensor | None,
        max_range: float,
        points: Tensor | None = None,
    ) -> Frame:
        """From the world's units. Rays whose offsets are not finite are left out."""
        lengths = (offsets[:, 0] ** 2 + offsets[:, 1] ** 2 + offsets[:, 2] ** 2).sqrt()
        points = origins + offsets if points is None else points
        is_ray, is_hit = (
            lengths < math.inf,
            lengths <= min(as_number("max_range", max_range, 0, math.inf), 1e300),
        )
        stops = points
        if noise is not None or max_range < math.inf:
            free = (lengths if noise is None else lengths - 2 * noise).clamp(0, max_range)
            stops = points.where(
                (free == lengths)[:, None], origins + offsets * (free / lengths)[:, None]
            )
        rays, hits = (
            slice(None) if mask.all() else mask.nonzero()[:, 0] for mask in (is_ray, is_hit)
        )

        def in_cells(places: Tensor, rows: slice | Tensor) -> Tensor:
            return (
                places if places is origins and len(places) == 1 else places[rows]
            ) / self.voxel_size

        extras = (None if values is None else values[hits] for values in (noise, descriptors))
        return Frame(
            in_cells(origins, rays),
            in_cells(stops, rays),
            in_cells(points, hits),
            in_cells(origins, hits),
            *extras,
        )

    def _integrate(
        self, make: Callable[[int], Frame], count: int, device: torch.device, channels: int = 0
    ) -> "RayMap":
        """All that can be refused is, before the map changes. Frames are made twice, not kept."""
        if not count:
            return self
        first = make(0)
        touched = [(make(i) if i else first).touched(self.voxel_size) for i in range(count)]
        grid = self._grid if device == self.device else Grid.empty(device)
        needed = torch.cat(touched).unique()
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

    def _occupancy(self, places: Tensor) -> Tensor:
        states = self._grid.states.view(-1)[places.clamp(min=0)] & STATE
        return (states.long() - 1).masked_fill_(places < 0, -1)

    def _surfaces(self, places: Tensor) -> Tensor:
        grid = self._grid
        return grid.surfaces[grid.slots.view(-1)[places.clamp(min=0)].masked_fill_(places < 0, 0)]

    def occupancy(self, points: Tensor) -> Tensor:
        """[..., N]: -1 unknown, 0 free or 1 occupied."""
        return self._occupancy(self._locate(points))

    def cells(self, points: Tensor) -> Cells:
        places = self._locate(points)
        states, rows = self._occupancy(places), self._surfaces(places)
        hits, misses, last = (
            self._grid.tallies.view(-1, 3)[places.clamp(min=0)] * (places >= 0)[..., None]
        ).unbind(-1)
        means = rows[..., DESCRIPTORS:] / rows[..., DESCRIBED, None].clamp(min=1)
        mean, power = means.tensor_split(2, dim=-1)
        support = rows[..., SUPPORT]
        measures = (
            support,
            rows[..., NOISE] / support.clamp(min=1),
            rows[..., FIRST],
            rows[..., SECOND].unflatten(-1, (3, 3)),
            mean,
            (power - mean**2).clamp(min=0),
        )
        return Cells(
            states, last.masked_fill(states < 0, -1), hits, misses, *(m.float() for m in measures)
        )

    def centers(self, occupancy: int = 1) -> Tensor:
        """[n, 3] in float64: of all occupied cells, or with 0 of all free ones."""
        state = as_integer("occupancy", occupancy, 0, 1) + 1
        places = (self._grid.states.view(-1) & STATE == state).nonzero()[:, 0]
        return self._grid.positions(places) * self.voxel_size

    def _cast(self, origins: Tensor, ends: Tensor) -> tuple[Tensor, Tensor]:
        """For origins [O, 3] and ends [O, R, 3]: the free and unknown shares, and the cell hit."""
        origins, ends = (
            (t.to(self.device).double() / self.voxel_size).contiguous() for t in (origins, ends)
        )
        shares = ends.new_empty(*ends.shape[:2], 2, dtype=torch.float32)
        hits = ends.new_empty(ends.shape[:2], dtype=torch.int64)
        engine_for(self.device).cast(origins, ends, self.bricks(), shares, hits)
        return shares, hits

    def bricks(self) -> Bricks:
        return Bricks(self._grid.keys, self._grid.rows, self._grid.states, self.voxel_size)

    def blocked(self, start: Tensor, ends: Tensor) -> Tensor:
        """[..., N]: whether the line from `start` [..., 3] to each end meets an occupied cell."""
        ends = as_points("ends", ends)
        batch, start = ends if ends.ndim == 3 else ends[None], as_tensor("start", start)
        origins = as_floats("start", start, *[len(batch)] * (start.ndim == 2), 3).detach()
        return self._cast(origins.expand(len(batch), 3), batch)[1].view(ends.shape[:-1]) >= 0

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
            self._query(views[i : i + step], target, width, height, reach)
            for i in range(0, max(1, len(views)), step)
        ]
        return Rays(*(torch.cat(parts).view(shape) for parts in zip(*runs, strict=True)))

    def _query(self, views: Views, box: Box | None, width: int, height: int, reach: float) -> Rays:
        ways = views.directions(width, height, self.device).flatten(1, 2)
        slant = (ways[..., 0] ** 2 + ways[..., 1] ** 2 + ways[..., 2] ** 2).sqrt()
        origins, ways = views.centers.to(self.device), ways / slant[..., None]
        shares, places = self._cast(origins, origins[:, None] + reach * ways)
        hit, (free, unknown) = places >= 0, (reach * shares).unbind(-1)
        rows, d = self._surfaces(places).float(), ways.float()
        second, support = rows[..., SECOND], rows[..., SUPPORT]
        along = (
            (second.unflatten(-1, (3, 3)) * d[..., None, :]).flatten(-2)
            * d.repeat_interleave(3, -1)
        ).sum(-1)
        novelty = 1 - along / (second[..., 0] + second[..., 4] + second[..., 8]).clamp(min=1e-30)
        target = torch.zeros_like(hit)
        if box is not None:
            target = hit & box.contains(self._grid.positions(places.clamp(min=0)) * self.voxel_size)
        depth, noise = (
            ((free + unknown) / slant).float(),
            rows[..., NOISE] / support.clamp(min=1),
        )
        return Rays(
            depth.where(hit, 0),
            free,
            unknown,
            hit,
            target.float(),
            support,
            noise,
            novelty.clamp(min=0).where(hit, 0),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file. An older one is replaced only once the new one is whole."""
        about = {
            "voxel_size": self.voxel_size,
            "frames": self.frames,
            "max_memory": self.max_memory,
        }
        storage.write(path, about, self._grid.tensors(), _KIND)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "RayMap":
        """Reads one onto the CPU."""
        with naming(Path(path)):
            about, tensors = storage.read(Path(path), _KIND)
            loaded = cls(about["voxel_size"], device="cpu", max_memory=about["max_memory"])
            loaded._grid = Grid(**tensors, surface_count=len(tensors["surfaces"]))
            loaded._grid.check()
            loaded.frames = about["frames"]
            return loaded


def occluders_of(ray_map: RayMap | None, device: torch.device) -> Bricks | None:
    if ray_map is None:
        return None
    check_type("ray_map", ray_map, RayMap)
    if ray_map.device != device:
        raise ValueError(f"ray_map must be on {device} as the points are, got {ray_map.device}")
    return ray_map.bricks()

"""What a model with no cameras is of, and where its photographer must have stood."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ...scene.cameras import Cameras
from ...scene.gaussians import Gaussians
from ...scene.poses import upright_frame
from ...scene.spacing import farthest_points
from ...scene.upright import DEFAULT_UP
from ...space.depth import DepthViews
from ...space.reach import FreeSpace, Scouting, depth_of, stand_in
from ...space.surface import sample_surface
from .gravity import floor_level, is_shapeless, up_of_place, ups_of_object
from .habits import CLOSEST, Habits, Orbit, round_box
from .probes import Probe, nearness, panoramas

_SAMPLE = 8_000  # of the means
_FEWEST = 500  # solid Gaussians, of which a place could be made
_SCOUTS, _STATIONS = 20, 25  # points from which panoramas are taken
_CLOSED, _WALLED = 0.9, 0.58  # shares of all directions that end on the model
_ONE_SIDED = 0.06  # the length of the mean direction in which rays escape
_GROWTH = 0.35  # of the log size, from the densest part outwards: the cameras were in that part
_FURNISHED = 0.03  # of the Gaussians can be seen only from within


class UnclearScene(ValueError):
    """The model alone does not tell. `keyword` is the argument that would."""

    def __init__(self, cause: str, keyword: str, remedy: str) -> None:
        super().__init__(f"{cause}: give {keyword}, {remedy}")
        self.cause, self.keyword, self.remedy = cause, keyword, remedy


class _Look(NamedTuple):
    """What panoramas from within show."""

    enclosures: Tensor  # [n]: the share of each that ends on the model
    opening: Tensor  # [3]: the mean direction in which their rays escape
    is_seen: Tensor  # for each of the sampled means


def core_of(gaussians: Gaussians) -> tuple[Tensor, float]:
    """The center and the radius of the scene, without its sky and its strays."""
    step = len(gaussians) // 100_000 + 1
    means = gaussians.means.detach()[::step].cpu().double()
    center = means.quantile(means.new_tensor([0.2, 0.8]), dim=0).mean(0)
    half, most = (means - center).norm(dim=1).quantile(means.new_tensor([0.5, 0.99])).tolist()
    size = float(gaussians.log_scales.detach()[::step].amax(1).median().exp())
    return center, max(min(most, 2.5 * half) + 2 * size, 1e-6)


class Survey:
    """Points are kept relative to `center`, in units of `radius`, which holds nine in ten."""

    def __init__(self, gaussians: Gaussians) -> None:
        self.gaussians = gaussians
        step = len(gaussians) // (2 * _SAMPLE) + 1
        means, log_scales, _, logits, _ = (t.detach()[::step] for t in gaussians.tensors())
        parts = (means, log_scales.sort(1).values[:, 1:2], logits[:, None])
        table = torch.cat([part.double() for part in parts], dim=1).cpu()
        table = table[table[:, 4] >= table[:, 4].median().clamp(max=0)]
        table = table[:: len(table) // _SAMPLE + 1]
        self.center, self.log_sizes = table[:, :3].median(0).values, table[:, 3]
        spread = float((table[:, :3] - self.center).norm(dim=1).quantile(0.9))
        self.radius = spread or core_of(gaussians)[1]
        self.means = (table[:, :3] - self.center) / self.radius
        surface = sample_surface(gaussians, self.center, 2 * self.radius, self.radius**2 / 2000)
        points = surface.points[surface.points.norm(dim=1) < 2 * self.radius]
        self.surface = points[:: len(points) // 30_000 + 1].double() / self.radius
        eyes = self._in_world(self.means[:: len(self.means) // 64 + 1])
        self.probe = Probe(gaussians, stand_in(gaussians, eyes), 0.2 * self.radius, eyes[:0])

    def habits(self, up: Tensor | None, start: Tensor | None, corners: Tensor | None) -> Habits:
        look = self.look_within(start)
        if look is None or not self.is_place(look, has_start=start is not None):
            return self._round_object(up, start, corners)
        if up is None and (up := self.up_within(look)) is None:
            raise UnclearScene("it is a place, but its floor is unclear", "up", "such as z or -y")
        return self.within(look, up, start, corners)

    def all_sides(self) -> list[Habits]:
        """Those of an object, those of a place, or both if it is unclear which it is."""
        outside = self._round_object(self.center.new_tensor(DEFAULT_UP), None, None)
        outside = outside._replace(heights=(-math.inf, math.inf))
        if (look := self.look_within(None)) is None:
            return [outside]
        try:
            if not self.is_place(look, has_start=False):
                return [outside]
            parts = []
        except UnclearScene:
            parts = [outside]
        up = self.up_within(look)
        try:
            inside = self.within(look, outside.frame[2] if up is None else up, None, None)
        except UnclearScene:
            return [outside]
        return [*parts, inside._replace(rises=(-1.1, 1.1), cover=0.3, aims=None)]

    def _in_world(self, points: Tensor) -> Tensor:
        return self.center + self.radius * points

    def _seen_by(self, cameras: Cameras, depths: Tensor, slack: float) -> Tensor:
        views = DepthViews.of(cameras, depths.float(), self.center)
        return views.see(self.radius * self.means.float(), slack)[0].any(0)

    def look_within(self, start: Tensor | None) -> _Look | None:
        """From `start`, or else from roomy points among the Gaussians. None if there are none."""
        if len(self.means) < _FEWEST or len(self.surface) < _FEWEST:
            return None
        if start is None:
            source = torch.Generator().manual_seed(0)
            pairs = torch.randint(len(self.means), (2, 1500), generator=source, device="cpu")
            between = self.means[pairs].mean(0)
            gaps = _distances(self.surface, between, 5)
            if (enough := gaps.quantile(0.7)) < 0.03:
                return None
            eyes = self._in_world(between[gaps >= enough][:_SCOUTS])
        else:
            eyes = start[None]
        cameras = panoramas(eyes, upright_frame((0, 0, 1)))
        depths = depth_of(self.probe.model, cameras, (12, 12)).cpu()
        rays = torch.nn.functional.normalize(
            DepthViews.of(cameras, depths, self.center).rays(), dim=2
        )
        opening = (rays * depths.isinf().flatten(1)[..., None]).mean((0, 1)).double()
        enclosures = depths.isfinite().view(len(eyes), -1).double().mean(1)
        return _Look(enclosures, opening, self._seen_by(cameras, depths, 0.1))

    def is_place(self, look: _Look, *, has_start: bool) -> bool:
        """Whether it was photographed from within."""
        enclosure = float(look.enclosures.quantile(0.25))
        if has_start:
            return enclosure > 0.3
        if look.opening.norm() > _ONE_SIDED and (self._growth() > _GROWTH or self._is_yard(look)):
            return True
        if enclosure < _WALLED:
            return False
        outside = Cameras.sphere(16, 3 * self.radius, center=self.center)
        from_outside = self._seen_by(
            outside, depth_of(self.probe.model, outside, (48, 48)).cpu(), 0.02
        )
        if enclosure > _CLOSED and (look.is_seen & ~from_outside).double().mean() > _FURNISHED:
            return True
        if look.is_seen.double().mean() < 0.6:  # a hollow part of something larger
            return False
        raise UnclearScene(
            "it could be a bare room, or a hollow object",
            "start",
            "a point where a camera can stand: inside a room, or outside an object",
        )

    def _crowding(self) -> Tensor:
        """For each of a sample of the means, how far off a twentieth of them is."""
        return _distances(self.means[::4], self.means[::8], len(self.means) // 80)

    def _growth(self) -> float:
        distances = (self.means - self.means[::8][self._crowding().argmin()]).norm(dim=1)
        near, far = distances.quantile(distances.new_tensor([0.25, 0.85]))
        sizes = self.log_sizes
        return float(sizes[distances >= far].median() - sizes[distances <= near].median())

    def _is_yard(self, look: _Look) -> bool:
        """Whether it is low and wide, with things standing round its floor and not only on it."""
        if (up := self.up_within(look)) is None:
            return False
        _, surface, floor, top, breadth = self._stood_up(upright_frame(up))
        surface = surface[surface.norm(dim=1) < 1.5]
        heights = surface[:, 2] - floor
        ground, standing = surface[heights.abs() < 0.08 * top, :2], surface[heights > top / 4, :2]
        if not (0.35 * breadth < top < breadth and len(ground) > 0.05 * len(surface)):
            return False
        inner, outer = ((p - ground.mean(0)).norm(dim=1).median() for p in (ground, standing))
        return bool(outer > 1.25 * inner)

    def _stood_up(self, frame: Tensor) -> tuple[Tensor, Tensor, float, float, float]:
        """The means and the surface with z up, the floor's z, a usual height and a usual radius."""
        means, surface = self.means @ frame.T, self.surface @ frame.T
        floor = floor_level(surface[surface.norm(dim=1) < 1], float(means[:, 2].quantile(0.7)))
        top = float(means[:, 2].quantile(0.9)) - floor
        return means, surface, floor, top, float(means[:, :2].norm(dim=1).median())

    def up_within(self, look: _Look) -> Tensor | None:
        # Plain floors have few Gaussians, and fine furniture has little area.
        both = [some[some.norm(dim=1) < 1] for some in (self.surface, self.means)]
        return up_of_place(torch.cat([p[:: len(p) // 4000 + 1] for p in both]), look.opening)

    def _round_object(
        self, up: Tensor | None, start: Tensor | None, corners: Tensor | None
    ) -> Habits:
        gaps = _distances(self.means, self.means, min(9, len(self.means)))
        body = self.means[gaps <= 3 * gaps.median()]  # without its floaters
        ups = [up] if up is not None else ups_of_object(body) if len(body) >= _FEWEST else []
        if len(ups) > 1 or not (ups or len(body) < _FEWEST or is_shapeless(body)):
            raise UnclearScene("it is an object, but its base is unclear", "up", "such as z or -y")
        frame = upright_frame(ups[0] if ups else DEFAULT_UP)
        center, radius = core_of(self.gaussians)
        if len(body) >= _FEWEST:  # the core may leave out a slender part, such as a neck
            middle = body.quantile(body.new_tensor([0.005, 0.995]), dim=0).mean(0)
            whole = 1.08 * self.radius * float((body - middle).norm(dim=1).quantile(0.995))
            center, radius = self._in_world(middle), min(whole, 2 * radius) or radius
        if corners is not None:
            center, radius = corners.mean(0), float((corners[1] - corners[0]).norm()) / 2 or radius
        distance = 2.4 * radius  # at which it fills a view of 50 degrees
        floor = floor_level(self._in_world(body) @ frame.T, math.inf, is_lone=True)
        return Habits(
            "an object" if ups else "an object with no base",
            frame,
            self.probe,
            None,
            center.new_empty(0, 3) if start is None else start[None],
            floor,
            (floor + 0.15 * distance if ups else -math.inf, math.inf),
            Orbit(center, center.new_tensor([distance]), 0.3),
            (-1.45, 1.45),
            0.2 * distance,
        )

    def within(
        self, look: _Look, up: Tensor, start: Tensor | None, corners: Tensor | None
    ) -> Habits:
        frame, is_closed = upright_frame(up), bool(look.enclosures.median() > _CLOSED)
        means, surface, floor, top, breadth = self._stood_up(frame)
        tall = 0.5 * top if is_closed else max(min(0.8 * top, breadth), 0.25 * breadth)
        spots = self._standing_room(means, surface, floor, tall, is_closed)
        eyes = self._in_world(spots[farthest_points(spots, 2 * _STATIONS)] @ frame)
        depths = self.probe.depths(panoramas(eyes, frame), 8).view(len(eyes), 6, 64)
        shown = depths.isfinite().double().mean(2)
        is_within = (
            (shown.amin(1) > 0.7) & (shown.mean(1) > 0.96) if is_closed else shown[:, 4] > 0.7
        )
        eyes = eyes[is_within][:_STATIONS]
        eyes = eyes if start is None else torch.cat([start[None], eyes])
        if not len(eyes):
            raise UnclearScene(
                "it is a place, but has no clear spot over its floor",
                "start",
                "a point where a camera can stand",
            )
        stations = panoramas(eyes, frame)[[i for i in range(6 * len(eyes)) if i % 6 < 5]]
        floor, tall = floor * self.radius + float(self.center @ frame[2]), tall * self.radius
        scouting = Scouting(self.probe.model, 1.7 * tall, is_lone=False)
        free = FreeSpace(self.gaussians, stations, up=up, start=start, scouting=scouting)
        levels = [floor + 0.7 * tall, floor + 1.2 * tall, *(eyes @ frame[2]).tolist()]
        level_views = stations[[i for i in range(len(stations)) if i % 5 < 4]]
        usual = nearness(self.probe.depths(level_views[:48])).clamp(max=free.depth).median()
        room = max(CLOSEST * float(usual), 0.5 * tall)
        crowding = self._crowding()
        detail = self._in_world(self.means[::8][crowding <= crowding.quantile(0.3)])
        return Habits(
            "a room" if is_closed else "an open place",
            frame,
            self.probe,
            free,
            eyes,
            floor,
            (min(levels), max(levels)),
            None if corners is None else round_box(corners, room),
            (-1.3, 1.3) if corners is not None else (-0.5, 0.2) if is_closed else (-0.8, 0.1),
            room,
            within=(1.2 if corners is None else 2) * tall,
            cover=0.9 if is_closed else 0.6,
            aims=None if is_closed else detail,
        )

    def _standing_room(
        self, means: Tensor, surface: Tensor, floor: float, tall: float, is_closed: bool
    ) -> Tensor:
        """Points at eye level that are clear, with ground beneath. All have z up."""
        spots = means[:: len(means) // 2000 + 1].clone()
        shifts = torch.randn(spots.shape, generator=torch.Generator().manual_seed(0), device="cpu")
        spots += 0.5 * tall * shifts
        spots[:, 2] = floor + tall
        feet = spots - spots.new_tensor([0, 0, tall])
        gaps = _distances(surface, spots, 3).where(_distances(surface, feet, 3) < 0.25 * tall, 0)
        spots = spots[gaps > (0.45 if (gaps > 0.45 * tall).sum() > 100 else 0.3) * tall]
        if is_closed or not len(spots):
            return spots
        # Gaussians are small and dense near where the photographs were taken.
        sparseness = _distances(means, spots, len(means) // 50)
        return spots[sparseness <= sparseness.quantile(0.2)]


def _distances(points: Tensor, queries: Tensor, rank: int) -> Tensor:
    """From each query to the point that is `rank`th nearest to it."""
    from scipy.spatial import KDTree  # it is slow to import

    return torch.from_numpy(KDTree(points.numpy()).query(queries.numpy(), k=[rank])[0][:, 0])

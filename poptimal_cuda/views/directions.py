"""The way to a view, in words that a person with a camera can follow."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.poses import Point, upright_frame
from ..scene.upright import up_of
from ..space.depth import typical_depth
from ..space.reach import depth_of, stand_in
from ..util.checks import check_type

_TURNING = 0.3  # in choosing a photograph to start from, a radian counts as this many depths
_ROUND = 20  # degrees, from which a way round a subject is told as such
_TRIED = 6  # of the nearest photographs, for one with no wall in the way
_SLIGHT, _SLIGHT_TURN = 0.025, 2.5  # of the distance to the subject, and degrees: not worth saying


class Direction(NamedTuple):
    """From where a photograph was taken, facing as it did. Lengths are in the scene's units."""

    start: int
    """The index of that photograph's camera."""
    forward: float
    right: float
    up: float
    """The move. Forward and right are level, whatever the photograph's tilt."""
    turn: float
    """Degrees to the right, about the vertical."""
    tilt: float
    """Degrees upwards."""
    distance: float
    """From that photograph to what it shows."""

    def scaled(self, factor: float) -> "Direction":
        """In other units."""
        lengths = ("forward", "right", "up", "distance")
        return self._replace(**{name: factor * getattr(self, name) for name in lengths})

    def in_words(self, *, is_metric: bool) -> str:
        """In metres if its lengths are, and otherwise in shares of `distance`."""

        def length(amount: float, plus: str, minus: str) -> str:
            share = abs(amount) / self.distance
            size = _metres(abs(amount)) if is_metric else f"{5 * round(20 * share + 1e-9)}%"
            return f"{size} {plus if amount > 0 else minus}" * (share >= _SLIGHT)

        def angle(verb: str, amount: float, plus: str, minus: str) -> str:
            words = f"{verb} {5 * round(abs(amount) / 5)} degrees {plus if amount > 0 else minus}"
            return words * (abs(amount) > _SLIGHT_TURN)

        def listed(*parts: str) -> str:
            return ", ".join(filter(None, parts))

        rise, tilt = length(self.up, "up", "down"), angle("tilt", self.tilt, "up", "down")
        if (approach := self._approach()) is not None:
            walk = angle("walk", -self.turn, "to the right", "to the left")
            moves = listed(length(approach, "closer", "farther"), rise)
            steps = [f"{walk} round the subject, facing it", moves and f"move {moves}", tilt]
            return "; ".join(filter(None, steps))
        ahead, aside = length(self.forward, "forward", "back"), length(self.right, "right", "left")
        moves, turns = (
            listed(ahead, aside, rise),
            listed(angle("turn", self.turn, "right", "left"), tilt),
        )
        return f"{f'move {moves}' if moves else 'stay there'}; {turns or 'face the same way'}"

    def _approach(self) -> float | None:
        """How much closer the view is to the subject, if it lies round that and faces it too.

        A straight move would then lead through the subject, or nearly.
        """
        if not _ROUND <= abs(self.turn) < 180:
            return None
        # How far ahead of each of the two their level axes cross.
        after = -self.right / math.sin(math.radians(self.turn))
        before = self.forward + after * math.cos(math.radians(self.turn))
        is_subject = 0.6 < before / self.distance < 1.6 and 0.4 < after / before < 2
        return before - after if is_subject else None


@torch.no_grad()
def directions_to(
    gaussians: Gaussians, views: Cameras, seen: Cameras | None, *, up: Point | None = None
) -> list[Direction]:
    """The way to each of `views` from the nearest of the cameras `seen`.

    A camera with something between it and the view is passed over, if one nearly as near has not.
    If `seen` is None, each view but the first gets a way from the nearest of those before it.

    >>> for way in directions_to(gaussians, candidates[best.indices], seen.cameras):
    ...     print(seen.cameras.names[way.start], way.in_words(is_metric=True))
    """
    check_type("gaussians", gaussians, Gaussians)
    views, is_tour = Cameras.join([views]), seen is None
    views, seen = (views[1:], views[:-1]) if seen is None else (views, Cameras.join([seen]))
    if not len(views):
        return []
    if not len(seen):
        raise ValueError("seen must hold a camera to start from, got none")
    top, eyes, goals = (
        upright_frame(up_of(seen) if up is None else up)[2],
        seen.centers,
        views.centers,
    )
    model = stand_in(gaussians, eyes)
    usual = typical_depth(depth_of(model, seen[:: len(seen) // 12 + 1], (16, 12))) or 1.0
    gaps = torch.cdist(goals - eyes[0], eyes - eyes[0]) / usual
    gaps += _TURNING * torch.cdist(views.viewmats[:, 2, :3], seen.viewmats[:, 2, :3])
    if is_tour:
        gaps += torch.full_like(gaps, math.inf).triu(1)
    gaps, nearest = gaps.topk(min(_TRIED, len(seen)), largest=False)
    is_blocked = _is_blocked(
        model, eyes[nearest].flatten(0, 1), goals.repeat_interleave(gaps.shape[1], 0)
    )
    starts = nearest.gather(1, (gaps + is_blocked.view_as(gaps)).argmin(1, keepdim=True))[:, 0]

    # A subject is in the middle of its photograph, but for an object that does not fill it.
    depths = depth_of(model, seen[starts], (16, 12)).cpu()
    distances = [
        typical_depth(image[None, 3:9, 4:12]) or typical_depth(image[None]) or usual
        for image in depths
    ]
    (ahead, pitch), (new_ahead, new_pitch) = _bearing(seen[starts], top), _bearing(views, top)
    right, steps = torch.linalg.cross(ahead, top.expand_as(ahead)), goals - eyes[starts]
    turns = torch.atan2((new_ahead * right).sum(1), (new_ahead * ahead).sum(1))
    columns = [(steps * ahead).sum(1), (steps * right).sum(1), steps @ top]
    table = torch.stack([*columns, turns.rad2deg(), (new_pitch - pitch).rad2deg()], dim=1).tolist()
    return [
        Direction._make([start, *row, distance])
        for start, row, distance in zip(starts.tolist(), table, distances, strict=True)
    ]


def _bearing(cameras: Cameras, up: Tensor) -> tuple[Tensor, Tensor]:
    """The level direction [C, 3] that each faces, and its pitch. From above, that of its top."""
    _, downs, gazes = cameras.viewmats[:, :3, :3].unbind(1)
    sines = (gazes @ up).clamp(-1, 1)
    facing = torch.where(sines.abs()[:, None] > 0.999, sines[:, None] * downs, gazes)
    return torch.nn.functional.normalize(facing - (facing @ up)[:, None] * up), sines.asin()


def _is_blocked(model: Gaussians, starts: Tensor, ends: Tensor) -> Tensor:
    lengths = (ends - starts).norm(dim=1)
    ends = ends.where(lengths[:, None] > 0, starts + 1)
    rays = Cameras.look_at(starts, ends, fov=20)
    is_blocked: Tensor = depth_of(model, rays, (5, 5))[:, 2, 2].cpu() < lengths
    return is_blocked


def _metres(length: float) -> str:
    """To about as many digits as anyone can pace out."""
    if length < 0.95:
        return f"{100 * length:.0f} cm" if length >= 0.01 else f"{math.ceil(1000 * length)} mm"
    return f"{length:.1f} m" if length < 10 else f"{length:.0f} m"

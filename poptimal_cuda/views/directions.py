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
        moves, turns = [], []
        for length, plus, minus in (
            (self.forward, "forward", "back"),
            (self.right, "right", "left"),
            (self.up, "up", "down"),
        ):
            if (share := abs(length) / self.distance) >= _SLIGHT:
                amount = _metres(abs(length)) if is_metric else f"{5 * round(20 * share + 1e-9)}%"
                moves.append(f"{amount} {plus if length > 0 else minus}")
        for verb, angle, plus, minus in (
            ("turn", self.turn, "right", "left"),
            ("tilt", self.tilt, "up", "down"),
        ):
            if abs(angle) > _SLIGHT_TURN:
                degrees = 5 * round(abs(angle) / 5)
                turns.append(f"{verb} {degrees} degrees {plus if angle > 0 else minus}")
        move = f"move {', '.join(moves)}" if moves else "stay there"
        return f"{move}; {', '.join(turns) if turns else 'face the same way'}"


@torch.no_grad()
def directions_to(
    gaussians: Gaussians, views: Cameras, seen: Cameras, *, up: Point | None = None
) -> list[Direction]:
    """The way to each of `views` from the nearest of the cameras `seen`.

    A camera with something between it and the view is passed over, if one nearly as near has not.

    >>> for way in directions_to(gaussians, candidates[best.indices], seen.cameras):
    ...     print(seen.cameras.names[way.start], way.in_words(is_metric=True))
    """
    check_type("gaussians", gaussians, Gaussians)
    views, seen = Cameras.join([views]), Cameras.join([seen])
    if not len(seen):
        raise ValueError("seen must hold a camera to start from, got none")
    if not len(views):
        return []
    top, eyes, goals = (
        upright_frame(up_of(seen) if up is None else up)[2],
        seen.centers,
        views.centers,
    )
    model = stand_in(gaussians, eyes)
    usual = typical_depth(depth_of(model, seen[:: len(seen) // 12 + 1], (16, 12))) or 1.0
    gaps = torch.cdist(goals - eyes[0], eyes - eyes[0]) / usual
    gaps += _TURNING * torch.cdist(views.viewmats[:, 2, :3], seen.viewmats[:, 2, :3])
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
        Direction(start, *row, distance)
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
    return depth_of(model, rays, (5, 5))[:, 2, 2].cpu() < lengths


def _metres(length: float) -> str:
    """To about as many digits as anyone can pace out."""
    if length < 0.95:
        return f"{100 * length:.0f} cm" if length >= 0.01 else f"{math.ceil(1000 * length)} mm"
    return f"{length:.1f} m" if length < 10 else f"{length:.0f} m"

"""The pickers. Each knows the frames that it took, and chooses among given candidates."""

import math
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import torch
from torch import Tensor

import poptimal_cuda as po
from poptimal_cuda.scene.spacing import pose_features

from ..quality.cover import cover_scores
from ..quality.methods import FisherRF
from .fusion import Fusion
from .world import RANGE, Room


@dataclass
class Robot:
    """What has been gathered. The history and the map catch up when they are asked for."""

    room: Room
    fusion: Fusion = field(default_factory=Fusion)
    seen: po.Cameras = field(default_factory=lambda: po.Cameras.join([]))
    depths: list[Tensor] = field(default_factory=list)
    _history: po.Hessian | None = None
    _maps: dict[float, po.SpaceMap] = field(default_factory=dict)

    def look(self, camera: po.Cameras) -> None:
        self.fusion.add(frame := self.room.capture(camera))
        self.seen += camera
        self.depths.append(torch.from_numpy(frame.depth))
        vars(self).pop("model", None)

    @cached_property
    def model(self) -> po.Gaussians:
        return self.fusion.gaussians()

    @property
    def coverage(self) -> float:
        return float(np.isin(self.room.surface, self.fusion.patches, assume_unique=True).mean())

    def history(self) -> po.Hessian:
        if self._history is None:
            self._history = po.hessian(self.model, self.seen)
        elif (done := len(self._history.cameras)) < len(self.seen):
            rows = torch.arange(len(self.model))
            older = self._history.reindex(rows.where(rows < len(self._history), -1))
            self._history = older + po.hessian(self.model, self.seen[done:])
        return self._history

    def space(self, voxel_size: float = 0.2) -> po.SpaceMap:
        space = self._maps.setdefault(voxel_size, po.SpaceMap(voxel_size, max_range=RANGE))
        if (done := space.frames) < len(self.seen):
            space.add(self.seen[done:], depth=torch.stack(self.depths[done:]))
        return space


def by_criterion(robot: Robot, pool: po.Cameras, criterion: str) -> int:
    return int(po.score_views(robot.model, pool, robot.history(), criterion=criterion).argmax())


def default(robot: Robot, pool: po.Cameras) -> int:
    return int(po.select_views(robot.model, pool, robot.history()).indices)


def with_sensor_map(robot: Robot, pool: po.Cameras) -> int:
    return int(po.select_views(robot.model, pool, robot.history(), space=robot.space()).indices)


def farthest(robot: Robot, pool: po.Cameras, turning: float) -> int:
    """`turning` is the metres that a radian counts for."""
    mine, theirs = (pose_features(cameras, 1, turning) for cameras in (pool, robot.seen))
    return int(torch.cdist(mine, theirs).amin(1).argmax())


def emptiest(robot: Robot, pool: po.Cameras) -> int:
    return int(po.render(robot.model, pool).alpha.mean((1, 2)).argmin())


def cover(robot: Robot, pool: po.Cameras) -> int:
    return int(cover_scores(robot.model, robot.seen, pool).argmax())


def unknown_voxels(robot: Robot, pool: po.Cameras, reach: float) -> int:
    """The most unknown volume in view within `reach` metres."""
    space = robot.space()
    local = np.eye(4)
    local[:3, 3] = -space.origin
    rays = space.voxels.query(pool.transformed(local), size=(32, 24), max_range=reach)
    volumes = (rays.free_length + rays.unknown_length) ** 3 - rays.free_length**3
    return int(volumes.sum((1, 2)).argmax())


def fisherrf(robot: Robot, pool: po.Cameras) -> int:
    return FisherRF().pick(robot.model, robot.seen, pool, 1)[0]


def fisherrf_with_frontier(robot: Robot, pool: po.Cameras, size: float) -> int:
    """As its own mapper: random Gaussians of up to `size` metres lie on the frontier."""
    cells, random = robot.space().frontier().float(), torch.Generator().manual_seed(0)
    count = 8000
    means = cells[torch.randint(len(cells), (count,), generator=random)]
    probes = po.Gaussians(
        means + 0.2 * (torch.rand(count, 3, generator=random) - 0.5),
        math.log(size) + torch.rand(count, 3, generator=random).clamp(min=0.05).log(),
        torch.randn(count, 4, generator=random),
        torch.full((count,), 2.0),
        torch.randn(count, 1, 3, generator=random),
    )
    both = map(torch.cat, zip(robot.model.tensors(), probes.tensors(), strict=True))
    return FisherRF().pick(po.Gaussians(*both, robot.model.settings), robot.seen, pool, 1)[0]


def oracle(robot: Robot, pool: po.Cameras) -> int:
    """It knows what each candidate would add."""
    missing = np.setdiff1d(robot.room.surface, robot.fusion.patches, assume_unique=True)
    shown = (np.unique(robot.room.capture(one, colored=False).patches()) for one in pool)
    return int(np.argmax([np.isin(keys, missing, assume_unique=True).sum() for keys in shown]))


PICKERS = {
    "random": lambda robot, pool: 0,  # the candidates are drawn at random
    "farthest": farthest,
    "FisherRF": fisherrf,
    "frontier": fisherrf_with_frontier,
    "D": lambda robot, pool: by_criterion(robot, pool, "D"),
    "I": lambda robot, pool: by_criterion(robot, pool, "I"),
    "COVER": cover,
    "emptiest": emptiest,
    "voxels": unknown_voxels,
    "explore": default,
    "explore+depth": with_sensor_map,
    "oracle": oracle,
}


def pick(method: str, robot: Robot, pool: po.Cameras) -> int:
    """`method` is a picker's name, and after a colon its one setting, if it has one."""
    name, *settings = method.split(":")
    return PICKERS[name](robot, pool, *map(float, settings))

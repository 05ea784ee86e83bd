"""One run of a mapper in the simulator, and how good its model is."""

import time
import warnings
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import numpy as np

from poptimal_cuda.moving import ActiveMapper, PoseFilter, se3

from .methods import METHODS
from .objects import TOLERANCE, Quality
from .sensor import Sensor
from .simulator import Episode, Simulator

EVERY = 25  # steps between measurements of coverage


class Trial:
    def __init__(self, episode: Episode, method: str, sensor: Sensor, **options: Any) -> None:
        """`options` are for the mapper."""
        self.world = Simulator(episode, sensor)
        make = METHODS[method]
        self.mapper: ActiveMapper = make(
            self.world.floor, self.world.K, seed=episode.seed, **options
        )
        self.seconds: list[float] = []  # of CPU time, in the mapper alone
        self._offsets: dict[PoseFilter, list[np.ndarray]] = defaultdict(list)

    def steps(self, count: int, whole: bool = False) -> Iterator[tuple[np.ndarray, ...]]:
        for _ in range(count):
            frame, start = self.world.observe(whole), time.process_time()
            action = self.mapper.step(*frame)
            self.seconds.append(time.process_time() - start)
            if self.mapper.registered:
                offset = np.linalg.inv(self.world.object_pose) @ self.mapper.filter.pose
                self._offsets[self.mapper.filter].append(offset)
            yield frame
            self.world.act(action)

    @property
    def to_mesh(self) -> np.ndarray:
        """[4, 4]: from the model's frame to the mesh's, as the median of the mapper's poses has it.

        The model is never fitted to the mesh, so a wrong pose counts against it.
        """
        if not (offsets := self._offsets[self.mapper.filter]):
            return np.eye(4)
        some = np.array(offsets[:: len(offsets) // 100 + 1])
        medoid = some[np.abs(some[:, None] - some).sum((1, 2, 3)).argmin()]
        twists = [se3.log(offset @ np.linalg.inv(medoid)) for offset in some]
        return se3.exp(np.median(twists, axis=0)) @ medoid

    def points(self) -> np.ndarray:
        """The Gaussians' means, in the mesh's frame."""
        return se3.transform(self.to_mesh, self.mapper.gaussians.means.cpu().numpy())

    def coverage(self) -> float:
        points = self.points()
        return 100 * (self.world.shape.gaps(points) < TOLERANCE).mean() if len(points) else 0.0

    def quality(self) -> Quality:
        return self.world.shape.quality(self.points())


def measure(episode: Episode, method: str, sensor: Sensor, steps: int) -> dict[str, Any]:
    trial, curve, modes = Trial(episode, method, sensor), [], []
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "no frame has been registered")
        for step, _ in enumerate(trial.steps(steps), start=1):
            modes.append(trial.mapper.mode)
            if step % EVERY == 0 and step < steps:
                curve.append(trial.coverage())
    quality = trial.quality()
    found = quality._asdict() | {
        "f_score": quality.f_score,
        "gaussians": len(trial.mapper.gaussians),
        "auc": np.mean([*curve, quality.coverage]) / 100,
        "mapping": 100 * modes.count("mapping") / steps,
        "step_ms": 1e3 * np.mean(trial.seconds),
        "slowest_ms": 1e3 * max(trial.seconds),
        "curve": np.round([*curve, quality.coverage], 1),
    }
    return {name: np.round(value, 3).tolist() for name, value in found.items()}

"""One run of a mapper in the simulator, and how good its model is."""

import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.spatial import KDTree

from poptimal_cuda.moving import ActiveMapper

from .methods import METHODS
from .simulator import Episode, Simulator

EVERY = 20  # steps between measurements of coverage


class Trial:
    def __init__(self, episode: Episode, method: str, size: int, noise: float = 0.0) -> None:
        self.world, (kind, policy) = Simulator(episode, size, noise), METHODS[method]
        self.mapper: ActiveMapper = kind(
            self.world.floor, self.world.K, policy=policy, seed=episode.seed
        )
        self.seconds: list[float] = []  # of the mapper alone
        self.to_mesh: np.ndarray | None = (
            None  # from the model's frame, which its first frame fixes
        )

    def steps(self, count: int, whole: bool = False) -> Iterator[tuple[np.ndarray, ...]]:
        for _ in range(count):
            frame, start = self.world.observe(whole), time.perf_counter()
            action = self.mapper.step(*frame)
            self.seconds.append(time.perf_counter() - start)
            if self.to_mesh is None and self.mapper.filter:
                self.to_mesh = np.linalg.inv(self.world.object_pose) @ self.mapper.filter.pose
            yield frame
            self.world.act(action)

    def gaps(self) -> np.ndarray:
        """From each sample of the true surface to the nearest Gaussian, and at most 1 m."""
        surface = self.world.shape.surface
        if self.to_mesh is None:
            return np.ones(len(surface))
        means = self.mapper.gaussians.means.numpy() @ self.to_mesh[:3, :3].T + self.to_mesh[:3, 3]
        return np.minimum(
            KDTree(means, balanced_tree=False, compact_nodes=False).query(surface)[0], 1
        )


def measure(
    episode: Episode, method: str, size: int, steps: int, noise: float = 0
) -> dict[str, Any]:
    trial, curve, modes = Trial(episode, method, size, noise), [], []
    for step, _ in enumerate(trial.steps(steps), start=1):
        modes.append(trial.mapper.mode)
        if step % EVERY == 0 or step == steps:
            curve.append(100 * ((gaps := trial.gaps()) < 0.01).mean())
    found = {
        "coverage": curve[-1],
        "completeness": 100 * gaps.mean(),
        "auc": np.mean(curve) / 100,
        "mapping": 100 * modes.count("mapping") / steps,
        "curve": np.round(curve, 1),
    }
    return {name: np.round(value, 3).tolist() for name, value in found.items()}

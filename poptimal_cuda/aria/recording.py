"""A folder of MPS output, and the frames and the map that follow from it."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from ..space.lenses import Views
from ..space.raymap import RayMap
from ..util.checks import as_integer
from . import mps
from .lifting import lift_features

_POINTS = ("semidense_points", "global_points")


@dataclass(eq=False, repr=False)
class Recording:
    """`load_recording` makes one.

    Attributes:
        points: Those within MPS's limits on uncertainty.
        frames: The RGB camera at F times, spread evenly over the trajectory.
        observed: [F, N]: whether each frame saw each point.
        gate: How that is known: "observations", or "zbuffer" where the folder has none.
        files: Those that were read.
    """

    points: mps.Points
    trajectory: mps.Trajectory
    frames: Views
    observed: Tensor
    gate: str
    files: list[Path]

    def ray_map(self, voxel_size: float, *, device: torch.device | str = "cpu") -> RayMap:
        """Each frame carves free space up to the points that it saw."""
        ray_map, points = RayMap(voxel_size, device=device), self.points
        for origin, seen in zip(self.frames.centers, self.observed, strict=True):
            ray_map.integrate_points(points.positions[seen], origin, noise=points.dist_std[seen])
        return ray_map


def load_recording(folder: str | os.PathLike[str], *, frames: int = 40) -> Recording:
    """Reads the points, the closed-loop trajectory, the calibration and any observations.

    The files may be in `folder`, or in its slam/ or mps/slam/.
    """
    root, count = Path(folder), as_integer("frames", frames, 1, 10_000)
    if not root.is_dir():
        raise ValueError(f"{root} is not a folder")

    def found(*stems: str, suffixes: tuple[str, ...] = (".csv.gz", ".csv")) -> list[Path]:
        names = [stem + suffix for stem in stems for suffix in suffixes]
        places = (root / part / name for part in ("", "slam", "mps/slam") for name in names)
        return [place for place in places if place.is_file()][:1]

    needed = {
        "semidense_points.csv.gz": found(*_POINTS),
        "closed_loop_trajectory.csv": found("closed_loop_trajectory"),
        "online_calibration.jsonl": found("online_calibration", suffixes=(".jsonl",)),
    }
    if missing := [name for name, paths in needed.items() if not paths]:
        raise ValueError(f"{root} is not a folder of MPS output: it has no {' or '.join(missing)}")
    files = [paths[0] for paths in needed.values()]
    points, trajectory = mps.load_points(files[0]), mps.load_trajectory(files[1])
    if not (poses := len(trajectory.timestamps)):
        raise ValueError(f"{files[1]} has no poses")
    chosen = torch.from_numpy(np.linspace(0, poses - 1, min(count, poses)).round()).long()
    views = Views.from_efm3d(
        mps.load_calibration(files[2]).camera, trajectory.T_world_device[chosen]
    )
    if lineage := found("semidense_observations"):
        # The tracking cameras made these, and they see more than the RGB camera does.
        observed = mps.load_observations(lineage[0], points.uids, trajectory.timestamps[chosen])
        return Recording(points, trajectory, views, observed, "observations", files + lineage)
    bank = lift_features(points.positions, points.positions.new_zeros(len(views), 1, 1, 1), views)
    return Recording(points, trajectory, views, bank.visible, bank.gate, files)

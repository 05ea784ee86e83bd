"""The loop that maps a building: a frame and a pose in, a path out."""

import math
import os
from dataclasses import asdict
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from ..mapping.fusion import SurfelMap
from ..mapping.rgbd import Array, RgbdFrame, as_images
from ..mapping.surfels import Surfels
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.poses import check_matrices
from ..scene.settings import RenderSettings, resolve_settings
from ..space.depth import render_depth
from ..space.space_map import SpaceMap
from ..util import storage
from ..util.checks import as_floats, as_number, as_tensor, check_type
from ..util.files import naming
from ..util.units import check_depth_scale
from .atlas import Atlas
from .motion import aim_of, poses_at
from .pilot import Course, Pilot
from .planner import Memory, Panorama, Planner
from .robots import Drone, GroundRobot, Robot
from .screening import BLIND, Screen

_KIND = storage.Kind("poptimal-explorer", 1, "Explorer")
_ROBOTS: dict[str, type[Robot]] = {"GroundRobot": GroundRobot, "Drone": Drone}
_RENDERING = RenderSettings(near=0.1, antialiased=True)
_STUCK = (
    "no way from here is known to be wide enough. Check that z is up, that camera_height is right, "
    "and that start_radius covers the floor that the camera cannot see from the start"
)


class Plan(NamedTuple):
    """What the robot should do next.

    Attributes:
        path: [K, 4, 4]: the camera poses to go through, after the present one. With none, it stops.
        status: "exploring"; "lost" or "blind" while frames cannot be used; "done" or "stuck".
        reason: For any status but the first, in words.
    """

    path: Array
    status: str
    reason: str = ""

    @property
    def done(self) -> bool:
        """Whether it has ended, well or not."""
        return self.status in ("done", "stuck")


class Explorer:
    """Maps a building as Gaussians, and steers a robot to what it has not seen.

    Lengths are in metres, and z is up.

    Args:
        K: [3, 3]: the camera's lens, in pixels.
        robot: A `GroundRobot` or a `Drone`.
        max_range: The farthest depth that is trusted.
        spacing: Between Gaussians.
        voxel_size: Of the map of space, on which paths are planned.
        bounds: Two corners that the camera must stay between.
        worth: The square metres of surface that a metre of travel must promise. It is done when no
            trip does.

    >>> explorer = Explorer(K, GroundRobot(camera_height=0.4))
    >>> while not (plan := explorer.step(*robot.rgb_depth_and_pose())).done:
    ...     robot.follow(plan.path)
    """

    def __init__(
        self,
        K: Any,
        robot: Robot,
        *,
        max_range: float = 5.0,
        spacing: float = 0.05,
        voxel_size: float = 0.1,
        bounds: Any = None,
        worth: float = 0.25,
    ) -> None:
        self.K, self.robot = _as_matrix("K", K, 3), robot
        if not isinstance(robot, GroundRobot | Drone):
            raise TypeError(f"robot must be a GroundRobot or a Drone, got {type(robot).__name__}")
        voxel_size = as_number("voxel_size", voxel_size, 0.04, 0.2)
        surface = SurfelMap(as_number("spacing", spacing, 0.005, voxel_size))
        space = SpaceMap(voxel_size, max_range=as_number("max_range", max_range, 1, 20))
        self.bounds = None if bounds is None else _as_array("bounds", bounds, 2, 3)
        if self.bounds is not None and not (self.bounds[0] < self.bounds[1]).all():
            raise ValueError(f"bounds must have the low corner first, got {self.bounds.tolist()}")
        self.worth = as_number("worth", worth, 1e-3, 1e3)
        self._atlas, self._screen = Atlas(surface, space), Screen()
        self._pilot: Pilot | None = None  # until a frame has shown something
        self._given: Gaussians | None = None

    @property
    def gaussians(self) -> Gaussians:
        """A copy of the map, on the CPU; or the caller's own, if `step` was given some."""
        if self._given is not None:
            return self._given
        return self._atlas.surface.gaussians().replace(settings=_RENDERING)

    @property
    def space(self) -> SpaceMap:
        """A copy of the map of space, which `select_views` takes."""
        return self._atlas.space.copy()

    def step(
        self, rgb: Any, depth: Any, camera_pose: Any, *, gaussians: Gaussians | None = None
    ) -> Plan:
        """Takes one frame, and gives the plan from its pose. Bad arguments change nothing.

        Args:
            rgb: [H, W, 3], in bytes or from 0 to 1.
            depth: [H, W]: camera z. Infinity says that nothing is in range, and 0 or NaN is no
                reading. It may be None if `gaussians` are given.
            camera_pose: [4, 4], from the camera (x right, y down, z forward) to the world.
            gaussians: The caller's own map. Its depth stands in where there is no reading.
        """
        pose = _as_matrix("camera_pose", camera_pose, 4)
        frame, atlas, screen = self._frame(rgb, depth, pose, gaussians), self._atlas, self._screen
        is_blank, place, previous = not frame.farthest, pose[:3, 3], screen.place
        if self._pilot is None and not is_blank:
            self._check_start(pose)
            height, width = frame.depth.shape
            self._start((width, height), math.degrees(aim_of(pose)[1]))
        self._given = self._given if gaussians is None else gaussians
        if doubt := screen.judge(frame, pose, atlas.surface):
            return Plan(np.empty((0, 4, 4)), "lost", doubt)
        if self._pilot is None or screen.is_blind:
            return self._blind(pose)
        if screen.has_jumped:
            self._pilot.course = Course()
            atlas.starts.append([*place.tolist(), self.robot.start_radius])
        if not is_blank:
            atlas.add(frame, pose)
        last = place if screen.has_jumped else np.array(previous)
        atlas.note_move(last, place)
        self._pilot.advance(pose, last, is_blank)
        if len(path := self._pilot.path(pose)):
            return Plan(path, "exploring")
        if is_blank:
            return self._blind(pose)
        if self._pilot.planner.can_move(place):
            return Plan(path, "done", "nothing that can be reached is worth the trip")
        return Plan(path, "stuck", _STUCK)

    def report_obstacle(self, point: Any) -> None:
        """Keeps all later plans clear of a point [3] that the camera missed, such as on glass.

        Only its x and y matter to a ground robot.
        """
        place = _as_array("point", point, 3)
        if not np.isfinite(place).all():
            raise ValueError(f"point must be finite, got {place.tolist()}")
        self._atlas.bumps.append(place.tolist())

    def make_planner(self, panorama: Panorama) -> Planner:
        """A subclass can give one with another rule for the next goal."""
        return Planner(self._atlas, self.robot, panorama, self.bounds, self.worth)

    def _start(self, size: tuple[int, int], pitch: float) -> Pilot:
        pitches = self.robot.pitches(pitch)
        planner = self.make_planner(Panorama(self.K, size, pitches))
        self._pilot = Pilot(planner, pitches[0])
        return self._pilot

    def _blind(self, pose: Array) -> Plan:
        """Turning on the spot is safe, and helps if a wall is too near for the sensor."""
        aim = aim_of(pose) + np.array([math.radians(self.robot.turn), 0])
        return Plan(poses_at(pose[:3, 3], aim)[None], "blind", BLIND)

    def _frame(self, rgb: Any, depth: Any, pose: Array, gaussians: Gaussians | None) -> RgbdFrame:
        if depth is None:
            if gaussians is None:
                raise ValueError("depth or gaussians must be given, got neither")
            depth = np.zeros(as_tensor("rgb", rgb).shape[:2], np.float32)
        (rgb, depth), atlas = as_images(rgb, depth), self._atlas
        height, width = depth.shape
        if self._pilot is not None and (first := self._pilot.planner.panorama.size) != (
            width,
            height,
        ):
            raise ValueError(f"frames must stay {first[0]} x {first[1]}, got {width} x {height}")
        if not (np.abs(self.K[:2, 2] / (width, height) - 0.5) < 0.2).all():
            raise ValueError(
                f"K must be for frames of {width} x {height}, got one with its center at "
                f"{self.K[:2, 2].tolist()}"
            )
        sample = torch.from_numpy(depth[::4, ::4].clip(min=1) * (depth[::4, ::4] > 0))
        check_depth_scale("depth", sample, min(atlas.max_range, 3.0), "a room's size")
        if gaussians is not None:
            check_type("gaussians", gaussians, Gaussians)
            if not (depth > 0).all():
                viewmat, K = (torch.from_numpy(m[None]) for m in (np.linalg.inv(pose), self.K))
                camera = Cameras(viewmat, K, width, height)
                settings = resolve_settings(None, gaussians.settings)
                own = render_depth(gaussians, camera, (width, height), settings)[0].cpu().numpy()
                # A hole in the model is something to look at, not empty space.
                depth = np.where(depth > 0, depth, np.nan_to_num(own, posinf=0))
        return RgbdFrame(
            rgb, depth, self.K, spacing=atlas.surface.spacing, max_range=atlas.max_range
        )

    def _check_start(self, pose: Array) -> None:
        if pose[2, 1] > -0.3 or abs(pose[2, 0]) > 0.3:
            raise ValueError(
                "camera_pose must be upright in a world with z up, and go from the camera (x "
                "right, y down, z forward) to the world, got a y axis of "
                f"{pose[:3, 1].round(2).tolist()}"
            )
        axes = 3 if isinstance(self.robot, Drone) else 2
        if self.bounds is not None and (pose[:3, 3].clip(*self.bounds) != pose[:3, 3])[:axes].any():
            raise ValueError(
                f"the first camera_pose must be within bounds, got one at {pose[:3, 3].tolist()}"
            )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a safetensors file. An older one is replaced only once the new one is whole."""
        atlas, pilot = self._atlas, self._pilot
        space, tensors = atlas.space.pack()
        about = {
            "K": self.K.tolist(),
            "robot": [type(self.robot).__name__, asdict(self.robot)],
            "spacing": atlas.surface.spacing,
            "bounds": None if self.bounds is None else self.bounds.tolist(),
            "worth": self.worth,
            "space": space,
            "starts": atlas.starts,
            "bumps": atlas.bumps,
            "trail": sorted(atlas.trail),
            "screen": asdict(self._screen),
            "pilot": pilot
            and {
                "size": pilot.planner.panorama.size,
                "pitch": pilot.pitch,
                "course": asdict(pilot.course),
                "memory": pilot.planner.memory.pack(),
            },
        }
        tensors["surfels"] = torch.from_numpy(atlas.surface.surfels.table)
        storage.write(path, about, tensors, _KIND)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Explorer":
        """It goes on where it was saved. Later poses must be in the same world frame."""
        with naming(Path(path)):
            about, tensors = storage.read(Path(path), _KIND)
            kind, fields = about["robot"]
            options = {name: about[name] for name in ("bounds", "worth")}
            explorer = cls(about["K"], _ROBOTS[kind](**fields), **options)
            explorer._restore(about, tensors)
            return explorer

    def _restore(self, about: dict[str, Any], tensors: dict[str, torch.Tensor]) -> None:
        surface = SurfelMap.of(Surfels(tensors.pop("surfels").numpy()), about["spacing"])
        self._atlas = Atlas(surface, SpaceMap.unpack(about["space"], tensors))
        self._atlas.starts, self._atlas.bumps = about["starts"], about["bumps"]
        self._atlas.trail = set(map(tuple, about["trail"]))
        self._screen = Screen(**about["screen"])
        if saved := about["pilot"]:
            pilot = self._start(tuple(saved["size"]), saved["pitch"])
            pilot.course = Course(**saved["course"])
            pilot.planner.memory = Memory.unpack(saved["memory"])


def _as_array(name: str, value: Any, *shape: int) -> Array:
    return as_floats(name, value, *shape).detach().cpu().double().numpy().copy()


def _as_matrix(name: str, value: Any, side: int) -> Array:
    check_matrices(name, (matrix := _as_array(name, value, side, side))[None])
    return matrix

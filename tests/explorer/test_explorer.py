"""The closed loop, in two small rooms whose geometry is known exactly."""

import copy
import functools

import numpy as np
import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.explorer import Drone, Explorer, GroundRobot, Simulation
from poptimal_cuda.explorer.motion import poses_at

ROBOT = GroundRobot(camera_height=0.4)
SHELL, CRATE = (0, 0, 0, 6, 3, 2), (4.2, 0, 0, 4.8, 0.7, 0.25)
WALL = [(2.97, 0, 0, 3.03, 1.9, 2), (2.97, 2.8, 0, 3.03, 3, 2)]  # with a door of 0.9 m
DOOR = (2.97, 1.9, 0, 3.03, 2.8, 2)


def world(*more, noise=0.0):
    return Simulation([SHELL, *WALL, CRATE, *more], width=48, noise=noise)


class Run:
    def __init__(self, robot=ROBOT, place=(1.2, 1, 0.4), noise=0.0, **options):
        self.world, self.robot = world(noise=noise), robot
        self.explorer = Explorer(self.world.K, robot, spacing=0.1, **options)
        self.poses = [poses_at(np.array(place), np.array([2.0, 0]))]

    def step(self):
        self.plan = self.explorer.step(*self.world.capture(self.poses[-1]), self.poses[-1])
        self.poses.extend(self.plan.path[:1])
        return self.plan

    def until(self, is_over=lambda plan: plan.done):
        assert any(is_over(self.step()) for _ in range(250))
        return self

    @property
    def places(self):
        return np.array(self.poses)[:, :3, 3]

    @property
    def clearance(self):
        along = np.linspace(self.places[:-1], self.places[1:], 10)
        return self.world.clearance(along, self.robot).min()


@functools.cache
def _under_way():
    return Run(worth=1).until(lambda plan: np.ptp(plan.path[:, :3, 3], axis=0).max() > 0.5)


@pytest.fixture
def run():
    """It has looked round, and set off."""
    return copy.deepcopy(_under_way())


def gaps(means, blocks):
    """From each to the nearest face."""
    outside = np.maximum(blocks[:, :3] - means[:, None], means[:, None] - blocks[:, 3:])
    return np.abs(np.linalg.norm(outside.clip(0), axis=-1) + outside.max(-1).clip(max=0)).min(1)


@pytest.mark.parametrize(("robot", "z"), [(ROBOT, 0.4), (Drone(), 1.0)], ids=["ground", "drone"])
def test_it_maps_both_rooms_through_noise_and_touches_nothing(robot, z):
    run = Run(robot, (1.2, 1, z), noise=0.01, worth=1).until()
    assert run.plan.status == "done"
    assert run.clearance > robot.radius
    steps = np.linalg.norm(np.diff(run.places, axis=0), axis=1)
    assert steps.max() <= robot.stride + 1e-6
    assert steps.sum() < 15
    assert np.ptp(run.places[:, 2]) < 1e-9 or isinstance(robot, Drone)
    gaussians = run.explorer.gaussians
    assert np.quantile(gaps(gaussians.means.numpy(), run.world.blocks), 0.9) < 0.05
    for x in (1.5, 4.5):
        views = po.Cameras.orbit(4, 0.3, elevation=0, center=(x, 1.5, z), width=16, height=12)
        assert po.render(gaussians, views).alpha.mean() > 0.95
    assert run.explorer.space.occupancy(torch.tensor([[5.0, 2, z], [9, 2, z]])).tolist() == [0, -1]


def test_places_that_a_plan_does_not_judge_again_are_not_forgotten(run, monkeypatch):
    monkeypatch.setattr("poptimal_cuda.explorer.planner._BATCH", 1)
    assert run.until().places[:, 0].max() > 3.5
    planner = run.explorer._pilot.planner
    planner.memory.gains = {}
    assert planner.goal(run.places[-1]) is None


def test_a_drone_is_stopped_by_an_obstacle_on_its_way():
    run = Run(Drone(), (1.2, 1, 1.0), worth=1)
    run.until(lambda plan: np.linalg.norm(plan.path[0, :3, 3] - run.places[-2]) > 0.1)
    run.explorer.report_obstacle(glass := run.plan.path[-1, :3, 3] + [0.1, 0, 0])
    run.poses.pop()
    assert np.linalg.norm(run.step().path[1:, :3, 3] - glass, axis=1).min(initial=1) > 0.2


def test_it_stays_within_bounds():
    run = Run(bounds=[[0, 0, 0], [2.2, 3, 2]], worth=1).until()
    assert run.plan.status == "done"
    assert 1.5 < run.places[:, 0].max() <= 2.2


def test_it_does_not_drive_over_a_drop():
    run = Run(worth=1)
    run.world = Simulation([(0, 0, -0.4, 6, 3, 2), (0, 0, -0.4, 3, 3, 0)], width=48)
    assert 2 < run.until().places[:, 0].max() < 3


def test_a_door_that_shuts_on_its_way_gives_a_new_plan(run):
    run.until(lambda plan: plan.path[-1, 0, 3] > 3.2)
    run.poses.append(poses_at(np.array([2.0, 2.35, 0.4]), np.zeros(2)))
    run.world, run.poses = world(DOOR), run.poses[-1:]
    assert run.step().status != "lost"
    assert (run.plan.path[:, 0, 3] < 2.8).all()
    assert run.until().places[:, 0].max() < 2.8


def test_it_finds_the_way_back_through_a_gap_that_has_come_to_look_narrow(run):
    run.until(lambda plan: run.places[-1, 0] > 3.5)
    y = run.places[np.abs(run.places[:, 0] - 3).argmin(), 1]
    for side in (-0.3, 0.3):
        run.explorer.report_obstacle([3, np.floor(10 * y) / 10 + 0.05 + side, 0])
    lattice = run.explorer._pilot.planner.surroundings(run.places[-1], 9).lattice(0.1)
    assert lattice.search(run.places[-1], snap=0.3).cost_to(run.places[0]) < 6


def test_a_reported_obstacle_is_kept_clear_of(run):
    run.explorer.report_obstacle(glass := [3, 2.35, 0])
    assert np.linalg.norm(run.until().places[:, :2] - glass[:2], axis=1).min() > 0.2
    assert run.places[:, 0].max() < 3


@pytest.mark.parametrize("blank", [0, np.nan, np.inf, -1])
def test_frames_with_no_depth_change_nothing(run, blank):
    rgb, depth = run.world.capture(pose := run.poses[-1])
    means, free = run.explorer.gaussians.means, len(run.explorer.space.centers(0))
    plans = [run.explorer.step(rgb, np.full_like(depth, blank), pose) for _ in range(6)]
    assert [plan.status for plan in plans] == ["exploring"] * 5 + ["blind"]
    assert np.allclose(plans[-1].path[:, :3, 3], pose[:3, 3])
    assert torch.equal(run.explorer.gaussians.means, means)
    assert len(run.explorer.space.centers(0)) == free
    assert run.step().status == "exploring"


def test_a_blank_first_frame_is_waited_out():
    run = Run()
    plan = run.explorer.step(np.zeros((36, 48, 3)), np.zeros((36, 48)), run.poses[0])
    assert (plan.status, len(run.explorer.gaussians)) == ("blind", 0)
    assert run.step().status == "exploring"


@pytest.mark.parametrize("shift", [(0.7, 0.9, 0), (1.2, 1.2, 0), (40, 0, 0), (0, 0, 1e9)])
def test_a_pose_that_jumps_stops_the_robot_and_spares_the_map(run, shift):
    run.poses.append(pose := poses_at(np.array([1.2, 0.6, 0.4]), np.array([0.9, 0])))
    means, wrong = run.explorer.gaussians.means, pose.copy()
    wrong[:3, 3] += shift
    plan = run.explorer.step(*run.world.capture(pose), wrong)
    assert (plan.status, len(plan.path), plan.done) == ("lost", 0, False)
    assert torch.equal(run.explorer.gaussians.means, means)
    assert run.step().status == "exploring"


def test_a_robot_that_is_carried_elsewhere_goes_on_from_there(run):
    run.poses = [poses_at(np.array([5.0, 1.8, 0.4]), np.zeros(2))]
    assert [run.step().status for _ in range(2)] == ["lost", "exploring"]
    run.until(lambda plan: np.ptp(run.places, axis=0).max() > 0.5)
    assert run.clearance > ROBOT.radius


def test_a_wrong_camera_height_is_told_and_not_taken_for_done():
    run = Run(GroundRobot(camera_height=0.8), (1.2, 1, 0.4)).until()
    assert run.plan.status == "stuck"
    assert "camera_height" in run.plan.reason


def test_a_saved_one_goes_on_as_it_would_have(run, tmp_path):
    run.explorer.report_obstacle([1, 2.5, 0.4])
    run.explorer.save(tmp_path / "flat.explorer")
    twin = copy.copy(run)
    twin.explorer, twin.poses = Explorer.load(tmp_path / "flat.explorer"), list(run.poses)
    for _ in range(15):
        assert np.allclose(run.step().path, twin.step().path)
    assert len(twin.explorer.gaussians) == len(run.explorer.gaussians)
    Run().explorer.save(tmp_path / "new.explorer")
    assert len(Explorer.load(tmp_path / "new.explorer").gaussians) == 0
    run.explorer.space.save(tmp_path / "space")
    with pytest.raises(ValueError, match="not a saved Explorer"):
        Explorer.load(tmp_path / "space")


def test_the_callers_gaussians_stand_in_for_depth(run, device):
    model, fresh = run.explorer.gaussians.to(device), Run()
    rgb, _ = fresh.world.capture(pose := fresh.poses[0])
    assert fresh.explorer.step(rgb, None, pose, gaussians=model).status == "exploring"
    assert fresh.explorer.gaussians is model
    occupied = fresh.explorer.space.centers().numpy()
    assert len(occupied) > 300
    assert np.quantile(gaps(occupied, fresh.world.blocks), 0.9) < 0.15


def test_bad_arguments_are_named_and_change_nothing():
    run = Run(bounds=[[0, 0, 0], [6, 3, 2]])
    rgb, depth = run.world.capture(pose := run.poses[0])
    outside = poses_at(np.array([9.0, 0, 0]), np.zeros(2))
    for arguments, words in [
        ((rgb, depth * 1000, pose), "millimetres"),
        ((rgb, None, pose), "depth or gaussians"),
        ((rgb, depth, pose * [1, -1, -1, 1]), "upright"),
        ((rgb, depth, 2 * pose), "camera_pose"),
        ((rgb, depth, outside), "within bounds"),
        ((rgb[::2, ::2], depth[::2, ::2], pose), "K must be for frames of 24 x 18"),
    ]:
        with pytest.raises(ValueError, match=words):
            run.explorer.step(*arguments)
    assert len(run.explorer.gaussians) == 0
    run.step()
    with pytest.raises(ValueError, match="must stay 48 x 36"):
        run.explorer.step(rgb[1:], depth[1:], pose)
    with pytest.raises(TypeError, match="GroundRobot or a Drone"):
        Explorer(run.world.K, "drone")
    with pytest.raises(ValueError, match="camera_height"):
        GroundRobot(camera_height=40)

import itertools

import numpy as np
import pytest
import torch
from PIL import Image

import poptimal_cuda as po
from benchmarks.moving import demo, run, simulator
from benchmarks.moving.methods import COMPARED
from poptimal_cuda import moving
from poptimal_cuda.moving import se3


def test_from_noisy_frames_and_wrong_masks_the_model_lies_on_the_mesh(trial_of, tmp_path):
    trial, poses, modes = trial_of(spacing=0.008, noise=0.01, wrong_masks=0.1), [], set()
    for _ in trial.steps(70):
        modes.add(trial.mapper.mode)
        if trial.mapper.registered:
            poses.append((trial.mapper.filter.pose, trial.world.object_pose))
    assert {"tracking", "mapping"} <= modes
    found, true = np.moveaxis(poses, 1, 0)
    assert np.median(np.abs(found - true @ trial.to_mesh).max((1, 2))) < 0.015
    assert trial.coverage() > 75
    trial.mapper.save(tmp_path / "model.ply")
    places = se3.transform(trial.to_mesh, po.load_gaussians(tmp_path / "model.ply").means.numpy())
    outside = (np.abs(places - [0, 0, 0.3]) - [0.3, 0.2, 0.3]).max(1)
    assert np.quantile(np.abs(outside), 0.95) < 0.015
    assert len(places) < 1.5 * 1.44 / 0.008**2  # its sides and its top, in square metres


def test_the_model_renders_like_the_frames(trial_of):
    trial = trial_of(spacing=0.008, noise=0.002, steps=12)
    rgb, _, mask, camera = trial.world.observe()
    view = np.linalg.inv(camera) @ trial.world.object_pose @ trial.to_mesh
    cameras = po.Cameras(view[None], trial.world.K[None], 160, 160)
    picture = po.render(trial.mapper.gaussians, cameras).color[0].numpy()
    assert np.median(np.abs(picture - rgb / 255)[mask]) < 0.04


@pytest.mark.parametrize("method", ["ours", "Paparazzo"])
def test_it_plans_on_any_device(trial_of, device, method):
    trial = trial_of(method, steps=5, spacing=0.025, device=device)
    assert trial.mapper.mode == "mapping"
    assert trial.mapper.gaussians.device == device


def test_a_useless_frame_leaves_the_model_and_the_filter_coasts(trial_of):
    trial = trial_of(steps=8)
    mapper, (rgb, depth, mask, camera) = trial.mapper, trial.world.observe()
    before, random = mapper.gaussians, np.random.default_rng(0)
    for *frame, cause in (
        (rgb, depth, 0 * mask, "mask is empty"),
        (rgb, depth * np.nan, mask, "no depth"),
        (rgb, 0 * depth, mask, "no depth"),
        (rgb, depth, ~mask, "on the floor or on obstacles"),
        (255 - rgb, depth, mask, "does not fit"),
        (rgb, random.uniform(1, 1.1, depth.shape), np.ones_like(mask), "does not fit"),
    ):
        expected, doubt = mapper.filter.forecast(1)[1], mapper.filter.uncertainty
        assert isinstance(mapper.step(*frame, camera), moving.Action)
        assert not mapper.registered
        assert cause in mapper.problem
        assert np.allclose(mapper.filter.pose, expected)
        assert mapper.filter.uncertainty > doubt
        assert all(map(torch.equal, mapper.gaussians.tensors(), before.tensors()))


def test_an_infinite_depth_is_missing_and_carves_nothing(trial_of):
    trials = trial_of(steps=2), trial_of(steps=2)
    for trial, missing in zip(trials, (0, np.inf), strict=True):
        rgb, depth, mask, camera = trial.world.observe()
        depth[105:115] = missing
        assert mask[105:115].any()
        trial.mapper.step(rgb, depth, mask, camera)
        assert trial.mapper.registered
    assert torch.equal(*(trial.mapper.gaussians.means for trial in trials))


def test_it_says_when_nothing_has_registered_for_long(trial_of):
    trial = trial_of()
    rgb, depth, mask, camera = trial.world.observe()
    for _ in range(99):
        trial.mapper.step(rgb, depth, 0 * mask, camera)
    with pytest.warns(UserWarning, match="registered for 100 steps: the mask is empty"):
        trial.mapper.step(rgb, depth, 0 * mask, camera)
    trial.mapper.step(rgb, depth, 0 * mask, camera)  # once is enough


def test_a_bounce_ends_mapping_within_three_steps(trial_of):
    trial = trial_of(steps=6)
    assert trial.mapper.mode == "mapping"
    pose, modes = trial.world.object_pose, []
    trial.world._poses = (pose @ simulator.pose_of((0, 0), 0.17 * i) for i in range(1, 9))
    for _ in trial.steps(4):  # the first is the last before the bounce
        modes.append(trial.mapper.mode)
    assert "tracking" in modes[1:]


def test_it_finds_an_object_that_is_lost_and_has_turned(trial_of):
    trial = trial_of("tracking only", steps=8)
    world, modes = trial.world, []
    pose = world.object_pose @ simulator.pose_of((0, 0), 2.0)
    pose[:2, 3] = (6.5, 5.5) if world.place[0] < 4 else (1.2, 1.5)
    world.object_pose, world._poses = pose, itertools.repeat(pose)
    world.heading = np.arctan2(*(world.place - pose[:2, 3])[::-1])
    for _ in trial.steps(90):
        modes.append(trial.mapper.mode)
        if (
            "searching" in modes
            and np.linalg.norm(world.place - pose[:2, 3]) < 2
            and modes[-1] == "tracking"
        ):
            break
    assert ("searching" in modes, modes[-1]) == (True, "tracking")
    assert np.linalg.norm(world.place - pose[:2, 3]) < 2


def test_it_registers_again_after_a_jump(trial_of):
    trial = trial_of("tracking only", steps=10)
    trial.world.object_pose = trial.world.object_pose @ simulator.pose_of((0.25, -0.2), 0.6)
    trial.mapper.step(*trial.world.observe())
    assert trial.mapper.registered
    assert np.abs(trial.mapper.filter.pose - trial.world.object_pose @ trial.to_mesh).max() < 0.02


def test_with_no_reachable_view_it_goes_back_to_tracking(trial_of):
    trial = trial_of()
    trial.mapper.floor = moving.FloorMap(np.ones((80, 70)), 0.1)
    list(trial.steps(7))
    assert trial.mapper.filter.confident
    assert (trial.mapper.mode, type(trial.mapper.plan)) == ("tracking", moving.NoPlan)


def test_every_method_meets_the_same_motion_and_keeps_off_obstacles(trial_of):
    trials = [trial_of(method, "curved", seed=1, steps=7) for method in COMPARED]
    for trial in trials:
        assert np.array_equal(trial.world.object_pose, trials[0].world.object_pose)
        assert trial.world.floor.is_free(trial.world.place)


@pytest.mark.parametrize("motion", simulator.MOTIONS)
def test_the_object_keeps_its_speed_and_its_distance_from_obstacles(trial_of, motion):
    world = trial_of(motion=motion, seed=1).world
    poses = np.stack([next(world._poses) for _ in range(400)])
    assert np.linalg.norm(np.diff(poses[:, :2, 3], axis=0), axis=1).max() == pytest.approx(0.05)
    assert world.floor.clearance(poses[:, :2, 3]).min() > world.shape.radius


def test_frames_may_be_tensors_and_bad_ones_are_named(trial_of):
    one, other = trial_of(), trial_of()
    rgb, depth, mask, camera = one.world.observe()
    for frame, message in (
        ((rgb[1:], depth, mask, camera), "rgb must have shape"),
        ((rgb * 1.0, depth, mask, camera), "from 0 to 1"),
        ((rgb, (1000 * depth).astype(np.int32), mask, camera), "in metres"),
        ((rgb, 1000 * depth, mask, camera), "millimetres"),
        ((rgb, depth, mask[1:], camera), "mask must have shape"),
        ((rgb, depth, mask, camera * np.nan), "camera_pose"),
    ):
        with pytest.raises(ValueError, match=message):
            one.mapper.step(*frame)
    assert not len(one.mapper.gaussians)
    one.mapper.step(rgb, depth, mask, camera)
    other.mapper.step(*map(torch.tensor, (rgb / 255, depth, mask * np.uint8(255), camera)))
    torch.testing.assert_close(one.mapper.gaussians.sh, other.mapper.gaussians.sh)


def test_the_demo_writes_an_animation_and_a_model(trial_of, tmp_path):
    demo.main(["--steps", "4", "--output", str(tmp_path / "chase.gif")])
    with Image.open(tmp_path / "chase.gif") as animation:
        assert animation.n_frames == 2
    assert len(po.load_gaussians(tmp_path / "chase.ply")) > 1000


@pytest.mark.parametrize(
    ("study", "rows"), [("methods", 3), ("additions", 4), ("sensors", 4), ("drill", 1)]
)
def test_each_study_runs_and_prints_its_table(trial_of, tmp_path, monkeypatch, capsys, study, rows):
    monkeypatch.setattr(run, "STEPS", 1)
    options = f"{study} --motions curved --seeds 1 --size 96 --jobs 1".split()
    run.main([*options, "--results", str(tmp_path)])
    assert len(capsys.readouterr().out.splitlines()) == 2 + rows

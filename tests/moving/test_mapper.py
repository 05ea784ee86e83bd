import itertools

import numpy as np
import pytest
import torch
import trimesh
from PIL import Image

import poptimal_cuda as po
from benchmarks.moving import demo, run, simulator
from benchmarks.moving.episodes import Trial
from benchmarks.moving.methods import METHODS
from poptimal_cuda import moving


@pytest.fixture(scope="module")
def crate():
    """A box with blotches of color."""
    mesh = trimesh.creation.box(bounds=[[-0.3, -0.2, 0], [0.3, 0.2, 0.6]])
    blotches = np.random.default_rng(0).integers(30, 225, (12, 12, 3), np.uint8)
    uv = mesh.vertices @ [[0.9, 0.2], [0.8, -0.3], [0, 1.1]] + [0.5, 0.15]
    texture = Image.fromarray(blotches).resize((192, 192), Image.Resampling.BICUBIC)
    mesh.visual = trimesh.visual.TextureVisuals(uv, image=texture)
    return simulator.Shape(mesh)


@pytest.fixture
def trial_of(crate, monkeypatch):
    monkeypatch.setattr(simulator, "shapes", lambda: {"crate": crate})

    def make(method="ours", motion="bouncing", seed=0, steps=0, noise=0.0):
        trial = Trial(simulator.Episode("studio", "crate", motion, seed), method, 160, noise)
        list(trial.steps(steps))
        return trial

    return make


@pytest.mark.parametrize("noise", [0, 0.002])
def test_the_model_lies_on_the_mesh_and_renders_like_it(trial_of, tmp_path, noise):
    trial, errors, modes = trial_of(noise=noise), [], set()
    for frame in trial.steps(160):
        modes.add(trial.mapper.mode)
        if trial.mapper.registered and frame[2].sum() > 500:
            last, pose = frame, trial.world.object_pose @ trial.to_mesh
            errors.append(np.abs(trial.mapper.filter.pose - pose).max())
    assert {"tracking", "mapping"} <= modes
    assert np.median(errors) < 0.015
    assert (trial.gaps() < 0.01).mean() > 0.6  # a fifth of it is its bottom
    trial.mapper.save(tmp_path / "model.ply")
    model = po.load_gaussians(tmp_path / "model.ply")
    places = model.means.numpy() @ trial.to_mesh[:3, :3].T + trial.to_mesh[:3, 3]
    outside = (np.abs(places - [0, 0, 0.3]) - [0.3, 0.2, 0.3]).max(1)
    assert np.quantile(np.abs(outside), 0.95) < 0.015
    rgb, _, mask, camera = last
    view = po.Cameras((np.linalg.inv(camera) @ pose)[None], trial.world.K[None], 160, 160)
    assert np.median(np.abs(po.render(model, view).color[0].numpy() - rgb / 255)[mask]) < 0.04


def test_a_useless_frame_leaves_the_model_and_the_filter_coasts(trial_of):
    trial = trial_of(steps=8)
    mapper, (rgb, depth, mask, camera) = trial.mapper, trial.world.observe()
    before, random = mapper.gaussians, np.random.default_rng(0)
    for frame in (
        (rgb, depth, 0 * mask),
        (rgb, depth * np.nan, mask),
        (rgb, 0 * depth, mask),
        (255 - rgb, depth, mask),
        (rgb, random.uniform(1, 1.1, depth.shape), np.ones_like(mask)),
    ):
        expected, doubt = mapper.filter.forecast(1)[1], mapper.filter.uncertainty
        assert isinstance(mapper.step(*frame, camera), moving.Action)
        assert not mapper.registered
        assert np.allclose(mapper.filter.pose, expected)
        assert mapper.filter.uncertainty > doubt
        assert all(map(torch.equal, mapper.gaussians.tensors(), before.tensors()))


def test_a_bounce_ends_mapping_within_three_steps(trial_of):
    trial = trial_of(steps=6)
    assert trial.mapper.mode == "mapping"
    pose, modes = trial.world.object_pose, []
    trial.world._poses = (pose @ simulator.pose_of((0, 0), 0.17 * i) for i in range(1, 9))
    for _ in trial.steps(4):  # the first is the last before the bounce
        modes.append(trial.mapper.mode)
    assert "tracking" in modes[1:]


def test_it_finds_an_object_that_is_lost_and_has_turned(trial_of):
    trial = trial_of("tracking only", steps=30)
    world, modes = trial.world, []
    pose = world.object_pose @ simulator.pose_of((0, 0), 2.0)
    pose[:2, 3] = (6.5, 5.5) if world.place[0] < 4 else (1.2, 1.5)
    world.object_pose, world._poses = pose, itertools.repeat(pose)
    world.heading = np.arctan2(*(world.place - pose[:2, 3])[::-1])
    for _ in trial.steps(110):
        modes.append(trial.mapper.mode)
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


@pytest.mark.parametrize("motion", simulator.MOTIONS)
def test_every_method_meets_the_same_motion_and_keeps_off_obstacles(trial_of, motion):
    trials = [trial_of(method, motion, seed=1, steps=25) for method in METHODS]
    for trial in trials:
        assert np.array_equal(trial.world.object_pose, trials[0].world.object_pose)
        assert trial.world.floor.is_free(trial.world.place)
    poses = np.stack([next(trials[0].world._poses) for _ in range(400)])
    assert np.linalg.norm(np.diff(poses[:, :2, 3], axis=0), axis=1).max() == pytest.approx(0.05)
    assert trials[0].world.floor.clearance(poses[:, :2, 3]).min() > trials[0].world.shape.radius


def test_frames_may_be_tensors_and_bad_ones_are_named(trial_of):
    one, other = trial_of(), trial_of()
    rgb, depth, mask, camera = one.world.observe()
    for frame, message in (
        ((rgb[1:], depth, mask, camera), "rgb and mask"),
        ((rgb * 1.0, depth, mask, camera), "from 0 to 1"),
        ((rgb, (1000 * depth).astype(np.int32), mask, camera), "in metres"),
        ((rgb, depth, mask, camera * np.nan), "camera_pose"),
    ):
        with pytest.raises(ValueError, match=message):
            one.mapper.step(*frame)
    assert not len(one.mapper.gaussians)
    one.mapper.step(rgb, depth, mask, camera)
    other.mapper.step(*map(torch.tensor, (rgb / 255, depth, mask * np.uint8(255), camera)))
    torch.testing.assert_close(one.mapper.gaussians.sh, other.mapper.gaussians.sh)


def test_the_demo_and_the_benchmark_run(data, tmp_path, monkeypatch, capsys):
    demo.main(["--steps", "7", "--output", str(tmp_path / "chase.gif")])
    with Image.open(tmp_path / "chase.gif") as animation:
        assert animation.n_frames == 3
    assert len(po.load_gaussians(tmp_path / "chase.ply")) > 1000
    monkeypatch.setattr(run, "STEPS", 10)
    run.main(["--motions", "curved", "--seeds", "2", "--jobs", "1", "--results", str(tmp_path)])
    assert capsys.readouterr().out.count("| curved |") == len(METHODS)

"""ARIA-NBV's and Project Aria's data, as it comes."""

import gzip
import json
import os
import runpy
import shutil
import subprocess
import sys
from functools import cache
from importlib import import_module
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import numpy as np
import pytest
import torch
from PIL import Image

import poptimal_cuda as po
from poptimal_cuda import aria
from poptimal_cuda.cli import main

from ..compare import assert_close
from .cases import cameras, cloud
from .oracle import NOT_INSTALLED

TABLE = "-2.7,-4.2,-1.4,-1.2,-2.7,-0.7"
IDENTITY = [1.0, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0]
DISTORTION = [0.39, -0.43, -0.09, 1.35, -1.7, 0.62, 4e-4, -3e-4, -6e-4, 2e-4, 9e-4, -1e-4]


def fisheye():
    lens = [1408, 1408, 610.5, 610.5, 712.3, 705.9, 1, 0, 707.5, 707.5]
    return torch.tensor([*lens, *IDENTITY, *DISTORTION], dtype=torch.float64)


def pose_of(matrix):
    return torch.cat([matrix[..., :3, :3].flatten(-2), matrix[..., :3, 3]], -1)


@pytest.fixture(scope="module")
def oracle():
    """Asks projectaria_tools in another interpreter, as it has no build for the newest Pythons."""
    python = os.environ.get("POPTIMAL_ARIA_PYTHON") or sys.executable

    @cache
    def ask(question):
        command = [python, "-I", Path(__file__).with_name("oracle.py")]
        done = subprocess.run(command, input=question, capture_output=True, text=True)
        if done.returncode == NOT_INSTALLED:
            pytest.skip(f"{python} cannot import projectaria_tools: set POPTIMAL_ARIA_PYTHON")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout.splitlines()[-1])

    return lambda points, **lens: ask(json.dumps({"points": points.tolist(), **lens}))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_fisheye624_is_projectaria_tools(device, dtype, oracle):
    points = torch.cat([cloud(0, 2000, 4), torch.tensor([[0, 0, 1], [1e-6, 0, 1]])])
    pixels = oracle(points, parameters=[610.5, 712.3, 705.9, *DISTORTION])
    found = aria.Views.from_efm3d(fisheye(), torch.eye(4)).project(points.to(device, dtype))
    inside = found.inside[0].cpu()
    expected = np.array(pixels)[inside.numpy()]
    assert inside[-2:].all()
    assert inside.sum() > 300
    assert_close(found.pixels[0].cpu()[inside] - 0.5, expected, atol=1e-3)
    assert np.linalg.norm(expected - (712.3, 705.9), axis=1).max() <= 707.5
    assert not inside[points[:, 2] < 0].any()


def test_a_fisheyes_rays_project_back_to_their_pixels(device):
    views = aria.Views.from_efm3d(fisheye(), cameras(0, 1).viewmats)
    ways = views.directions(16, 16, device).view(-1, 3)
    grid = (torch.cartesian_prod(*[torch.arange(16.0)] * 2).flip(1) + 0.5) * 88
    within = ways.isfinite().all(1)
    assert 180 < within.sum() < 220  # the circle's share
    found = views.project(views.centers.to(device) + ways[within])
    assert_close(found.pixels[0], grid[within.cpu()], atol=1e-3)


def test_efm3d_and_pytorch3d_pinholes_are_ours():
    ours, points = cameras(0, 3), cloud(1, 100)
    expected, (fx, _, cx), (_, fy, cy) = (
        aria.Views.from_matrices(ours.viewmats, ours.Ks, 40, 30).project(points),
        *ours.Ks[0, :2].tolist(),
    )
    mount = cameras(5, 1).viewmats[0]
    lens = torch.cat(
        [torch.tensor([40, 30, fx, fy, cx - 0.5, cy - 0.5, 1, 0, 99, 99]), pose_of(mount)]
    )
    rigs = pose_of(ours.viewmats.inverse() @ mount)
    flipped = torch.tensor([-1.0, -1, 1])[:, None] * ours.viewmats[:, :3]

    def pytorch3d(focal, center, in_ndc):
        return aria.Views.from_pytorch3d(
            SimpleNamespace(
                R=flipped[..., :3].mT,
                T=flipped[..., 3],
                focal_length=torch.tensor([focal]),
                principal_point=torch.tensor([center]),
                image_size=torch.tensor([[30, 40]]),
                in_ndc=lambda: in_ndc,
            )
        )

    for views in (
        aria.Views.from_efm3d(SimpleNamespace(tensor=lambda: lens), rigs),
        pytorch3d([fx, fy], [cx, cy], False),
        pytorch3d(fx / 15, [0.0, 0], True),
    ):
        found = views.project(points)
        assert found.inside.equal(expected.inside)
        assert_close(found.pixels[found.inside], expected.pixels[found.inside], atol=1e-3)


def test_mps_files_as_they_are_saved(data, tmp_path):
    folder = data / "aria"
    every = aria.mps.load_points(
        folder / "global_points.csv.gz", max_dist_std=9e9, max_inv_dist_std=9e9
    )
    assert len(every.uids) == 99_472
    source = folder / "closed_loop_trajectory.csv"
    clean, text = aria.mps.load_trajectory(source), source.read_text()
    assert_close(clean.T_world_device[0, 9:], [0.000292, -0.006405, 0.000467])
    (tmp_path / "t.csv").write_bytes(text.replace("\n", "\r\n").encode("utf-8-sig") + b"\r\n")
    assert aria.mps.load_trajectory(tmp_path / "t.csv").T_world_device.equal(clean.T_world_device)
    heading, first, second = text.splitlines()[:3]
    time = str(int(clean.timestamps[0]))
    saved = "\n".join(["sep=,", "Walk 3,,", heading, first.replace(time, f"{time}.0", 1), ""])
    (tmp_path / "t.csv").write_text(saved + "#REF!" + second[second.index(",") :])
    assert aria.mps.load_trajectory(tmp_path / "t.csv").timestamps.equal(clean.timestamps[:2])
    (tmp_path / "t.csv").write_text(saved.replace("0.000292", "nan"))
    with pytest.raises(ValueError, match=f"row 1, at {time} us, is not finite"):
        aria.mps.load_trajectory(tmp_path / "t.csv")
    for name, content in (
        ("cut.csv", text.encode()[:-40]),
        ("cut.gz", gzip.compress(text.encode())[:999]),
    ):
        (tmp_path / name).write_bytes(content)
        with pytest.raises(ValueError, match=f"{name}.*cut off"):
            aria.mps.load_trajectory(tmp_path / name)
    with pytest.raises(ValueError, match="no column uid"):
        aria.mps.load_points(source)
    uids, times = torch.tensor([37, -5, 1]), torch.tensor([1_000_020, 9_000_000])
    observed = aria.mps.load_observations(folder / "columns_only_observations.csv", uids, times)
    assert observed.tolist() == [[True, False, True], [False] * 3]


def test_the_calibration_is_projectaria_tools(data, oracle):
    path, points = data / "aria/online_calibration.jsonl", cloud(0, 300, 4).double()
    by_label = oracle(points, calibration=str(path))
    assert len(by_label) == 3
    for label, pixels in by_label.items():
        camera = aria.mps.load_calibration(path, label).camera
        found = aria.Views.from_efm3d(camera, torch.eye(4)).project(points)
        expected = np.array(pixels)[found.inside[0].numpy()]
        assert len(expected) > 20
        assert_close(found.pixels[found.inside] - 0.5, expected, atol=1e-3)


@pytest.fixture(scope="module")
def thinned(data, tmp_path_factory):
    """The recording, with a tenth of its points."""
    folder = tmp_path_factory.mktemp("recording")
    for name in ("closed_loop_trajectory.csv", "online_calibration.jsonl"):
        shutil.copyfile(data / "aria" / name, folder / name)
    lines = gzip.decompress((data / "aria/global_points.csv.gz").read_bytes()).splitlines(True)
    (folder / "global_points.csv").write_bytes(b"".join(lines[::10]))
    return folder


def test_the_command_ranks_draws_and_writes(thinned, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(thinned, "take/mps/slam")
    assert main(f"aria take --box {TABLE} --count 3 --json --output ranked.json".split()) == 0
    result = json.loads(capsys.readouterr().out)
    valid = [row for row in result["candidates"] if row["reasons"] == ["valid"]]
    assert [row["u_signed"] for row in valid] == sorted(
        (r["u_signed"] for r in valid), reverse=True
    )
    assert (len(result["candidates"]), len(result["picks"])) == (60, 3)
    assert result["picks"][0]["gain"] == pytest.approx(valid[0]["u_signed"])
    assert po.load_cameras("ranked.json").names == [row["name"] for row in valid]
    with Image.open("poptimal-aria.png") as picture:
        assert len(picture.getcolors(1 << 20)) > 100
    assert main(f"aria take ranked.json --box {TABLE} --reachable --feature u_info".split()) == 0
    assert f"of {len(valid)} candidates valid" in capsys.readouterr().out
    for line, message in (
        ("take --box 50,50,50,51,51,51", "holds none"),
        (f". --box {TABLE}", "no semidense_points.csv.gz"),
        (f"take --box {TABLE} --voxel-size 1e-5", "voxel_size"),
        (f"take ranked.json --box {TABLE} --output ranked.json", "one of the inputs"),
    ):
        assert main(["aria", *line.split()]) == 2
        assert message in capsys.readouterr().err


def test_a_recordings_observations_take_the_place_of_the_zbuffer(thinned, tmp_path):
    shutil.copytree(thinned, tmp_path, dirs_exist_ok=True)
    plain = aria.load_recording(tmp_path, frames=2)
    row = f"{plain.points.uids[7]},{plain.trajectory.timestamps[-1]},a,1,2"
    header = "uid,frame_tracking_timestamp_us,camera_serial,u,v"
    (tmp_path / "semidense_observations.csv").write_text(f"{header}\n{row}\n")
    recording = aria.load_recording(tmp_path, frames=2)
    assert (plain.gate, recording.gate) == ("zbuffer", "observations")
    assert recording.observed.nonzero().tolist() == [[1, 7]]
    assert len(recording.ray_map(0.05).centers()) == 1


def run_example(name, folder, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, str(folder)])
    return runpy.run_path(str(Path(__file__).parents[2] / "examples" / name))


def test_the_recording_example(thinned, monkeypatch):
    names = run_example("aria_recording.py", thinned, monkeypatch)
    assert names["tokens"].values.isfinite().all()
    assert names["branches"].gains.min() > 0


@pytest.mark.slow
def test_dinov2_features_agree_between_frames(data, tmp_path, monkeypatch):
    try:
        pytest.importorskip("transformers").AutoConfig.from_pretrained("facebook/dinov2-small")
    except OSError:
        pytest.skip("the model cannot be downloaded")
    monkeypatch.chdir(tmp_path)
    names = run_example("dinov2_points.py", data / "captures/garden", monkeypatch)
    maps, views = torch.stack(names["maps"]), names["cameras"]
    a, b = (aria.lift_features(names["points"], maps[i::2], views[i::2]) for i in (0, 1))
    both = (a.counts > 0) & (b.counts > 0)
    a, b = (bank.features[both] - bank.features[both].mean(0) for bank in (a, b))
    assert torch.cosine_similarity(a, b).mean() > 0.5
    assert aria.FeatureBank.load("features.safetensors").source == "facebook/dinov2-small"


def test_no_extra_is_imported():
    extras = ["scipy", "trimesh", "embreex", "octomap", "projectaria_tools", "transformers"]
    with patch.dict(sys.modules):  # our modules are run anew, which spares importing torch again
        for name in list(sys.modules):
            if name.partition(".")[0] in (*extras, "poptimal_cuda") and "._native" not in name:
                del sys.modules[name]
        sys.modules.update(dict.fromkeys(extras))
        assert import_module("poptimal_cuda.cli.aria").Box is not aria.Box

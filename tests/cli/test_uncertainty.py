import json

import numpy as np
import pytest
import torch
from PIL import Image

import poptimal_cuda as po
from poptimal_cuda.cli import main
from poptimal_cuda.errors import USUAL_RANGE
from poptimal_cuda.util.colors import as_bytes, heat

from ..files import transforms, write
from ..report.capture import CAMERAS, NAMES, ROOM, SEEN, write_capture
from ..views import places
from .commands import GAUSSIANS, result


def test_the_maps_and_the_ply_show_the_predicted_error(tmp_path, capsys):
    line = ["uncertainty", *write_capture(tmp_path), "--count", "2", "--json"]
    (missing := tmp_path / f"{NAMES[2]}2.png").unlink()
    (damaged := tmp_path / f"{NAMES[2]}6.png").write_bytes(b"not a picture")
    assert main([*line, "--output", str(tmp_path / "maps")]) == 0
    out, err = capsys.readouterr()
    assert [str(missing) in err, str(damaged) in err, err.count("\n")] == [True, True, 2]

    answer, seen = json.loads(out), po.hessian(ROOM, CAMERAS[:SEEN])
    files = [tmp_path / f"{NAMES[i % 4]}{i}.png" for i in range(SEEN)]
    images = [
        None if file in (missing, damaged) else torch.tensor(np.asarray(Image.open(file)))
        for file in files
    ]
    errors = po.ErrorModel(ROOM, seen, images=images)
    worst = answer["views"][0]
    levels = errors.psnr(CAMERAS[SEEN:])
    assert worst["index"] == SEEN + levels.argmin()
    assert worst["psnr"] == pytest.approx(float(levels.min()), abs=0.05)
    expected = errors.render(CAMERAS[worst["index"]])[0]
    assert worst["error"] == pytest.approx(float(expected.mean()), rel=0.02)
    # The map is the right one of two panels, each 480 x 360, and hatching covers a quarter of it.
    panel = np.asarray(Image.open(worst["file"]))[-432:-72, -492:-12].astype(int)
    colors = as_bytes(heat(expected, USUAL_RANGE)).numpy().repeat(12, 0).repeat(12, 1)
    assert np.median(np.abs(panel - colors)) < 8

    colored, levels = po.load_gaussians(answer["ply"]), errors.per_gaussian(CAMERAS[SEEN:])
    assert torch.equal(colored.means, ROOM.means)
    assert (0.2821 * colored.sh[:, 0] + 0.5 - heat(levels, USUAL_RANGE)).abs().mean() < 0.01


def test_the_maps_are_of_views_that_differ(run, tmp_path):
    video = po.Cameras.orbit(48, 3, width=26, height=21)
    write(tmp_path / "cameras.json", transforms(video))
    views = result(run, "uncertainty scene.ply cameras.json --seen 0-2 --count 4")["views"]
    indices = sorted(view["index"] for view in views)
    assert np.diff(indices).min() >= 4
    assert [view["psnr"] for view in views] == sorted(view["psnr"] for view in views)
    status, _, err = run("uncertainty uncertainty/uncertainty.ply cameras.json")
    assert (status, "is the model itself" in err) == (2, True)


def test_with_no_cameras_it_gives_no_decibels(run):
    status, out, _ = run("uncertainty scene.ply --size 26x21 --generate 3 --count 2")
    assert (status, " dB" in out, "need the cameras" in out) == (0, False, True)
    assert len(po.load_gaussians("uncertainty/uncertainty.ply")) == len(GAUSSIANS)


def test_with_no_cameras_a_hole_is_the_worst_and_a_whole_wall_is_good(run, tmp_path):
    walls = places.box((-2, -1.5, 0), (2, 1.5, 2.4), 0.2)
    po.save_gaussians(places.model(walls[1:]), "open.ply")  # at low x
    write(tmp_path / "around.json", transforms(places.looking_about([[0, 0, 1.2]])))
    views = result(run, "uncertainty open.ply around.json --seen [] --count 6")["views"]
    assert views[0]["index"] == 3
    assert views[-1]["error"] < 0.05  # a guess is 15% off

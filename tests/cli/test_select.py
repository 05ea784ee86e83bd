import math
import re

import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.cli import select

from ..files import transforms, write
from ..views import places
from .commands import CAMERAS, result


def test_score_ranks_first_what_select_picks_first(run):
    files = "scene.ply cameras.json --seen 0-2"
    picked, scored = result(run, f"select {files}"), result(run, f"score {files}")
    assert picked["criterion"] == scored["criterion"] == "explore"
    best = max(scored["scores"], key=lambda view: view["gain"])
    assert picked["picks"][0]["index"] == best["index"]
    assert picked["picks"][0]["gain"] == pytest.approx(best["gain"], rel=1e-4)


def test_keyframes_are_picked_by_the_default_and_ranked_by_criterion_i(run):
    line = "keyframes scene.ply cameras.json --count 2"
    assert result(run, line)["criterion"] == "explore"
    assert result(run, f"{line} --rank")["criterion"] == "I"
    assert result(run, f"{line} --rank --criterion 0")["criterion"] == 0


def test_directions_are_in_metres_where_the_scale_is_known(run, tmp_path):
    line = "select scene.ply cameras.json --seen 0-2 --count 1"
    shares, metres = (result(run, f"{line}{more}") for more in ("", " --scale 2"))
    (share,), (way,) = shares["directions"], metres["directions"]
    start, goal = int(way["from"].removeprefix("view_")), metres["picks"][0]["index"]
    length = float((CAMERAS.centers[start] - CAMERAS.centers[goal]).norm())
    assert math.hypot(way["forward"], way["right"], way["up"]) == pytest.approx(2 * length)
    assert (share["unit"], way["unit"], share["turn"]) == ("share", "m", way["turn"])
    assert "%" in share["text"]

    content = transforms(CAMERAS)
    for frame in content["frames"]:
        frame["depth_file_path"] = "depth.png"
    write(tmp_path / "cameras.json", content)
    _, out, _ = run(line)
    assert re.search(rf"\n +From {way['from']}: (walk .*; )?move [\d.]+ c?m ", out)


def test_limits_on_generated_poses_are_in_metres_too(run):
    line = (
        "select scene.ply cameras.json --seen 0-2 --generate 6 --count 2 --scale 0.5 --within 0.4"
    )
    for pick in result(run, line)["picks"]:
        eye = torch.tensor(pick["transform_matrix"]).double()[:3, 3]
        assert (CAMERAS.centers[:3] - eye).norm(dim=1).min() <= 0.8
    status, _, err = run("select scene.ply cameras.json --height 1,2")
    assert (status, "add --generate" in err) == (2, True)


def test_an_unclear_model_asks_for_the_option_that_settles_it(run):
    po.save_gaussians(places.model(places.box((0, 0, 0), (4, 3, 2), 0.25)), "bare.ply")
    status, _, err = run("select bare.ply")
    assert (status, "a hollow object: give --start" in err) == (2, True)


def test_screening_can_be_turned_off(run, monkeypatch):
    asked, choose = [], select.choose_views
    monkeypatch.setattr(
        select, "choose_views", lambda *a, **k: asked.append(k["screening"]) or choose(*a, **k)
    )
    for more in ("", " --no-screening"):
        result(run, f"select scene.ply cameras.json --count 1 --criterion D{more}")
    assert asked == [True, False]

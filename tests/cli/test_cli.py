import json
import subprocess
import sys

import numpy as np
import pytest
import torch
from PIL import Image

import poptimal_cuda as po
from poptimal_cuda.engine import backend
from poptimal_cuda.scene.synthetic import knot

from .. import scenes
from ..files import transforms, write
from ..io.test_outputs import inria
from .commands import CAMERAS, GAUSSIANS, result


def test_select_gives_the_librarys_picks_by_their_index_in_the_file(run, device):
    line = "select scene.ply cameras.json --seen 0-2,5 --count 3 --criterion T --structure block2"
    line += (
        f" --regularization 0.01 --background 1,0.5,0 --parameters means,sh_dc --device {device}"
    )
    answer = result(run, line)
    settings, left = po.RenderSettings(background=(1, 0.5, 0)), [3, 4, 6, 7, 8]
    seen = po.hessian(
        GAUSSIANS,
        CAMERAS[[0, 1, 2, 5]],
        structure="block2",
        parameters=["means", "sh_dc"],
        settings=settings,
    )
    best = po.select_views(
        GAUSSIANS, CAMERAS[left], seen, count=3, criterion="T", regularization=0.01
    )
    assert answer["background"] == [1, 0.5, 0]
    assert answer["picks"] == [
        {"index": left[i], "name": f"view_{left[i]}", "gain": pytest.approx(gain, rel=1e-3)}
        for i, gain in zip(best.indices.tolist(), best.gains.tolist(), strict=True)
    ]


def test_seen_views_may_be_another_file(run, tmp_path):
    write(tmp_path / "seen.json", transforms(CAMERAS[:3]))
    by_file = result(run, "score scene.ply cameras.json --seen seen.json --criterion D")["scores"]
    by_index = result(run, "score scene.ply cameras.json --seen 0-2 --criterion D")["scores"]
    assert [score["index"] for score in by_file] == list(range(9))
    assert [s["gain"] for s in by_file[3:]] == pytest.approx(
        [s["gain"] for s in by_index], rel=1e-4
    )


def test_the_table_ranks_views_and_keeps_names_as_text(run, tmp_path):
    content = transforms(CAMERAS)
    content["frames"][4]["file_path"] = "two\nlines\x1b[31m"
    write(tmp_path / "cameras.json", content)
    status, out, _ = run("score scene.ply cameras.json")
    gains = [float(line.split()[2]) for line in out.splitlines()[4:]]
    assert (status, len(gains)) == (0, 9)
    assert gains == sorted(gains, reverse=True)
    assert "background black" in out
    assert r"two\nlines\x1b[31m" in out


def test_the_background_is_asked_for_only_when_it_is_unknown(run, tmp_path):
    line, image = "select scene.ply cameras.json", tmp_path / "images" / "view_3.png"
    image.parent.mkdir()
    Image.new("RGBA", (26, 21), (9, 9, 9, 255)).save(image)
    assert result(run, line)["background"] == [0, 0, 0]
    Image.new("RGBA", (26, 21), (9, 9, 9, 0)).save(image)
    status, _, err = run(line)
    assert status == 2
    assert "transparent" in err
    assert result(run, f"{line} --background white")["background"] == [1, 1, 1]

    model = "out/point_cloud/iteration_7/point_cloud.ply"
    write(tmp_path / model, (tmp_path / "scene.ply").read_bytes())
    write(tmp_path / "out" / "cfg_args", b"Namespace(eval=True, white_background=True)")
    assert result(run, f"select {model} cameras.json")["background"] == [1, 1, 1]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("select missing.ply cameras.json", "missing.ply: No such file"),
        ("select . cameras.json", "is not a training output"),
        ("select cameras.json scene.ply", "cameras.json: this is not a ply file"),
        ("select scene.ply scene.ply", "scene.ply: it is not JSON or a table of poses"),
        ("select", "required: MODEL"),
        ("select scene.ply cameras.json extra", "unrecognized arguments: extra"),
        ("select scene.ply cameras.json --output cameras.json", "is one of the inputs"),
        ("select scene.ply --seen away.json --output ./away.json", "is one of the inputs"),
        ("select scene.ply cameras.json --report scene.ply", "is one of the inputs"),
        ("select scene.ply cameras.json --output a.json --report a.json", "for two outputs"),
        ("select scene.ply cameras.json --output none/a.csv", "none: No such file"),
        ("select scene.ply cameras.json --output a.txt", "must end in .json or .csv"),
        ("select scene.ply cameras.json --size 100000x100", "width must be from 1 to 16384"),
        ("select scene.ply cameras.json --resolution 100000", "width must be from 1 to 16384"),
        ("bench scene.ply cameras.json --output cameras", "is one of the inputs"),
        ("select scene.ply cameras.json --seen 0-99999999999", "--seen has 99999999999"),
        ("select scene.ply cameras.json --seen 3-1", "--seen must be like 0-3,17"),
        ("select scene.ply cameras.json --seen 0:3", "or be a camera file"),
        ("select scene.ply cameras.json --seen 0-8", "no camera that is not seen"),
        ("select scene.ply cameras.json --count 10", "at most the 9 candidates"),
        ("select scene.ply cameras.json --count 0", "--count"),
        ("select scene.ply cameras.json --criterion best", "criterion must be"),
        ("select scene.ply cameras.json --criterion E --structure block", "largest variance"),
        (
            "select scene.ply cameras.json --regularization 0 --criterion D",
            "regularization must be",
        ),
        ("select scene.ply cameras.json --background 255,255,255", "from 0 to 1"),
        ("select scene.ply cameras.json --max-memory 1kB", "raise max_memory"),
        ("select scene.ply cameras.json --device cuda:99", "torch sees"),
        ("select scene.ply away.json", "different coordinate frames"),
        ("score scene.ply away.json", "different coordinate frames"),
    ],
)
def test_a_mistake_is_one_line_and_status_2(run, tmp_path, line, cause):
    write(tmp_path / "away.json", transforms(scenes.facing_away()))
    status, out, err = run(line)
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert cause in err


@pytest.mark.parametrize("resolution", ["2", "0.5", "13", "13x10"])
def test_resolution_changes_the_work_and_not_what_is_written(run, tmp_path, resolution):
    line = f"select scene.ply --resolution {resolution} cameras.json --output sub/picks.json"
    (tmp_path / "sub").mkdir()
    picks = result(run, line)["picks"]
    best = po.select_keyframes(GAUSSIANS, CAMERAS.scaled(0.5), count=4, criterion="explore")
    assert [pick["gain"] for pick in picks] == pytest.approx(best.gains.tolist(), rel=1e-4)
    written = json.loads((tmp_path / "sub/picks.json").read_text())
    assert (written["w"], written["h"]) == (26, 21)
    paths = [frame["file_path"] for frame in written["frames"]]
    assert paths == [f"../images/view_{index}.png" for index in best.indices.tolist()]


def test_a_model_alone_gets_generated_candidates(run, tmp_path):
    answer = result(
        run, "select scene.ply --size 30x20 --up -x --box -1,-1,-1,1,1,1 --output a.csv"
    )
    assert (answer["seen"], answer["candidates"], answer["generated"]) == (0, 100, True)
    pose = torch.tensor(answer["picks"][0]["transform_matrix"])
    assert pose[0, 0].abs() < 1e-6 < -pose[0, 1]  # level, with its y up along -x
    assert (tmp_path / "a.csv").read_text().splitlines()[1].startswith(answer["picks"][0]["name"])
    assert result(run, "select scene.ply cameras.json --generate 7")["seen"] == 9


def test_intrinsics_are_those_of_generated_candidates(run, tmp_path):
    result(run, "select scene.ply --up z --generate 4 --intrinsics 31,32,10,8 --output a.json")
    written = json.loads((tmp_path / "a.json").read_text())
    assert [written[key] for key in ("fl_x", "fl_y", "cx", "w", "h")] == [31, 32, 10, 20, 16]


def test_the_regularization_that_is_printed_can_be_given(run):
    default = result(run, line := "select scene.ply cameras.json --seen 0-2 --criterion I")
    given = result(run, f"{line} --regularization {default['regularization']}")
    ours, theirs = ({p["name"]: p["gain"] for p in one["picks"]} for one in (given, default))
    assert ours == pytest.approx(theirs, rel=1e-4)


def test_an_output_folder_needs_nothing_else(run, tmp_path):
    inria(tmp_path / "out")
    answer = result(run, "select out")
    assert (answer["seen"], answer["generated"], answer["background"]) == (10, True, [1, 1, 1])
    assert answer["model"] == "out/point_cloud/iteration_30000/point_cloud.ply"
    assert [view["index"] for view in result(run, "score out --seen 0-7")["scores"]] == [8, 9]
    assert len(result(run, "keyframes out")["picks"]) == 10
    assert len(result(run, "uncertainty out")["views"]) == 8
    status, _, err = run("select out --output out/cameras.json")
    assert (status, "is one of the inputs" in err) == (2, True)


def test_keyframes_and_their_ranking(run):
    target = GAUSSIANS.in_box((0, -1, -1), (1, 1, 1))
    line, options = (
        "keyframes scene.ply cameras.json --box 0,-1,-1,1,1,1 --depth-weight 2 --criterion I",
        {"weights": target, "depth_weight": 2, "criterion": "I"},
    )
    picks = [pick["index"] for pick in result(run, f"{line} --count 3")["picks"]]
    assert picks == po.select_keyframes(GAUSSIANS, CAMERAS, count=3, **options).indices.tolist()
    losses = [view["loss"] for view in result(run, f"{line} --rank")["losses"]]
    assert losses == pytest.approx(
        po.removal_losses(GAUSSIANS, CAMERAS, **options).tolist(), rel=1e-3
    )


def test_demo_draws_its_picks(run, tmp_path, monkeypatch):
    sphere = po.Cameras.sphere  # a smaller scene, with fewer candidates
    monkeypatch.setattr("poptimal_cuda.cli.demo.knot", lambda _: knot(3000))
    monkeypatch.setattr(po.Cameras, "sphere", lambda n, *a, **k: sphere(min(n, 10), *a, **k))
    status, out, err = run("demo")
    assert status == 0
    assert "100%" in err
    picks = [int(line.split()[1]) for line in out.splitlines()[2:6]]
    assert len(set(picks)) == 4
    picture = np.asarray(Image.open(tmp_path / "poptimal-demo.png"))
    for panel in (picture[:, :640], picture[:320, 640:960], picture[320:, 960:]):
        assert 0.03 < (panel < 250).any(2).mean() < 0.6


def test_doctor_reports_the_back_end(run):
    _, out, _ = run("doctor")
    assert "passed on cpu" in out
    assert "FAILED" not in out
    assert backend.CPU_BACKENDS[0] in out


def test_doctor_says_how_to_mend_a_build_without_cuda(run, monkeypatch):
    monkeypatch.setattr(backend, "CUDA_BUILD", "")
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    status, out, _ = run("doctor")
    assert status == 1
    assert "To fix: there is a GPU but the CUDA kernels were not built: put nvcc on PATH" in out


def test_help_does_not_import_torch():
    command = [sys.executable, "-X", "importtime", "-m", "poptimal_cuda", "select", "--help"]
    answer = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "--seen" in answer.stdout
    assert " torch" not in answer.stderr

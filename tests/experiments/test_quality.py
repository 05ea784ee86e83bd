"""The experiments, at their tiny size and on a generated capture."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from PIL import Image

import poptimal_cuda as po
from benchmarks import paired, store
from benchmarks.quality import captures, figures, methods, protocols, run, trainer
from poptimal_cuda.bench.scenes import knot
from poptimal_cuda.util.colors import as_picture

TINY = protocols.SIZES["tiny"]


@pytest.fixture
def capture(tmp_path, monkeypatch):
    """In Blender's layout."""
    folder, white = tmp_path / "captures/knot", po.RenderSettings((1, 1, 1))
    folder.mkdir(parents=True)
    for split, count in (("train", 24), ("test", 5)):
        cameras = po.Cameras.sphere(count, 3.2, width=24, height=24)
        paths = [folder / f"{split}_{view}.png" for view in range(count)]
        for path, image in zip(
            paths, po.render(knot(800), cameras, settings=white).color, strict=True
        ):
            as_picture(image).save(path)
        po.save_cameras(cameras, folder / f"transforms_{split}.json", images=paths)
    monkeypatch.setenv("POPTIMAL_DATA", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    protocols._load.cache_clear()
    return protocols._load("knot", 24, "cpu")


def perform(experiment, *more):
    line = f"{experiment} --size tiny --captures knot --results out --jobs 1 --device cpu"
    run.main([*line.split(), *more])
    with open(f"out/{experiment}.json") as file:
        return json.load(file)["runs"]


def test_training_fits_unseen_views_and_grows_the_model(capture):
    recipe = trainer.Recipe(200, 200, 400, 20, 50, 6)
    early, late = (trainer.train(capture, list(range(24)), recipe, 0, steps) for steps in (1, 200))
    scores = [trainer.evaluate(model, capture.test) for model in (early, late)]
    assert scores[1]["psnr"] > scores[0]["psnr"] + 8
    assert scores[1]["ssim"] > scores[0]["ssim"] + 0.4
    assert (len(early), len(late), early.sh_degree, late.sh_degree) == (200, 400, 0, 3)


def test_every_method_runs_paired_and_a_command_resumes(capture, capsys, monkeypatch):
    records = perform("ten", "--seeds", "3")
    papers = {*methods.BY_POSE, *methods.BY_MODEL} - {"explore"}
    assert {record["method"] for record in records} == papers
    assert len({tuple(record["views"][:2]) for record in records}) == 1
    assert all(len(set(record["views"])) == 10 for record in records)
    assert "Lead of I over" in capsys.readouterr().out
    again = protocols.perform(protocols.Run("ten", "knot", 3, "D"), TINY, "cpu")
    assert {"case": "knot", "seed": 3, "method": "D", **again} in records
    monkeypatch.setattr(run, "perform", None)
    assert perform("ten", "--seeds", "3") == records
    with pytest.raises(SystemExit, match="tiny"):
        perform("ten", "--size", "quick")


@pytest.mark.parametrize(
    ("name", "count", "rows"),
    [
        ("twenty", 20, "uniform I"),
        ("batch", 20, "FisherRF"),
        ("keyframes", 10, "uniform FisherRF"),
        ("pools", 12, "explore"),
        ("lingering", 8, "explore"),
    ],
)
def test_the_other_protocols(capture, name, count, rows):
    records = perform(name, "--seeds", "0", "--methods", *rows.split())
    assert [len(set(record["views"])) for record in records] == [count] * len(rows.split())


def test_a_picker_never_sees_a_candidates_image_or_a_test_view(capture):
    picks = protocols.choose(run := protocols.Run("ten", "knot", 0, "I"), TINY, "cpu")
    capture.pool.images[[view for view in range(24) if view not in picks[:-1]]] = torch.nan
    capture.test = None
    assert protocols.choose(run, TINY, "cpu") == picks


def test_correlation_and_sparsification(capture):
    for record in perform("correlation", "--seeds", "0"):
        assert all(np.array(record["by_gain"]) >= record["by_error"])
        assert record["by_gain"][-1] == pytest.approx(record["by_error"][-1], abs=1e-3)
        assert ("ause" in record) == record["method"].startswith("D")
    figures.main(["--size", "tiny", "--results", "out"])
    with Image.open("correlation.png") as picture:
        assert len(picture.getcolors(1 << 20)) > 50
    errors = torch.arange(1.0, 21)
    assert protocols.sparsification(errors, errors)[::10] == pytest.approx([1, 5.5 / 10.5])
    assert protocols.sparsification(errors, -errors)[10] == pytest.approx(15.5 / 10.5)


def test_lpips_is_reported_if_it_is_asked_for(capture, monkeypatch):
    class Distance(torch.nn.Module):
        def forward(self, a, b, normalize):
            assert (a.shape, normalize) == ((1, 3, 24, 24), True)
            return (a - b).abs().mean()

    monkeypatch.setitem(sys.modules, "lpips", SimpleNamespace(LPIPS=lambda **_: Distance()))
    assert 0 < perform("ten", "--seeds", "0", "--methods", "random", "--lpips")[0]["lpips"] < 1


def test_the_baselines():
    ring = po.Cameras.orbit(20, 3)
    assert methods.farthest(ring, [0], 1, uneven=False) == [10]
    assert sorted([3, 12, *methods.uniform(ring, [3, 12], 3)]) == [3, 7, 12, 15, 19]
    pool = captures.uneven_pool(knot(200), 12, count=40).pool.cameras
    facing = methods.facing_origin(pool)
    assert 10 < facing.sum() < 35
    assert facing[methods.farthest(pool, [0], 9, uneven=True)].all()


def test_a_lead_is_paired_by_seed():
    values = {
        ("a", 0, "x"): 21,
        ("a", 1, "x"): 33,
        ("a", 2, "x"): 99,
        ("a", 0, "y"): 20,
        ("a", 1, "y"): 30,
    }
    records = [dict(zip(store._KEY, key, strict=True), psnr=value) for key, value in values.items()]
    assert paired.cell(paired.samples(records, "psnr", "x", "y"), ["a"], "+.1f") == "+2.0 ± 1.0"


def test_a_colmap_capture_holds_out_every_eighth_view(tmp_path, monkeypatch):
    model, images = tmp_path / "captures/park/sparse/0", tmp_path / "captures/park/images"
    model.mkdir(parents=True)
    images.mkdir()
    (model / "cameras.txt").write_text("1 PINHOLE 40 20 30 30 20 10\n")
    rows = [f"{view} 1 0 0 0 {view} 0 4 1 {view}.png\n\n" for view in range(1, 10)]
    (model / "images.txt").write_text("".join(rows))
    (model / "points3D.txt").write_text("1 0 1 2 9 9 9 0.5\n2 3 4 5 9 9 9 0.5\n")
    for view in range(1, 10):
        Image.new("RGB", (40, 20), (view, 0, 0)).save(images / f"{view}.png")
    monkeypatch.setenv("POPTIMAL_DATA", str(tmp_path))
    park = captures.load_capture("park", 20)
    assert (park.pool.images.shape, park.test.cameras.names) == ((7, 10, 20, 3), ["1", "9"])
    assert (255 * park.test.images[:, 0, 0, 0]).tolist() == pytest.approx([1, 9])
    assert park.points.tolist() == [[0, 1, 2], [3, 4, 5]]

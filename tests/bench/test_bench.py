"""That the benchmark's counts are right and its comparisons fair. No speed is asserted."""

import json
import sys
from types import SimpleNamespace

import pytest
import torch
from PIL import Image

import poptimal_cuda as po
from benchmarks import gpu_check
from poptimal_cuda import fisherrf
from poptimal_cuda.bench import autograd, limits, peers, results, timing
from poptimal_cuda.bench import scenes as generated
from poptimal_cuda.cli import main

from .. import scenes
from ..compare import assert_near_largest
from ..reference import renderer

GAUSSIANS, CAMERAS = scenes.random_gaussians(0, 40, 1), scenes.sphere(5)
RASTERISER = "modified_diff_gaussian_rasterization"


@pytest.fixture(autouse=True)
def brief(monkeypatch):
    monkeypatch.setattr(timing, "_LEAST_SECONDS", 0.0)
    monkeypatch.setattr(peers, "_AUTOGRAD_PIXELS", 8)


def test_pairs_are_those_that_the_reference_blends(device):
    case = scenes.case("opaque")
    pairs = 0
    for camera in case.cameras[:2]:  # a pair that is blended has a derivative by the color
        plain = scenes.subset(case.gaussians, slice(None))
        plain.sh = torch.ones_like(plain.sh[:, :1])
        pairs += int(renderer.jacobian(plain, camera, case.settings)[:, 0, :, 11].count_nonzero())
    assert limits.Work.of(case.gaussians.to(device), case.cameras[:2]).pairs == pairs


def test_the_autograd_peer_gives_the_exact_diagonal():
    case = scenes.case("degree0")
    expected = renderer.view_blocks(case.gaussians, case.cameras[0], po.RenderSettings())[0]
    found = autograd.diagonal(case.gaussians, case.cameras[0])
    assert_near_largest(found, expected.diagonal(dim1=1, dim2=2), 1e-4, "the diagonal")


@pytest.mark.parametrize("kind", ["object", "room"])
def test_generated_scenes_are_seeded_and_in_view(kind):
    state = torch.get_rng_state()
    (gaussians, cameras), (again, _) = (
        generated.generate(kind, 3000, 2, 3, (48, 32)) for _ in "ab"
    )
    assert all(map(torch.equal, gaussians.tensors(), again.tensors()))
    assert torch.equal(state, torch.get_rng_state())
    assert (len(gaussians), gaussians.sh_degree) == (3000, 2)
    assert po.render(gaussians, cameras).alpha.mean((1, 2)).min() > (0.9 if kind == "room" else 0.1)


def test_the_command_writes_what_it_prints(tmp_path, monkeypatch, capsys, threads, machine):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setitem(sys.modules, "gsplat", None)  # its first use compiles for many minutes
    line = "bench --gaussians 300 --views 2 --size 40x30 --repeats 2 --threads 2 --structure block2"
    assert main([*line.split(), "--json"]) == 0
    record = json.loads(capsys.readouterr().out)
    assert record == json.loads((tmp_path / "poptimal-bench.json").read_text())
    assert Image.open("poptimal-bench.png").width > 500
    for call in record["calls"].values():
        seconds = call["seconds"]
        assert 0 < seconds["least"] <= seconds["median"] <= seconds["most"]
        assert call["pairs_per_second"] == record["work"]["pairs"] / seconds["median"]
        assert timing.OUTSIDE in call["stage_seconds"]
        assert machine != "host" or {"project", "sort"} <= call["stage_seconds"].keys()
    assert {"factorize", "chain_rule", "moments"} <= record["calls"]["score_views"][
        "stage_seconds"
    ].keys()
    assert list(record["calls"]) == ["render", "hessian", "score_views", "select_views"]
    assert record["peers"][-1]["difference"] < 1e-3

    po.save_gaussians(GAUSSIANS, "$own$.ply")
    assert main(["bench", "$own$.ply", "--size", "20x20", "--repeats", "1", "--no-peers"]) == 0
    assert "$own$.ply: 40 Gaussians of SH degree 1" in capsys.readouterr().out
    assert main(["bench", "$own$.ply", "--gaussians", "9"]) == 2


def stand_in(monkeypatch, name, **members):
    monkeypatch.setitem(sys.modules, name, SimpleNamespace(**members))


def race(monkeypatch, peer):
    monkeypatch.setattr(peers, "PEERS", {peer: (peers.PEERS[peer][0], False)})
    return results.race(GAUSSIANS, CAMERAS, 1, print)


class Foreign(fisherrf.GaussianRasterizer):
    calls, factor = 0, 1.0

    def forward(self, *arguments, **options):
        type(self).calls += 1
        color, *rest = super().forward(*arguments, **options)
        return color * self.factor, *rest


def test_our_drop_in_is_never_timed_as_fisherrf(monkeypatch):
    stand_in(monkeypatch, RASTERISER, GaussianRasterizer=fisherrf.GaussianRasterizer)
    (record,) = race(monkeypatch, "FisherRF")
    assert record == {"peer": "FisherRF", "not_timed": f"{RASTERISER} is this package's drop-in"}


@pytest.mark.parametrize("factor", [1.0, 1.1, float("nan")])
def test_fisherrf_is_timed_only_if_it_agrees(monkeypatch, factor):
    rasteriser = type("Theirs", (Foreign,), {"factor": factor, "__module__": RASTERISER})
    stand_in(monkeypatch, RASTERISER, GaussianRasterizer=rasteriser)
    records = race(monkeypatch, "FisherRF")
    if factor == 1:
        labels = ["HRegSelector", "that loop on our rasteriser", "D on full blocks"]
        assert [record["ours"] for record in records] == labels
        assert sum("ratio" in row for row in gpu_check.ratios(records)) == 3
        assert rasteriser.calls == 1 + 2 * 2 * (peers.SEEN + len(CAMERAS))
    else:
        assert "differs from ours" in records[0]["not_timed"]
        assert rasteriser.calls == 1


def test_gsplat_is_given_the_same_scene(monkeypatch):
    def rasterization(means, quats, scales, opacities, colors, *cameras, sh_degree, packed):
        assert colors.shape[1] == (sh_degree + 1) ** 2
        scene = po.Gaussians.from_activated(means, scales, quats, opacities, colors)
        return po.render(scene, po.Cameras(*cameras), settings=po.RenderSettings.gsplat())

    stand_in(monkeypatch, "gsplat", rasterization=rasterization)
    records = race(monkeypatch, "gsplat")
    assert [record["difference"] < 1e-4 for record in records] == [True, True]
    assert "ratio" in gpu_check.ratios(records)[2]


def test_a_missing_peer_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "gsplat", None)
    assert "cannot be imported" in race(monkeypatch, "gsplat")[0]["not_timed"]

import math

import pytest
import torch
from PIL import Image
from scipy.stats import spearmanr

from benchmarks.aria import dense, ranking
from poptimal_cuda import aria

from ..compare import assert_close
from .cases import cameras, cloud, uniform


def test_spearman_is_scipys_over_the_valid_rows():
    values, labels, valid = (
        (uniform(0, 4, 30) * 6).floor(),
        uniform(1, 4, 30),
        uniform(2, 4, 30) > 0.3,
    )
    found = aria.diagnose({"a": values.where(valid, math.nan)}, labels, valid=valid)
    rows = zip(values, labels, valid, strict=True)
    assert_close(found.spearman["a"], [spearmanr(v[m], t[m]).statistic for v, t, m in rows], 1e-9)


def test_hits_regret_and_families(tmp_path):
    labels = torch.tensor([[0.1, 0.5, 0.3, 0.2], [0.4, math.nan, math.nan, math.nan]])
    features = {"wrong": -labels.nan_to_num(), "flat": torch.ones(2, 4), "$\x1b": labels}
    found = aria.diagnose(features, labels, families=["near", "near", "far", "far"], k=2)
    assert [found.top_k_hit[name][0] for name in features] == [0, 0.5, 1]
    assert_close([found.regret[name][0] for name in features], [0.4, 0.225, 0], atol=1e-6)
    assert found.chance[0] == 0.5
    assert found.spearman["wrong"][1].isnan()
    assert found.families["far"]["valid"] == 0.5
    assert found.families["far"]["picks"]["flat"] == 0.25
    assert "\x1b" not in found.table()
    found.plot(tmp_path / "plot.png")
    with Image.open(tmp_path / "plot.png") as picture:
        assert len(picture.getcolors(1 << 20)) > 10
    with pytest.raises(ValueError, match="must not be NaN"):
        aria.diagnose({"a": labels}, torch.ones(2, 4))


def test_overlap_is_the_weighted_jaccard_index(device):
    points, views, p_surf = cloud(0, 300), cameras(1, 4), uniform(2, 300)
    f = p_surf * dense.project(points.double(), views)[2]
    expected = torch.minimum(f[:, None], f).sum(-1) / torch.maximum(f[:, None], f).sum(-1)
    assert_close(aria.branch_overlap(points.to(device), p_surf, views), expected, rtol=1e-5)


def test_the_experiment_finds_that_occlusion_and_direction_matter(data):
    spearman = {name: rows.mean() for name, rows in ranking.measure(3).spearman.items()}
    assert spearman["u_signed, prior, occlusion"] > 0.6 > abs(spearman["random"])

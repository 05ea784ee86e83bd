import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.views.gauge import Gauge

from .. import scenes
from . import places

CAMERAS = places.looking_about([[-3.5, 0.5, 1.4], [2, 0, 1.4]], turns=4)


@pytest.mark.parametrize(
    ("criterion", "structure"), [("explore", "diagonal"), ("I", "block"), ("D", "block2")]
)
def test_it_agrees_with_selection_and_its_branches_leave_it_alone(device, criterion, structure):
    g, cameras = scenes.random_gaussians(0, 40).to(device), scenes.sphere(8)
    seen, pool = po.hessian(g, cameras[:2], structure=structure), cameras[2:]
    check_against_selection(g, pool, seen, criterion)


def test_it_agrees_with_selection_where_there_is_space_to_explore():
    g = places.two_rooms(1.6)
    check_against_selection(g, CAMERAS[2:], po.hessian(g, CAMERAS[:2]), "explore")


def check_against_selection(g, pool, seen, criterion):
    gauge, before = Gauge(g, pool, seen, criterion=criterion), seen.diagonal().clone()
    best = po.select_views(g, pool, seen, count=2, criterion=criterion)
    first, second = pool[best.indices]
    branch = gauge.branch(second + first)
    branch.add(1)
    assert branch.gains([0]).tolist() == pytest.approx(best.gains[1:].tolist(), rel=1e-3)
    assert gauge.choose(2, screening=True).indices == best.indices.tolist()
    alone = po.score_views(g, pool, seen, criterion=criterion).flip(0)
    assert gauge.gains(pool[::-1]).tolist() == pytest.approx(alone.tolist(), rel=1e-3)
    gauge.add(first)
    after = gauge.choose(1, screening=True)
    assert max(after.first_gains) == after.gains[0] >= float(best.gains[1]) * 0.999
    assert after.first_gains[best.indices[1]] == pytest.approx(float(best.gains[1]), rel=1e-3)
    assert torch.equal(seen.diagonal(), before)

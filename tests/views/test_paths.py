"""The joint gains of paths."""

import functools
import random

import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.views.gauge import Gauge
from poptimal_cuda.views.legs import plan_legs

from .. import scenes
from ..compare import assert_close
from . import places

# Forks within forks, a path that ends on the way, a copy, an empty one, and a view taken twice.
TREE = [[0, 1, 2, 3], [0, 1, 4], [0, 1], [0, 5, 6], [7], [], [0, 1, 4], [0, 1, 2, 8]]
TANGLE = [[0, 1, 1, 2], [2, 1, 3], [3, 0, 2], [4, 3, 2, 0]]


def one_by_one(gaussians, pool, route, seen, **options):
    total, like = 0.0, {"structure": seen.structure, "depth_weight": seen.depth_weight}
    masks = options.get("pixel_weights")
    for index in route:
        total += po.score_views(gaussians, pool[index], seen, **options).item()
        seen = seen + po.hessian(gaussians, pool[index], pixel_weights=masks, **like)
    return total


@functools.cache
def small_case(criterion, structure):
    gaussians, pool = scenes.random_gaussians(0, 12, 1), scenes.sphere(11, 16, 12)
    options = {"criterion": criterion, "regularization": 1e-3, "weights": torch.arange(12) % 3}
    if criterion == "I":
        options["targets"] = pool
    seen, routes = po.hessian(gaussians, pool[9:], structure=structure), TREE[:4] + TREE[5:6]
    expected = [one_by_one(gaussians, pool, route, seen, **options) for route in routes]
    return gaussians, [pool[route] for route in routes], seen, options, expected


@pytest.mark.parametrize(
    ("criterion", "structure"),
    [
        *[(name, "diagonal") for name in ("D", "T", "A", "I", "fisherrf", 0.5)],
        *[("D", "block2"), ("T", "block"), ("D", "block")],
    ],
)
def test_a_path_gains_what_its_views_do_one_by_one(device, criterion, structure):
    gaussians, paths, seen, options, expected = small_case(criterion, structure)
    gains = po.score_paths(gaussians.to(device), paths, seen, **options)
    assert gains.device == device
    assert_close(gains, expected, 2e-3)


@pytest.mark.parametrize("criterion", ["D", "T", "fisherrf", -2])
@pytest.mark.parametrize("routes", [TREE, TANGLE], ids=["tree", "tangle"])
def test_paths_that_see_little_of_a_large_scene(criterion, routes):
    gaussians = scenes.random_gaussians(1, 400, scales=(0.02, 0.06), spread=2)
    pool = scenes.sphere(11, 16, 12, radius=1, fov=30)
    options = {"criterion": criterion, "regularization": 0.01}
    options["pixel_weights"] = torch.arange(16).expand(12, 16) / 8
    seen = po.hessian(gaussians, pool[9:], depth_weight=0.5)
    expected = [one_by_one(gaussians, pool, route, seen, **options) for route in routes]
    for memory in (None, 150_000):
        paths = [pool[route] for route in routes]
        gains = po.score_paths(gaussians, paths, seen, max_memory=memory, **options)
        assert_close(gains, expected, 2e-3)


def test_explore_counts_new_space_once(device):
    gaussians = places.model(places.box((-4, -2, 0), (4, 2, 2.6), 0.5))
    pool = places.looking_about([[-3, 0, 1.2], [2, 0, 1.2]])
    seen, views = po.hessian(gaussians, pool[2:5]), pool[[0, 6, 7, 9]]
    routes = [[0, 1, 2], [0, 3], [0, 1, 1], [0, 1]]
    paths = [views[route] for route in routes]
    gains = po.score_paths(gaussians.to(device), paths, seen, criterion="explore")
    gauge = Gauge(gaussians, views, seen)
    for path, gain in zip(paths[:3], gains, strict=False):
        scorer, total = gauge.branch(path), 0.0
        for index in range(len(path)):
            total += scorer.gains([index]).item()
            scorer.add(index)
        assert_close(gain, total, 2e-3)
    assert 0 < gains[2] - gains[3] < 0.2 * gauge.gains(views[1]).item()


def test_a_criterion_of_ones_own_costs_and_progress():
    gaussians, pool = scenes.random_gaussians(0, 12), scenes.sphere(11, 16, 12)
    seen, paths, calls = po.hessian(gaussians, pool[9:]), [pool[r] for r in TREE], []
    before, costs = seen.diagonal(), torch.arange(1.0, 9)
    own = po.score_paths(gaussians, paths, seen, criterion=lambda h, v: (v / h).log1p() / 2)
    gains = po.score_paths(gaussians, paths, seen, costs=costs, progress=lambda *n: calls.append(n))
    assert_close(gains * costs, own, 1e-4)
    assert calls[-1] == (8, 8)
    assert torch.equal(seen.diagonal(), before)


def test_a_shared_view_is_rendered_once_and_the_gpu_is_not_waited_for_in_between(fake_gpu):
    gaussians, pool = scenes.random_gaussians(0, 12).to("cuda"), scenes.sphere(11, 16, 12)
    seen = po.hessian(gaussians, pool[9:])
    with fake_gpu.counting() as counts:
        po.score_paths(gaussians, [pool[route] for route in TREE], seen)
    names = [name for name, _ in counts.operations]
    assert names.count("cull") == names.count("moments") == 1
    assert not [place for _, place in counts.waits if "trail.py" in place]


@pytest.mark.parametrize("seed", range(20))
def test_legs_spell_every_path_and_no_start_twice(seed):
    draw = random.Random(seed)
    routes = [draw.choices(range(3), k=draw.randrange(6)) for _ in range(draw.randrange(1, 33))]
    way, saved, found, walked = [], [], {}, 0
    for leg in plan_legs(routes):
        if leg.resumes:
            way = saved.pop() if leg.closes else saved[-1]
        way, walked = way + leg.views, walked + len(leg.views)
        found |= dict.fromkeys(leg.ends, way)
        saved += [way] * leg.forks
        assert 2 ** len(saved) <= len(routes)
    assert found == dict(enumerate(routes))
    assert walked == len({tuple(r[: n + 1]) for r in routes for n in range(len(r))})


def test_nothing_to_score():
    gaussians, pool = scenes.random_gaussians(0, 5), scenes.sphere(2)
    seen = po.hessian(gaussians, pool)
    assert po.score_paths(gaussians, [], seen).tolist() == []
    assert po.score_paths(gaussians, [pool[:0]], seen).tolist() == [0]
    for criterion in ("D", "T", "A", "E", "I", "fisherrf"):
        gains = po.score_paths(gaussians, [scenes.facing_away()], seen, criterion=criterion)
        assert gains.tolist() == [0]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"paths": scenes.sphere(2)}, TypeError, "a list with a Cameras for each path"),
        ({"paths": [torch.eye(4)]}, TypeError, r"paths\[0\] must be a Cameras, got Tensor"),
        ({"costs": [1, 2]}, ValueError, r"costs must have shape \[1\]"),
        ({"pixel_weights": torch.ones(2, 21, 26)}, ValueError, r"shape \[21, 26\]"),
    ],
)
def test_bad_arguments(options, error, message):
    gaussians, pool = scenes.random_gaussians(0, 5), scenes.sphere(2)
    with pytest.raises(error, match=message):
        po.score_paths(gaussians, seen=po.hessian(gaussians, pool), **{"paths": [pool]} | options)

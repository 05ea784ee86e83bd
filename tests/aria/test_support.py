import math

import pytest
import torch

import poptimal_cuda as po
from benchmarks.aria import dense
from poptimal_cuda import aria
from poptimal_cuda.aria import Reason

from ..compare import assert_close, assert_near_largest
from .cases import BOX, cameras, cloud, uniform, wall_map


def state(seed, count, device):
    points, past, weights = cloud(seed, count), cameras(seed + 1, 3), uniform(seed + 2, 3, count)
    weights[:, ::5] = 0  # never seen
    history = aria.ViewHistory(points.to(device)).add(past.centers, weights)
    d, w = dense.towards(points.double(), past.centers), weights.double()
    moments = w.sum(0), torch.einsum("kv,kvi->vi", w, d), torch.einsum("kv,kvi,kvj->vij", w, d, d)
    return history, uniform(seed + 3, count), points.double(), moments


@pytest.mark.parametrize("count", [1, 37, 1500])
def test_features_are_the_dense_float64_formulas(device, count):
    history, p_surf, points, (n, m, M) = state(count, count, device)
    for actual, expected in ((history.counts, n), (history.first_moment, m)):
        assert_near_largest(actual, expected, 1e-5)
    assert_near_largest(history.second_moment, M, 1e-5)
    views, span = cameras(9, 35), {"near": 1.5, "far": 2.9}
    found = aria.target_support_features(
        history, p_surf, views, regularization=0.3, direction_weight=0.2, **span
    )
    f = p_surf * dense.project(points, views, **span)[2]
    vis, info, direction = dense.support(points, f.double(), n, M, views, 0.3, 0.2)
    d = dense.towards(points, views.centers)
    along = torch.einsum("qvi,vij,qvj->qv", d, M, d)
    signed = (f / (1 + (n + 2 * (d * m).sum(-1) + along) / 4)).sum(1)
    novel = (f * (1 - along / n.clamp(min=1e-30) > 0.5)).mean(1)
    expected = (vis, info, direction, signed, direction / count, novel)
    assert vis.any()
    for actual, wanted in zip(found, expected, strict=False):
        assert_close(actual, wanted, rtol=1e-4, atol=1e-7)
    assert torch.equal(found.valid.cpu(), vis > 0)


def test_a_ragged_batch_gives_what_each_state_gives_alone(device):
    sizes, views = (300, 0, 41), [cameras(1, 5), cameras(2, 2), cameras(3, 7)]
    points, p_surf = torch.full((3, 300, 3), math.nan), torch.full((3, 300), math.nan)
    for row, size in enumerate(sizes):
        points[row, :size], p_surf[row, :size] = cloud(row, size), uniform(row, size)
    past = cameras(4, 2)
    batch = aria.ViewHistory(points.to(device)).observe(past)
    together = aria.target_support_features(batch, p_surf, views)
    for row, size in enumerate(sizes):
        history = aria.ViewHistory(points[row, :size].to(device)).observe(past)
        alone = aria.target_support_features(history, p_surf[row, :size], views[row])
        for joint, single in zip(together, alone, strict=True):
            assert_close(joint[row, : len(single)], single, rtol=1e-5)
    assert all(feature.isfinite().all() for feature in together)
    assert (together.reasons[1] & Reason.TARGET_CROP_EMPTY).all()
    assert (together.reasons[0, 5:] & Reason.POSE_NOT_FINITE).all()
    assert not together.u_vis[0, 5:].any()


def test_only_the_signed_novelty_tells_front_from_back_and_it_never_rises(device):
    history = aria.ViewHistory(torch.zeros(1, 3, device=device)).add(torch.tensor([[2.0, 0, 0]]))
    views = po.Cameras.look_at(torch.tensor([[2.0, 0, 0], [0, 2, 0], [-2, 0, 0]]))
    before = aria.target_support_features(history, torch.ones(1), views)
    assert_close(before.u_dir, [0, 1, 0], atol=1e-6)
    assert_close(before.u_signed, [0.5, 0.8, 1], atol=1e-6)
    for seed in range(5):
        after = aria.target_support_features(history.add(cloud(seed, 1)), torch.ones(1), views)
        assert (after.u_signed <= before.u_signed + 1e-7).all()
        before = after


def test_a_map_hides_cells_and_rules_out_poses(device):
    ray_map, history = wall_map(device), aria.ViewHistory(cloud(0, 200, 0.4).to(device))
    eyes = torch.tensor([[0.8, 0, 0], [2, 0, 0], [1.05, 0.3, 0.3], [-2, 0, 0]])
    views, ones = po.Cameras.look_at(eyes, fov=90), torch.ones(200)
    found = aria.target_support_features(history, ones, views, ray_map=ray_map, start=eyes[3])
    assert aria.target_support_features(history, ones, views).u_vis.tolist() == [200] * 4
    assert found.u_vis[[0, 1, 3]].tolist() == [200, 0, 200]
    assert found.valid.tolist() == [True, False, False, True]
    assert found.reasons[1] == Reason.TARGET_VISIBILITY_TOO_LOW | Reason.PATH_BLOCKED
    assert found.reasons[2] & Reason.IN_OCCUPIED_CELL
    assert aria.visibility(history.points, views, ray_map=ray_map).sum(1).equal(found.u_vis.long())


def test_each_threshold_gives_its_reason():
    history, views = aria.ViewHistory(cloud(0, 50, 0.2)), po.Cameras.sphere(2, 3)
    for options, reason in (
        ({}, Reason.VALID),
        ({"min_support": 50}, Reason.TARGET_SUPPORT_TOO_LOW),
        ({"min_visibility": 50}, Reason.TARGET_VISIBILITY_TOO_LOW),
        ({"semidense_count": 3, "min_semidense": 4}, Reason.SEMIDENSE_SUPPORT_TOO_LOW),
    ):
        found = aria.target_support_features(history, torch.ones(50), views, **options)
        assert found.reasons.tolist() == [reason] * 2
        assert found.u_vis.tolist() == [50, 50]


def test_branches_are_greedy_on_the_dense_formula(device):
    history, p_surf, points, (n, _, M) = state(0, 400, device)
    views, before = cameras(5, 12), history.counts.clone()
    found = aria.select_branches(history, p_surf, views, count=4)
    f, picks, gains = p_surf.double() * dense.project(points, views)[2], [], []
    for _ in range(4):
        info = dense.support(points, f, n, M, views)[1]
        info[picks] = -1
        picks.append(int(info.argmax()))
        gains.append(float(info.max()))
        n = n + f[picks[-1]]
    assert found.indices.tolist() == picks
    assert_close(found.gains, gains, rtol=1e-4)
    assert history.counts.equal(before)


def test_directional_branches_go_round_and_stop_when_none_is_valid():
    history, views = aria.ViewHistory(cloud(0, 50, 0.1)), po.Cameras.orbit(8, 3, elevation=0)
    views = views + po.Cameras.look_at(torch.tensor([[3.0, 0, 0]]), (9, 0, 0))
    plain, directional = (
        aria.select_branches(history, torch.ones(50), views, count=9, directional=flag).indices
        for flag in (False, True)
    )
    assert plain.tolist() == [*range(8), -1]
    assert directional[:2].tolist() == [0, 4]


def test_boxes_from_efm3d_hold_their_cells():
    turn, place = cameras(0, 1).viewmats[0, :3, :3], torch.tensor([3.0, 1, -2])
    obb = torch.full((2, 34), -1.0)
    obb[0, :6], obb[0, 18:27], obb[0, 27:30] = torch.tensor(BOX).T.flatten(), turn.flatten(), place
    box = aria.Box.of(obb[0])
    local = cloud(1, 500)
    inside = ((local >= torch.tensor(BOX[0])) & (local <= torch.tensor(BOX[1]))).all(1)
    assert box.contains(local @ turn.float().T + place).equal(inside)
    assert len(box.cells(0.1)) == 1000
    assert box.contains(torch.cat([box.cells(0.1), box.sample(64)])).all()
    both = aria.Box.of(obb)
    assert both.contains(both.sample(8)).sum(1).tolist() == [8, 0]
    with pytest.raises(ValueError, match="raise voxel_size"):
        box.cells(1e-5)


def test_the_surface_proxy():
    cells = torch.tensor([[0.05, 0.05, 0.05], [0.15, 0.05, 0.05], [0.25, 0.05, 0.05], [9, 9, 9]])
    points = torch.tensor([[0.01, 0.02, 0.03]] * 5 + [[0.11, 0, 0], [math.nan] * 3, [9, 9, 9]])
    semidense = aria.semidense_support(cells, points, 0.1, enough=4)
    assert semidense.tolist() == [1, 0.25, 0, 0.25]
    evl, unknown = torch.tensor([0.9, 0.2, 0, 1]), torch.tensor([False, False, True, True])
    found = aria.surface_proxy(cells, BOX, evl=evl, semidense=semidense, beta=2, unknown=unknown)
    assert_close(found, [1, 0.7, 0.1, 0], atol=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"p_surf": torch.ones(4)}, "p_surf"),
        ({"p_surf": -torch.ones(5)}, "p_surf"),
        ({"cameras": torch.eye(4)}, "cameras must be"),
        ({"regularization": 0}, "regularization"),
        ({"near": 2, "far": 1}, "far"),
        ({"start": torch.zeros(3)}, "needs a ray_map"),
    ],
)
def test_bad_arguments_are_named(change, message):
    usual = {"p_surf": torch.ones(5), "cameras": cameras(0, 2)}
    with pytest.raises((ValueError, TypeError), match=message):
        aria.target_support_features(aria.ViewHistory(cloud(0, 5)), **usual | change)

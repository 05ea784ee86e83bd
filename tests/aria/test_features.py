import math
from pathlib import Path

import pytest
import torch

from benchmarks.aria import dense
from poptimal_cuda import aria

from ..compare import assert_close, assert_near_largest
from .cases import BOX, cameras, cloud, uniform, wall_map


@pytest.mark.parametrize("gate", ["none", "observations", "depth", "zbuffer"])
@pytest.mark.parametrize(("channels", "side"), [(3, 1), (37, 9), (16, 60)])
def test_lifting_is_the_dense_float64_formula(device, gate, channels, side):
    points, views = cloud(0, 300), cameras(1, 4)
    maps, worth = uniform(2, 4, channels, side, side + 2) - 0.5, uniform(3, 4)
    shares, z, inside = dense.project(points.double(), views)
    observed, depth = uniform(4, 4, 300) > 0.5, 1.5 + uniform(5, 4, 6, 8)
    options, passes = {
        "none": ({"gate": "none"}, inside),
        "observations": ({"observations": observed, "depth": depth}, observed),
        "depth": (
            {"depth": depth},
            (z / depth.flatten(1).gather(1, dense.bins(shares, 8, 6)) - 1).abs() <= 0.1,
        ),
        "zbuffer": ({"zbuffer_size": 5}, dense.unoccluded(points.double(), views, 5, 0.1)),
    }[gate]
    bank = aria.lift_features(points.to(device), maps, views, frame_weights=worth, **options)
    expected = dense.lift(points.double(), maps.double(), views, passes * worth[:, None])
    assert_near_largest(bank.features, expected, 1e-4)
    assert bank.gate == gate
    assert bank.visible.cpu().equal(inside & passes)
    assert bank.counts.cpu().equal((inside & passes).sum(0))
    assert 0 < (bank.counts > 0).sum() < 300


def test_padding_and_empty_inputs_lift_to_zeros(device):
    points, views, maps = cloud(0, 4, 0.1), cameras(1, 2), torch.ones(2, 3, 4, 4)
    points[1] = math.nan
    bank = aria.lift_features(
        points.to(device), maps, views, gate="none", confidence=torch.tensor([1, 1, 0, 0.5])
    )
    assert bank.features[:, 0].tolist() == pytest.approx([1, 0, 0, 1])
    assert aria.lift_features(points[:0].to(device), maps, views).features.shape == (0, 3)
    assert not aria.lift_features(points.to(device), maps[:0], views[:0]).features.any()


def low_rank_bank():
    maps = torch.einsum("cr,frhw->fchw", uniform(0, 48, 4) - 0.5, uniform(1, 9, 4, 5, 5))
    return aria.lift_features(cloud(2, 60, 4), maps, cameras(3, 9), source="test"), maps


def test_compression_keeps_distances_and_commutes_with_lifting():
    bank, maps = low_rank_bank()
    seen, small = bank.counts > 0, bank.compress(4)
    assert_near_largest(torch.pdist(small.features[seen]), torch.pdist(bank.features[seen]), 1e-4)
    assert not small.features[~seen].any()
    small = bank.compress(8, "random", seed=5)
    first = torch.einsum("fchw,ck->fkhw", maps, small.projection[:-1])
    lifted = aria.lift_features(bank.points, first, cameras(3, 9))
    assert_near_largest(lifted.features, small.features, 1e-5)
    assert small.compression == "random:8:seed=5"


def test_a_saved_bank_comes_back_and_so_does_one_of_version_1(tmp_path):
    bank, path = low_rank_bank()[0], tmp_path / "bank.safetensors"
    bank.save(path)
    for file in (path, Path(__file__).with_name("features_v1.safetensors")):
        loaded = aria.FeatureBank.load(file)
        assert (loaded.features.shape, loaded.features.dtype) == ((60, 32), torch.float16)
        assert (loaded.gate, loaded.source, loaded.compression) == ("zbuffer", "test", "pca:32")
        assert_near_largest(loaded.features, bank.compress().features, 1e-3)
        for name in ("points", "counts", "confidence", "in_view", "visible", "frame_ids"):
            assert getattr(loaded, name).equal(getattr(bank, name))
    with pytest.raises(ValueError, match=r"bank\.safetensors"):
        aria.RayMap.load(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(ValueError, match=r"bank\.safetensors"):
        aria.FeatureBank.load(path)


@pytest.mark.parametrize(("count", "channels"), [(1, 1), (700, 37), (90, 300)])
def test_pools_and_their_gradients_are_the_dense_float64_formulas(device, count, channels):
    points, views = cloud(0, count, 3), cameras(1, 6)
    ranks = uniform(2, count, channels).argsort(0)  # no ties for the maximum
    features = (20 + ranks / count).to(device).requires_grad_()
    exact = features.detach().cpu().double().requires_grad_()
    seen = dense.project(points.double(), views)[2]
    inside = ((points >= torch.tensor(BOX[0])) & (points <= torch.tensor(BOX[1]))).all(1)
    found, losses = (
        aria.pool_features(points.to(device), features, views, BOX),
        [0, 0 * exact.sum()],
    )
    for pool, masks in zip(found, (inside[None], seen, seen & inside), strict=True):
        assert pool.count.view(-1).tolist() == masks.sum(1).tolist()
        for seed, (actual, expected) in enumerate(
            zip(pool, dense.pool(exact, masks), strict=False)
        ):
            assert_near_largest(actual.view(expected.shape), expected, 1e-4)
            upstream = uniform(seed, *expected.shape)
            losses[0] += (actual.cpu() * upstream).sum()
            losses[1] += (expected * upstream).sum()
    for loss in losses:
        loss.backward()
    assert_near_largest(features.grad, exact.grad, 1e-4)


def test_a_padded_batch_pools_as_its_states_do(device):
    points, features = torch.stack([cloud(0, 80), cloud(1, 80)]), uniform(2, 2, 80, 5)
    points[1, 30:] = features[1, 30:] = math.nan
    points, features, views = points.to(device), features.to(device), cameras(3, 4)
    together = aria.pool_features(points, features.requires_grad_(), views, [BOX, BOX])
    alone = aria.pool_features(points[1, :30], features[1, :30], views, BOX)
    for joint, single in zip(together, alone, strict=True):
        for a, b in zip(joint, single, strict=True):
            assert_near_largest(a[1], b, 1e-6)
    together.frustum.std.sum().backward()
    assert features.grad.isfinite().all()
    nothing = aria.pool_features(points[0, :0], features[0, :0], views)
    assert nothing.both.max.shape == (4, 5)
    assert not any(part.any() for pool in nothing for part in pool)


def test_a_token_names_its_channels_and_is_finite_for_a_lost_pose():
    views, points = cameras(0, 3), cloud(1, 200)
    viewmats = views.viewmats.clone()
    viewmats[1, 0, 3] = math.nan
    lost = aria.Views.from_matrices(viewmats, views.Ks, 40, 30)
    features = uniform(2, 200, 2).requires_grad_()
    support = aria.target_support_features(aria.ViewHistory(points), torch.ones(200), lost)
    pooled, rays = aria.pool_features(points, features, lost, BOX), wall_map("cpu").query(lost)
    ramp = (torch.arange(8) - 3.5).expand(1, 8, 8, 8)  # the x of each voxel's center
    tokens = aria.candidate_tokens(
        lost, BOX, support, pooled=pooled, rays=rays, grid=ramp, grid_box=[[-4] * 3, [4] * 3]
    )
    assert tokens.values.shape == (3, len(set(tokens.names)))
    assert tokens.channels("both.mean").equal(pooled.both.mean)
    assert tokens.channels("support.u_dir")[:, 0].equal(support.u_dir)
    assert_close(tokens.channels("grid.camera")[::2, 0], views.centers[::2, 0], atol=1e-5)
    distances = (views.centers - torch.tensor([0, 0.1, 0.2])).norm(dim=1)
    assert_close(tokens.channels("relation.distance")[::2, 0], distances[::2], atol=1e-5)
    set_channels = [name for name, v in zip(tokens.names, tokens.values[1], strict=True) if v]
    assert set_channels == ["reason.pose_not_finite", "reason.target_visibility_too_low"]
    tokens.values.sum().backward()
    assert features.grad.any()

"""Adding and removing views, following the model, and files."""

import subprocess
import sys

import pytest
import safetensors.torch
import torch

import poptimal_cuda as po
from poptimal_cuda.raster import hessian_file
from poptimal_cuda.util import storage

from .. import scenes
from ..compare import assert_blocks_close, assert_close, dense
from .test_hessians import STRUCTURES

GAUSSIANS, CAMERAS = scenes.random_gaussians(0, 200, 1, scales=(0.02, 0.1)), scenes.sphere(9)


@pytest.mark.parametrize("structure", ["diagonal", "block"])
def test_a_thousand_views_added_and_all_but_one_removed(device, structure):
    gaussians, cameras = (
        scenes.random_gaussians(1, 30, spread=1.5).to(device),
        scenes.sphere(1000, 8, 4, fov=25),
    )
    history = po.History(gaussians, structure=structure)
    for first in range(0, 1000, 40):
        history.add(cameras[first : first + 40])
    for view in range(999):
        history.remove(view)
        if view % 400 == 0:
            assert history.hessian.diagonal().any()
    fresh = po.hessian(gaussians, cameras[999], structure=structure)
    assert (history.ids, history.cameras.names) == ([999], ["999"])
    assert_blocks_close(dense(history.hessian), dense(fresh), 1e-5)
    unseen = dense(fresh) == 0
    assert unseen.flatten(1).all(1).any()
    assert not dense(history.hessian)[unseen].any()
    gains = [po.score_views(gaussians, cameras[::200], seen) for seen in (history.hessian, fresh)]
    assert_close(*gains, rtol=1e-4)


@pytest.mark.parametrize("max_memory", [None, 600_000])
def test_a_history_lasts_through_a_file(tmp_path, max_memory):
    options = {"structure": "block2", "depth_weight": 0.5, "settings": scenes.COLORED}
    history, masks = po.History(GAUSSIANS, max_memory=max_memory, **options), torch.ones(9, 21, 26)
    masks[6:, :10] = 0
    history.add(CAMERAS[:6])
    assert history.add(CAMERAS[6:], pixel_weights=masks[6:]) == [6, 7, 8]
    history.save(tmp_path / "h")
    assert torch.equal(po.Hessian.load(tmp_path / "h").blocks(), history.hessian.blocks())
    again = po.History.load(tmp_path / "h", GAUSSIANS)
    again.remove([0, 7])
    kept = [1, 2, 3, 4, 5, 6, 8]
    assert_blocks_close(
        dense(again.hessian),
        dense(po.hessian(GAUSSIANS, CAMERAS[kept], pixel_weights=masks[kept], **options)),
        1e-5,
    )
    assert again.add(CAMERAS[0]) == [9]
    with pytest.raises(ValueError, match="views that the history holds, got 7"):
        again.remove([1, 7])
    assert again.ids == [*kept, 9]


def test_pruning_and_densification_are_followed(tmp_path):
    history, parents = po.History(GAUSSIANS), [*range(199, 20, -1), 50, -1]
    history.add(CAMERAS)
    before, grown = history.hessian, scenes.subset(GAUSSIANS, parents)
    with pytest.raises(ValueError, match=r"181 Gaussians .* has 200"):
        history.reindex(GAUSSIANS, parents)
    history.reindex(grown, parents)
    assert torch.equal(history.hessian.diagonal()[:-1], before.diagonal()[parents[:-1]])
    assert not history.hessian.diagonal()[-1].any()
    assert torch.equal(before.reindex(torch.arange(200) < 7).diagonal(), before.diagonal()[:7])
    history.save(tmp_path / "h")
    assert len(po.History.load(tmp_path / "h", grown)) == 9
    with pytest.raises(ValueError, match=r"parents\[1\] must be -1 or a row under 200"):
        before.reindex([0, 200])


@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_saved_hessian_knows_its_model(device, tmp_path, structure):
    seen = po.hessian(
        GAUSSIANS.to(device),
        CAMERAS[:2],
        structure=structure,
        parameters=["means", "sh_rest"],
        settings=po.RenderSettings.inria(),
    )
    seen.save(tmp_path / "h")
    loaded = po.Hessian.load(tmp_path / "h")
    assert torch.equal(loaded.blocks(), seen.blocks().cpu())
    assert (loaded.settings, loaded.parameters) == (seen.settings, seen.parameters)
    trained = scenes.subset(GAUSSIANS, list(range(200))).to(device)
    trained.means += 0.01
    assert_close(
        *(po.score_views(trained, CAMERAS[3], h, regularization=1) for h in (loaded, seen)),
        rtol=1e-5,
    )
    for other in (
        scenes.random_gaussians(1, 200, 1),
        scenes.subset(GAUSSIANS, list(range(199, -1, -1))),
    ):
        with pytest.raises(ValueError, match="h was saved for another model"):
            po.score_views(other.to(device), CAMERAS[3], loaded)


def test_bad_files_are_refused_by_name(tmp_path, monkeypatch):
    path, seen = tmp_path / "h.safetensors", po.hessian(GAUSSIANS, CAMERAS)
    seen.save(path)
    whole = path.read_bytes()
    with pytest.raises(ValueError, match="without its views"):
        po.History.load(path, GAUSSIANS)
    with monkeypatch.context() as future:
        future.setattr(hessian_file, "KIND", hessian_file.KIND._replace(version=99))
        seen.save(path)
    faults = {
        "format version 99, and this release reads up to version": path.read_bytes(),
        "cut off": whole[:-9],
        "is not a saved Hessian": b"ply\n" * 50,
        "but not a saved Hessian": safetensors.torch.save({"x": torch.ones(2)}),
        "checksum": whole[:-9] + bytes([whole[-9] ^ 1]) + whole[-8:],
    }
    for message, content in faults.items():
        path.write_bytes(content)
        with pytest.raises(ValueError, match=rf"h\.safetensors: .*{message}"):
            po.Hessian.load(path)


def test_version_1_files_keep_opening(request):
    history = po.History.load(
        request.path.parent / "history_v1.safetensors", scenes.subset(GAUSSIANS, [0, 1, 2])
    )
    stored = dense(history.hessian)
    assert_same_cameras(history.hessian.cameras, CAMERAS[:2])
    history.remove(history.add(CAMERAS[0]))
    history.remove(0)
    history.add(CAMERAS[0])
    assert history.ids == [1, 3]
    assert_blocks_close(dense(history.hessian), stored, 1e-4)


def test_a_version_1_hessian_opens_without_cameras(request, tmp_path):
    model = scenes.subset(GAUSSIANS, [0, 1, 2])
    first = hessian_file.KIND._replace(version=1)
    about, tensors = storage.read(request.path.parent / "history_v1.safetensors", first)
    del about["views"], tensors["viewmats"], tensors["Ks"], tensors["sizes"]
    storage.write(tmp_path / "old", about, tensors, first)
    old = po.Hessian.load(tmp_path / "old")
    whole = po.History.load(request.path.parent / "history_v1.safetensors", model).hessian
    assert torch.equal(old.blocks(), whole.blocks())
    assert old.cameras is None
    assert (old + whole).cameras is None
    old.save(tmp_path / "h")
    assert torch.equal(po.Hessian.load(tmp_path / "h").diagonal(), old.diagonal())


def assert_same_cameras(cameras, expected):
    assert (cameras.names, cameras.sizes.tolist()) == (expected.names, expected.sizes.tolist())
    assert torch.equal(cameras.viewmats.cpu(), expected.viewmats.double())
    assert torch.equal(cameras.Ks.cpu(), expected.Ks.double())


def test_a_hessian_remembers_its_cameras(device, tmp_path):
    gaussians, first, second = GAUSSIANS.to(device), CAMERAS[[4, 1]], CAMERAS[7].scaled(0.5)
    total = po.hessian(gaussians, first.to(device)) + po.hessian(gaussians, second)
    total.reindex([5, 3]).save(tmp_path / "h")
    for seen in (total, total.reindex([5, 3]), po.Hessian.load(tmp_path / "h")):
        assert_same_cameras(seen.cameras, first + second)
    po.hessian(gaussians, CAMERAS[:0]).save(tmp_path / "h")
    assert len(po.Hessian.load(tmp_path / "h").cameras) == 0


def test_a_historys_hessian_has_its_cameras_in_the_order_of_the_ids(tmp_path):
    history = po.History(GAUSSIANS, max_memory=600_000)
    for i in range(40):
        history.add(CAMERAS[i % 9], pixel_weights=torch.ones(21, 26) if i % 3 == 0 else None)
    history.remove([4, 20])
    history.save(tmp_path / "h")
    again = po.History.load(tmp_path / "h", GAUSSIANS)
    again.remove(1)
    for one in (history, again):
        assert_same_cameras(one.hessian.cameras, CAMERAS[[i % 9 for i in one.ids]])
    assert_same_cameras(po.Hessian.load(tmp_path / "h").cameras, history.cameras)


def _sorted_in_space(count):
    gaussians = scenes.random_gaussians(2, count, 0, scales=(0.01, 0.03))
    return gaussians[gaussians.means[:, 0].argsort()]


REORDERINGS = {
    "shuffled": lambda n: torch.randperm(n, generator=torch.Generator().manual_seed(0)),
    "pruned and cloned": lambda n: torch.cat(
        [torch.arange(n)[torch.arange(n) % 50 > 0], torch.arange(n // 50)]
    ),
    "the last few cloned": lambda n: torch.cat([torch.arange(n - n // 50), torch.arange(n // 50)]),
}


@pytest.mark.parametrize(
    ("name", "drift"),
    [*((name, 0) for name in REORDERINGS), ("shuffled", 0.003), ("pruned and cloned", 0.003)],
)
def test_a_model_whose_rows_have_changed_is_refused(device, name, drift):
    old, parents = _sorted_in_space(1000).to(device), REORDERINGS[name](1000)
    history = po.History(live := old.clone())
    history.add(CAMERAS[:2])
    seen = history.hessian
    for mine, theirs in zip(live.tensors(), old[parents].tensors(), strict=True):
        mine.copy_(theirs + drift)
    for use in (
        lambda: history.add(CAMERAS[2]),
        lambda: po.score_views(live, CAMERAS[3], seen),
        lambda: po.score_views(live, CAMERAS[3], seen + po.hessian(live, CAMERAS[2])),
    ):
        with pytest.raises(ValueError, match="call reindex"):
            use()
    history.reindex(live, parents)
    assert history.add(CAMERAS[2]) == [2]


def test_a_model_that_has_trained_far_is_not_refused():
    gaussians, generator = _sorted_in_space(1000), torch.Generator().manual_seed(0)
    seen = po.hessian(gaussians, CAMERAS[:2])
    gaussians.means += 0.05 * torch.randn(1000, 3, generator=generator)
    gaussians.means[::70] += 1  # floaters
    assert po.score_views(gaussians, CAMERAS[3], seen).item() > 0


KILLED_WHILE_SAVING = """
import resource, signal, sys
import poptimal_cuda as po
seen = po.Hessian.load(sys.argv[1])
signal.signal(signal.SIGXFSZ, signal.SIG_DFL)  # so that the system kills it partway through
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
resource.setrlimit(resource.RLIMIT_FSIZE, (5000, 5000))
(seen + seen).save(sys.argv[1])
"""


def test_a_process_killed_while_saving_leaves_the_old_file(tmp_path):
    seen = po.hessian(GAUSSIANS, CAMERAS)
    seen.save(tmp_path / "h")
    assert (
        subprocess.run([sys.executable, "-c", KILLED_WHILE_SAVING, tmp_path / "h"]).returncode < 0
    )
    assert torch.equal(po.Hessian.load(tmp_path / "h").diagonal(), seen.diagonal())
    assert [file.name for file in tmp_path.iterdir()] == ["h"]

"""Every format of Gaussians but the plain ply."""

import gzip
import io
import random
import struct
import tracemalloc
import zipfile
import zlib

import numpy as np
import pytest
import torch
from PIL import Image

import poptimal_cuda as po
from poptimal_cuda.io import checkpoints
from poptimal_cuda.scene.synthetic import around

from .. import scenes
from ..compare import assert_close
from ..files import write
from ..reference import renderer
from . import formats

needs_safe_torch = pytest.mark.skipif(not checkpoints.can_be_read(), reason="an old torch")


def scene(degree, count=300):
    gaussians = scenes.random_gaussians(1, count, degree)
    gaussians.sh[:, 0] *= 0.7  # so that bytes can hold the colors
    gaussians.quats[:, 0] += gaussians.quats[:, 0].sign()  # version 2 of .spz is coarse near w = 0
    return gaussians


SMALL = scene(1, 12)
WRITERS = {
    "a.splat": formats.splat,
    "a.ply": formats.compressed_ply,
    "v2.spz": lambda g: formats.spz(g, 2),
    "v3.SPZ": lambda g: formats.spz(g, 3),
    "v4.spz": lambda g: formats.spz(g, 4),
    "a.sog": lambda g: formats.zipped(formats.sog_files(g)),
    "params.npz": lambda g: formats.splatam(g, scenes.sphere(2)),
    "inria.pth": lambda g: formats.saved((formats.inria_capture(g), 7000)),
    "fisherrf.pth": lambda g: formats.saved({"model_params": formats.inria_capture(g)}),
    "gsplat.pt": formats.gsplat_checkpoint,
    "nerfstudio.ckpt": formats.nerfstudio_checkpoint,
}
NAMES = [pytest.param(n, marks=[needs_safe_torch] * n.endswith(("pt", "pth"))) for n in WRITERS]


@pytest.fixture
def load(tmp_path):
    return lambda content, name="scene": po.load_gaussians(write(tmp_path / name, content))


def assert_alike(loaded, gaussians):
    """To the coarsest format's steps."""
    assert_close(loaded.means, gaussians.means, atol=2e-3)
    assert_close(loaded.log_scales, gaussians.log_scales, atol=0.04)
    turns = (
        renderer.rotation(torch.nn.functional.normalize(g.quats).double())
        for g in (loaded, gaussians)
    )
    assert_close(*turns, atol=0.04)
    assert_close(loaded.logit_opacities.sigmoid(), gaussians.logit_opacities.sigmoid(), atol=2e-3)
    assert_close(loaded.sh, gaussians.sh[:, : loaded.sh.shape[1]], atol=0.025)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.parametrize("degree", [0, 3])
def test_round_trip(load, name, degree):
    loaded = load(WRITERS[name](scene(degree)), name)
    assert_alike(loaded, scene(degree))
    assert loaded.sh_degree == (0 if name.endswith(("splat", "npz")) else degree)
    presets = {"pth": po.RenderSettings.inria(), "npz": po.RenderSettings.inria(near=0.001)}
    presets |= dict.fromkeys(("pt", "ckpt"), po.RenderSettings.gsplat())
    assert loaded.settings == presets.get(name.split(".")[1])


@pytest.mark.parametrize("name", list(WRITERS)[:6])
def test_opacities_of_0_and_255_are_ordinary(load, name):
    gaussians = scene(0, 12)
    gaussians.logit_opacities[:2] = torch.tensor([-30, 30])
    loaded = load(WRITERS[name](gaussians), name)
    assert loaded.logit_opacities[:2].tolist() == [-torch.inf, torch.inf]
    assert po.hessian(loaded, scenes.sphere(2)).diagonal().isfinite().all()


@pytest.mark.parametrize("version", [3, 4])
@pytest.mark.parametrize(("code", "flips"), [(6, (1, 1, 1)), (7, (-1, -1, 1)), (8, (1, -1, 1))])
def test_a_spz_can_state_its_axes_and_antialiasing(load, version, code, flips):
    extensions = struct.pack("<II3xIII", 99, 3, 0xADBE0003, 4, code)
    loaded = load(formats.spz(scene(3), version, 3, flips, extensions))
    assert_alike(loaded, scene(3))
    assert loaded.settings == po.RenderSettings(antialiased=True)


@pytest.mark.parametrize("files", [formats.sog_version_1, formats.sog_version_3])
def test_the_other_versions_of_sog(load, files):
    loaded, expected = load(formats.zipped(files(scene(2, 40)))), scene(2, 40)
    assert_close(loaded.logit_opacities.sigmoid(), expected.logit_opacities.sigmoid(), atol=6e-3)
    assert_alike(loaded.replace(logit_opacities=expected.logit_opacities), expected)


@pytest.mark.parametrize("version", [2, 3])
def test_a_spz_need_not_be_gzipped(load, version):
    assert_alike(load(gzip.decompress(formats.spz(SMALL, version))), SMALL)


def test_a_gltf_is_placed_by_its_nodes_and_turned_to_the_axes_of_a_ply(load):
    node = {"rotation": [0.5, -0.1, 0.7, 0.5], "scale": [2, 2, 2], "translation": [1, 2, 3]}
    placement = np.eye(4)
    placement[:3, :3] = 2 * renderer.rotation(torch.tensor([0.5, 0.5, -0.1, 0.7]).double()).numpy()
    placement[:3, 3] = 1, 2, 3
    gaussians, cameras = scene(3, 40), scenes.sphere(3)
    moved = cameras.transformed(np.diag([-1, -1, 1, 1]) @ placement)
    image = po.render(load(formats.glb(gaussians, node)), moved).color
    assert (image - po.render(gaussians, cameras).color).abs().mean() < 2e-5


@needs_safe_torch
def test_rows_that_diverged_are_dropped_with_a_note(load):
    broken = SMALL.clone()
    broken.means[3, 1], broken.log_scales[5, 0], broken.sh[9, 2, 1] = (
        torch.nan,
        torch.inf,
        torch.nan,
    )
    broken.quats[11] = 0
    with pytest.warns(UserWarning, match="4 of 12 Gaussians are not finite .* from row 3"):
        loaded = load(formats.gsplat_checkpoint(broken))
    assert torch.equal(loaded.sh, SMALL.sh[[0, 1, 2, 4, 6, 7, 8, 10]])


@needs_safe_torch
def test_a_checkpoint_of_gsplats_2dgs_trainer_is_refused(load, tmp_path):
    write(tmp_path / "cfg.json", {"model_type": "2dgs"})
    with pytest.raises(ValueError, match="2DGS trainer"):
        load(formats.gsplat_checkpoint(SMALL), "ckpts/ckpt_6999.pt")
    with pytest.raises(ValueError, match="2DGS trainer"):
        po.load_scene(tmp_path)


def test_lack_of_memory_is_not_called_damage(load, monkeypatch):
    def refuse(*_, **__):
        raise MemoryError

    content = formats.splat(SMALL)
    monkeypatch.setattr(np, "fromfile", refuse)
    with pytest.raises(ValueError, match="not enough free memory"):
        load(content, "a.splat")


def test_a_sog_may_be_unpacked(tmp_path):
    for name, content in formats.sog_files(SMALL, model="antialiased").items():
        write(tmp_path / name, content)
    assert_alike(loaded := po.load_gaussians(tmp_path / "meta.json"), SMALL)
    assert loaded.settings.antialiased


@needs_safe_torch
def test_checkpoints_give_the_active_degree_and_every_ranks_share(load):
    assert load(formats.saved((formats.inria_capture(scene(3), 1), 1500))).sh_degree == 1
    load(formats.gsplat_checkpoint(scenes.subset(SMALL, slice(5, None))), "ckpt_9_rank1.pt")
    assert_alike(
        load(formats.gsplat_checkpoint(scenes.subset(SMALL, slice(5))), "ckpt_9_rank0.pt"), SMALL
    )


@needs_safe_torch
def test_no_code_in_a_file_is_run(load, tmp_path):
    class Trap:
        def __reduce__(self):
            return open, (str(tmp_path / "sprung"), "w")

    with pytest.raises(ValueError, match=r"would run .*open, so it is not loaded"):
        load(formats.saved({"splats": Trap()}))
    np.savez(
        data := io.BytesIO(),
        **dict(np.load(io.BytesIO(WRITERS["params.npz"](SMALL)))) | {"means3D": np.array([Trap()])},
    )
    with pytest.raises(ValueError, match="pickle"):
        load(data.getvalue())
    assert not (tmp_path / "sprung").exists()


def test_an_old_torch_does_not_open_checkpoints(load, monkeypatch):
    content = formats.gsplat_checkpoint(SMALL)
    monkeypatch.setattr(torch, "__version__", type(torch.__version__)("2.9.1+cu128"))
    monkeypatch.setattr(torch, "load", None)
    with pytest.raises(ValueError, match=r"cannot load safely.*pip install 'torch>=2\.10'"):
        load(content)


def spz_header(count, degree=0, version=3):
    return gzip.compress(struct.pack("<4sIIBBBB", b"NGSP", version, count, degree, 12, 0, 0))


def sog_with(image):
    return formats.zipped(formats.sog_files(SMALL) | {"quats.webp": image})


def png_claiming(width, height):
    Image.new("RGBA", (1, 1)).save(data := io.BytesIO(), "PNG")
    chunk = b"IHDR" + struct.pack(">II", width, height) + data.getvalue()[24:29]
    return (
        data.getvalue()[:12] + chunk + struct.pack(">I", zlib.crc32(chunk)) + data.getvalue()[33:]
    )


FAULTS = {
    "claims 1,000,000,000 Gaussians, and the limit": lambda: spz_header(10**9),
    r"would expand to 100.0 MB": lambda: spz_header(5_000_000),
    "would expand to 70.0 MB": lambda: formats.zipped(
        {"meta.json": bytes(70_000_000)}, zipfile.ZIP_DEFLATED
    ),
    "would expand to 400.0 MB": lambda: sog_with(png_claiming(10_000, 10_000)),
    "100,000 x 1 pixels": lambda: sog_with(png_claiming(100_000, 1)),
    "an image is too large": lambda: sog_with(png_claiming(100_000, 100_000)),
    "too small for its 5,000": lambda: formats.zipped(formats.sog_files(SMALL, count=5000)),
    "SH degree 4": lambda: spz_header(1, degree=4),
    "version 9": lambda: spz_header(1, version=9),
    "SOG of version 4": lambda: formats.zipped(formats.sog_files(SMALL, version=4)),
    "2DGS": lambda: formats.zipped(formats.sog_files(SMALL, model="2dgs")),
    "gzipped, but is not a .spz": lambda: gzip.compress(b"ply" * 9),
    "zip archive, but not .* unpack a.ply": lambda: formats.zipped({"a.ply": b""}),
    "Git LFS pointer": lambda: b"version https://git-lfs.github.com/spec/v1",
    "mirrors or stretches": lambda: formats.glb(SMALL, {"scale": [1, 2, 1]}),
    "is it a mesh": lambda: formats.glb(SMALL).replace(
        b'{"KHR_gaussian_splatting": ', b'{"KHR_gaussian_splitting": '
    ),
    "cut off: it has 900 of": lambda: formats.glb(SMALL)[:900],
}
CHECKPOINT_FAULTS = {
    "appearance network": lambda: formats.gsplat_checkpoint(SMALL, app_module={}),
    "not of Inria, FisherRF, gsplat or nerfstudio": lambda: formats.saved({"weights": 1}),
    "not of splatfacto": lambda: formats.saved({"pipeline": {"_model.field.mlp": torch.ones(2)}}),
    "that it does not hold": lambda: formats.saved(
        {"splats": {"means": torch.ones(3).expand(10**9, 3)}}
    ),
}


@pytest.mark.parametrize(
    "message", [*FAULTS, *(pytest.param(m, marks=needs_safe_torch) for m in CHECKPOINT_FAULTS)]
)
def test_faults_are_named_before_anything_is_allocated(load, message):
    content = (FAULTS | CHECKPOINT_FAULTS)[message]()
    load(formats.zipped(formats.sog_files(SMALL)))  # so that imports do not count
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=f"scene: .*{message}"):
            load(content)
        assert tracemalloc.get_traced_memory()[1] < 5_000_000
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize("name", NAMES)
def test_a_cut_off_file_is_refused(load, name):
    clean = WRITERS[name](SMALL)
    for end in {*range(1, len(clean), len(clean) // 40 | 1), len(clean) - 1}:
        if name != "a.splat" or end % 32:
            with pytest.raises(ValueError, match=f"{name}: .*(cut off|not a ply)"):
                load(clean[:end], name)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*are left out")
def test_damage_gives_a_scene_or_a_value_error(load, name):
    choose, clean, refused = random.Random(0), WRITERS[name](SMALL), []

    def damaged(content):
        data, at = (
            bytearray(content),
            choose.randrange(min(len(content), choose.choice([40, 10**9]))),
        )
        data[at : at + 3] = choose.randbytes(choose.choice([2, 3, 3, 3]))
        return bytes(data)

    for _ in range(80):
        # Inside an archive too, or its checksum would stop all of it.
        if clean.startswith(b"PK") and choose.random() < 0.8:
            with zipfile.ZipFile(io.BytesIO(clean)) as archive:
                files = {member: archive.read(member) for member in archive.namelist()}
            member = choose.choice(list(files))
            content = formats.zipped(files | {member: damaged(files[member])})
        elif clean.startswith(b"\x1f\x8b"):
            content = gzip.compress(damaged(gzip.decompress(clean)))
        else:
            content = damaged(clean)
        try:
            assert load(content, name).means.isfinite().all()
        except ValueError as error:
            refused.append(str(error))
    assert len(refused) > 10
    assert all(name in message for message in refused)


def test_the_four_playbot_files_agree(data):
    first, *others = (po.load_gaussians(path) for path in sorted(data.glob("splats/playbot_31k*")))
    cameras = around(first, 6, (300, 300))
    images = torch.stack([po.render(g, cameras).color.clamp(0, 1) for g in (first, *others)])
    assert len(others) == 3
    assert ((images[:, None] - images) ** 2).flatten(2).mean(2).max() < 10**-3.5


def test_every_real_file_gives_gains(data):
    paths = [path for path in data.glob("splats/*") if path.suffix != ".json"]
    assert len(paths) > 10
    for path in paths:
        gaussians = po.load_gaussians(path)
        cameras = around(gaussians, 3, (48, 48))
        gains = po.score_views(gaussians, cameras[1:], po.hessian(gaussians, cameras[0]))
        assert ((gains > 0) & gains.isfinite()).all(), path

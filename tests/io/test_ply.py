import random

import numpy as np
import pytest
import torch

import poptimal_cuda as po

from .. import scenes
from ..compare import assert_close
from ..files import ply_bytes, ply_columns, write

GAUSSIANS = scenes.random_gaussians(0, 9, 3)
COLUMNS = ply_columns(GAUSSIANS)
BINARY, TEXT = ply_bytes(COLUMNS), ply_bytes(COLUMNS, "ascii")


@pytest.fixture
def load(tmp_path):
    return lambda content: po.load_gaussians(write(tmp_path / "scene.ply", content))


def assert_same(loaded, gaussians):
    for mine, theirs in zip(loaded.tensors(), gaussians.tensors(), strict=True):
        assert_close(mine, theirs)


@pytest.mark.parametrize("form", ["binary_little_endian", "binary_big_endian", "ascii"])
@pytest.mark.parametrize(("degree", "count"), [(0, 0), (0, 4100), (1, 1), (2, 5), (3, 5)])
def test_round_trip(load, form, degree, count):
    gaussians = scenes.random_gaussians(0, count, degree)
    loaded = load(ply_bytes(ply_columns(gaussians), form))
    assert_same(loaded, gaussians)
    assert loaded.settings is None


VARIANTS = {
    "alphabetical columns": ply_bytes(dict(sorted(COLUMNS.items()))),
    "doubles": ply_bytes({name: column.astype("f8") for name, column in COLUMNS.items()}),
    "extra byte column": ply_bytes({"red": np.zeros(9, "u1"), **COLUMNS}),
    "trailing bytes": BINARY + b"\0" * 7,
    "faces after": BINARY.replace(
        b"end_header", b"element face 0\nproperty list uchar int v\nend_header"
    ),
    "a camera after": BINARY.replace(
        b"end_header", b"element extrinsic 16\nproperty float extrinsic\nend_header"
    )
    + bytes(64),
    "crlf header": BINARY.replace(
        b"\n", b"\r\n", BINARY[: BINARY.index(b"end_header")].count(b"\n") + 1
    ),
    "crlf text": TEXT.replace(b"\n", b"\r\n"),
    "byte-order mark": b"\xef\xbb\xbf" + TEXT,
    "blank lines": TEXT.replace(b"\n", b"\n\n"),
    "no last newline": TEXT.rstrip(),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variants_read_as_the_clean_file(load, name):
    assert_same(load(VARIANTS[name]), GAUSSIANS)


def test_a_saved_scene_reads_back(tmp_path):
    scene = po.Gaussians(*GAUSSIANS.tensors(), po.RenderSettings(antialiased=True))
    po.save_gaussians(scene, tmp_path / "out.ply")
    assert_same(po.load_gaussians(tmp_path / "out.ply"), GAUSSIANS)
    assert po.load_gaussians(tmp_path / "out.ply").settings == scene.settings


def test_map_coordinates_and_settings_are_saved_whole(tmp_path):
    offset = torch.tensor([5e5, 5.4e6, 300], dtype=torch.float64)
    settings = po.RenderSettings.inria((1, 0.5, 0), antialiased=True, blur=0.1)
    far = GAUSSIANS.replace(means=GAUSSIANS.means + offset, settings=settings)
    po.save_gaussians(far, tmp_path / "out.ply")
    assert_same(loaded := po.load_gaussians(tmp_path / "out.ply"), far)
    assert loaded.settings == settings


def test_an_unwritable_place_is_named_as_it_was_given(tmp_path, monkeypatch):
    def refuse(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("os.fsync", refuse)
    with pytest.raises(OSError, match=r"No space left on device: '.*/out\.ply'"):
        po.save_gaussians(GAUSSIANS, tmp_path / "out.ply")
    assert not list(tmp_path.iterdir())


def test_activated_values_are_read_as_they_stand(load, tmp_path):
    g = scenes.random_gaussians(0, 40)
    opaque = g.replace(logit_opacities=g.logit_opacities.sigmoid())
    for stored in (opaque, opaque.replace(log_scales=g.log_scales.exp())):
        with pytest.warns(UserWarning, match="are read as they stand"):
            loaded = load(ply_bytes(ply_columns(stored)))
        assert_close(loaded.logit_opacities, g.logit_opacities, atol=1e-5)
        assert_close(loaded.log_scales, g.log_scales, atol=1e-5)
    lengths = g.replace(log_scales=g.log_scales.exp())
    for stored, opacities in (
        (g.logit_opacities, g.logit_opacities.sigmoid()),
        (torch.ones(40),) * 2,
    ):
        with pytest.warns(UserWarning, match="scales are read as they stand"):
            loaded = load(ply_bytes(ply_columns(lengths.replace(logit_opacities=stored))))
        assert_close(loaded.log_scales, g.log_scales, atol=1e-5)
        assert_close(loaded.logit_opacities.sigmoid(), opacities)
    in_millimetres = g.replace(log_scales=g.log_scales - g.log_scales.min())
    assert_same(load(ply_bytes(ply_columns(in_millimetres))), in_millimetres)
    columns = ply_columns(opaque)
    columns["opacity_linear"] = columns.pop("opacity")
    assert_close(load(ply_bytes(columns)).logit_opacities, g.logit_opacities, atol=1e-5)
    po.save_gaussians(opaque, tmp_path / "ours.ply")  # whose logits happen to lie in that range
    assert_same(po.load_gaussians(tmp_path / "ours.ply"), opaque)


def test_brushs_mip_mode_blurs_less(load):
    one = po.Gaussians.from_activated([[0.0, 0, 0]], [0.03], [[1.0, 0, 0, 0]], [0.8], [[1.0, 1, 1]])
    comment = "Exported from Brush\ncomment SplatRenderMode: mip"
    loaded = load(ply_bytes(ply_columns(one), comment=comment))
    camera = po.Cameras.look_at(
        [[0.0, 1, 0]], width=21, height=21, fov=2 * np.degrees(np.arctan(1.05))
    )
    assert po.render(loaded, camera).color.max().item() == pytest.approx(
        0.8 * 0.09 / 0.19, rel=1e-4
    )


def test_mip_splattings_filter_widens_and_dims(load):
    radii = torch.linspace(0, 0.2, 9)
    loaded = load(ply_bytes(COLUMNS | {"filter_3D": radii.numpy()}))
    variances = GAUSSIANS.log_scales.exp().square()
    widened = variances + radii[:, None] ** 2
    dimmed = GAUSSIANS.logit_opacities.sigmoid() * (variances.prod(1) / widened.prod(1)).sqrt()
    assert_close(loaded.log_scales.exp().square(), widened, rtol=1e-5)
    assert_close(loaded.logit_opacities.sigmoid(), dimmed, rtol=1e-5)


def test_byte_colors(load):
    columns = {name: column for name, column in COLUMNS.items() if not name.startswith("f_")}
    columns |= {
        name: np.full(9, level, "u1") for name, level in (("red", 255), ("green", 51), ("blue", 0))
    }
    assert_close(load(ply_bytes(columns)).sh[0, 0] * 0.2820947918 + 0.5, [1, 0.2, 0], atol=1e-6)


@pytest.mark.parametrize("comment", ["SplatRenderMode: mip", "postshot.anti_aliasing=1"])
def test_a_comment_can_state_antialiasing(load, comment):
    assert load(ply_bytes(COLUMNS, comment=comment)).settings == po.RenderSettings(antialiased=True)


def without(*names):
    return ply_bytes({name: column for name, column in COLUMNS.items() if name not in names})


FAULTS = {
    "does not start with 'ply'": b'{"frames": []}',
    "not a ply file": b"",
    "cut off: its header": BINARY[:200],
    "cut off: 2,231 bytes cannot hold the 9 Gaussians": BINARY[:-1],
    "cut off or damaged": TEXT[:-100],
    "cut off: it has fewer rows": TEXT[: TEXT.rindex(b"\n", 0, -1)],
    "cannot hold the 1,000,000,000,000": BINARY.replace(b"vertex 9", b"vertex 1000000000000"),
    "cannot be read: 'element vertex -9'": BINARY.replace(b"vertex 9", b"vertex -9"),
    "compressed ply": BINARY.replace(b"element vertex", b"element chunk 1\nelement vertex"),
    "2DGS": without("scale_2"),
    "2D Gaussians": ply_bytes(COLUMNS, comment="SplatRenderMode: 2dgs"),
    "Spacetime Gaussians": ply_bytes(COLUMNS | {"trbf_center": COLUMNS["x"]}),
    "44 f_rest columns": without("f_rest_44"),
    "no column opacity": without("opacity"),
    r"means\[1\] must be finite": ply_bytes({**COLUMNS, "y": np.float32([0, np.nan, np.nan] * 3)}),
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_name_the_file_and_the_cause(load, message):
    with pytest.raises(ValueError, match=rf"scene\.ply: .*{message}"):
        load(FAULTS[message])


@pytest.mark.filterwarnings("ignore:.*are left out")
@pytest.mark.parametrize("clean", [BINARY, TEXT], ids=["binary", "ascii"])
def test_damage_gives_a_scene_or_a_value_error(load, clean):
    choose, refused = random.Random(0), 0
    for _ in range(300):
        damaged = bytearray(clean)
        at = choose.randrange(len(damaged))
        damaged[at : at + choose.randrange(4)] = choose.randbytes(choose.randrange(4))
        try:
            assert torch.isfinite(load(bytes(damaged)).means).all()
        except ValueError:
            refused += 1
    assert refused > 10

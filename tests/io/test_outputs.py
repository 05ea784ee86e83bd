"""Training outputs. Each is one scene, trained in the frame that its trainer would use."""

import json
import math

import numpy as np
import pytest
import torch
from PIL import Image

import poptimal_cuda as po
from poptimal_cuda.cli import main

from .. import scenes
from ..compare import assert_close
from ..files import ply_bytes, ply_columns, transforms, write
from ..reference import renderer
from . import formats
from .test_splats import needs_safe_torch

GAUSSIANS = scenes.random_gaussians(0, 150, scales=(0.05, 0.1))
GAUSSIANS.means = (GAUSSIANS.means + 0.7) ** 2 * torch.tensor([0.8, 0.5, 0.3]) - 0.4
GAUSSIANS.log_scales[:] = GAUSSIANS.log_scales[:, :1].clone()  # so that a turn moves only the means
GAUSSIANS.sh *= 0.7
CAMERAS = po.Cameras.sphere(20, 3, center=(0.2, 0.1, 0), width=64, height=48)[:10]
OLDER = scenes.subset(GAUSSIANS, slice(9))


def ply(gaussians):
    return ply_bytes(ply_columns(gaussians))


def moved(similarity):
    g, matrix = GAUSSIANS, torch.as_tensor(similarity).float()
    means, growth = g.means @ matrix[:3, :3].T + matrix[:3, 3], math.log(matrix[:3, 0].norm())
    return po.Gaussians(means, g.log_scales + growth, g.quats, g.logit_opacities, g.sh)


def assert_shows_the_scene(scene, factor=1, cameras=CAMERAS):
    expected = po.render(GAUSSIANS, cameras.scaled(factor), settings=scene.gaussians.settings).color
    assert (po.render(scene.gaussians, scene.cameras).color - expected).abs().mean() < 1e-5
    assert_close(scene.to_capture(scene.cameras).viewmats, cameras.viewmats, atol=1e-9)


def inria(
    folder, options="white_background=True, eval=False, resolution=2", order=range(10), names=None
):
    write(folder / "cfg_args", f"Namespace(source_path='C:\\\\data', {options})".encode())
    write(
        folder / "cameras.json",
        formats.inria_cameras(CAMERAS[list(order)], names or [f"{i:03}.JPG" for i in order]),
    )
    write(folder / "point_cloud/iteration_7000/point_cloud.ply", ply(OLDER))
    write(folder / "point_cloud/iteration_30000/point_cloud.ply", ply(GAUSSIANS))
    return folder


def test_inria(tmp_path):
    scene = po.load_scene(inria(tmp_path / "output/a1b2"))
    assert_shows_the_scene(scene, 0.5)
    assert (scene.seen, scene.gaussians.settings) == (
        list(range(10)),
        po.RenderSettings.inria((1, 1, 1)),
    )
    assert po.load_scene(tmp_path).model == scene.model
    assert (
        len(
            po.load_scene(
                tmp_path / "output/a1b2/point_cloud/iteration_7000/point_cloud.ply"
            ).gaussians
        )
        == 9
    )
    inria(tmp_path / "output/c3d4")
    with pytest.raises(ValueError, match="holds 2 training outputs: name one, such as output/a1b2"):
        po.load_scene(tmp_path)


@pytest.mark.parametrize(
    ("order", "names", "held_out"),
    [
        ([0, 8, 1, 2, 3, 4, 5, 6, 7, 9], None, 2),
        (range(10), [f"r_{i}" for i in (0, 1, 9, 10, *range(6))], 4),
    ],
)
def test_inrias_test_cameras_were_not_seen(tmp_path, order, names, held_out):
    scene = po.load_scene(inria(tmp_path, "eval=True, resolution=32", order, names))
    assert (scene.seen, scene.cameras.width) == (list(range(held_out, 10)), 32)


@pytest.mark.parametrize(
    ("names", "seen"),
    [
        ("f g i h a b c d e j", range(4, 10)),  # as colmap2nerf leaves the test views
        ("a b c d e f g h i j", None),
        ("c a e b j d i g h f", None),
    ],
)
def test_inrias_split_is_not_guessed_from_names_in_no_order(tmp_path, names, seen):
    scene = po.load_scene(inria(tmp_path, "eval=True", names=names.split()))
    assert scene.seen == (seen and list(seen))


def test_inrias_sizes_are_those_of_the_images_that_it_opened(tmp_path):
    folder = inria(tmp_path / "run", "images='images_4', resolution=2")
    assert po.load_scene(folder).cameras.sizes[0].tolist() == [8, 6]
    (tmp_path / "capture/images_4").mkdir(parents=True)
    Image.new("RGB", (20, 16)).save(tmp_path / "capture/images_4/000.JPG")
    scene = po.load_scene(folder, data=tmp_path / "capture")
    assert scene.cameras.sizes[0].tolist() == [10, 8]
    assert scene.from_capture(CAMERAS).sizes[0].tolist() == [10, 8]


def test_mip_splattings_kernel_size(tmp_path):
    settings = po.load_scene(inria(tmp_path, "kernel_size=0.1")).gaussians.settings
    assert settings == po.RenderSettings.inria(antialiased=True, blur=0.1)


def test_seen_counts_as_fisherrfs_log_does(tmp_path, capsys):
    write(inria(tmp_path, "eval=True", [0, 8, 1, 2, 3, 4, 5, 6, 7, 9]) / "init.ckpt", b"")
    assert main(["score", str(tmp_path), "--seen", "[0, 1, 2]", "--criterion", "T", "--json"]) == 0
    names = [view["name"] for view in json.loads(capsys.readouterr().out)["scores"]]
    assert names == ["004", "005", "006", "007", "009"]


def test_cfg_args_is_never_run(tmp_path):
    inria(tmp_path, f"eval=open({str(tmp_path / 'sprung')!r}, 'w')")
    with pytest.raises(ValueError, match="cfg_args: "):
        po.load_scene(tmp_path)
    assert not (tmp_path / "sprung").exists()


@needs_safe_torch
def test_fisherrf_has_seen_only_its_picks(tmp_path, capsys):
    inria(tmp_path, "eval=True", [0, 8, 1, 2, 3, 4, 5, 6, 7, 9])

    def checkpoint(iteration):
        content = {"model_params": formats.inria_capture(GAUSSIANS), "train_idx": [5, np.int64(0)]}
        write(tmp_path / "last.pth", formats.saved(content | {"first_iter": iteration}))
        return po.load_scene(tmp_path)

    assert checkpoint(30000).seen == [2, 7]
    assert main(["score", str(tmp_path), "--json"]) == 0
    assert [view["index"] for view in json.loads(capsys.readouterr().out)["scores"]] == [
        3,
        4,
        5,
        6,
        8,
        9,
    ]
    assert checkpoint(20000).seen is None
    assert main(["select", str(tmp_path)]) == 2
    assert "give them as --seen" in capsys.readouterr().err


def gsplat_frame(signs):
    """Its two steps, of which the first's turn changes nothing but the signs of the second's."""
    points, centers = GAUSSIANS.means.double().numpy(), CAMERAS.centers.numpy()
    forwards, down = CAMERAS.viewmats[:, 2, :3].numpy(), CAMERAS.viewmats[:, 1, :3].mean(0).numpy()
    axis = np.cross(down, [0, 1, 0])
    half = math.atan2(np.linalg.norm(axis), down[1]) / 2
    turn = renderer.rotation(
        torch.tensor([math.cos(half), *(math.sin(half) * axis / np.linalg.norm(axis))])
    ).numpy()
    nearest = [turn @ (c - (c @ f) * f) for c, f in zip(centers, forwards, strict=True)]
    scale = 1 / np.median(np.linalg.norm(centers @ turn.T - np.median(nearest, 0), axis=1))
    axes = np.linalg.svd((points - points.mean(0)) @ turn.T)[2]
    axes *= np.linalg.det(axes) * np.array(signs)[:, None]
    return scale * np.column_stack([axes @ turn, -axes @ np.median(points @ turn.T, 0)])


def gsplat(root, gaussians, binary=True, lens=(), **options):
    lines = {
        "data_dir": "data/garden",
        "data_factor": 2,
        "antialiased": "false",
        "test_every": 4,
    } | options
    text = "".join(f"{key}: {value}\n" for key, value in lines.items())
    text += "strategy: !!python/object:gsplat.strategy.default.DefaultStrategy\n  absgrad: false\n"
    write(root / "results/garden/cfg.yml", text.encode())
    write(root / "results/garden/ply/point_cloud_999.ply", ply(OLDER))
    write(root / "results/garden/ply/point_cloud_6999.ply", ply(gaussians))
    for name, content in formats.colmap(CAMERAS, binary, GAUSSIANS.means.tolist(), *lens).items():
        write(root / "data/garden/sparse/0" / name, content)
    return root / "results/garden"


@pytest.mark.parametrize("signs", [(1, 1, 1), (1, -1, -1), (-1, 1, -1), (-1, -1, 1)])
def test_gsplats_frame_is_found_whatever_its_signs(tmp_path, signs):
    scene = po.load_scene(gsplat(tmp_path, moved(gsplat_frame(signs)), binary=signs[0] > 0))
    assert_shows_the_scene(scene, 0.5)
    assert (scene.seen, scene.gaussians.settings) == (
        [1, 2, 3, 5, 6, 7, 9],
        po.RenderSettings.gsplat(),
    )


def test_gsplats_options(tmp_path):
    folder = gsplat(
        tmp_path, GAUSSIANS, normalize_world_space="false", antialiased="true", data_dir="/gone"
    )
    with pytest.raises(ValueError, match=r"trained on /gone, which is not there.*--data"):
        po.load_scene(folder)
    scene = po.load_scene(folder, data=tmp_path / "data/garden")
    assert_shows_the_scene(scene, 0.5)
    assert scene.gaussians.settings.antialiased
    with pytest.raises(ValueError, match=r"cfg\.yml: its camera model is fisheye"):
        po.load_scene(gsplat(tmp_path, GAUSSIANS, camera_model="fisheye"))


def test_gsplats_rules_and_lenses(tmp_path):
    plain = {"normalize_world_space": "false", "data_factor": 1}
    rules = {"near_plane": 0.2, "eps2d": 0.1, "load_exposure": "true"}
    scene = po.load_scene(gsplat(tmp_path, GAUSSIANS, **plain, **rules))
    assert scene.gaussians.settings == po.RenderSettings(near=0.2, blur=0.1, max_alpha=0.99)
    # As gsplat's own parser gives them.
    scene = po.load_scene(
        gsplat(tmp_path, GAUSSIANS, lens=(("OPENCV", 4), [-0.25, 0, 0, 0]), **plain)
    )
    assert (scene.cameras.Ks[0, 0, 0].item(), scene.cameras.width) == (
        pytest.approx(64.5, abs=0.05),
        63,
    )
    fisheye = (("OPENCV_FISHEYE", 5), [0.02, 0, 0, 0])
    scene = po.load_scene(gsplat(tmp_path, GAUSSIANS, lens=fisheye, **plain))
    assert_close(scene.cameras.Ks[:, 0, 0], CAMERAS.Ks[:, 0, 0])
    assert (
        scene.load_cameras(tmp_path / "data/garden").sizes.tolist() == scene.cameras.sizes.tolist()
    )


NERFSTUDIO_CONFIG = """!!python/object:nerfstudio.engine.trainer.TrainerConfig
_target: !!python/name:nerfstudio.engine.trainer.Trainer ''
data: &id003 !!python/object/apply:pathlib.PosixPath
- data
- poster
pipeline: !!python/object:nerfstudio.pipelines.base_pipeline.VanillaPipelineConfig
  datamanager:
    data: *id003
    dataparser:
      data: !!python/object/apply:pathlib.PosixPath []
      downscale_factor: {factor}
      eval_mode: fraction
      train_split_fraction: 0.8
  model:
    background_color: white
    rasterize_mode: classic
"""
APPLIED = np.array([[1.0, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0], [0, 0, 0, 1]])
OWN = np.array([[0.6, -0.8, 0, 1], [0.8, 0.6, 0, 2], [0, 0, 1, -3], [0, 0, 0, 1]])


def nerfstudio(root, factor="null"):
    folder = root / "outputs/poster/splatfacto/2026-01-01_120000"
    write(
        root / "data/poster/transforms.json",
        transforms(CAMERAS) | {"applied_transform": APPLIED[:3].tolist()},
    )
    write(folder / "config.yml", NERFSTUDIO_CONFIG.format(factor=factor).encode())
    write(
        folder / "dataparser_transforms.json",
        {"transform": (OWN @ APPLIED)[:3].tolist(), "scale": 0.3},
    )
    write(
        folder / "nerfstudio_models/step-000029999.ckpt",
        formats.nerfstudio_checkpoint(moved(0.3 * OWN)),
    )
    return folder


@needs_safe_torch
@pytest.mark.parametrize(("stated", "factor"), [("null", 1), ("2", 0.5)])
def test_nerfstudio(tmp_path, stated, factor):
    nerfstudio(tmp_path, stated)
    scene = po.load_scene(tmp_path / "outputs")
    assert_shows_the_scene(scene, factor)
    assert (scene.seen, scene.gaussians.settings) == (
        [0, 1, 2, 3, 5, 6, 7, 9],
        po.RenderSettings.gsplat((1, 1, 1)),
    )


def with_parser(root, name, *options):
    folder, tag = nerfstudio(root), f"nerfstudio.data.dataparsers.{name}_dataparser.Config"
    lines = [
        "data: data/poster",
        "pipeline:",
        " datamanager:",
        f"  dataparser: !!python/object:{tag}",
    ]
    write(folder / "config.yml", "\n".join([*lines, *(f"   {o}" for o in options)]).encode())
    return folder


@needs_safe_torch
def test_nerfstudios_colmap_parser_counts_by_id_or_takes_a_list(tmp_path):
    options = (
        "colmap_path: sparse",
        "eval_mode: interval",
        "eval_interval: 4",
        "downscale_factor: 5",
    )
    folder = with_parser(tmp_path, "colmap", *options)
    for name, content in formats.colmap(CAMERAS, False).items():
        write(tmp_path / "data/poster/sparse" / name, content.replace(b"view_0", b"view_x"))
    scene = po.load_scene(folder)
    assert set(scene.cameras.names) - set(scene.cameras[scene.seen].names) == {
        "view_x",
        "view_4",
        "view_8",
    }
    assert scene.cameras.sizes[0].tolist() == [12, 9]  # it rounds down
    write(tmp_path / "data/poster/train_list.txt", b"view_2.png\r\nview_7.png\r\n")
    assert po.load_scene(folder).seen == [1, 6]


@needs_safe_torch
def test_nerfstudios_other_parsers(tmp_path):
    content, folder = transforms(CAMERAS), with_parser(tmp_path, "scannetpp", "scene_scale: 1")
    split = {"frames": content["frames"][2:], "test_frames": content["frames"][:2]}
    write(tmp_path / "data/poster/dslr/nerfstudio/transforms.json", content | split)
    scene = po.load_scene(folder)
    assert (len(scene.cameras), scene.seen) == (10, list(range(8)))

    (tmp_path / "data/poster/images").mkdir()
    for view in (1, 2, 5, 7):  # the others were never photographed
        Image.new("RGB", (64, 48)).save(tmp_path / f"data/poster/images/view_{view}.png")
    folder = with_parser(tmp_path, "instant_ngp", "eval_mode: interval", "eval_interval: 3")
    assert po.load_scene(folder).seen == [2, 5]
    with pytest.raises(ValueError, match="captures cannot be read: give the ply"):
        po.load_scene(with_parser(tmp_path, "arkitscenes", "scene_scale: 1"))


@needs_safe_torch
def test_cameras_go_in_and_out_in_the_captures_frame(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    folder = nerfstudio(tmp_path)
    original = po.Cameras(CAMERAS.viewmats @ torch.from_numpy(APPLIED), CAMERAS.Ks, 64, 48)
    for name, content in formats.colmap(original, True).items():
        write(tmp_path / "colmap" / name, content)

    def gains(*words):
        assert main([*map(str, words), "--json"]) == 0
        answer = json.loads(capsys.readouterr().out)
        return [view["gain"] for view in answer.get("scores") or answer["picks"]]

    options = ["--generate", 9, "--count", 2, "--criterion", "D", "--output", "picks.json"]
    first, _ = gains("select", folder, *options)
    assert_close(
        (po.load_cameras("picks.json").centers - torch.tensor([0.2, 0.1, 0])).norm(dim=1),
        [3, 3],
        atol=0.01,
    )
    assert gains("score", folder, "picks.json", "--criterion", "D")[0] == pytest.approx(
        first, rel=1e-3
    )
    assert gains("score", folder, "colmap") == pytest.approx(
        gains("score", folder, "data/poster"), rel=1e-3
    )


def test_splatam(tmp_path):
    cameras = po.Cameras(CAMERAS.viewmats, CAMERAS.Ks, 64, 48)
    write(tmp_path / "params.npz", formats.splatam(GAUSSIANS, cameras))
    assert_shows_the_scene(po.load_scene(tmp_path))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"notes.txt": b""}, "is not a training output"),
        ({"cfg_args": b"Namespace(eval=True)"}, "has no model yet"),
        ({"cfg_args": b"Namespace(eval="}, "cfg_args: it is cut off"),
        ({"cfg.yml": b"a: [1,"}, r"cfg\.yml: it is cut off"),
        ({"cfg.yml": b"a" * 2_000_000}, "the limit is 1.0 MB"),
    ],
)
def test_faults(tmp_path, files, message):
    for name, content in files.items():
        write(tmp_path / name, content)
    with pytest.raises(ValueError, match=message):
        po.load_scene(tmp_path)

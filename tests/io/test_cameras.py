"""Every format of cameras, and the files that are written."""

import csv
import io
import json
import random
import struct

import numpy as np
import pytest
import torch

import poptimal_cuda as po

from .. import scenes
from ..compare import assert_close
from ..files import transforms, write
from ..reference import renderer
from . import formats
from .test_splats import png_claiming

CAMERAS = scenes.sphere(5, 40, 30)
LENS = CAMERAS.Ks[0, [0, 1, 0, 1], [0, 1, 2, 2]].tolist()
KINDS = {
    "transforms": {"t.json": json.dumps(transforms(CAMERAS), indent=1).encode()},
    "inria": {"c.JSON": json.dumps(formats.inria_cameras(CAMERAS), indent=1).encode()},
    "tum": {"path.TXT": formats.tum(CAMERAS)},
    "colmap text": formats.colmap(CAMERAS, False),
    "colmap binary": formats.colmap(CAMERAS, True),
    "splatam": {"params.npz": formats.splatam(scenes.random_gaussians(0, 2), CAMERAS)},
}


@pytest.fixture
def load(tmp_path):
    def load_files(files, **options):
        paths = [
            write(tmp_path / "capture/sparse/0" / name, content) for name, content in files.items()
        ]
        lens = {"intrinsics": LENS} if "path.TXT" in files else {}
        return po.load_cameras(
            paths[0] if len(paths) == 1 else tmp_path / "capture", **lens | options
        )

    return load_files


def assert_same(loaded, cameras=CAMERAS):
    assert_close(loaded.viewmats, cameras.viewmats, atol=1e-9)
    assert_close(loaded.Ks, cameras.Ks, atol=1e-9)
    assert loaded.sizes.tolist() == cameras.sizes.tolist()


@pytest.mark.parametrize("kind", KINDS)
def test_round_trip(load, kind):
    assert_same(loaded := load(KINDS[kind]))
    names = {"tum": "0.5 1.5", "splatam": "0 1"}.get(kind, "view_0 view_1")
    assert loaded.names[:2] == names.split()
    doubled = {"intrinsics": [2 * x for x in LENS]} if kind == "tum" else {}
    assert_same(load(KINDS[kind], size=(80, 60), **doubled), CAMERAS.scaled(2))


HABITS = {
    "crlf": lambda text: text.replace(b"\n", b"\r\n"),
    "byte-order mark": lambda text: b"\xef\xbb\xbf" + text,
    "blank lines": lambda text: b"\n" + text.replace(b"\n", b"\n \n"),
    "no blank lines": lambda text: text.replace(b"\n\n", b"\n").rstrip(),
    "tabs": lambda text: text.replace(b" ", b"\t"),
    "decimal points": lambda text: text.replace(b" 40 30 ", b" 40.0 30.0 ").replace(
        b" 40,", b" 40.0,"
    ),
    "backslashes": lambda text: text.replace(b" view_", b" left\\view_").replace(b".png", b".PNG"),
}


@pytest.mark.parametrize("kind", ["inria", "tum", "colmap text"])
@pytest.mark.parametrize("habit", HABITS)
def test_text_as_people_save_it(load, kind, habit):
    loaded = load({name: HABITS[habit](text) for name, text in KINDS[kind].items()})
    assert_same(loaded)
    assert loaded.names == load(KINDS[kind]).names


def as_table(line, heading="", order=range(8)):
    rows = [row.split() for row in formats.tum(CAMERAS).decode().splitlines() if row[0] != "#"]
    return (heading + "".join(line([row[i] for i in order]) + "\r\n" for row in rows)).encode()


TABLES = {
    "quoted": as_table(lambda row: ",".join(f'"{cell}"' for cell in row)),
    "quoted whole": as_table(lambda row: f'"{" ".join(row)}"'),
    "semicolons and decimal commas": as_table(lambda row: ";".join(row).replace(".", ",") + ";;"),
    "a title and a heading": as_table(", ".join, "Walk 3,,\n,,\nTime,tx,ty,tz,qx,qy,qz,qw\n"),
    "EuRoC": as_table(
        lambda row: ",".join([*row, "0.1"]),
        "#timestamp, p_R_x [m], p_R_y [m], p_R_z [m], "
        "q_RS_w [], q_RS_x [], q_RS_y [], q_RS_z [], v\n",
        (0, 1, 2, 3, 7, 4, 5, 6),
    ),
    "UTF-16": as_table("\t".join).decode().encode("utf-16"),
}


@pytest.mark.parametrize("name", TABLES)
def test_tables_as_spreadsheets_save_them(load, name):
    assert_same(load({"path.TXT": TABLES[name]}))


def test_our_own_csv_reads_back(tmp_path):
    po.save_cameras(CAMERAS, tmp_path / "out.csv", columns={"gain": range(5)})
    assert_same(loaded := po.load_cameras(tmp_path / "out.csv"))
    assert loaded.names == CAMERAS.names


def test_the_cameras_of_ns_export_and_llff(load):
    frames = transforms(CAMERAS)["frames"]
    exported = [
        {"file_path": f["file_path"], "transform": f["transform_matrix"][:3]} for f in frames
    ]
    assert_same(load({"t.json": exported}, intrinsics=LENS))
    with pytest.raises(ValueError, match="from ns-export, which has no lens"):
        load({"t.json": exported})
    right, up, back, place = np.array([f["transform_matrix"] for f in frames])[:, :3].transpose(
        2, 0, 1
    )
    rows = np.stack([-up, right, back, place, np.tile([30, 40, LENS[0]], (5, 1))], axis=2)
    np.save(data := io.BytesIO(), np.column_stack([rows.reshape(5, 15), np.ones((5, 2))]))
    assert_same(load({"poses_bounds.npy": data.getvalue()}))


def test_a_pose_may_be_scaled_evenly(load):
    content = transforms(CAMERAS)
    for frame in content["frames"]:
        frame["transform_matrix"] = np.multiply(
            frame["transform_matrix"], [0.01] * 3 + [1]
        ).tolist()
    assert_same(load({"t.json": content}))


def test_numbers_may_be_quoted(load):
    quoted = json.loads(json.dumps(transforms(CAMERAS)), parse_float=str, parse_int=str)
    assert_same(load({"t.json": quoted}))


def test_images_of_two_folders_get_two_names(load):
    content, paths = (
        transforms(CAMERAS[:3]),
        ["a/left/0001.png", "a/right/0001.png", "a/left/0002.png"],
    )
    for frame, path in zip(content["frames"], paths, strict=True):
        frame["file_path"] = path
    assert load({"t.json": content}).names == ["left/0001", "right/0001", "left/0002"]


@pytest.mark.filterwarnings("ignore:.*distortion")
def test_a_subset_is_ready_to_train_on(tmp_path):
    kept = {"k1": 0.1, "k2": 0, "p1": 0.002, "p2": 0, "aabb_scale": 16}
    kept["applied_transform"] = [[1, 0, 0, 0], [0, 0, 1, 0], [0, -1, 0, 0]]
    content = transforms(CAMERAS) | kept | {"ply_file_path": "points.ply", "train_filenames": ["x"]}
    content["frames"][3] |= {"mask_path": "masks/3.png", "sharpness": 9.5}
    source, out = write(tmp_path / "capture/t.json", content), tmp_path / "subset.json"
    po.save_cameras(po.load_cameras(source)[[3, 1]], out, source=source)
    written = json.loads(out.read_text())
    assert {key: written[key] for key in kept} == kept
    assert (written["ply_file_path"], "train_filenames" in written) == ("capture/points.ply", False)
    first = [written["frames"][0][key] for key in ("file_path", "mask_path", "sharpness")]
    assert first == ["capture/images/view_3.png", "capture/masks/3.png", 9.5]
    assert_same(po.load_cameras(out), CAMERAS[[3, 1]])


def test_a_subset_of_a_colmap_model_keeps_its_lens(tmp_path):
    for name, data in formats.colmap(
        CAMERAS, True, (), ("OPENCV_FISHEYE", 5), [1, 2, 3, 4]
    ).items():
        write(tmp_path / "sparse/0" / name, data)
    named = CAMERAS[0].replace(names=["view_0"])
    po.save_cameras(named, tmp_path / "subset.json", source=tmp_path)
    written = json.loads((tmp_path / "subset.json").read_text())
    assert [written[key] for key in ("camera_model", "k1", "k4")] == ["OPENCV_FISHEYE", 1, 4]


def test_a_colmap_model_is_found_from_any_side(load, tmp_path):
    load({name.upper(): content for name, content in KINDS["colmap text"].items()})
    for place in ("sparse", "sparse/0", "sparse/0/IMAGES.TXT"):
        assert_same(po.load_cameras(tmp_path / "capture" / place))


@pytest.mark.parametrize("binary", [False, True])
def test_colmap_lenses(load, binary):
    with pytest.warns(UserWarning, match="distortion is left out"):
        assert_same(load(formats.colmap(CAMERAS, binary, (), ("OPENCV", 4), [0.1, 0, 0, 0])))
    with pytest.raises(ValueError, match="camera model is OPENCV_FISHEYE"):
        load(formats.colmap(CAMERAS, binary, (), ("OPENCV_FISHEYE", 5), [0, 0, 0, 0]))


def changed(name, change):
    files = next(files for files in KINDS.values() if name in files)
    return files | {name: change(files[name])}


FAULTS = {
    "images.bin: .* claims 1,000,000,000 rows": changed(
        "images.bin", lambda data: struct.pack("<Q", 10**9) + data[8:]
    ),
    "images.bin: it is cut off": changed("images.bin", lambda data: data[:-3]),
    "cameras.bin: it is cut off": changed("cameras.bin", lambda data: b""),
    "images.txt: .* promises 5 rows, and it has 4": changed(
        "images.txt", lambda text: text[: text.index(b"\n2 ")]
    ),
    "images.txt: .* at line 10": changed("images.txt", lambda text: text[:-40]),
    "cameras.txt: .* has 4 parameters, got 3": changed("cameras.txt", lambda text: text[:-6]),
    "width must be from 1 to 16384": changed(
        "cameras.txt", lambda text: text.replace(b" 40 ", b" 100000 ")
    ),
    "camera 7, which its cameras file lacks": changed(
        "cameras.txt", lambda text: text.replace(b"\n7", b"\n8")
    ),
    "line 6 has 6 values": changed("path.TXT", lambda text: text.rsplit(b" ", 2)[0]),
    "line 2 has 'nan' in place": {"path.TXT": b"0 0 0 0 0 0 0 1\n1 0 nan 0 0 0 0 1"},
    "line 1 has numbers with a comma, and others": {"path.TXT": b"0;1,200;0.5;0;0;0;0;1"},
    "pose 0 has a quaternion of length 2": {"path.TXT": b"0 0 0 0 0 0 0 2"},
    "TUM trajectory, which has no lens": {"poses": formats.tum(CAMERAS)},
    "camera 1: it must have .* without fx": {
        "c.json": [formats.inria_cameras(CAMERAS)[0], {"rotation": 1, "position": 1}]
    },
    "zip archive, but not": {"c.npz": formats.zipped({"a": b""})},
}


@pytest.mark.parametrize("message", FAULTS)
def test_faults_name_the_file_and_the_cause(load, message):
    with pytest.raises(ValueError, match=f"capture.*{message}"):
        load(FAULTS[message])


def test_a_huge_image_is_refused_from_its_header(tmp_path):
    write(tmp_path / "a.png", png_claiming(100_000, 100_000))
    frame = {"file_path": "a", "transform_matrix": np.eye(4).tolist()}
    with pytest.raises(ValueError, match=r"a\.png: an image is too large"):
        po.load_cameras(write(tmp_path / "t.json", {"camera_angle_x": 1, "frames": [frame]}))


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.filterwarnings("error::RuntimeWarning", "ignore:.*distortion")
def test_damage_gives_cameras_or_a_value_error(load, kind):
    choose, refused = random.Random(0), []
    for _ in range(120):
        name = choose.choice(list(KINDS[kind])[:2])
        data = bytearray(KINDS[kind][name])
        at, patches = (
            choose.randrange(len(data)),
            [choose.randbytes(2), b"", b"e99", b"-", b"\n", b"[]", b'"'],
        )
        data[at : at + choose.randrange(4)] = choose.choice(patches)
        try:
            assert load(KINDS[kind] | {name: bytes(data)}).viewmats.isfinite().all()
        except ValueError as error:
            refused.append(str(error))
    assert len(refused) > 10
    assert all("capture" in message for message in refused)


@pytest.mark.parametrize("cameras", [CAMERAS, CAMERAS[:2] + scenes.sphere(2, 9, 11), CAMERAS[:0]])
def test_saved_transforms_read_back(tmp_path, cameras):
    po.save_cameras(cameras, tmp_path / "out.json", columns={"gain": torch.arange(len(cameras))})
    assert_same(loaded := po.load_cameras(tmp_path / "out.json"), cameras)
    assert loaded.names == cameras.names
    frames = json.loads((tmp_path / "out.json").read_text())["frames"]
    assert [frame["gain"] for frame in frames] == list(range(len(cameras)))


def test_a_csv_has_the_poses_and_keeps_names_as_text(tmp_path):
    names = ["=1+1", "@a", '-2,"b"\nc', "<script>alert(1)</script>", " +x"]
    po.save_cameras(po.Cameras(CAMERAS.viewmats, CAMERAS.Ks, 40, 30, names), tmp_path / "out.CSV")
    with (tmp_path / "out.CSV").open(newline="") as file:
        rows = list(csv.DictReader(file))
    assert [row["name"] for row in rows] == [name if "<" in name else f"'{name}" for name in names]
    keys = ["x", "y", "z", "qw", "qx", "qy", "qz"]
    table = torch.tensor([[float(row[key]) for key in keys] for row in rows], dtype=torch.float64)
    assert_close(table[:, :3], CAMERAS.centers, atol=1e-9)
    assert_close(renderer.rotation(table[:, 3:]), CAMERAS.viewmats[:, :3, :3].mT, atol=1e-9)


def test_both_plush_files_have_the_same_poses(data):
    inria, nerfstudio = (
        po.load_cameras(data / name)
        for name in ("cameras/inria_plush_cameras.json", "captures/plush")
    )
    assert inria.names == nerfstudio.names
    assert_close(inria.viewmats, nerfstudio.viewmats, atol=1e-9)


@pytest.mark.filterwarnings("ignore:.*distortion")
def test_every_real_file_loads(data):
    counts = {}
    for path in data.glob("cameras/*"):
        cameras = po.load_cameras(
            path, intrinsics=(517.3, 516.5, 318.6, 255.3) if "tum" in path.name else None
        )
        rotations = cameras.viewmats[:, :3, :3]
        assert_close(rotations @ rotations.mT, torch.eye(3).expand_as(rotations), atol=1e-5)
        counts[path.name.split("_")[0]] = len(cameras), cameras.sizes[0].tolist()
    assert all(
        counts[key] == value
        for key, value in {"colmap": (23, [3031, 2006]), "tum": (32, [640, 480])}.items()
    )


def test_columns_may_be_tensors_on_any_device(tmp_path, device):
    gains = torch.arange(5.0, device=device).requires_grad_()
    po.save_cameras(CAMERAS.to(device), tmp_path / "out.json", columns={"gain": gains})
    frames = json.loads((tmp_path / "out.json").read_text())["frames"]
    assert [frame["gain"] for frame in frames] == [0, 1, 2, 3, 4]

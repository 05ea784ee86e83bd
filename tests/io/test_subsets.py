import struct

import numpy as np
import pytest
import torch

from poptimal_cuda.io.cameras import read_listing
from poptimal_cuda.io.subsets import check_subsets, save_subset
from poptimal_cuda.io.tracks import read_sparse_points

from .. import scenes
from ..files import ply_bytes, transforms, write
from .formats import colmap

CAMERAS = scenes.sphere(5)
POINTS = np.random.default_rng(0).normal(size=(4, 3)) + 1e6
TRACKS = [[0, 1, 4], [], [3], [1, 2, 3]]  # of cameras; the id of camera i is 3 i + 2


def capture(folder, binary):
    """Its first point is also seen by an image that has been deleted."""
    files, rows = colmap(CAMERAS, binary), []
    for row, (point, track) in enumerate(zip(POINTS.tolist(), TRACKS, strict=True)):
        pairs = [n for camera in track + [9] * (not row) for n in (3 * camera + 2, row)]
        head = (10 + row, *point, 1, 2, 250, 0.25)
        packed = struct.pack(f"<Q3d3BdQ{len(pairs)}I", *head, len(pairs) // 2, *pairs)
        rows.append(packed if binary else " ".join(map(str, (*head, *pairs))).encode() + b"\r\n")
    start = struct.pack("<Q", 4) if binary else b"\xef\xbb\xbf# points\r\n"
    files[f"points3D.{'bin' if binary else 'txt'}"] = start + b"".join(rows)
    for name, content in files.items():
        write(folder / "sparse/0" / name, content)
    for index in range(5):
        for images in ("images", "images_4"):
            write(folder / images / f"view_{index}.png", f"{images} {index}".encode())
    return read_listing(folder)


@pytest.mark.parametrize("binary", [False, True])
def test_a_colmap_subset_has_its_images_their_tracks_and_every_point(tmp_path, binary):
    listing = capture(tmp_path / "all", binary)
    points = read_sparse_points(listing)
    assert np.array_equal(points.positions, POINTS)
    assert points.tracks.tolist() == [[c, row] for row, track in enumerate(TRACKS) for c in track]

    (tmp_path / "some").mkdir()
    check_subsets(listing, [tmp_path / "some"])
    save_subset(listing, [1, 2, 4], tmp_path / "some", {})
    subset = read_listing(tmp_path / "some")
    assert subset.cameras.names == ["view_1", "view_2", "view_4"]
    assert torch.equal(subset.cameras.viewmats, listing.cameras.viewmats[[1, 2, 4]])
    points = read_sparse_points(subset)
    assert np.array_equal(points.positions, POINTS)
    assert points.tracks.tolist() == [[0, 0], [2, 0], [0, 3], [1, 3]]
    copies = sorted(file.read_text() for file in tmp_path.glob("some/images*/*"))
    assert copies == [f"{images} {i}" for images in ("images", "images_4") for i in (1, 2, 4)]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["all", "some"]
    if not binary:  # COLMAP reads two lines for each image, even if the second is empty
        lines = (tmp_path / "some/sparse/0/images.txt").read_text().splitlines()
        assert [len(line.split()) for line in lines] == [10, 0, 10, 0, 10, 12]


def test_all_of_a_real_model_is_written_as_it_was(tmp_path, data):
    listing = read_listing(source := data / "cameras/colmap_bin", undistorted=True)
    save_subset(listing, range(len(listing.cameras)), tmp_path / "copy", {})
    for file in source.iterdir():
        assert (tmp_path / "copy/sparse/0" / file.name).read_bytes() == file.read_bytes()


def test_a_list_and_a_transforms_json_keep_the_captures_paths(tmp_path):
    write(tmp_path / "a/cloud.ply", ply_bytes(dict(zip("xyz", POINTS.T, strict=True))))
    content = transforms(CAMERAS) | {"ply_file_path": "cloud.ply"}
    listing = read_listing(write(tmp_path / "a/transforms.json", content))
    for name in ("list.txt", "some.json"):
        save_subset(listing, [0, 3], tmp_path / name, {})
    assert (tmp_path / "list.txt").read_text() == "images/view_0.png\nimages/view_3.png\n"
    points = read_sparse_points(read_listing(tmp_path / "some.json"))
    assert np.array_equal(points.positions, POINTS)
    assert points.tracks is None
    with pytest.raises(ValueError, match="only a COLMAP model"):
        check_subsets(listing, [tmp_path / "folder"])


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ("", "is there already"),
        ("images/view_0.png", "is there already"),
        ("sparse/0/points3D.txt", "one of the inputs"),
    ],
)
def test_nothing_of_the_capture_is_written_over(tmp_path, output, message):
    with pytest.raises(ValueError, match=message):
        check_subsets(capture(tmp_path, binary=False), [tmp_path / output])


@pytest.mark.parametrize("binary", [False, True])
def test_points_that_are_cut_off(tmp_path, binary):
    listing = capture(tmp_path, binary)
    listing.files[-1].write_bytes(listing.files[-1].read_bytes()[:-4])
    with pytest.raises(ValueError, match=r"points3D\.\w+: it is cut off"):
        read_sparse_points(listing)

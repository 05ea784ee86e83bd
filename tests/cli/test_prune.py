"""`poptimal prune`."""

from pathlib import Path

import pytest
from PIL import Image

import poptimal_cuda as po

from .commands import result


def test_levels_and_a_picture_are_written_beside_the_input(run):
    before = Path("scene.ply").read_bytes()
    found = result(run, "prune scene.ply cameras.json --keep 25%,0.5 --effort 0.06")
    assert Path("scene.ply").read_bytes() == before
    assert found["original"]["bytes"] == len(before)
    small, large = found["levels"]
    assert [small["file"], large["file"]] == ["scene_pruned_1.ply", "scene_pruned_2.ply"]
    assert [len(po.load_gaussians(level["file"])) for level in (small, large)] == [15, 30]
    assert 15 < small["psnr"] < large["psnr"]
    assert small["bytes"] == Path(small["file"]).stat().st_size
    with Image.open(found["picture"]) as picture:
        assert picture.size == (3 * 16 * 26, 2 * (16 * 21 + 28))


def test_it_needs_no_cameras(run):
    status, out, _ = run("prune scene.ply --count 50 --effort 0 --output a.ply --picture b.png")
    assert status == 0
    assert [line.split()[:2] for line in out.splitlines()[1:3]] == [
        ["60", "100.0%"],
        ["50", "83.3%"],
    ]
    assert "at 32 generated views that were not used for fitting" in out
    assert Path("b.png").is_file()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        ("--output scene.ply", "scene.ply is one of the inputs"),
        ("--output small.sog", "must end in .ply"),
        ("--output nowhere/small.ply", "nowhere: No such file"),
        ("--keep 20", "a number of Gaussians is --count"),
        ("--keep 0.2 --psnr 30", "not allowed with"),
        ("--psnr 400", "psnr must be from 1 to 70"),
        ("--resolution 2", "need CAMERAS"),
    ],
)
def test_a_mistake_gives_one_line_and_no_file(run, words, message):
    status, out, err = run(f"prune scene.ply {words}")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err
    assert sorted(path.name for path in Path().iterdir()) == ["cameras.json", "scene.ply"]

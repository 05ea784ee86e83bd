import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageFilter

import poptimal_cuda as po

from ..errors.walls import facing, wall
from ..files import write
from ..io.formats import colmap
from .commands import result


@pytest.fixture
def capture(run):
    """Nine frames along a wall, as a COLMAP project."""
    points = wall().means[::5].tolist()
    for name, content in colmap(facing(*np.linspace(-2, 2, 9)), True, points).items():
        write(Path("walk/sparse/0", name), content)
    Path("walk/images").mkdir()
    for index, pixels in enumerate(
        np.random.default_rng(0).integers(0, 255, (9, 32, 48, 3), np.uint8)
    ):
        Image.fromarray(pixels).save(f"walk/images/view_{index}.png")


def picks(run, line="walk --count 3"):
    return sorted(pick["index"] for pick in result(run, f"keyframes {line}")["picks"])


@pytest.mark.usefixtures("capture")
def test_each_form_of_output_holds_the_picks(run):
    chosen = picks(run, "walk --count 3 --output some --output some.json --output some.txt")
    names = [f"view_{index}" for index in chosen]
    assert po.load_cameras("some").names == po.load_cameras("some.json").names == names
    assert Path("some.txt").read_text().split() == [f"{name}.png" for name in names]
    assert len(picks(run, "some")) == 3
    assert "9 frames, 173 points with tracks" in run("keyframes walk/sparse/0/images.bin")[1]


@pytest.mark.usefixtures("capture")
def test_blurred_missing_and_damaged_photographs_are_passed_over(run):
    usual = picks(run)
    blurred, missing, damaged = (Path(f"walk/images/view_{index}.png") for index in usual)
    Image.open(blurred).filter(ImageFilter.GaussianBlur(1)).save(blurred)
    missing.unlink()
    damaged.write_bytes(damaged.read_bytes()[:200])
    status, out, err = run("keyframes walk --count 3 --json")
    found = json.loads(out)
    assert (status, found["candidates"], len(found["left_out"])) == (0, 7, 2)
    assert {pick["index"] for pick in found["picks"]}.isdisjoint(usual)
    assert f"{missing}: it is missing" in err
    assert f"{damaged}: it is cut off" in err
    assert "the 7 frames whose photographs can be read" in run("keyframes walk --count 8")[2]

    shutil.rmtree("walk/images")
    status, out, err = run("keyframes walk --count 3 --json")
    assert (status, json.loads(out)["candidates"], "blur is not judged" in err) == (0, 9, True)


@pytest.mark.usefixtures("capture")
@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("cameras.json", "has no sparse points"),
        ("walk --count 10", "at most the 9 frames"),
        ("walk --rank", "--rank needs a trained model"),
        ("walk --output walk", "is there already"),
        ("scene.ply cameras.json --output some", "must end in .json or .csv"),
    ],
)
def test_mistakes(run, line, message):
    status, out, err = run(f"keyframes {line}")
    assert (status, out, err.count("\n")) == (2, "", 1)
    assert message in err

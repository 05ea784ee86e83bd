import html
import json
import re

import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.cli import main
from poptimal_cuda.report.sight import Sight
from poptimal_cuda.scene.poses import upright_frame

from .capture import BLURRED, CAMERAS, NAMES, ROOM, SEEN, write_capture


@pytest.fixture
def report(tmp_path, capsys, deterministic):
    """The page's text, and the JSON, which the report does not change."""
    line = ["select", *write_capture(tmp_path), "--count", "2", "--advice", "--json"]
    assert main(line) == main([*line, "--report", str(tmp_path / "out.html")]) == 0
    plain, reported = capsys.readouterr().out.split("}\n{")
    assert json.loads(plain + "}") == json.loads("{" + reported)
    return (tmp_path / "out.html").read_text(), json.loads(plain + "}")


def test_the_page_says_what_the_json_does_and_names_stay_text(report):
    page, answer = report
    assert not any(name in page for name in (*NAMES[:2], NAMES[3], "<i>scene"))
    text, now = html.unescape(page), answer["advice"]["psnr"][0]
    assert f"render at {now['value']:.1f} dB ({now['low']:.1f} to {now['high']:.1f})" in text
    assert re.findall(r'"way">(.*)</p>', text) == [way["text"] for way in answer["directions"]]
    shares = re.findall(r'"new-space">(\d+%)', text)
    assert shares == [f"{share:.0%}" for share in answer["new_space"]]
    assert answer["new_space"][0] > 0
    (suspect,) = answer["advice"]["suspects"]
    assert suspect["index"] == BLURRED
    assert f"{suspect['name']} is " in text


def test_what_lies_behind_the_cameras_is_drawn_as_unseen():
    sight = Sight(ROOM, CAMERAS[:SEEN], CAMERAS)
    ahead, behind = CAMERAS[SEEN], CAMERAS[SEEN + 3]
    assert sight.unseen_pixels(ahead).float().mean() < 0.05
    assert sight.unseen_pixels(behind).all()
    tiles, side = sight.unseen_ground(upright_frame((0, 0, 1)))
    assert len(tiles) * side**2 > 3
    assert tiles[:, 0].max() < 1.5  # not beyond the wall that was seen
    point = torch.tensor([2, 1, 0.8]).double()
    index, x, y = sight.best_photograph(point, ahead.centers[0])
    u, v, z = CAMERAS.Ks[index] @ (CAMERAS.viewmats[index, :3] @ torch.cat([point, torch.ones(1)]))
    assert (x, y) == pytest.approx((float(u / z) / 40, float(v / z) / 30), abs=0.03)
    assert sight.best_photograph(-point, ahead.centers[0]) is None
    assert sight.best_photograph(point, 2 * point) is None  # the back of that wall
    alone = Sight(ROOM[:200], po.Cameras.orbit(3, 30), CAMERAS)
    assert len(alone.unseen_ground(torch.eye(3).double())[0]) == 0

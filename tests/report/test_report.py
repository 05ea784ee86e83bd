"""The report, in a real browser."""

import io
import json
import shutil

import numpy as np
import pytest
from PIL import Image

import poptimal_cuda as po
from poptimal_cuda.bench.scenes import knot
from poptimal_cuda.cli import main

from ..files import transforms, write

NAMES = ["<img src=x onerror=alert(1)>", "<script>alert(1)<!--", "=1+1", '"><b>&amp;']


@pytest.fixture(scope="module")
def browser():
    program = next(
        filter(None, map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))), None
    )
    if not program:
        pytest.skip("it needs Chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-background-networking"]
        )


@pytest.fixture
def report(tmp_path, capsys, deterministic):
    """The page's path, and the picks."""
    content = transforms(po.Cameras.sphere(20, 3, width=60, height=40))
    for index, frame in enumerate(content["frames"]):
        frame["file_path"] = NAMES[index % 4]
    po.save_gaussians(knot(3000), model := tmp_path / "<i>scene.ply")
    line = [
        "select",
        str(model),
        str(write(tmp_path / "c.json", content)),
        "--seen",
        "0-2",
        "--json",
    ]
    assert main(line) == main([*line, "--report", str(tmp_path / "out.html")]) == 0
    plain, reported = capsys.readouterr().out.split("}\n{")
    assert json.loads(plain + "}") == json.loads("{" + reported)
    return tmp_path / "out.html", json.loads(plain + "}")["picks"]


def test_names_are_escaped(report):
    text = report[0].read_text()
    assert not any(name in text for name in (*NAMES[:2], NAMES[3], "<i>scene"))


@pytest.mark.parametrize("width", [1100, 380])
def test_the_page_works_offline(browser, report, width):
    path, picks = report
    page, surprises = browser.new_page(viewport={"width": width, "height": 900}, offline=True), []
    for event in ("dialog", "pageerror", "console"):
        page.on(event, lambda what: surprises.append(what))
    page.on("request", lambda request: request.url == path.as_uri() or surprises.append(request))
    page.goto(path.as_uri())

    assert page.inner_text("h1") == "Next views for <i>scene.ply"
    assert page.locator(".name").all_inner_texts() == [pick["name"] for pick in picks]
    assert page.evaluate("[...document.images].map(image => image.naturalWidth)") == [60] * 8
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    heights = page.evaluate(
        "[...document.querySelectorAll('rect')].map(r => r.height.baseVal.value)"
    )
    assert len(heights) == 12
    assert heights[:4] == pytest.approx([180 * pick["gain"] / picks[0]["gain"] for pick in picks])

    canvas = page.locator("#view")

    def picture():
        page.evaluate("new Promise(requestAnimationFrame)")
        return np.asarray(Image.open(io.BytesIO(canvas.screenshot())).convert("RGB")).astype(int)

    before = picture()
    assert (np.abs(before - [214, 48, 49]).sum(2) < 10).sum() > 400  # the picks' badges
    assert (before[..., 1] > before[..., [0, 2]].max(2) + 30).sum() > 50  # the knot's green
    x, y, _ = page.evaluate("marks.at(-1).at")
    canvas.hover(position={"x": x, "y": y})
    assert page.inner_text("#tip").startswith(page.evaluate("marks.at(-1).camera.name") + ": gain")
    page.mouse.down()
    page.mouse.move(50, 300)
    page.mouse.up()
    turned = picture()
    page.check("#by-uncertainty")
    assert (turned != before).any(2).sum() > 1000 < (picture() != turned).any(2).sum()
    assert not surprises

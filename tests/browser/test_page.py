import json

import numpy as np
import pytest

from poptimal_cuda.cli import main

from ..report.capture import write_capture


def test_the_report_works_offline(browser, pixels, tmp_path, capsys):
    path = tmp_path / "out.html"
    assert main(["select", *write_capture(tmp_path), "--json", "--report", str(path)]) == 0
    answer = json.loads(capsys.readouterr().out)
    picks = answer["picks"]
    page, surprises = browser.new_page(viewport={"width": 800, "height": 900}, offline=True), []
    for event in ("dialog", "pageerror", "console"):
        page.on(event, lambda what: surprises.append(what))
    page.on("request", lambda request: request.url == path.as_uri() or surprises.append(request))
    page.goto(path.as_uri())

    assert page.inner_text("h1") == "Next views for <i>scene.ply"
    assert page.locator(".name").all_inner_texts() == [pick["name"] for pick in picks]
    widths = page.locator("[id^=pick-] img").evaluate_all("all => all.map(i => i.naturalWidth)")
    assert widths == [40, 40, 480] * 4

    def heights(kind):
        bars = page.locator(f"#gains .{kind}")
        return np.array(bars.evaluate_all("all => all.map(bar => bar.height.baseVal.value)"))

    gains = np.array([pick["gain"] for pick in picks])
    assert heights("taken") == pytest.approx(180 * gains / gains.max())
    assert heights("new") == pytest.approx(heights("taken") * answer["new_space"], rel=1e-5)

    canvas = page.locator("#view")

    def picture():
        page.evaluate("new Promise(requestAnimationFrame)")
        return pixels(canvas)

    def count(picture, color):
        return (np.abs(picture - color).sum(2) < 10).sum()

    before = picture()
    assert count(before, [214, 48, 49]) > 400  # the picks
    assert count(before, [155, 81, 224]) > 1000  # the walls that nobody has seen
    assert (before[..., 1] > before[..., [0, 2]].max(2) + 30).sum() > 50  # and those in color
    x, y, _ = page.evaluate("marks.at(-1).at")
    canvas.hover(position={"x": x, "y": y})
    assert page.inner_text("#tip").startswith(page.evaluate("marks.at(-1).camera.name") + ": gain")
    page.mouse.down()
    page.mouse.move(50, 300)
    page.mouse.up()
    page.uncheck("#unseen")
    after = picture()
    assert count(after, [155, 81, 224]) < 50
    assert page.evaluate("marks.at(-1).at")[:2] != [x, y]
    for width in (1100, 380):
        page.set_viewport_size({"width": width, "height": 900})
        assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert not surprises

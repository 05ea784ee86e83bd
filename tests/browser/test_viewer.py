import re
import socket
import time

import numpy as np
import psutil
import pytest

import poptimal_cuda as po
from poptimal_cuda.cli import main
from poptimal_cuda.cli.options import make_parser
from poptimal_cuda.cli.view import serving

from ..report.capture import NAMES, write_capture

pytest.importorskip("viser")


def test_fly_to_a_pick_add_it_and_see_the_error(browser, pixels, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    line = ["view", *write_capture(tmp_path), "--count", "2", "--port", str(port)]
    arguments = make_parser().parse_args([*line, "--output", str(tmp_path / "picks.json")])
    with serving(arguments) as viewer:
        listening = [c.laddr for c in psutil.Process().net_connections() if c.status == "LISTEN"]
        assert [address.ip for address in listening if address.port == viewer.port] == ["127.0.0.1"]
        home, surprises = f"http://127.0.0.1:{viewer.port}", []
        page = browser.new_page(viewport={"width": 640, "height": 640})
        page.route(
            lambda url: not url.startswith(home),
            lambda route: (surprises.append(route.request.url), route.abort()),
        )
        for event in ("dialog", "pageerror"):
            page.on(event, lambda what: surprises.append(what))
        # With no GPU, frames at the browser's own size and pace would take all of the processor.
        page.add_init_script(
            "requestAnimationFrame = draw => setTimeout(() => draw(performance.now()), 250);"
            "cancelAnimationFrame = clearTimeout"
        )
        page.goto(f"{home}?fixedDpr=0.2")

        def wait_for(condition):
            deadline = time.monotonic() + 120
            while not condition():
                assert time.monotonic() < deadline, page.inner_text("body")
                viewer.step(0.1)

        def shows(pattern):
            return lambda: re.search(pattern, page.inner_text("body"))

        def scene():
            return pixels(page, clip={"x": 0, "y": 100, "width": 200, "height": 400})

        wait_for(shows("This view has a gain"))
        first, second = po.load_cameras(tmp_path / "picks.json")
        text = page.inner_text("body")
        assert all(f"{view.names[0]}, gain" in text for view in (first, second))
        assert any(name in text for name in NAMES)

        page.get_by_role("button", name="Fly to view 1").dispatch_event("click")
        wait_for(shows("which is 100% of the next pick's"))
        wait_for(lambda: scene().std((0, 1)).min() > 15)  # the walls' many colors
        in_color = scene()

        page.get_by_role("button", name="Add this view").dispatch_event("click")
        wait_for(shows("Fly to view 3"))
        wait_for(shows(r"which is \d% of the next pick's"))
        saved = po.load_cameras(tmp_path / "picks.json")
        assert (saved.names[0], len(saved)) == ("added_1", 3)
        expected = (first + second).viewmats.numpy()
        assert saved[:2].viewmats.numpy() == pytest.approx(expected, abs=0.02)

        page.get_by_role("button", name="error").dispatch_event("click")
        wait_for(shows("Expected error, from 1% to 20%"))
        wait_for(lambda: np.abs(scene() - in_color).mean() > 30)
        assert not surprises
        page.close()


def test_a_host_that_is_no_address_is_refused(capsys):
    assert main(["view", "scene.ply", "--host", "a" * 70]) == 2
    assert "--host must be an address of this machine" in capsys.readouterr().err

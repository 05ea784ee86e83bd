"""Pages in a real Chromium. They do not depend on the back end, so they run on one."""

import io
import shutil

import numpy as np
import pytest
from PIL import Image


@pytest.fixture(scope="package")
def browser():
    programs = map(shutil.which, ("chromium", "chromium-browser", "google-chrome"))
    if not (program := next(filter(None, programs), None)):
        pytest.skip("it needs Chromium on PATH")
    options = ["--disable-background-networking", "--enable-unsafe-swiftshader"]
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=options)


@pytest.fixture
def pixels():
    """Gives [H, W, 3] of a page or of an element."""

    def take(source, **how):
        picture = Image.open(io.BytesIO(source.screenshot(**how)))
        return np.asarray(picture.convert("RGB")).astype(int)

    return take

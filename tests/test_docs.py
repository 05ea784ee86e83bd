"""The Python examples in the manual run."""

import re
from pathlib import Path

import pytest

import poptimal_cuda as po

from . import scenes
from .files import transforms, write

ROOT = Path(__file__).parents[1]
EXAMPLES = [
    pytest.param(code, id=page.name)
    for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")))
    for code in re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
]


@pytest.mark.parametrize("code", EXAMPLES)
def test_example(tmp_path, monkeypatch, code):
    monkeypatch.chdir(tmp_path)
    names = {"po": po, "gaussians": scenes.random_gaussians(0, 50), "cameras": scenes.sphere(9)}
    po.save_gaussians(names["gaussians"], "point_cloud.ply")
    write(tmp_path / "transforms_train.json", transforms(names["cameras"]))
    exec(code, names)
    assert (names["gains"] if "gains" in names else names["best"].gains).min() > 0

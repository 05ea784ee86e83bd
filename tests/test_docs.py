"""The manual's examples run."""

import re
import runpy
import shlex
from pathlib import Path

import pytest

import poptimal_cuda as po
from poptimal_cuda.cli import main, options

from . import scenes
from .files import transforms, write
from .io.test_outputs import inria

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)


def sessions(page):
    """Each command of a page's console blocks, with what it is shown to print."""
    text = "".join(blocks(page, "console")).replace("\\\n", " ")
    return [
        (shlex.split(line), shown) for line, shown in re.findall(r"\$ poptimal (.*)\n([^$]*)", text)
    ]


@pytest.mark.parametrize(
    "code", [pytest.param(code, id=page.name) for page in PAGES for code in blocks(page, "python")]
)
def test_python(tmp_path, monkeypatch, code):
    monkeypatch.chdir(tmp_path)
    names = {"po": po, "gaussians": scenes.random_gaussians(0, 50), "cameras": scenes.sphere(9)}
    po.save_gaussians(names["gaussians"], "point_cloud.ply")
    write(tmp_path / "transforms_train.json", transforms(names["cameras"]))
    inria(tmp_path / "output/garden")
    exec(code, names)
    # Running is the check of most blocks. Those that score views must also find something.
    if "plan" in names:
        assert names["plan"].gain > 0
    if "gains" in names or "best" in names:
        assert (names["gains"] if "gains" in names else names["best"].gains).min() > 0


@pytest.mark.parametrize(
    "page", [page for page in PAGES if sessions(page)], ids=lambda page: page.name
)
def test_commands_pick_what_they_are_shown_to(tmp_path, monkeypatch, capsys, data, page):
    monkeypatch.chdir(tmp_path)
    for path in (*data.glob("splats/*"), data / "captures/chair", data / "aria"):
        (tmp_path / path.name).symlink_to(path)
    for words, shown in sessions(page):
        assert main(words) == 0
        expected = re.findall(r"^ +\d+ +(\d+) ", shown, re.MULTILINE)
        found = re.findall(r"^ +\d+ +(\d+) ", capsys.readouterr().out, re.MULTILINE)
        assert found[: len(expected)] == expected


def test_every_command_shown_has_valid_options():
    lines = [line for command in options.COMMANDS.values() for line in command.EXAMPLES]
    for page in PAGES:
        text = "".join(blocks(page, "sh")).replace("\\\n", " ")
        lines += re.findall(r"^poptimal ([^#\n]*)", text, re.MULTILINE)
    for line in lines:
        assert options.make_parser().parse_args(shlex.split(line)).command == line.split()[0]


def test_links_lead_somewhere():
    for page in PAGES:
        for target, anchor in re.findall(
            r"\]\(([\w/.-]*)(?:#([\w-]+))?\)", page.read_text("utf-8")
        ):
            file = page.parent / target if target else page
            assert file.exists(), (page, target)
            if anchor:
                headings = re.findall(r"^#+ (.*)", file.read_text("utf-8"), re.MULTILINE)
                assert anchor in [
                    re.sub(r"[^\w-]", "", h.lower().replace(" ", "-")) for h in headings
                ]


@pytest.mark.parametrize("name", ["gsplat_loop.py", "inria_loop.py"])
def test_a_training_loop_gains_from_its_picks(capsys, name):
    runpy.run_path(str(ROOT / "examples" / name))
    errors = [float(x) for x in re.findall(r"all views ([\d.]+)", capsys.readouterr().out)]
    assert len(errors) == 4
    assert errors[-1] < errors[0] / 2

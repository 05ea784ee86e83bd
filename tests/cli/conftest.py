import pytest

from poptimal_cuda.cli import main

from ..files import ply_bytes, ply_columns, transforms, write
from .commands import CAMERAS, GAUSSIANS


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    """Runs a command line in a folder that holds scene.ply and cameras.json."""
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "scene.ply", ply_bytes(ply_columns(GAUSSIANS)))
    write(tmp_path / "cameras.json", transforms(CAMERAS))

    def command(line):
        try:
            status = main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    return command

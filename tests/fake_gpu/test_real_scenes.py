"""`poptimal select` at its defaults, through the CUDA branches of the Python layer."""

import json

import pytest

from poptimal_cuda.cli import main

from . import FakeGPU

CHAIR = "splats/chair_partial.ply captures/chair/transforms_train.json --background black"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("line", "emulated"),
    [
        ("splats/playbot_125k.sog --generate 24 --size 200x200", False),
        pytest.param(f"{CHAIR} --seen 0-91 --resolution 50", True, marks=pytest.mark.emulated),
    ],
    ids=["playbot", "chair-emulated"],
)
def test_select_gives_the_cpus_picks(data, monkeypatch, capsys, line, emulated):
    monkeypatch.chdir(data)

    def picks(*options):
        assert main(["select", *line.split(), "--json", *options]) == 0
        return json.loads(capsys.readouterr().out)["picks"]

    expected = picks("--device", "cpu")
    with FakeGPU(emulated=emulated) as gpu, gpu.counting() as counts:
        found = picks()
    assert counts.operations
    assert found == [pick | {"gain": pytest.approx(pick["gain"], rel=1e-3)} for pick in expected]

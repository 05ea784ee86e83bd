"""What setup.py chooses, and what the compiled module holds."""

import re
import runpy
import shutil
import subprocess

import pytest

from poptimal_cuda.engine import backend

MODULE = backend._native.__file__


@pytest.fixture
def setup_on(tmp_path, monkeypatch, request):
    """Gives setup.py's functions, on a machine with the stated programs and no others."""
    functions = runpy.run_path(str(request.config.rootpath / "setup.py"))
    for name in ("CUDACXX", "POPTIMAL_CUDA_ARCHITECTURES"):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_HOME", str(tmp_path))

    def make(nvcc=None, gpu=None, driver="580.1"):
        scripts = {
            "nvcc": nvcc and "; ".join(f"echo sm_{number}" for number in nvcc),
            "nvidia-smi": gpu and f'case "$1" in *driver*) echo {driver};; *) echo {gpu};; esac',
        }
        for name, script in scripts.items():
            if script:
                (tmp_path / name).write_text(f"#!/bin/sh\n{script}\n")
                (tmp_path / name).chmod(0o755)
        return functions

    return make


@pytest.mark.parametrize(
    ("nvcc", "gpu", "chosen", "expected"),
    [
        ((75, 80, 86, 90, 100, 120), None, "", "75-real;80-real;90-real;100-real;120"),
        ((70, 75, 80, 86), None, "", "75-real;80"),
        ((75, 80, 86, 90), "8.6", "", "86"),
        ((75, 80, 86, 90), "12.0", "", "90"),
        ((75, 80, 86, 90), "8.6", "9.0;75", "75-real;90"),
    ],
)
def test_architectures(setup_on, monkeypatch, nvcc, gpu, chosen, expected):
    monkeypatch.setenv("POPTIMAL_CUDA_ARCHITECTURES", chosen)
    assert f"-DCMAKE_CUDA_ARCHITECTURES={expected}" in setup_on(nvcc, gpu)["cuda_options"]()


def test_cuda_can_be_left_out(setup_on, monkeypatch):
    assert setup_on()["cuda_options"]() == []
    monkeypatch.setenv("POPTIMAL_CUDA_ARCHITECTURES", "none")
    assert setup_on([90], "9.0")["cuda_options"]() == []


@pytest.mark.parametrize(
    ("programs", "wanted"),
    [
        ({"gpu": "9.0"}, True),
        ({"gpu": "9.0", "driver": "550.54"}, False),
        ({"gpu": "6.1"}, False),
        ({"gpu": "9.0", "nvcc": [90]}, False),
        ({}, False),
    ],
)
def test_nvidias_wheels_stand_in_for_a_missing_nvcc(setup_on, programs, wanted):
    assert setup_on(**programs)["wants_nvidia_wheels"]() is wanted


@pytest.mark.skipif(not shutil.which("readelf"), reason="no readelf")
def test_neither_torch_nor_cuda_is_linked():
    dynamic = subprocess.check_output(["readelf", "-d", MODULE], text=True)
    needed = " ".join(re.findall(r"NEEDED.*\[(.*)\]", dynamic))
    assert "libc." in needed
    assert not re.search("torch|c10|cuda", needed)

"""The `device` fixture runs a test on every back end; `-m cpu`, `-m emulated` or `-m gpu` picks."""

import os
from pathlib import Path

import pytest
import torch

from poptimal_cuda.engine import backend, memory, pipeline

from . import simt

BACKENDS = [
    *(pytest.param(name, marks=pytest.mark.cpu) for name in backend.CPU_BACKENDS),
    pytest.param("emulated", marks=pytest.mark.emulated),
    pytest.param("emulated-reversed", marks=pytest.mark.emulated),
    pytest.param("cuda", marks=pytest.mark.gpu),
]


@pytest.fixture(autouse=True)
def poison_new_memory(monkeypatch):
    """An output or a workspace that a kernel fails to fill shows up as NaN, or as -1."""
    empty = torch.empty

    def poisoned(*arguments, **options):
        tensor = empty(*arguments, **options)
        tensor.untyped_storage().fill_(0xFF)
        return tensor

    monkeypatch.setattr(torch, "empty", poisoned)

    def poison_and_return(buffer):
        buffer.untyped_storage().fill_(0xFF)
        memory.return_scratch(buffer)

    monkeypatch.setattr(pipeline, "return_scratch", poison_and_return)


@pytest.fixture(params=BACKENDS)
def device(request, monkeypatch):
    """Where to put the Gaussians."""
    if request.param == "cuda":
        if not torch.cuda.is_available():
            pytest.skip("no GPU")
        return torch.device("cuda", torch.cuda.current_device())
    if request.param.startswith("emulated"):
        simt.load()
        reverse, is_ordered = (
            request.param.endswith("reversed"),
            torch.are_deterministic_algorithms_enabled,
        )
        monkeypatch.setattr(
            backend, "engine_for", lambda device: simt.Engine(reverse, is_ordered())
        )
    else:
        monkeypatch.setenv("POPTIMAL_CPU", request.param)
    return torch.device("cpu")


@pytest.fixture
def threads():
    """Sets torch's number of threads until the test ends."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture(scope="session")
def data():
    """The folder of real scenes."""
    if not os.environ.get("POPTIMAL_DATA"):
        pytest.skip("POPTIMAL_DATA is not set")
    folder = Path(os.environ["POPTIMAL_DATA"])
    if not folder.is_dir():
        pytest.skip(f"POPTIMAL_DATA is {folder}, which is not a folder")
    return folder

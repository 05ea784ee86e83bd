"""Which back ends each test runs on. `-m cpu`, `-m emulated` or `-m gpu` picks among them.

A test that takes the `device` fixture runs on the CPU kernels, under the emulator and on "cuda",
which is the fake GPU unless the machine has a real one. `--exhaustive` adds the other instruction
sets, CUDA as torch's default device, and the tests marked slow. Under the sanitisers the emulator
runs its lanes, warps and blocks in reverse, on every fifth case.
"""

import collections
import ctypes
import os
from contextlib import nullcontext
from pathlib import Path

# Before torch starts OpenMP, whose idle threads would spin on the other workers' cores.
os.environ.setdefault("OMP_WAIT_POLICY", "passive")

import pytest
import torch

from poptimal_cuda.engine import backend, memory

from . import simt
from .fake_gpu import FakeGPU
from .kept import kept_on_disk
from .reference import renderer

renderer.view_blocks = kept_on_disk(renderer.view_blocks)

HAS_GPU = torch.cuda.is_available()
# The commands choose a device by themselves, so these run on "cuda" without asking for `device`.
COMMAND_FOLDERS = {"cli", "report", "bench"}
# These save and load tensors, which must work whatever torch's default device is.
STORING_FOLDERS = {"aria", "io", "raster", "space"}
# A bare GPU machine lacks these, and the tests that need none of them must still run there.
OPTIONAL_PACKAGES = {"embreex", "octomap", "playwright", "pytorch_msssim", "trimesh", "zstandard"}


def pytest_addoption(parser):
    parser.addoption("--exhaustive", action="store_true", help="every variant of each back end")


def pytest_configure(config):
    config.addinivalue_line("markers", "fake: its GPU is the fake one, over the CPU kernels")
    config.addinivalue_line("markers", "slow(on=''): only with --exhaustive, on such machines")


def pytest_collection_modifyitems(config, items):
    """Variants that repeat another's arithmetic take a sample of each function's cases."""
    kept, cases = [], collections.Counter()
    for item in items:
        name = item.callspec.params.get("machine", "") if hasattr(item, "callspec") else ""
        slow = item.get_closest_marker("slow")
        if slow and name.startswith(slow.kwargs.get("on", "")) and not config.option.exhaustive:
            continue
        before = cases[item.function, name]
        cases[item.function, name] += 1
        if name == "cuda-default" and (slow or before):
            continue
        if name == "emulated-reversed" and before % 5:
            continue
        if name == "cuda" and not HAS_GPU and before >= 6 and before % 5:
            continue
        kept.append(item)
    items[:] = kept


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers(config):
    """A few chosen tests are done before workers could have imported torch."""
    is_whole_suite = config.args_source is not config.ArgsSource.ARGS and not config.option.keyword
    return min(8, os.cpu_count()) if is_whole_suite else 0


def pytest_generate_tests(metafunc):
    is_exhaustive, fastest = metafunc.config.option.exhaustive, backend.CPU_BACKENDS[0]
    if "device" in metafunc.fixturenames:
        usual = [fastest, "emulated-reversed" if simt.SANITIZED else "emulated", "cuda"]
        rare = [*backend.CPU_BACKENDS[1:], "cuda-default"]
    elif metafunc.definition.get_closest_marker("gpu"):
        usual, rare = ["cuda"], []
    elif "fake_gpu" in metafunc.fixturenames or _arranges_its_own_machine(metafunc.function):
        return
    elif metafunc.definition.path.parent.name in COMMAND_FOLDERS:
        usual, rare = ["host", "cuda"], ["cuda-default"]
    elif metafunc.definition.get_closest_marker("emulated"):
        return
    elif is_exhaustive and metafunc.definition.path.parent.name in STORING_FOLDERS:
        usual, rare = ["host"], ["cuda-default"]
    else:
        return
    names = usual + rare * is_exhaustive
    metafunc.parametrize(
        "machine", [pytest.param(n, marks=_marks(n)) for n in names], indirect=True
    )


def _arranges_its_own_machine(test):
    return not {"subprocess", "FakeGPU"}.isdisjoint(test.__code__.co_names)


def _marks(name):
    if name.startswith("cuda"):
        is_real = HAS_GPU and name == "cuda"
        return [pytest.mark.gpu] if is_real else [pytest.mark.gpu, pytest.mark.fake]
    return {"host": [], "emulated": [pytest.mark.emulated]}.get(name.split("-")[0], pytest.mark.cpu)


@pytest.fixture(autouse=True)
def machine(request, monkeypatch):
    """Sets up the back end that the test's name shows, and gives that name."""
    name = getattr(request, "param", "host")
    if name.startswith("emulated"):
        simt.load()
        reverse, is_ordered = name.endswith("reversed"), torch.are_deterministic_algorithms_enabled
        monkeypatch.setattr(backend, "engine_for", lambda _: simt.Engine(reverse, is_ordered()))
    elif name in backend.CPU_BACKENDS:
        monkeypatch.setenv("POPTIMAL_CPU", name)
    is_fake = request.node.get_closest_marker("fake")
    with FakeGPU(is_default=name == "cuda-default") if is_fake else nullcontext():
        yield name


@pytest.fixture
def device(machine):
    """Where to put the Gaussians."""
    if machine.startswith("cuda"):
        return torch.device("cuda", torch.cuda.current_device())
    return torch.device("cpu")


@pytest.fixture
def fake_gpu():
    """For its counts. The test moves its tensors to "cuda", and does not take `device`."""
    with FakeGPU() as gpu:
        yield gpu


@pytest.fixture(autouse=True)
def poison_new_memory(monkeypatch):
    """An output or a workspace that a kernel fails to fill shows up as NaN, or as -1."""
    empty = torch.empty

    def poisoned(tensor):
        storage = tensor.untyped_storage()
        if storage.device.type == "cpu":  # not by torch, or the fake GPU would count a launch
            ctypes.memset(storage.data_ptr(), 0xFF, storage.nbytes())
        else:
            storage.fill_(0xFF)
        return tensor

    monkeypatch.setattr(torch, "empty", lambda *sizes, **how: poisoned(empty(*sizes, **how)))
    give_back = memory.Scratch.give_back
    monkeypatch.setattr(memory.Scratch, "give_back", lambda own, b: give_back(own, poisoned(b)))


@pytest.fixture
def threads():
    """Sets torch's number of threads until the test ends."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)


@pytest.fixture
def deterministic():
    torch.use_deterministic_algorithms(True)
    yield
    torch.use_deterministic_algorithms(False)


@pytest.fixture(scope="session")
def data():
    """The folder of real scenes."""
    if not os.environ.get("POPTIMAL_DATA"):
        pytest.skip("POPTIMAL_DATA is not set")
    folder = Path(os.environ["POPTIMAL_DATA"])
    if not folder.is_dir():
        pytest.skip(f"POPTIMAL_DATA is {folder}, which is not a folder")
    return folder


def _skip_for_a_missing_package(error):
    while error is not None:
        if isinstance(error, ModuleNotFoundError) and error.name in OPTIONAL_PACKAGES:
            pytest.skip(f"{error.name} is not installed", allow_module_level=True)
        error = error.__cause__


class _Module(pytest.Module):
    def collect(self):
        try:
            return super().collect()
        except self.CollectError as error:
            _skip_for_a_missing_package(error)
            raise


def pytest_pycollect_makemodule(module_path, parent):
    return _Module.from_parent(parent, path=module_path)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    try:
        return (yield)
    except Exception as error:
        _skip_for_a_missing_package(error)
        raise

"""What can be counted of the CUDA back end without a GPU. None of it may get worse.

`pytest -s tests/test_counts.py` prints the counts.
"""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from torch.overrides import TorchFunctionMode

import poptimal_cuda as po
from poptimal_cuda.bench.timing import stage_of
from poptimal_cuda.engine import backend

from .. import scenes, simt

# For each layout on sm_90: SASS instructions for a visit of a cell by a splat, and registers.
CEILINGS = {
    "Short": (99, 96),
    "Full": (78.5, 96),
    "Summed": (64, 96),
    "Gradient": (60.5, 96),
    "Depth": (93.5, 128),
    "Squared": (88.5, 128),
    "GaussNewton": (97, 128),
}
GROUP = 16  # splats in a turn of the second loop
CUB_KERNELS = 2 + 4, 2, 2 + 3  # two sorts of 31 and at most 24 bits, and a scan between them


def dump(option):
    """By kernel, for sm_90."""
    wheels = (path for folder in sys.path for path in Path(folder).glob("nvidia/*/bin/cuobjdump"))
    tool = shutil.which("cuobjdump") or next(wheels, None)
    if not tool or not re.match(r"13\.0\..* 90\b", backend.CUDA_BUILD):
        pytest.skip("it needs cuobjdump, and a build for sm_90 by nvcc 13.0")
    command = [tool, option, "-arch", "sm_90", backend._native.__file__]
    text = subprocess.check_output(
        command, text=True, env={"NVDISASM_PATH": str(Path(tool).parent)}
    )
    _, *parts = re.split(r"Function (?:: )?(\w+)", text)
    return dict(zip(parts[::2], parts[1::2], strict=True))


def pixel_kernels(kernels):
    found = {
        match[1]: text
        for name, text in kernels.items()
        if (match := re.search(r"moments_kernel\w*?\d([A-Za-z]+)Layout", name))
    }
    assert found.keys() == CEILINGS.keys()
    return found


def hot_loops(sass):
    """Instructions for each visit, in the first pass and in the second with its flush.

    Each visit takes one exp2. The first loop is the straight run of several that branches back to
    itself. The second starts with the straight run of 16, and ends at the next branch back.
    """
    code = re.findall(r"/\*[0-9a-f]{4,5}\*/\s+(.*?);", sass)
    jumps = {
        i: int(m[1], 16) // 16
        for i, line in enumerate(code)
        if (m := re.search(r"BRA.*0x(\w+)", line))
    }

    def visits(first, last):
        return sum("MUFU.EX2" in line for line in code[first : last + 1])

    runs = list(zip([0, *jumps], jumps, strict=False))
    back = next(end for start, end in runs if start < jumps[end] < end and visits(start, end) > 1)
    start = next(start for start, end in runs if visits(start, end) == GROUP)
    end = next(i for i, target in jumps.items() if target < start < i)
    assert any("RED" in line for line in code[start:end])
    return (back + 1 - jumps[back]) / visits(jumps[back], back), (end - start) / GROUP


def test_instructions_in_the_hot_loops():
    counts = {layout: hot_loops(sass) for layout, sass in pixel_kernels(dump("-sass")).items()}
    print("\nSASS for each visit, in the two passes:", counts)
    assert all(sum(counts[layout]) <= most for layout, (most, _) in CEILINGS.items()), counts


def test_registers_and_spills():
    kernels = dump("-res-usage")
    registers = {k: int(re.search(r"REG:(\d+)", v)[1]) for k, v in pixel_kernels(kernels).items()}
    print("\nRegisters:", registers)
    assert all(registers[layout] <= most for layout, (_, most) in CEILINGS.items()), registers
    ours = {
        name: text for name, text in kernels.items() if "poptimal" in name and "aria" not in name
    }
    with_stack = [name for name, text in ours.items() if not re.search("STACK:0 .* LOCAL:0 ", text)]
    assert all("spread_kernel" in name for name in with_stack)  # which keeps an array there
    assert all(stage_of(name) for name in ours), "the benchmark must know each kernel's stage"


@pytest.fixture
def library(monkeypatch):
    engine = simt.Engine(reverse=False)
    monkeypatch.setattr(backend, "engine_for", lambda device: engine)
    return engine.library


@pytest.mark.emulated
def test_atomics_are_for_each_cell_and_not_for_each_pixel(library):
    """Five splats each fill a 32 x 32 image: 5,120 pairs, in 160 visits of a cell."""
    gaussians = scenes.random_gaussians(0, 5, 1, scales=(20, 30), logits=(-1, 0))
    before = library.simt_atomics()
    po.hessian(gaussians, scenes.sphere(1, 32, 32))
    assert library.simt_atomics() - before == 160 * (34 if simt.SANITIZED else 9)


@pytest.mark.emulated
def test_twenty_warps_of_the_pixel_kernel_fit_in_an_sm(library):
    library.simt_warp_shared_bytes()
    po.hessian(scenes.random_gaussians(0, 5, 1), scenes.sphere(1))
    print("\nShared bytes for each warp:", size := library.simt_warp_shared_bytes())
    assert 0 < size <= 9744  # sm_90 has 228 kB, and reserves 1 kB for each block


class Traffic(TorchFunctionMode):
    """The torch calls that would launch a kernel on a GPU, and those that would wait for it."""

    WAITS = "tolist item nonzero cpu __bool__ __float__ __int__ __le__"
    FREE = "__get__ __len__ empty view as_strided is_contiguous is_floating_point numpy"

    def __init__(self):
        super().__init__()
        self.launches, self.waits = [], []

    def __torch_function__(self, function, types, arguments=(), options=None):
        name = function.__name__
        is_view = name == "__getitem__" and isinstance(arguments[1], slice)
        if name in self.WAITS.split():
            self.waits.append(name)
        elif name not in self.FREE.split() and not is_view and not in_equipment():
            self.launches.append(name)
        return function(*arguments, **options or {})


def in_equipment():
    frame = sys._getframe(2)
    return frame.f_globals["__name__"].startswith("tests")


@pytest.mark.emulated
@pytest.mark.parametrize(
    ("call", "launches", "waits"), [("hessian", 23, 1), ("score_views", 24, 2)]
)
def test_launches_and_waits_for_a_batch(library, call, launches, waits):
    gaussians, counts = scenes.random_gaussians(0, 20), []
    history = [po.hessian(gaussians, scenes.sphere(1))] * (call == "score_views")
    for views in (1, 32):
        cameras, before = scenes.sphere(views), library.simt_launches()
        with Traffic() as traffic:
            getattr(po, call)(gaussians, cameras, *history)
        counts.append(library.simt_launches() - before)
        kernels = counts[-1] - 1 - len(CUB_KERNELS) + sum(CUB_KERNELS) + len(traffic.launches)
        print(f"\n{call}, {views} views: {kernels} kernels, {len(traffic.waits)} waits")
        assert kernels <= launches, traffic.launches  # less the one memset
        assert len(traffic.waits) <= waits, traffic.waits
    assert 0 < counts[0] == counts[1] <= 12 + 2 * len(history)

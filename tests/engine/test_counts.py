"""What can be counted of the CUDA back end without a GPU. None of it may get worse.

`pytest -s tests/engine/test_counts.py` prints the counts.
"""

import functools
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda import fisherrf
from poptimal_cuda.bench.inria import ScoringLoop
from poptimal_cuda.bench.timing import stage_of
from poptimal_cuda.engine import backend, pipeline
from poptimal_cuda.raster.pipelines import pipeline_for

from .. import scenes, simt
from ..fake_gpu import FakeGPU

# For each layout on sm_90: SASS instructions for a visit of a cell by a splat, and registers.
CEILINGS = {
    "Short": (65, 78),
    "Full": (79.5, 90),
    "Summed": (64.5, 72),
    "Gradient": (61, 95),
    "Depth": (91.5, 103),
    "Squared": (88.5, 118),
    "GaussNewton": (98, 117),
    "DepthFit": (119.5, 122),
}
GROUP = 16  # splats in a turn of the second loop
# Sorts by 31 bits of depth, by view and by at most 24 bits of tile, and a scan.
CUB_KERNELS = 2 + 4, 2 + 1, 2 + 3, 2
# An SM's kB of shared memory, the bytes that a block takes beyond those that cuobjdump lists, the
# most blocks, and the warps that must fit.
SMS = {
    75: (64, 0, 16, 10),
    86: (100, 1024, 16, 16),
    89: (100, 1024, 24, 16),
    90: (228, 0, 32, 20),
    120: (100, 0, 24, 16),
}


@functools.cache
def dump(option, architecture=90):
    """By kernel."""
    wheels = (path for folder in sys.path for path in Path(folder).glob("nvidia/*/bin/cuobjdump"))
    tool = shutil.which("cuobjdump") or next(wheels, None)
    if not tool or not re.match(rf"13\.0\..* {architecture}\b", backend.CUDA_BUILD):
        pytest.skip(f"it needs cuobjdump, and a build for sm_{architecture} by nvcc 13.0")
    command = [tool, option, "-arch", f"sm_{architecture}", backend._native.__file__]
    if option == "-sass":  # all kernels would take several times as long
        wanted = [name for name in dump("-res-usage", architecture) if "moments_kernel" in name]
        command += ["-fun", ",".join(wanted)]
    text = subprocess.check_output(
        command, text=True, stderr=subprocess.DEVNULL, env={"NVDISASM_PATH": str(Path(tool).parent)}
    )
    # It also lists code for older chips that this one could run.
    own = (part for part in text.split("arch = ") if part.startswith(f"sm_{architecture}\n"))
    _, *parts = re.split(r"Function (?:: )?(\w+)", "".join(own))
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


def assert_just_under(counts, ceilings):
    """A ceiling that is left far above its count would let a later loss through."""
    assert all(
        0.97 * ceilings[name] <= count <= ceilings[name] for name, count in counts.items()
    ), counts


def test_instructions_in_the_hot_loops():
    counts = {name: sum(hot_loops(sass)) for name, sass in pixel_kernels(dump("-sass")).items()}
    print("\nSASS for each visit:", counts)
    assert_just_under(counts, {name: most for name, (most, _) in CEILINGS.items()})


def test_taking_turns_in_shared_memory_costs_under_a_tenth():
    count = sum(hot_loops(pixel_kernels(dump("-sass", 86))["Full"]))
    print("\nSASS for each visit on sm_86:", count)
    assert count <= 1.1 * 83.3  # which is what it takes there without turns


def test_registers_and_spills():
    kernels = dump("-res-usage")
    registers = {k: int(re.search(r"REG:(\d+)", v)[1]) for k, v in pixel_kernels(kernels).items()}
    print("\nRegisters:", registers)
    assert_just_under(registers, {name: most for name, (_, most) in CEILINGS.items()})
    ours = {
        name: text
        for name, text in kernels.items()
        if "poptimal" in name and not re.search("aria|space", name)
    }
    with_stack = [name for name, text in ours.items() if not re.search("STACK:0 .* LOCAL:0 ", text)]
    assert all("projected_factor_kernel" in name for name in with_stack)  # it keeps an array there
    unknown = [name for name in ours if not stage_of(name)]
    assert not unknown, "the benchmark must know each kernel's stage"


@pytest.mark.parametrize("architecture", SMS)
def test_warps_of_the_pixel_kernel_for_each_sm(architecture):
    usage = pixel_kernels(dump("-res-usage", architecture))["Full"]
    registers, shared = (int(re.search(rf"{key}:(\d+)", usage)[1]) for key in ("REG", "SHARED"))
    kilobytes, reserved, blocks, least = SMS[architecture]
    by_registers = 4 * (16384 // (32 * -(-registers // 8) * 8))  # an SM has four register files
    warps = min(blocks, by_registers, 1024 * kilobytes // (shared + reserved))
    print(f"\nsm_{architecture}: {warps} warps, at {registers} registers and {shared} bytes")
    assert warps >= least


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
@pytest.mark.parametrize(
    ("call", "launches", "waits"), [("hessian", 27, 1), ("score_views", 29, 3)]
)
def test_launches_and_waits_for_a_batch(call, launches, waits):
    """Scoring waits to see that the history fits the model, for the cull, and for the gains."""
    with FakeGPU(emulated=True) as gpu:
        library, gaussians = simt.load()[1], scenes.random_gaussians(0, 20).to("cuda")
        history = [po.hessian(gaussians, scenes.sphere(1))] * (call == "score_views")
        for views in (2, 32):
            cameras, before = scenes.sphere(views), library.simt_launches()
            with gpu.counting() as counts:
                getattr(po, call)(gaussians, cameras, *history)
            ours = library.simt_launches() - before - 1 - len(CUB_KERNELS)  # less the one memset
            found = ours + sum(CUB_KERNELS) + len(counts.launches), len(counts.waits)
            assert found == (launches, waits), (counts.launches, counts.waits)


def test_the_drop_in_culls_and_sorts_once_and_waits_twice(fake_gpu, monkeypatch):
    cameras = scenes.sphere(1)
    loop = ScoringLoop(scenes.random_gaussians(0, 40).to("cuda"), cameras[:0], cameras)
    lists, moments = [], backend._native.Engine.moments
    monkeypatch.setattr(
        backend._native.Engine, "moments", lambda *given: (lists.append(given[-1]), moments(*given))
    )
    with fake_gpu.counting() as counts:
        loop.outputs(fisherrf.GaussianRasterizer, loop.cameras[0])
    assert [name for name, _ in counts.operations] == ["cull", "render", "moments", "accumulate"]
    assert lists[0] is not None  # the render's, already sorted
    assert len(counts.waits) <= 2, counts.waits


def test_one_pick_keeps_no_more_than_a_batch(fake_gpu, monkeypatch):
    monkeypatch.setattr(pipeline, "step_bytes", lambda budget, device: 200_000)
    gaussians, cameras = scenes.random_gaussians(0, 300, 1).to("cuda"), scenes.sphere(60)
    seen, peaks = po.hessian(gaussians, cameras[:1]), []
    for count in (1, 2):
        torch.cuda.reset_peak_memory_stats()
        po.select_views(gaussians, cameras, seen, count=count, criterion="I")
        peaks.append(torch.cuda.max_memory_allocated())
    assert peaks[0] < peaks[1] / 3


def test_scattered_cached_views_share_a_launch(fake_gpu):
    gaussians = scenes.random_gaussians(0, 30).to("cuda")
    runner = pipeline_for(gaussians, scenes.sphere(90), po.RenderSettings(), None)
    runner.keep_moments("short")
    assert len(list(runner.moments("short"))) == 3
    assert [step.batch.indices for step in runner.moments("short", [3, 40, 77])] == [[3, 40, 77]]

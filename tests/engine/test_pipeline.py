"""Batches, the memory budget, threads, devices and streams."""

import os
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

import poptimal_cuda as po
from poptimal_cuda.engine import backend, memory
from poptimal_cuda.raster.pipelines import pipeline_for

from .. import scenes, simt
from ..compare import assert_blocks_close, assert_close, dense
from ..raster.test_hessians import STRUCTURES


@pytest.mark.parametrize("structure", STRUCTURES)
def test_a_small_budget_changes_nothing(device, structure):
    gaussians, cameras = scenes.random_gaussians(0, 300).to(device), scenes.sphere(37, 18, 15)

    def run(max_memory):
        seen = po.hessian(gaussians, cameras, structure=structure, max_memory=max_memory)
        options = {"regularization": 0.1, "max_memory": max_memory}
        gains = [
            po.score_views(gaussians, cameras[:7], seen, criterion=c, **options) for c in ("T", 2)
        ]
        return (
            dense(seen),
            torch.cat(gains),
            po.render(gaussians, cameras[:7], max_memory=max_memory).color,
        )

    small, large = run(700_000), run(None)
    assert_blocks_close(small[0], large[0], 1e-5)
    assert_close(small[1], large[1], rtol=1e-4)
    assert torch.equal(small[2], large[2])


@pytest.mark.parametrize("views", [10, 1000])
def test_every_batch_is_within_the_budget(device, views):
    gaussians, budget = scenes.random_gaussians(0, 40).to(device), 150_000
    pipeline = pipeline_for(gaussians, scenes.sphere(views), scenes.COLORED, budget)
    sizes, done = [], []
    for step in pipeline.steps("full"):
        held = (
            step.batch.masks.untyped_storage().nbytes(),
            4 * step.sums.numel(),
            len(step.workspace),
        )
        sizes.append(sum(held))
        done += step.batch.indices
    assert done == list(range(views))
    assert budget / 4 < max(sizes) <= budget


@pytest.mark.parametrize("name", backend.CPU_BACKENDS)
def test_the_cpu_splits_more_entries_than_fit(name, monkeypatch):
    """Each of 70,000 Gaussians fills the screen. Their lists alone would take 45 MB or more."""
    monkeypatch.setenv("POPTIMAL_CPU", name)
    gaussians = scenes.random_gaussians(0, 70_000, scales=(50, 60), logits=(1, 2))
    camera = scenes.sphere(1, 256, 128)
    split, whole = (po.hessian(gaussians, camera, max_memory=m).diagonal() for m in (15e6, 1e9))
    assert whole.any()
    assert torch.equal(split, whole)


def test_many_culls_of_many_gaussians(device, monkeypatch):
    """More masks than a block has threads, and more cameras than one cull takes."""
    case = scenes.case("degree0")
    rows = 500 * torch.arange(len(case.gaussians))
    crowd = scenes.random_gaussians(0, 18_500, logits=(-20, -10))
    for big, small in zip(crowd.tensors(), case.gaussians.tensors(), strict=True):
        big[rows] = small
    monkeypatch.setattr("poptimal_cuda.engine.pipeline._MAX_CULLED_VIEWS", 4)
    result = po.hessian(crowd.to(device), case.cameras, structure="block", settings=case.settings)
    assert_blocks_close(dense(result)[rows], case.blocks.sum(0), 1e-4)
    assert result.diagonal().any(1).sum() <= len(rows)
    gains = po.score_views(crowd.to(device), case.cameras, result, regularization=0.1)
    alone = po.hessian(case.gaussians, case.cameras, structure="block", settings=case.settings)
    assert_close(
        gains, po.score_views(case.gaussians, case.cameras, alone, regularization=0.1), rtol=1e-4
    )


def test_a_view_that_cannot_fit_is_refused(device):
    with pytest.raises(ValueError, match=r"camera '0' sees 300 .* needs .* max_memory is 5.0 kB"):
        po.hessian(
            scenes.random_gaussians(0, 300).to(device), scenes.sphere(1, fov=90), max_memory=5000
        )


def test_a_hessian_that_cannot_fit_is_refused(monkeypatch):
    monkeypatch.setattr(memory, "free_memory", lambda device: 50_000_000)
    with pytest.raises(ValueError, match=r"5,000 Gaussians .* needs 70.8 MB, but 50.0 MB is free"):
        po.hessian(scenes.random_gaussians(0, 5000, 3), scenes.sphere(1), structure="block")


def test_more_entries_than_a_launch_holds_are_refused(device, request):
    if any(map(request.node.get_closest_marker, ["cpu", "fake"])):
        pytest.skip("the CPU works through them in rounds")
    gaussians = scenes.random_gaussians(0, 70_000, scales=(50, 60), logits=(1, 2)).to(device)
    with pytest.raises(ValueError, match="2,268,000,000 tile entries"):
        po.hessian(gaussians, scenes.sphere(1, 3840, 2160), max_memory=10**12)


@pytest.mark.parametrize("name", backend.CPU_BACKENDS)
def test_the_cpu_gives_the_same_bits_whatever_the_threads_and_the_budget(
    name, threads, monkeypatch
):
    monkeypatch.setenv("POPTIMAL_CPU", name)
    gaussians = scenes.random_gaussians(1, 1500, 1, scales=(0.01, 0.5), logits=(-4, 0))
    cameras = scenes.sphere(3, 150, 130)
    results = []
    for count, max_memory in (
        (1, None),
        (2, None),
        (5, None),
        (19, None),
        (1, 450_000),
        (3, 700_000),
    ):
        threads(count)
        seen = po.hessian(gaussians, cameras, max_memory=max_memory)
        gains = po.score_views(gaussians, cameras, seen, max_memory=max_memory)
        results.append(
            (seen.diagonal(), gains, po.render(gaussians, cameras, max_memory=max_memory).color)
        )
    for result in results[1:]:
        assert all(map(torch.equal, result, results[0]))


MEASURE_PEAK = """
import re, sys
import poptimal_cuda as po
from tests import scenes

def peak():
    return int(re.search(r"VmHWM:\\s*(\\d+) kB", open("/proc/self/status").read())[1])

gaussians, cameras = scenes.random_gaussians(0, 20_000, scales=(0.002, 0.01)), scenes.sphere(250)
seen = po.hessian(gaussians, cameras[:1])
po.select_views(gaussians, cameras[:10], seen, count=2, criterion=sys.argv[1], max_memory=5_000_000)
before = peak()
po.select_views(gaussians, cameras, seen, count=2, criterion=sys.argv[1], max_memory=8_000_000)
print(1024 * (peak() - before))
"""


@pytest.mark.skipif(sys.platform != "linux", reason="it reads /proc")
@pytest.mark.parametrize("criterion", ["D", "I"])
def test_memory_does_not_grow_with_the_candidates(request, criterion):
    growth = subprocess.check_output(
        [sys.executable, "-c", MEASURE_PEAK, criterion], cwd=request.config.rootpath
    )
    assert int(growth) < 8_000_000


def test_python_threads_do_not_interfere():
    gaussians, cameras = scenes.random_gaussians(2, 2000, 1), scenes.sphere(8, 64, 64)

    def diagonal(camera):
        return po.hessian(gaussians, camera).diagonal()

    with ThreadPoolExecutor(4) as pool:
        assert all(map(torch.equal, pool.map(diagonal, cameras), map(diagonal, cameras)))


def test_other_devices_are_refused(monkeypatch):
    with pytest.raises(ValueError, match="a CPU or a CUDA device, got meta"):
        po.hessian(scenes.random_gaussians(0, 3).to("meta"), scenes.sphere(1))
    monkeypatch.setattr(backend, "CUDA_BUILD", "")
    with pytest.raises(ValueError, match=r"built without CUDA.*pip install"):
        backend.engine_for(torch.device("cuda", 0))
    monkeypatch.setenv("POPTIMAL_CPU", "mmx")
    with pytest.raises(ValueError, match="POPTIMAL_CPU is 'mmx'"):
        backend.engine_for(torch.device("cpu"))


@pytest.mark.gpu
def test_every_gpu_on_a_side_stream_agrees_with_the_cpu():
    """Large enough for blocks to race, and for CUB to take the paths that it takes in real use."""
    gaussians = scenes.random_gaussians(3, 60_000, 2, scales=(0.003, 0.05))
    cameras = scenes.sphere(8, 400, 300)
    seen = po.hessian(gaussians, cameras[:3])
    expected = po.score_views(gaussians, cameras, seen, regularization=0.1)
    for index in range(torch.cuda.device_count()):
        stream = torch.cuda.Stream(index)
        with torch.cuda.stream(stream), torch.cuda.device(0):
            there = gaussians.to(f"cuda:{index}")
            diagonal = po.hessian(there, cameras[:3]).diagonal().cpu()
            gains = po.score_views(there, cameras.to("cuda:0"), seen, regularization=0.1).cpu()
        assert (diagonal - seen.diagonal()).abs().sum() < 1e-3 * seen.diagonal().sum()
        assert_close(gains, expected, rtol=1e-3)


@pytest.mark.gpu
def test_gpu_memory_stays_within_the_budget():
    gaussians = scenes.random_gaussians(3, 50_000, scales=(0.003, 0.03)).to("cuda")
    cameras, budget = scenes.sphere(60, 200, 200), 64_000_000
    seen = po.hessian(gaussians, cameras[:1])
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    po.score_views(gaussians, cameras, seen, max_memory=budget)
    factor = 4 * 50_000 * (14 + 2)
    rounding = 4 << 20  # torch's allocator hands out whole blocks
    assert torch.cuda.max_memory_allocated() - before < budget + factor + rounding


def test_deterministic_mode_gives_the_same_bits_in_any_order(device, request, monkeypatch):
    gaussians, cameras = (
        scenes.random_gaussians(4, 200, 1, logits=(-3, 0)).to(device),
        scenes.sphere(3, 50, 40),
    )
    usual = po.hessian(gaussians, cameras)
    torch.use_deterministic_algorithms(True)
    try:
        first = po.hessian(gaussians, cameras)
        if request.node.get_closest_marker("emulated"):
            other = simt.Engine(reverse=not backend.engine_for(device).reverse, ordered=True)
            monkeypatch.setattr(backend, "engine_for", lambda device: other)
        second = po.hessian(gaussians, cameras)
    finally:
        torch.use_deterministic_algorithms(False)
    assert torch.equal(first.diagonal(), second.diagonal())
    assert_blocks_close(dense(first), dense(usual), 1e-5)


def test_ctrl_c_stops_a_view_partway_and_leaves_the_history_alone(monkeypatch):
    gaussians = scenes.random_gaussians(0, 3000, scales=(1, 2), logits=(-5, -4))
    history = po.History(gaussians)
    history.add(scenes.sphere(1))
    before, moments = history.hessian.diagonal(), backend._native.Engine.moments

    def interrupted(*arguments):
        threading.Timer(0.05, os.kill, (os.getpid(), signal.SIGINT)).start()
        moments(*arguments)

    monkeypatch.setattr(backend._native.Engine, "moments", interrupted)
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        history.add(scenes.sphere(1, 16384, 16384))  # minutes of work in one native call
    signal.signal(signal.SIGINT, previous)
    assert history.ids == [0]
    assert torch.equal(history.hessian.diagonal(), before)

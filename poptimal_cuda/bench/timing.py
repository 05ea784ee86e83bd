"""How long a call takes, where that time goes, and how much memory it needs."""

import inspect
import statistics
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import psutil
import torch

from ..engine import backend

Call = Callable[[], object]

OUTSIDE = "outside the kernels"
_LEAST_SECONDS = 0.2  # a quick call is repeated for this long, whatever the number of repeats
_MOST_REPEATS = 500

# The first that a GPU kernel's name holds. There, one kernel both blends and sums the moments.
_STAGE_FROM_KERNEL = {
    "cull_kernel": "cull",
    "total_kernel": "cull",
    "project_kernel": "project",
    "RadixSort": "sort",
    "DeviceScan": "bin",
    "count_kernel": "bin",
    "mark_kernel": "bin",
    "emit_kernel": "bin",
    "start_kernel": "bin",
    "render_kernel": "blend",
    "variance_kernel": "blend",
    "moments_kernel": "moments",
    "merge_kernel": "moments",
    "factorize_": "factorize",
    "PairEigenvalues": "factorize",
    "accumulate_kernel": "chain_rule",
    "score_": "chain_rule",
    "projected_factor_kernel": "chain_rule",
    "motion_kernel": "chain_rule",
    "pose_gradient_kernel": "chain_rule",
    "pose_kernel": "blend",
}


class Timing(NamedTuple):
    """In seconds."""

    median: float
    least: float
    most: float
    repeats: int

    @classmethod
    def of(cls, times: list[float]) -> "Timing":
        return cls(statistics.median(times), min(times), max(times), len(times))


def _once(call: Call, device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    start = time.perf_counter()
    call()
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter() - start


def time_calls(calls: list[Call], device: torch.device, repeats: int) -> list[Timing]:
    """After a run that warms up. The calls take turns, so a change of speed hits all alike."""
    for call in calls:
        _once(call, device)
    rounds: list[list[float]] = []
    while len(rounds) < repeats or (
        len(rounds) < _MOST_REPEATS and sum(map(sum, rounds)) < _LEAST_SECONDS
    ):
        rounds.append([_once(call, device) for call in calls])
    return [Timing.of(list(times)) for times in zip(*rounds, strict=True)]


def time_call(call: Call, device: torch.device, repeats: int) -> Timing:
    return time_calls([call], device, repeats)[0]


def profile(call: Call, device: torch.device, repeats: int) -> tuple[Timing, dict[str, float]]:
    """The time of a call, and its seconds in each stage, which add up to the median."""
    timing = time_call(call, device, repeats)
    runs = min(50, max(1, int(_LEAST_SECONDS / timing.median)))
    if device.type == "cuda":
        # The profiler slows the host, so only the kernels' times are taken from it.
        stages = dict.fromkeys(_STAGE_FROM_KERNEL.values(), 0.0)
        kernels = kernel_seconds(lambda: [call() for _ in range(runs)], device)
        for kernel, seconds in kernels.items():
            if stage := stage_of(kernel):
                stages[stage] += seconds / runs
    else:
        shares = [_cpu_shares(call, device) for _ in range(runs)]
        stages = {s: timing.median * statistics.median(r[s] for r in shares) for s in shares[0]}
    stages = {stage: seconds for stage, seconds in stages.items() if seconds}
    return timing, stages | {OUTSIDE: max(0.0, timing.median - sum(stages.values()))}


def _cpu_shares(call: Call, device: torch.device) -> dict[str, float]:
    backend.time_stages(True)
    try:
        total = _once(call, device) * backend.cpu_threads()
    finally:
        spent = backend.time_stages(False)
    return {stage: seconds / total for stage, seconds in spent.items()}


def stage_of(kernel: str) -> str | None:
    """None for what torch itself launches."""
    return next((stage for part, stage in _STAGE_FROM_KERNEL.items() if part in kernel), None)


def kernel_seconds(call: Call, device: torch.device) -> dict[str, float]:
    """For each GPU kernel and copy in one call, by its name."""
    options: dict[str, Any] = {"activities": [torch.profiler.ProfilerActivity.CUDA]}
    if "acc_events" in inspect.signature(torch.profiler.profile).parameters:
        options["acc_events"] = True  # torch 2.10 and 2.11 warn without it
    with torch.profiler.profile(**options) as recording:
        _once(call, device)
    seconds: dict[str, float] = defaultdict(float)
    for event in recording.events():
        if event.device_type.name == "CUDA":
            seconds[event.name] += 1e-6 * event.time_range.elapsed_us()
    return seconds


def peak_memory(call: Call, device: torch.device) -> int:
    """Bytes above what was in use before: torch's on a GPU, and resident ones on a CPU."""
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        _once(call, device)
        return torch.cuda.max_memory_allocated(device) - before
    with _sampling() as samples:
        result = call()
    del result
    return max(samples) - samples[0]


@contextmanager
def _sampling() -> Iterator[list[int]]:
    process, done = psutil.Process(), threading.Event()
    samples = [process.memory_info().rss]

    def sample() -> None:
        while not done.wait(0.001):
            samples.append(process.memory_info().rss)

    thread = threading.Thread(target=sample)
    thread.start()
    try:
        yield samples
    finally:
        done.set()
        thread.join()
        samples.append(process.memory_info().rss)

"""Runs the benchmark, and gives its results as plain data."""

import platform
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from .. import __version__
from ..raster.accumulation import hessian
from ..raster.rendering import render
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..views.scoring import score_views
from ..views.selection import select_views
from . import peers
from .limits import Machine, Work
from .timing import Call, peak_memory, profile, time_calls

VERSION = 1  # of the layout of the results
_RENDER_PIXELS = 1 << 24  # at a time, so that the images stay small beside the rest

Record = dict[str, Any]


def describe_machine(device: torch.device) -> Record:
    info = Path("/proc/cpuinfo")
    named = info.exists() and re.search(r"model name\s*: (.*)", info.read_text())
    return {
        "processor": named[1] if named else platform.machine(),
        "gpu": torch.cuda.get_device_name(device) if device.type == "cuda" else None,
        "poptimal_cuda": __version__,
        "torch": str(torch.__version__),
    }


def measure(
    gaussians: Gaussians, cameras: Cameras, making: Record, criterion: str | float, repeats: int
) -> Record:
    """`making` holds keywords of `hessian`."""
    device, limit = gaussians.device, making.get("max_memory")
    run = max(1, _RENDER_PIXELS // int(cameras.sizes.prod(1).max()))
    if len({*map(tuple, cameras.sizes.tolist())}) > 1:
        run = 1
    groups = [cameras[first : first + run] for first in range(0, len(cameras), run)]

    def renders() -> None:
        for group in groups:
            render(gaussians, group, max_memory=limit)

    def whole_job() -> object:
        history = hessian(gaussians, peers.history_of(cameras), **making)
        return score_views(gaussians, cameras, history, criterion=criterion, max_memory=limit)

    peak = peak_memory(whole_job, device)  # first, while the allocator holds nothing to reuse
    work = Work.of(gaussians, cameras)
    if not work.pairs:
        raise ValueError("no camera sees a Gaussian: they may be in different coordinate frames")
    seen = hessian(gaussians, peers.history_of(cameras), **making)
    calls: dict[str, Call] = {
        "render": renders,
        "hessian": lambda: hessian(gaussians, cameras, **making),
        "score_views": lambda: score_views(
            gaussians, cameras, seen, criterion=criterion, max_memory=limit
        ),
        # At its defaults, whatever `criterion` is: this is the job that most users run.
        "select_views": lambda: select_views(gaussians, cameras, seen, max_memory=limit),
    }
    records: Record = {}
    for name, call in calls.items():
        timing, stages = profile(call, device, repeats)
        records[name] = {
            "seconds": timing._asdict(),
            "views_per_second": len(cameras) / timing.median,
            "pairs_per_second": work.pairs / timing.median,
            "stage_seconds": stages,
        }
    machine, seconds = Machine.measure(device), records["hessian"]["seconds"]["median"]
    shares = {
        "share_of_bandwidth": work.traffic(gaussians) / machine.bytes_per_second / seconds,
        "share_of_arithmetic": work.operations / machine.operations_per_second / seconds,
    }
    return {
        "work": work._asdict(),
        "calls": records,
        "peak_bytes": peak,
        "limits": machine._asdict() | shares,
    }


def race(
    gaussians: Gaussians, cameras: Cameras, repeats: int, say: Callable[[str], object]
) -> list[Record]:
    """A record for each comparison, and one with the reason for each peer that is left out."""
    records: list[Record] = []
    for name, (races, needs_gpu) in peers.PEERS.items():
        if needs_gpu and gaussians.device.type != "cuda":
            records.append({"peer": name, "not_timed": "it needs a GPU"})
            continue
        say(name)
        try:
            for one in races(gaussians, cameras):
                theirs, *ours = time_calls(
                    [one.theirs, *one.ours.values()], gaussians.device, repeats
                )
                records += [
                    {
                        "peer": one.peer,
                        "ours": label,
                        "peer_seconds": theirs._asdict(),
                        "our_seconds": timing._asdict(),
                        "ratio": theirs.median / timing.median,
                        "difference": one.difference,
                    }
                    for label, timing in zip(one.ours, ours, strict=True)
                ]
        except Exception as error:  # whatever a peer does, our own results are kept
            reason = str(error).partition("\n")[0] or type(error).__name__
            records.append({"peer": name, "not_timed": reason})
    return records

"""What the subcommands that run kernels share: the device and the progress bar."""

import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from tqdm import tqdm

from .. import _backend
from ..scoring import Progress


def choose_device(name: str | None) -> torch.device:
    if name is None:
        if torch.cuda.is_available() and not _backend.CUDA_BUILD:
            message = "using the CPU, as this build has no CUDA back end: see `poptimal doctor`"
            warnings.warn(message, stacklevel=1)
        name = "cuda" if torch.cuda.is_available() and _backend.CUDA_BUILD else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise ValueError(f"--device must be cpu, cuda or cuda:N, got {name!r}")
    index, count = int(match[1] or 0), torch.cuda.device_count()
    if index >= count:
        raise ValueError(f"--device is {name}, but torch sees {count} GPUs: see `poptimal doctor`")
    return torch.device("cuda", index)


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    threads = torch.get_num_threads() if _backend.THREADED else 1
    return f"cpu ({_backend.cpu_backend()}, {threads} thread{'s' * (threads > 1)})"


@contextmanager
def progress_bar(*, always: bool = False) -> Iterator[Progress]:
    """On standard error, and unless `always` only if that is a terminal. It opens on first use."""
    with ExitStack() as stack:
        bars: list[Any] = []

        def update(done: int, total: int) -> None:
            if not bars:
                hidden = not (always or sys.stderr.isatty())
                bar = tqdm(desc="scoring", total=total, initial=done, unit=" views", disable=hidden)
                bars.append(stack.enter_context(bar))
            bars[0].update(done - bars[0].n)

        yield update

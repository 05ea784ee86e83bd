"""What the subcommands that run kernels share: where they run, and the progress bar."""

import os
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from tqdm import tqdm

from ..engine import backend
from ..util.progress import Progress


def choose_device(name: str | None) -> torch.device:
    if name is None:
        if torch.cuda.is_available() and not backend.CUDA_BUILD:
            message = "using the CPU, as this build has no CUDA back end: see `poptimal doctor`"
            warnings.warn(message, stacklevel=1)
        name = "cuda" if torch.cuda.is_available() and backend.CUDA_BUILD else "cpu"
    if name == "cpu":
        return torch.device("cpu")
    if not (match := re.fullmatch(r"cuda(?::(\d+))?", name)):
        raise ValueError(f"--device must be cpu, cuda or cuda:N, got {name!r}")
    index, count = int(match[1] or 0), torch.cuda.device_count()
    if index >= count:
        raise ValueError(f"--device is {name}, but torch sees {count} GPUs: see `poptimal doctor`")
    return torch.device("cuda", index)


class Place(NamedTuple):
    device: torch.device
    group: Any = None
    speaks: bool = True  # of a group, only the first rank does

    @property
    def has_terminal(self) -> bool:
        return self.speaks and sys.stderr.isatty()


@contextmanager
def running(device_name: str | None) -> Iterator[Place]:
    """Under torchrun, joins its process group and takes the GPU of the local rank."""
    device = choose_device(device_name)
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        yield Place(device)
        return
    own_gpu = device.type == "cuda" and device_name in (None, "cuda")
    if own_gpu:
        device = choose_device(f"cuda:{os.environ['LOCAL_RANK']}")
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if own_gpu else "gloo")
    try:
        yield Place(device, dist.group.WORLD, dist.get_rank() == 0)
    finally:
        dist.destroy_process_group()


def describe_device(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    threads = backend.cpu_threads()
    return f"cpu ({backend.cpu_backend()}, {threads} thread{'s' * (threads > 1)})"


@contextmanager
def progress_bar(label: str, *, shown: bool) -> Iterator[Progress]:
    """On standard error, if it is shown. It opens on first use."""
    with ExitStack() as stack:
        bars: list[Any] = []

        def update(done: int, total: int) -> None:
            if not bars:
                bar = tqdm(desc=label, total=total, initial=done, unit=" views", disable=not shown)
                bars.append(stack.enter_context(bar))
            bars[0].update(done - bars[0].n)

        yield update

"""The memory budget for scratch, and the check that results and factors fit beside it."""

import math
import mmap
from collections import deque
from collections.abc import Sequence
from contextlib import suppress

import psutil
import torch
from torch import Tensor

from ..util.checks import as_number
from .backend import prefer_huge_pages

MB = 10**6
CPU_BUDGET = 512 * MB
_CPU_STEP = 24 * MB
_ALWAYS_FITS = 32 * MB  # not worth asking the system about
_SMALLEST_MAPPING = 1 << 16
_HUGE_PAGE = 2 << 20
_BYTES = {torch.uint8: 1, torch.int8: 1, torch.int32: 4, torch.float32: 4, torch.float64: 8}


def describe(size: float) -> str:
    for unit, scale in (("GB", 1e9), ("MB", 1e6), ("kB", 1e3)):
        if size >= scale:
            return f"{size / scale:,.1f} {unit}"
    return f"{size:.0f} bytes"


def free_memory(device: torch.device) -> int:
    if device.type == "cuda":
        free = torch.cuda.mem_get_info(device)[0]
        stats = torch.cuda.memory_stats_as_nested_dict(device)  # memory_stats is far slower
        reserved, used = (stats[f"{kind}_bytes"]["all"] for kind in ("reserved", "allocated"))
        return int(free + reserved["current"] - used["current"])
    return int(psutil.virtual_memory().available)


def budget_for(max_memory: object, device: torch.device) -> int:
    if max_memory is not None:
        return int(as_number("max_memory", max_memory, 1, 1e18))
    return free_memory(device) // 2 if device.type == "cuda" else CPU_BUDGET


def step_bytes(budget: int, device: torch.device) -> int:
    """How much to work on at a time: enough to fill a GPU, or little enough for a CPU's cache."""
    return min(budget, 1000 * MB if device.type == "cuda" else _CPU_STEP)


def check_fits(what: str, size: int, device: torch.device, advice: str) -> None:
    if size > _ALWAYS_FITS and size > (free := free_memory(device)):
        raise ValueError(
            f"{what} needs {describe(size)}, but {describe(free)} is free on {device}: {advice}"
        )


def allocate(
    what: str, shape: Sequence[int], dtype: torch.dtype, device: torch.device, advice: str
) -> Tensor:
    """An empty tensor that may be large."""
    size = math.prod(shape) * _BYTES[dtype]
    check_fits(what, size, device, advice)
    tensor = torch.empty(shape, dtype=dtype, device=device)
    if size > _HUGE_PAGE and tensor.is_cpu:
        prefer_huge_pages(tensor.data_ptr(), size)
    return tensor


def allocate_scratch(size: int, device: torch.device) -> Tensor:
    return allocate("the scratch memory", (size,), torch.uint8, device, "lower max_memory")


def allocate_lasting(size: int, device: torch.device) -> Tensor:
    """Scratch that is kept while other buffers come and go, which would leave holes in a heap."""
    if device.type != "cpu" or size < _SMALLEST_MAPPING:
        return allocate_scratch(size, device)
    check_fits("the scratch memory", size, device, "lower max_memory")
    tensor = torch.frombuffer(mmap.mmap(-1, size, mmap.MAP_PRIVATE), dtype=torch.uint8)
    prefer_huge_pages(tensor.data_ptr(), size)
    return tensor


# One small buffer outlives its call on a CPU. The C library would scatter a series of them over
# the heap, several times their size, and the system would clear each anew. Torch sees to a GPU's.
_spare: deque[Tensor] = deque(maxlen=1)


class Scratch:
    """Lends one buffer after another. On a CPU it keeps one of up to `most` bytes in between."""

    def __init__(self, device: torch.device) -> None:
        self.device, self.most = device, 0
        self._own: deque[Tensor] = deque(maxlen=1)

    def borrow(self, size: int) -> Tensor:
        """At least `size` bytes."""
        if self.device.type != "cpu":
            return allocate_scratch(size, self.device)
        with suppress(IndexError):
            if (spare := (self._own or _spare).pop()).shape[0] >= size:
                return spare
            del spare
        return allocate_scratch(size, self.device)

    def give_back(self, buffer: Tensor) -> None:
        """The memory is free for the next borrower at once, even if a view of it is still held."""
        if buffer.is_cpu and buffer.shape[0] <= max(_CPU_STEP, self.most):
            (_spare if buffer.shape[0] <= _CPU_STEP else self._own).append(buffer)
        else:
            buffer.untyped_storage().resize_(0)

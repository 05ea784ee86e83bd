"""The device itself: its memory, its counts, its kernels, and what `torch.cuda` says of it."""

import contextlib
import dataclasses
import time
import warnings
from types import SimpleNamespace
from unittest.mock import patch

import torch
from torch.autograd.function import BackwardCFunction

from poptimal_cuda.engine import backend

from .. import simt
from .functions import Functions
from .operators import Operators
from .placement import Claim, Place, caller, place_of, storage_of, tensors_in, unobserved

HOST, GPU, ANY = Place


@dataclasses.dataclass
class Counts:
    """Each list has a pair for each event: what it was, and the "file:line" that caused it."""

    waits: list = dataclasses.field(default_factory=list)  # of the host, for the GPU
    launches: list = dataclasses.field(default_factory=list)  # of torch's own kernels
    operations: list = dataclasses.field(default_factory=list)  # of the extension's CUDA engine
    memory_queries: list = dataclasses.field(default_factory=list)  # by mem_get_info


def _nothing(*arguments, **options):
    return None


class FakeGPU(contextlib.ExitStack):
    """It is there from `__enter__` to `__exit__`.

    Args:
        emulated: Runs the CUDA kernels under the emulator, in place of the quicker CPU kernels.
        is_default: The package runs as after `torch.set_default_device("cuda")`. Other code, such
            as a test's reference, still makes its tensors on the CPU.
        capacity: Its memory, in bytes.
    """

    def __init__(self, *, emulated=False, is_default=False, capacity=24 * 10**9):
        super().__init__()
        self.emulated, self.is_default = emulated, is_default
        self.memory = SimpleNamespace(capacity=capacity, used=0, peak=0)
        self.destination = None  # of every result, while a call that names a device runs
        self.surroundings = HOST  # of a result that is made from no tensor
        self._counts, self._kernel_events = [], None
        self._rounding = torch.Generator()

    def __enter__(self):
        if self.emulated:
            simt.load()
        self._real_engine = backend._engine
        self.enter_context(patch.object(backend, "_engine", self._engine))
        self.enter_context(patch.object(backend, "CUDA_BUILD", backend.CUDA_BUILD or "0.0 90"))
        self.enter_context(patch.multiple(torch.cuda, **self._runtime()))
        if hasattr(torch, "accelerator"):  # torch's optimisers ask it whether a graph is captured
            self.enter_context(patch.object(torch.accelerator, "current_accelerator", _nothing))
        self.enter_context(patch.object(torch.profiler, "profile", self._profile))
        self.enter_context(patch.object(BackwardCFunction, "apply", self._python_backward()))
        self.enter_context(Operators(self))
        self.enter_context(Functions(self))
        return self

    @contextlib.contextmanager
    def counting(self):
        """Gives the `Counts` of what runs inside it."""
        self._counts.append(Counts())
        try:
            yield self._counts[-1]
        finally:
            self._counts.pop()

    def note(self, kind, what):
        for counts in self._counts:
            getattr(counts, kind).append((what, caller()))

    def claim(self, tensor, place):
        storage = storage_of(tensor)
        storage.claim = Claim(place, storage.nbytes(), self.memory)
        if self.memory.used > self.memory.capacity:
            del storage.claim
            raise torch.cuda.OutOfMemoryError("CUDA out of memory")
        return tensor

    def copy_of(self, tensor, place):
        with unobserved():
            return self.claim(tensor.clone(), place)

    @contextlib.contextmanager
    def making(self, destination=None, surroundings=HOST):
        before = self.destination, self.surroundings
        self.destination, self.surroundings = destination, surroundings
        try:
            yield
        finally:
            self.destination, self.surroundings = before

    def _python_backward(self):
        """Torch turns a function mode off while it serves a call, and `backward()` is one."""
        apply = BackwardCFunction.apply

        def observed(ctx, *gradients):
            with Functions(self):
                return apply(ctx, *gradients)

        return observed

    def _runtime(self):
        memory, stream = self.memory, _Stream()

        def free_and_total(device=None):
            self.note("memory_queries", "mem_get_info")
            return memory.capacity - memory.used, memory.capacity

        def statistics(device=None):
            in_use = {"all": {"current": memory.used}}
            return {"reserved_bytes": in_use, "allocated_bytes": in_use}

        constants = {
            "is_available": True,
            "is_current_stream_capturing": False,
            "device_count": 1,
            "current_device": 0,
            "get_device_name": "a fake GPU",
            "get_device_capability": (9, 0),
            "current_stream": stream,
            "stream": contextlib.nullcontext(),
            "set_device": None,
            "empty_cache": None,
        }
        return {
            **{name: lambda *_, value=value: value for name, value in constants.items()},
            "Stream": _Stream,  # classes, since annotations name them
            "device": contextlib.nullcontext,
            "synchronize": lambda device=None: self.note("waits", "synchronize"),
            "mem_get_info": free_and_total,
            "memory_stats_as_nested_dict": statistics,
            "memory_allocated": lambda device=None: memory.used,
            "max_memory_allocated": lambda device=None: memory.peak,
            "reset_peak_memory_stats": lambda device=None: setattr(memory, "peak", memory.used),
        }

    @contextlib.contextmanager
    def _profile(self, *, activities, acc_events=False):
        """Reports each operation as one kernel."""
        if not acc_events:  # as torch 2.10 and 2.11 do
            warnings.warn("Profiler clears events at the end of each cycle", stacklevel=3)
        self._kernel_events = events = []
        try:
            yield SimpleNamespace(events=lambda: events)
        finally:
            self._kernel_events = None

    def _engine(self, name, threads, device, stream, ordered):
        if name != "cuda":
            return _Engine(self, self._real_engine(name, threads, device, stream, ordered), HOST)
        if self.emulated:
            return _Engine(self, simt.Engine(False, ordered), GPU)
        return _Engine(self, self._real_engine(backend.CPU_BACKENDS[0], 1, 0, 0, ordered), GPU)

    def launch(self, name, operation, arguments):
        self.note("operations", name)
        start = time.perf_counter()
        with unobserved():
            result = operation(*arguments)
            if name == "moments" and not torch.are_deterministic_algorithms_enabled():
                # Atomics land in any order, so the last bit of a sum differs between runs.
                sums = next(value for value in arguments if isinstance(value, torch.Tensor))
                sums.mul_(1 + 2.0**-23 * torch.randint(-1, 2, sums.shape, generator=self._rounding))
        if self._kernel_events is not None:
            microseconds = 1e6 * (time.perf_counter() - start)
            event = SimpleNamespace(
                name=f"poptimal::{name}_kernel",
                device_type=torch.autograd.DeviceType.CUDA,
                time_range=SimpleNamespace(elapsed_us=lambda: microseconds),
            )
            self._kernel_events.append(event)
        return result


class _Stream:
    cuda_stream = 0

    def __init__(self, device=None):
        pass


class _Engine:
    """Checks devices as the extension does, for which every tensor is on the CPU here."""

    def __init__(self, gpu, engine, place):
        self.gpu, self.engine, self.place = gpu, engine, place

    def __getattr__(self, name):
        operation = getattr(self.engine, name)

        def checked(*arguments):
            tensors = tensors_in(arguments)
            if any(place_of(tensor) not in (self.place, ANY) for tensor in tensors):
                raise ValueError(f"an argument of {name} has the wrong device")
            if tensors and self.place is GPU:
                return self.gpu.launch(name, operation, arguments)
            with unobserved():
                return operation(*arguments)

        return checked

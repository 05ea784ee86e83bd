"""Runs the real CUDA kernels on a CPU. It is test equipment, and is never shipped."""

import ctypes
import functools
import importlib.util
import os
import subprocess
import sys
import sysconfig
from pathlib import Path

import filelock
import torch

HERE = Path(__file__).resolve().parent
SANITIZED = "asan" in os.environ.get("LD_PRELOAD", "")


@functools.cache
def load():
    """Builds the emulated extension if it is stale. Returns the module and its C interface."""
    import pybind11

    name = f"simt-{sys.implementation.cache_tag}{'-sanitized' if SANITIZED else ''}"
    folder = HERE.parents[1] / "build" / name
    environment = {key: value for key, value in os.environ.items() if key != "LD_PRELOAD"}
    environment["PATH"] = os.pathsep.join([sysconfig.get_path("scripts"), environment["PATH"]])
    configure = ["-GNinja", "-S", HERE, "-B", folder, f"-DSANITIZE={SANITIZED}"]
    configure += [
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
    ]
    folder.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(folder / "lock"):  # test processes may start together
        (folder / "CMakeCache.txt").unlink(
            missing_ok=True
        )  # it may name another environment's tools
        for arguments in (configure, ["--build", folder]):
            done = subprocess.run(
                ["cmake", *arguments], env=environment, capture_output=True, text=True
            )
            assert done.returncode == 0, done.stdout + done.stderr

    (path,) = folder.glob("_native*.so")
    spec = importlib.util.spec_from_file_location("simt._native", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    library = ctypes.CDLL(str(path))
    library.simt_allocate.argtypes = [ctypes.c_size_t, ctypes.c_size_t]
    library.simt_allocate.restype = ctypes.c_void_p
    library.simt_try_fault.restype = ctypes.c_char_p
    library.simt_launches.restype = library.simt_atomics.restype = ctypes.c_int64
    return module, library


class Engine:
    """The CUDA back end's Engine, with lanes, warps and blocks run in order or in reverse.

    Each tensor is copied to memory that only kernels can reach, so host code that reads device
    memory crashes here as it would with a GPU.
    """

    def __init__(self, reverse, ordered=False):
        module, self.library = load()
        self.reverse = reverse
        self.native = module.Engine(
            "cuda", 1, self.library.simt_device(), self.library.simt_stream(), ordered
        )
        self.workspace_bytes = self.native.workspace_bytes
        self.lists_bytes = self.native.lists_bytes

    def __getattr__(self, operation):
        return functools.partial(self.call, getattr(self.native, operation))

    def call(self, operation, *arguments):
        copies = []
        try:
            on_device = self.upload(arguments, copies)
            self.library.simt_reverse(self.reverse)
            self.library.simt_open_to_host(False)
            operation(*on_device)
            self.library.simt_open_to_host(True)
            assert self.library.simt_current_device() == 0, "the current device was left changed"
            for host, device, size in copies:
                ctypes.memmove(host, device, size)
        finally:
            on_device = None  # or a debugger would show tensors that are gone
            self.library.simt_free_all()

    def upload(self, value, copies):
        if isinstance(value, tuple):
            rebuild = getattr(value, "_make", tuple)  # records are read by name
            return rebuild(self.upload(item, copies) for item in value)
        if not isinstance(value, torch.Tensor) or not value.numel():
            return value
        last = sum(
            (length - 1) * step for length, step in zip(value.shape, value.stride(), strict=True)
        )
        size = (last + 1) * value.element_size()
        address = self.library.simt_allocate(
            size, value.storage_offset() * value.element_size() % 256
        )
        if value.dtype == torch.uint8:  # a workspace, which must carry nothing between operations
            ctypes.memset(address, 0xFF, size)
        else:
            ctypes.memmove(address, value.data_ptr(), size)
            copies.append((value.data_ptr(), address, size))
        memory = (ctypes.c_char * size).from_address(address)
        return torch.frombuffer(memory, dtype=value.dtype).as_strided(value.shape, value.stride())

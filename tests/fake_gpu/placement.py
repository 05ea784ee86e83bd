"""Where a tensor claims to be. The claim is kept on its storage, so its views share it."""

import contextlib
import enum
import os
import sys

import torch
from torch.utils._python_dispatch import _disable_current_modes

_TORCH = os.path.dirname(torch.__file__) + os.sep
_EQUIPMENT = ("placement", "operators", "functions", "device", "../conftest")
_SKIPPED = {os.path.abspath(f"{os.path.dirname(__file__)}/{name}.py") for name in _EQUIPMENT}


class Place(enum.Enum):
    HOST = "cpu"
    GPU = "cuda:0"
    # Autograd's own formulas ask C++ for a tensor's device, and so make their temporaries on "cpu".
    ANY = "any"

    @classmethod
    def of_device(cls, device):
        is_cuda = isinstance(device, int) or torch.device(device).type == "cuda"
        return cls.GPU if is_cuda else cls.HOST


class Claim:
    """It lives as long as its storage, and counts those bytes against the GPU's memory."""

    def __init__(self, place, size, memory):
        self.place, self.memory = place, memory
        self.size = size if place is Place.GPU else 0
        memory.used += self.size
        memory.peak = max(memory.peak, memory.used)

    def __del__(self):
        self.memory.used -= self.size


def storage_of(tensor):
    with torch._C.DisableTorchFunction():
        return tensor.untyped_storage()


def place_of(tensor):
    claim = getattr(storage_of(tensor), "claim", None)
    return Place.HOST if claim is None else claim.place


def tensors_in(*values):
    """Through any nesting of tuples, lists and dicts."""
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, tuple | list):
            found += tensors_in(*value)
        elif isinstance(value, dict):
            found += tensors_in(*value.values())
    return found


def caller():
    """The file and the line that called into torch."""
    frame = sys._getframe(1)
    while frame.f_back and (
        frame.f_code.co_filename.startswith(_TORCH) or frame.f_code.co_filename in _SKIPPED
    ):
        frame = frame.f_back
    return f"{frame.f_code.co_filename}:{frame.f_lineno}"


@contextlib.contextmanager
def unobserved():
    """Plain torch, for which every tensor is on the CPU."""
    with torch._C.DisableTorchFunction(), _disable_current_modes():
        yield

"""What torch's Python functions say of a device, and how they move tensors to it and from it."""

import os

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._device import _device_constructors

import poptimal_cuda

from .placement import Place, caller, place_of, tensors_in, unobserved

HOST, GPU, ANY = Place

_PACKAGE = os.path.dirname(poptimal_cuda.__file__) + os.sep
_FACTORIES = frozenset(_device_constructors())  # those that follow the default device
_FROM_DATA = {"tensor", "as_tensor", "asarray", "new_tensor"}
_PROPERTIES = {"device": torch.device("cuda", 0), "is_cuda": True, "is_cpu": False}
_PLAIN = {"device", "_parse_to", "untyped_storage", "__len__", "size", "dim", "numel", "stride"}
_READ_ON_HOST = {"numpy", "__array__", "tolist", "__repr__", "__format__", "__reduce_ex__"}


class _Transfer(torch.autograd.Function):
    @staticmethod
    def forward(ctx, tensor, gpu, place):
        ctx.gpu, ctx.source = gpu, place_of(tensor)
        return gpu.copy_of(tensor, place)

    @staticmethod
    def backward(ctx, gradient):
        return ctx.gpu.copy_of(gradient, ctx.source), None, None


class Functions(TorchFunctionMode):
    def __init__(self, gpu):
        super().__init__()
        self.gpu = gpu

    def __torch_function__(self, function, types, arguments=(), options=None):
        options, name = dict(options or {}), getattr(function, "__name__", "")
        if name == "__get__":
            asked = getattr(function.__self__, "__name__", None)
            if asked in _PROPERTIES and place_of(arguments[0]) is GPU:
                return _PROPERTIES[asked]
            return function(*arguments)
        if name in _PLAIN:
            return function(*arguments, **options)
        if name in _READ_ON_HOST:
            return self._read(function, name, arguments, options)
        if name == "__deepcopy__":
            with unobserved():
                return self.gpu.claim(function(*arguments), place_of(arguments[0]))
        if name in ("cpu", "cuda"):
            place = HOST if name == "cpu" else GPU
            return self._transfer(arguments[0], place, options.get("non_blocking"))
        if name in ("to", "type_as"):
            return self._to(*arguments, **options)
        if function in (torch.Tensor.backward, torch.autograd.backward, torch.autograd.grad):
            return self._differentiate(function, arguments, options)

        inputs = tensors_in(arguments, options)
        device = options.get("device")
        if device is None and name == "new_tensor":
            device = "cuda" if place_of(arguments[0]) is GPU else "cpu"
        elif device is None and function in _FACTORIES:
            device = torch.utils._device.CURRENT_DEVICE  # of `torch.set_default_device`
            if device is None and self.gpu.is_default and caller().startswith(_PACKAGE):
                device = "cuda"
        if device is None or str(device) == "meta":
            is_on_gpu = GPU in map(place_of, inputs)
            with self.gpu.making(surroundings=GPU if is_on_gpu else HOST):
                return function(*arguments, **options)
        place, options["device"] = Place.of_device(device), "cpu"
        if name in _FROM_DATA:
            return self._transfer(function(*arguments, **options), place)
        with self.gpu.making(destination=place):
            return function(*arguments, **options)

    def _read(self, function, name, arguments, options):
        is_on_gpu = place_of(arguments[0]) is GPU
        if is_on_gpu and name in ("numpy", "__array__") and not options.get("force"):
            raise TypeError(
                "can't convert cuda:0 device type tensor to numpy. Use Tensor.cpu() to copy the "
                "tensor to host memory first."
            )
        if is_on_gpu:
            self.gpu.note("waits", name)
        with unobserved():
            result = function(*arguments, **options)
        return result.copy() if is_on_gpu and name == "numpy" else result

    def _to(self, tensor, *arguments, copy=False, **options):
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*arguments, **options)
        if device is not None and device.type == "meta":
            return tensor.to(*arguments, **options)
        if examples := tensors_in(arguments, options):
            tensor = self._transfer(tensor, place_of(examples[0]), non_blocking)
        elif device is not None:
            tensor = self._transfer(tensor, Place.of_device(device), non_blocking)
        layout = layout or torch.preserve_format
        return tensor.to(dtype or tensor.dtype, copy=copy, memory_format=layout)

    def _transfer(self, tensor, place, non_blocking=False):
        if place in (place_of(tensor), ANY):
            return tensor
        if tensor.numel() and not non_blocking and place_of(tensor) is not ANY:
            self.gpu.note("waits", f"a copy to {place.value}")
        return _Transfer.apply(tensor, self.gpu, place)

    def _differentiate(self, function, arguments, options):
        """Autograd refuses a gradient that is not on the device of its tensor."""
        with self.gpu.making(surroundings=ANY):
            result = function(*arguments, **options)
        if function is torch.autograd.grad:
            pairs = zip(tensors_in(arguments[1]), result, strict=True)
        else:
            pairs = ((leaf, leaf.grad) for leaf in _leaves(tensors_in(arguments[0])))
        for tensor, gradient in pairs:
            if gradient is not None and place_of(gradient) is ANY:
                self.gpu.claim(gradient, place_of(tensor))
            elif gradient is not None and gradient.ndim and place_of(gradient) != place_of(tensor):
                raise RuntimeError(
                    f"Function returned an invalid gradient - expected device "
                    f"{place_of(tensor).value} but got {place_of(gradient).value}"
                )
        return result


def _leaves(outputs):
    waiting, visited = [output.grad_fn for output in outputs], {None}
    while waiting:
        if (node := waiting.pop()) not in visited:
            visited.add(node)
            waiting += [following for following, _ in node.next_functions]
            if hasattr(node, "variable"):
                yield node.variable

"""Checks on arguments. Each error names the argument, what was expected and what came."""

import numbers
import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor


def check_type(name: str, value: object, kind: type) -> None:
    if not isinstance(value, kind):
        raise TypeError(f"{name} must be a {kind.__name__}, got {type(value).__name__}")


def check_choice(name: str, value: object, choices: Sequence[str]) -> None:
    if not isinstance(value, str) or value not in choices:
        raise ValueError(f"{name} must be one of {', '.join(choices)}, got {value!r}")


def fields_of(name: str, source: Any, fields: str) -> list[Any]:
    """The items of a dict, or the attributes of anything else, from another package."""
    is_dict = hasattr(source, "keys")
    names = fields.split()
    if missing := [n for n in names if not (n in source if is_dict else hasattr(source, n))]:
        came = f"a {type(source).__name__} without {missing[0]}"
        raise TypeError(f"{name} must have {', '.join(names)}, got {came}")
    return [source[n] if is_dict else getattr(source, n) for n in names]


def _plain(value: Any) -> Any:
    is_scalar = isinstance(value, Tensor | np.ndarray | np.generic) and value.ndim == 0
    return value.item() if is_scalar else value


def as_number(name: str, value: object, low: float, high: float) -> float:
    if (type(value) is float or type(value) is int) and low <= value <= min(high, 1e300):
        return float(value)  # as below, in a tenth of the time
    number = _plain(value)
    if isinstance(number, bool) or not isinstance(number, numbers.Real):
        raise TypeError(f"{name} must be a number, got {reprlib.repr(value)}")
    if not low <= float(number) <= high:
        raise ValueError(f"{name} must be from {low:g} to {high:g}, got {number}")
    return float(number)


def as_integer(name: str, value: object, low: float, high: float) -> int:
    number = as_number(name, value, low, high)
    if not number.is_integer():
        raise ValueError(f"{name} must be a whole number, got {number}")
    return int(number)


def as_tensor(name: str, value: object) -> Tensor:
    """A tensor is kept as it is. Arrays and lists are copied, and their integers become float64."""
    if isinstance(value, Tensor):
        return value
    try:
        if isinstance(value, list | tuple) and value and isinstance(value[0], Tensor):
            return torch.stack(list(value))
        array = np.array(value)
        return torch.from_numpy(array.astype(np.float64) if array.dtype.kind == "i" else array)
    except (TypeError, ValueError, RuntimeError):
        raise TypeError(f"{name} must be an array of numbers, got {reprlib.repr(value)}") from None


def as_floats(name: str, value: object, *shape: int | str) -> Tensor:
    """A floating-point tensor of that shape, in which a letter stands for any length."""
    tensor = value if isinstance(value, Tensor) else as_tensor(name, value)
    if not tensor.is_floating_point():
        raise TypeError(f"{name} must hold floating-point numbers, got {tensor.dtype}")
    found = tensor.shape
    if len(found) == len(shape):
        for axis, wanted in enumerate(shape):
            if wanted != found[axis] and type(wanted) is not str:
                break
        else:
            return tensor
    raise ValueError(f"{name} must have shape [{', '.join(map(str, shape))}], got {list(found)}")


def check_rows(name: str, values: Tensor, valid: Tensor, rule: str) -> None:
    """Names the first row of `values` that has an entry for which `valid` is false."""
    if not valid.all():
        index = (~valid).nonzero()[0].tolist()
        shown = values[tuple(index[: values.ndim])].tolist()
        raise ValueError(f"{name}[{index[0]}] must {rule}, got {shown}")


def as_weights(name: str, value: object, device: torch.device, *shape: int | str) -> Tensor:
    """Float32 that is finite and not negative, from numbers or a mask."""
    weights = as_floats(name, as_tensor(name, value).detach().to(device, torch.float32), *shape)
    check_range(name, weights, 0, 1e15, "be from 0 to 1e15")
    return weights


def check_range(name: str, values: Tensor, low: float, high: float, rule: str) -> None:
    if values.numel():
        least, most = torch.stack(values.aminmax()).tolist()
        if not low <= least <= most <= high:
            check_rows(name, values, (values >= low) & (values <= high), rule)

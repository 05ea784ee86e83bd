"""Keeps up with a trainer, which changes its tensors in place and replaces them as it densifies."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Derived(NamedTuple):
    """A tensor that the trainer does not hold, such as its two SH tensors joined."""

    make: Callable[..., Tensor]
    inputs: tuple[Any, ...]


class Reading(NamedTuple):
    """A model as it is now. Taking one copies nothing."""

    means: Tensor
    log_scales: Tensor | Derived
    quats: Tensor
    logit_opacities: Tensor | Derived
    sh: Tensor | Derived
    sh_degree: int


class _Copy(NamedTuple):
    value: Tensor
    stamp: Any  # of the value, when it was made
    inputs: tuple[Any, ...]  # held, so that no other tensor takes their ids
    input_stamps: list[Any]


class Follower:
    def __init__(self, read: Callable[[], Reading]) -> None:
        self.read = read
        self._copies: dict[str, _Copy] = {}

    def get(self, name: str) -> Tensor:
        if self.is_edited(name):
            return self._copies[name].value
        if isinstance(field := getattr(self.read(), name), Tensor):
            return field
        stamps, old = list(map(_stamp, field.inputs)), self._copies.get(name)
        # A fused optimiser writes to its parameters without leaving a mark, so they are read anew.
        is_trained = any(getattr(part, "requires_grad", False) for part in field.inputs)
        if old is None or is_trained or stamps != old.input_stamps:
            has_grad = torch.is_grad_enabled()
            with torch.inference_mode(False), torch.set_grad_enabled(has_grad):
                value = field.make(*field.inputs)
            old = self._copies[name] = _Copy(value, _stamp(value), field.inputs, stamps)
        return old.value

    def is_edited(self, name: str) -> bool:
        """Whether the caller has written to a derived tensor, which is then theirs to keep."""
        copy = self._copies.get(name)
        return copy is not None and _stamp(copy.value) != copy.stamp

    def detached(self) -> "Follower":
        def read() -> Reading:
            return Reading._make(map(_detached, self.read()))

        return Follower(read)


def _detached(field: Any) -> Any:
    if isinstance(field, Derived):
        return Derived(lambda *inputs: field.make(*inputs).detach(), field.inputs)
    return field.detach() if isinstance(field, Tensor) else field


def _stamp(value: Any) -> Any:
    """It differs once a tensor is replaced, written to, or made to require a gradient."""
    if not isinstance(value, Tensor):
        return value
    writes = 0 if value.is_inference() else value._version  # noqa: SLF001
    return id(value), value.data_ptr(), writes, value.requires_grad

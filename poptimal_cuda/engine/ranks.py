"""Shares cameras out among the ranks of a torch.distributed process group."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .pipeline import Pipeline

_SAMPLED_ROWS = 256  # of the scene, for its checksum
_COPIED_VALUES = 1 << 22  # to the host at a time


class Ranks:
    """A process group, or with None this process alone."""

    def __init__(self, group: Any) -> None:
        if group is not None and not (dist.is_available() and isinstance(group, dist.ProcessGroup)):
            raise TypeError(
                f"group must be a torch.distributed ProcessGroup, got {type(group).__name__}"
            )
        self.group = group
        self.rank = 0 if group is None else dist.get_rank(group)
        self.size = 1 if group is None else dist.get_world_size(group)
        self._checksum = 0
        self._gpu: torch.device | None = None  # the Gaussians', once that is known

    def share(self, count: int) -> Sequence[int]:
        """This rank's cameras. Neighbours cost about the same, so they are dealt out in turn."""
        return range(self.rank, count, self.size)

    def describe(self, pipeline: Pipeline, *options: object) -> None:
        """Notes what this rank was asked, which `together` compares with the others.

        `options` are plain values, tensors, other pipelines or None.
        """
        if self.size > 1:
            self._gpu = pipeline.device if pipeline.device.type == "cuda" else None
            self._checksum = _checksum((pipeline, *options))

    def together(self) -> AbstractContextManager[None]:
        """Work that fails on every rank if it fails on one, so that none is left waiting."""
        return nullcontext() if self.size == 1 else self._together()

    @contextmanager
    def _together(self) -> Iterator[None]:
        try:
            yield
        except Exception:
            self._compare(failed=True)
            raise
        failed, highest, negated_lowest = self._compare(failed=False)
        if failed:
            raise RuntimeError("another rank of the group failed: see its error")
        if highest != -negated_lowest:
            raise ValueError(
                "every rank of the group must pass the same scene, cameras and options, "
                "including any weights, targets and pixel_weights"
            )

    def _compare(self, failed: bool) -> list[int]:
        state = [int(failed), self._checksum, -self._checksum]
        return self.maximum(torch.tensor(state, dtype=torch.int64, device="cpu")).tolist()

    def gather(self, mine: Tensor, count: int) -> Tensor:
        """A number for each camera, from each rank's numbers for its share."""
        if self.size == 1:
            return mine
        values = mine.new_zeros(count)
        values[self.rank :: self.size] = mine
        return self.sum(values)

    def maximum(self, values: Tensor) -> Tensor:
        return self._reduce(values, "MAX")

    def sum(self, values: Tensor) -> Tensor:
        return self._reduce(values, "SUM")

    def _reduce(self, values: Tensor, operation: str) -> Tensor:
        if self.size == 1:
            return values
        carried = values.to(self._carrier(values.device))
        dist.all_reduce(carried, getattr(dist.ReduceOp, operation), group=self.group)
        return carried.to(values.device)

    def _carrier(self, device: torch.device) -> torch.device:
        """That device, or else one that the group has a back end for."""
        # Such as "cpu:gloo,cuda:nccl". `get_backend` only repeats what the group was made with.
        pairs = set(dist.get_backend_config(self.group).split(",")) - {"cpu:nccl"}
        served = {pair.partition(":")[0] for pair in pairs}
        if device.type in served:
            return device
        return torch.device("cpu") if "cpu" in served else self._gpu or torch.device("cuda")


def _checksum(value: object) -> int:
    if isinstance(value, Pipeline):
        samples = [tensor[:: value.count // _SAMPLED_ROWS + 1] for tensor in value.scene[:5]]
        return _checksum((*samples, value.count, value.table, value.raster, value.pixels.weights))
    if type(value) is tuple:
        return _checksum([_checksum(part) for part in value])
    if not isinstance(value, Tensor):
        return zlib.crc32(repr(value).encode())
    checksum = 0
    for part in value.detach().split(max(1, _COPIED_VALUES // max(1, value.shape[1:].numel()))):
        checksum = zlib.crc32(part.cpu().numpy().tobytes(), checksum)
    return checksum

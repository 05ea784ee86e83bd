"""Shares cameras out among the ranks of a torch.distributed process group."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor

from .pipeline import Pipeline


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
        self._print = 0

    def share(self, count: int) -> Sequence[int]:
        """This rank's cameras. Neighbours cost about the same, so they are dealt out in turn."""
        return range(self.rank, count, self.size)

    def describe(self, pipeline: Pipeline, *options: object) -> None:
        """Notes what this rank was asked, which `together` compares with the others.

        `options` are plain values, tensors, other pipelines or None.
        """
        if self.size > 1:
            means = pipeline.scene.means[:: pipeline.count // 256 + 1]
            data = b"".join(t.cpu().numpy().tobytes() for t in (means, pipeline.table))
            plain = [o for o in options if not isinstance(o, Tensor | Pipeline)]
            self._print = zlib.crc32(data + repr((pipeline.count, pipeline.raster, plain)).encode())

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
                "every rank of the group must pass the same scene, cameras and options"
            )

    def _compare(self, failed: bool) -> list[int]:
        state = [int(failed), self._print, -self._print]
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
        needs_gpu = dist.get_backend(self.group) == "nccl" and not values.is_cuda
        carried = values.cuda() if needs_gpu else values
        dist.all_reduce(carried, getattr(dist.ReduceOp, operation), group=self.group)
        return carried.to(values.device)

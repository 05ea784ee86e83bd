"""Each Gaussian's J^T J as the kernels store it."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from ..util.progress import Progress
from .pipeline import Pipeline
from .steps import Step
from .structures import Structure


@dataclass(eq=False)
class Information:
    values: Tensor  # [N, structure.width]
    structure: Structure

    @classmethod
    def zeros(cls, structure: Structure, count: int, device: torch.device) -> "Information":
        return cls(structure.zeros(count, device), structure)

    def __len__(self) -> int:
        return self.values.shape[0]

    @property
    def nbytes(self) -> int:
        return self.values.numel() * self.values.element_size()

    def copy(self, device: torch.device | None = None) -> "Information":
        structure, device = self.structure, device or self.values.device
        values = structure.allocate(
            "a copy of the Hessian", len(self), structure.width, structure.dtype, device
        )
        return Information(values.copy_(self.values), structure)

    def add(self, step: Step) -> None:
        step.add_to(self.values, self.structure.parameters.columns, self.structure.name)

    def add_views(
        self, pipeline: Pipeline, indices: Sequence[int], progress: Progress | None = None
    ) -> None:
        done = 0
        for step in pipeline.moments(self.structure.layout, indices):
            self.add(step)
            done += len(step)
            if progress is not None:
                progress(done, len(indices))

"""The work in a job, and the most that the machine could do of it."""

from functools import partial
from typing import NamedTuple

import torch

from ..engine.backend import Images
from ..engine.pipeline import Pipeline
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import resolve_settings
from .timing import time_call

# A model of the least that a diagonal can cost. An operation is one add, multiply or fused pair.
_PAIR_OPERATIONS = 60  # the arithmetic in the pixel kernel's two loops
_SPLAT_OPERATIONS = 1000  # one projection and one lift
_SPLAT_BYTES = 2 * (48 + 136)  # its record and its sums, each written and read once
_ENTRY_BYTES = 2 * 8


class Work(NamedTuple):
    """Totals over the views."""

    splats: int  # Gaussians on the screen
    entries: int  # in the lists of the back end's tiles
    pairs: int  # of a pixel and a splat that it blends

    @classmethod
    def of(cls, gaussians: Gaussians, cameras: Cameras) -> "Work":
        rules = resolve_settings(None, gaussians.settings).raster()
        prepared, splats, entries, pairs = gaussians.prepared(), 0, 0, 0
        for camera in cameras:
            pipeline = Pipeline(prepared, camera.packed(prepared.origin), rules, None)
            width, height = pipeline.sizes[0]
            planes = torch.empty(1, height, width, 4, dtype=torch.float32, device=pipeline.device)
            images = Images(planes[..., :3], pairs=planes[..., 3])
            for step in pipeline.steps(""):
                step.engine.render(step.batch, images, step.workspace, None)
                splats, entries = splats + step.batch.first_slots[-1], entries + step.batch.entries
            pairs += int(planes[..., 3].sum(dtype=torch.float64))
        return cls(splats, entries, pairs)

    @property
    def operations(self) -> int:
        return _PAIR_OPERATIONS * self.pairs + _SPLAT_OPERATIONS * self.splats

    def traffic(self, gaussians: Gaussians) -> int:
        """Bytes, with the model read and the Hessian written once."""
        model = 4 * sum(tensor.numel() for tensor in gaussians.tensors())
        return 2 * model + _SPLAT_BYTES * self.splats + _ENTRY_BYTES * self.entries


class Machine(NamedTuple):
    bytes_per_second: float  # read and written by a large copy
    operations_per_second: float  # fused multiply-adds in a float32 matrix product

    @classmethod
    def measure(cls, device: torch.device) -> "Machine":
        source, target = torch.ones(2, 64 << 20, dtype=torch.float32, device=device)
        copying = time_call(lambda: target.copy_(source), device, 3)
        for side in (1024, 4096):  # the larger only where the smaller is too quick to time
            a, b, product = torch.ones(3, side, side, dtype=torch.float32, device=device)
            multiplying = time_call(partial(torch.mm, a, b, out=product), device, 3)
            if multiplying.least > 1e-3:
                break
        return cls(8 * len(source) / copying.least, side**3 / multiplying.least)

"""FisherRF's loop over Inria's objects, which is the job that its rasteriser is timed on."""

from typing import Any

import torch
from torch import Tensor

from ..fisherrf.renderer import render_with
from ..fisherrf.stand_ins import PIPE, Model, arguments, camera_of, scene_of
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians


class ScoringLoop:
    """FisherRF's way of picking one view, on any rasteriser with its interface."""

    def __init__(self, gaussians: Gaussians, seen: Cameras, candidates: Cameras) -> None:
        self.model = Model(gaussians)
        self.cameras = [camera_of(camera, gaussians.device) for camera in seen + candidates]
        self.scene = scene_of(self.cameras, len(seen))
        self.black = self.model.raw[0].new_zeros(3)

    def outputs(self, rasterizer: Any, camera: Any) -> list[Tensor]:
        """The image, and the numbers of all parameters but the rotations."""
        image = render_with(rasterizer, camera, self.model, PIPE, self.black)["render"]
        chosen = [tensor for tensor in self.model.raw if tensor is not self.model._rotation]
        return [image, *torch.autograd.grad(image, chosen, torch.ones_like(image))]

    def pick(self, rasterizer: Any) -> int:
        def numbers(camera: Any) -> Tensor:
            return torch.cat([part.flatten() for part in self.outputs(rasterizer, camera)[1:]])

        inverse = 1 / (sum(map(numbers, self.scene.getTrainCameras())) + 1e-6)
        scores = [float((numbers(c) * inverse).sum()) for c in self.scene.getCandidateCameras()]
        return scores.index(max(scores))

    def select(self, selector: Any, count: int = 1) -> object:
        return selector(arguments()).nbvs(
            self.model, self.scene, count, PIPE, self.black, lambda: False
        )

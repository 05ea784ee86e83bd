"""Small renders of depth, which tell what is in a pose's way."""

import math

import torch
from torch import Tensor

from ...scene.cameras import Cameras
from ...scene.gaussians import Gaussians
from ...space.reach import depth_of, thickened
from ...util.rotations import matrices_of

SIDE = 16  # pixels each way
_LARGE = 512  # Gaussians that are tried for whether they hold a camera


class Probe:
    """`model` is the `stand_in` for `gaussians`, whose size is about `scale`.

    A Gaussian that holds one of the points `stood` [n, 3] is haze, and no obstacle.
    """

    def __init__(self, gaussians: Gaussians, model: Gaussians, scale: float, stood: Tensor) -> None:
        self.model, self.thickened = model, thickened(model)
        means, log_scales, quats, logits, _ = (tensor.detach() for tensor in gaussians.tensors())
        sizes = log_scales.float().amin(1).where(logits > 0, -math.inf)
        sizes, rows = sizes.topk(min(_LARGE, len(sizes)))
        parts = [part[rows].double() for part in (means, log_scales, quats)]
        table = torch.cat([*parts, sizes[:, None].double()], dim=1).cpu()
        self.means, log_scales, quats, _ = table[table[:, -1] > -math.inf].split(
            [3, 3, 4, 1], dim=1
        )
        radii = 2 * log_scales.exp() + 0.05 * scale
        self.axes = torch.from_numpy(matrices_of(quats.numpy())) / radii[:, None]
        is_solid = ~self._holds(stood[:: len(stood) // 256 + 1]).any(0)
        self.means, self.axes = self.means[is_solid], self.axes[is_solid]

    def depths(self, cameras: Cameras, side: int = SIDE) -> Tensor:
        """[C, side, side] on the CPU, and infinity where there is nothing much."""
        return depth_of(self.thickened, cameras, (side, side)).cpu().double()

    def is_buried(self, eyes: Tensor) -> Tensor:
        """[n]: a render misses a Gaussian that is round the camera with its mean behind."""
        return torch.cat([self._holds(some).any(1) for some in eyes.split(1024)])

    def _holds(self, eyes: Tensor) -> Tensor:
        is_inside: Tensor = ((eyes - self.means[:, None]) @ self.axes).square().sum(2).T < 1
        return is_inside


def nearness(depths: Tensor) -> Tensor:
    """[C]: the depth within which the nearest tenth of each view lies."""
    return depths.flatten(1).kthvalue(SIDE**2 // 10, dim=1).values


def ahead(depths: Tensor) -> Tensor:
    """[C]: the depth in the middle of each view."""
    middle = slice(SIDE // 2 - 2, SIDE // 2 + 2)
    return depths[:, middle, middle].flatten(1).median(1).values


def panoramas(eyes: Tensor, frame: Tensor) -> Cameras:
    """The six faces of a cube round each of `eyes` [n, 3]: four level ones, down, and up."""
    ways = torch.cat([frame[:2], -frame, frame[2:]]).repeat(len(eyes), 1)
    eyes = eyes.repeat_interleave(6, 0)
    # At least a thousandth of its coordinates, or rounding would turn a far-off camera.
    steps = 1 + 1e-3 * eyes.abs().amax(1, keepdim=True)
    return Cameras.look_at(eyes, eyes + steps * ways, up=frame[2], width=SIDE, height=SIDE, fov=90)

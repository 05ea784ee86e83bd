"""Objects with the attributes of Inria's model, cameras and scene, for code that expects those."""

import math
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians

PIPE = SimpleNamespace(debug=False, compute_cov3D_python=False, convert_SHs_python=False)


class Model:
    """A copy of the Gaussians that requires grad. It stands in for its own optimiser too."""

    def __init__(self, gaussians: Gaussians, degree: int | None = None) -> None:
        g = gaussians
        parts = (g.sh[:, :1], g.sh[:, 1:], g.log_scales, g.quats, g.logit_opacities[:, None])
        self.raw = [part.detach().float().clone().requires_grad_() for part in (g.means, *parts)]
        self._xyz, self._features_dc, self._features_rest = self.raw[:3]
        self._scaling, self._rotation, self._opacity = self.raw[3:]
        self.active_sh_degree = g.sh_degree if degree is None else degree
        self.optimizer = self

    get_xyz = property(lambda self: self._xyz)
    get_features = property(lambda self: torch.cat([self._features_dc, self._features_rest], 1))
    get_scaling = property(lambda self: self._scaling.exp())
    get_rotation = property(lambda self: torch.nn.functional.normalize(self._rotation))
    get_opacity = property(lambda self: self._opacity.sigmoid())

    def capture(self) -> tuple[int | Tensor, ...]:
        return self.active_sh_degree, *self.raw

    def zero_grad(self, set_to_none: bool = True) -> None:
        for tensor in self.raw:
            tensor.grad = None


def camera_of(camera: Cameras, device: torch.device | str = "cpu") -> SimpleNamespace:
    (fx, _, cx), (_, fy, cy), _ = camera.Ks[0].tolist()
    (w, h), view = camera.sizes[0].tolist(), camera.viewmats[0].double()
    rows = [
        [2 * fx / w, 0, 2 * cx / w - 1, 0],
        [0, 2 * fy / h, 2 * cy / h - 1, 0],
        [0, 0, 1, -0.01],
        [0, 0, 1, 0],
    ]
    return SimpleNamespace(
        FoVx=2 * math.atan(w / 2 / fx),
        FoVy=2 * math.atan(h / 2 / fy),
        image_width=w,
        image_height=h,
        world_view_transform=view.T.float().to(device),
        full_proj_transform=(view.new_tensor(rows) @ view).T.float().to(device),
        camera_center=camera.centers[0].float().to(device),
    )


def scene_of(cameras: list[SimpleNamespace], train_count: int) -> SimpleNamespace:
    """The first cameras are for training, and the last two also serve as the test set."""
    return SimpleNamespace(
        get_candidate_set=lambda: list(range(train_count, len(cameras))),
        getCandidateCameras=lambda: cameras[train_count:],
        getTrainCameras=lambda: cameras[:train_count],
        getTestCameras=lambda: cameras[-2:],
    )


def arguments(**changes: Any) -> SimpleNamespace:
    """FisherRF's defaults."""
    usual = {"seed": 0, "reg_lambda": 1e-6, "I_test": False, "I_acq_reg": False}
    return SimpleNamespace(**{**usual, "filter_out_grad": ["rotation"], **changes})

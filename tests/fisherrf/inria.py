"""Objects with the attributes of Inria's model, cameras and scene."""

import math
from types import SimpleNamespace

import numpy as np
import torch

import poptimal_cuda as po

RAW = ("_xyz", "_features_dc", "_features_rest", "_scaling", "_rotation", "_opacity")
PIPE = SimpleNamespace(debug=False, compute_cov3D_python=False, convert_SHs_python=False)


class Model:
    def __init__(self, gaussians, degree=None):
        g = gaussians
        values = (
            g.means,
            g.sh[:, :1],
            g.sh[:, 1:],
            g.log_scales,
            g.quats,
            g.logit_opacities[:, None],
        )
        for name, value in zip(RAW, values, strict=True):
            setattr(self, name, value.clone().requires_grad_())
        self.active_sh_degree = g.sh_degree if degree is None else degree

    get_xyz = property(lambda self: self._xyz)
    get_features = property(lambda self: torch.cat([self._features_dc, self._features_rest], 1))
    get_scaling = property(lambda self: self._scaling.exp())
    get_rotation = property(lambda self: torch.nn.functional.normalize(self._rotation))
    get_opacity = property(lambda self: self._opacity.sigmoid())


def camera_of(camera, device="cpu"):
    (fx, _, cx), (_, fy, cy), _ = camera.Ks[0].tolist()
    w, h, view = int(camera.width), int(camera.height), camera.viewmats[0].double()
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
        full_proj_transform=(torch.tensor(rows).double() @ view).T.float().to(device),
        camera_center=camera.centers[0].float().to(device),
    )


def scene_of(cameras, train_count):
    """The first cameras are for training, and the last two also serve as the test set."""
    return SimpleNamespace(
        get_candidate_set=lambda: list(range(train_count, len(cameras))),
        getCandidateCameras=lambda: cameras[train_count:],
        getTrainCameras=lambda: cameras[:train_count],
        getTestCameras=lambda: cameras[-2:],
    )


def arguments(**changes):
    usual = {"seed": 0, "reg_lambda": 1e-6, "I_test": False, "I_acq_reg": False}
    return SimpleNamespace(**{**usual, "filter_out_grad": ["rotation"], **changes})


def load_reference(data, name, device):
    """The outputs of FisherRF's own kernels, with the model and cameras that they are for."""
    file = {
        key: torch.from_numpy(np.asarray(value))
        for key, value in np.load(data / f"fisherrf/{name}.npz").items()
    }
    if "_xyz" in file:
        sh = torch.cat([file["_features_dc"], file["_features_rest"]], 1)
        gaussians = po.Gaussians(
            file["_xyz"], file["_scaling"], file["_rotation"], file["_opacity"][:, 0], sh
        )
    else:
        gaussians = po.load_gaussians(data / "splats/playbot_31k.ply")
    keys = vars(camera_of(po.Cameras.sphere(1, 1)))
    cameras = [
        SimpleNamespace(
            **{
                key: file[key][i].to(device) if file[key].ndim > 1 else file[key][i].item()
                for key in keys
            }
        )
        for i in range(len(file["FoVx"]))
    ]
    return file, Model(gaussians.to(device), int(file["active_sh_degree"])), cameras

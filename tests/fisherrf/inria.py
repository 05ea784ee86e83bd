"""Inria's objects, from the files of FisherRF's reference outputs."""

from types import SimpleNamespace

import numpy as np
import torch

import poptimal_cuda as po
from poptimal_cuda.bench.inria import PIPE, Model, arguments, camera_of, scene_of

__all__ = ["PIPE", "RAW", "Model", "arguments", "camera_of", "load_reference", "scene_of"]

RAW = ("_xyz", "_features_dc", "_features_rest", "_scaling", "_rotation", "_opacity")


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

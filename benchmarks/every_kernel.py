"""Reaches every kernel once on a small scene: the workload for compute-sanitizer.

python benchmarks/every_kernel.py DEVICE
"""

import math
import sys
from types import SimpleNamespace

import torch

import poptimal_cuda as po
from poptimal_cuda import fisherrf
from poptimal_cuda.bench.scenes import knot


def main(device: str) -> None:
    cameras = po.Cameras.sphere(3, 3, width=75, height=50) + po.Cameras.orbit(
        2, 1, width=33, height=70
    )
    for coefficients in (1, 16):
        scene = knot(3001)
        scene.sh = torch.cat([scene.sh, scene.sh.expand(-1, coefficients - 1, 3) / 20], dim=1)
        gaussians = scene.to(device)
        same_size = cameras[:3]
        gaussians.means.requires_grad_()
        po.render(gaussians, same_size).color.sum().backward()
        print("loss", po.gauss_newton(gaussians, same_size, torch.zeros(3, 50, 75, 3)).loss.item())
        for structure in ("diagonal", "block2", "block"):
            torch.use_deterministic_algorithms(structure == "block2", warn_only=True)
            for depth_weight in (0, 1):
                seen = po.hessian(
                    gaussians, cameras[::2], structure=structure, depth_weight=depth_weight
                )
                for criterion in ("D", "T"):
                    gains = po.score_views(gaussians, cameras, seen, criterion=criterion)
                    print(structure, criterion, gains.tolist())
            print("variance", po.render_variance(gaussians, same_size, seen).max().item())
    fisherrf_kernels(gaussians)


def fisherrf_kernels(g: po.Gaussians) -> None:
    view = po.Cameras.orbit(1, 3).viewmats[0].T.float()
    full = view @ torch.tensor([[2.0, 0, 0, 0], [0, 2, 0, 0], [0, 0, 1, 1], [0, 0, -0.01, 0]])
    fov = 2 * math.atan(0.5)
    cameras = [
        SimpleNamespace(
            FoVx=fov,
            FoVy=fov,
            image_width=45,
            image_height=45,
            world_view_transform=view,
            full_proj_transform=full,
            camera_center=None,
        )
    ]
    model = SimpleNamespace(
        get_xyz=g.means,
        get_features=g.sh,
        get_scaling=g.log_scales.exp(),
        get_opacity=g.logit_opacities.sigmoid(),
        get_rotation=g.quats,
        _rotation=g.quats,
        active_sh_degree=3,
    )
    fisherrf.modified_render(cameras[0], model, None, torch.ones(3))["render"].sum().backward()
    scene = SimpleNamespace(
        get_candidate_set=lambda: [0], getCandidateCameras=lambda: cameras, getTrainCameras=list
    )
    args = SimpleNamespace(seed=0, reg_lambda=1, I_test=False, I_acq_reg=False, filter_out_grad=[])
    print(fisherrf.HRegSelector(args).nbvs(model, scene, 1, None, torch.ones(3), lambda: False))


if __name__ == "__main__":
    main(sys.argv[1])

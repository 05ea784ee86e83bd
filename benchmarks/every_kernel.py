"""Reaches every kernel once on a small scene: the workload for compute-sanitizer.

python -m benchmarks.every_kernel DEVICE
"""

import sys

import torch

import poptimal_cuda as po
from poptimal_cuda import aria, fisherrf
from poptimal_cuda.bench.inria import ScoringLoop
from poptimal_cuda.scene.synthetic import knot


def aria_kernels(device: str) -> None:
    cameras, box = po.Cameras.sphere(5, 3, width=37, height=21), [[-0.5] * 3, [0.5] * 3]
    points = aria.Box.of(box).sample(3001).to(device)
    ray_map = aria.RayMap(0.1).integrate_depth(points.new_full((5, 21, 37), 2.8), cameras)
    history = aria.ViewHistory(points).observe(cameras[:2], ray_map=ray_map)
    picks = aria.select_branches(history, torch.ones(3001), cameras, count=2, ray_map=ray_map)
    print("branches", picks.gains.tolist(), ray_map.query(cameras, box).summary().hit.tolist())
    for places in (points, points.double()):
        features = aria.lift_features(places, torch.rand(5, 35, 9, 7), cameras).features
    pooled = aria.pool_features(points, features.requires_grad_(), cameras, box)
    pooled.both.std.sum().backward()
    print("pools", pooled.both.count.tolist(), features.grad.abs().max().item())


def main(device: str) -> None:
    cameras = po.Cameras.sphere(3, 3, width=75, height=50) + po.Cameras.orbit(
        2, 1, width=33, height=70
    )
    for degree in (0, 3):
        gaussians = knot(3001, degree).to(device)
        same_size = cameras[:3]
        gaussians.means.requires_grad_()
        same_size.viewmats.requires_grad_()
        po.render(gaussians, same_size).color.sum().backward()
        print("loss", po.gauss_newton(gaussians, same_size, torch.zeros(3, 50, 75, 3)).loss.item())
        frames = torch.zeros(3, 50, 75, 3), torch.full((3, 50, 75), 3.0)
        for fit in (po.gauss_newton, po.pose_gauss_newton):
            print("with depth", fit(gaussians, same_size, frames[0], depths=frames[1]).loss.sum())
        print("pose", po.pose_information(gaussians, cameras).sum().item())
        for structure in ("diagonal", "block2", "block"):
            torch.use_deterministic_algorithms(structure == "block2", warn_only=True)
            for depth_weight in (0, 1):
                seen = po.hessian(
                    gaussians, cameras[::2], structure=structure, depth_weight=depth_weight
                )
                for criterion in ("D", "T", "I"):
                    gains = po.score_views(gaussians, cameras, seen, criterion=criterion)
                    print(structure, criterion, gains.tolist())
            print("variance", po.render_variance(gaussians, same_size, seen).max().item())
    loop = ScoringLoop(gaussians, cameras[:1], cameras[1:])
    print("picks", loop.pick(fisherrf.GaussianRasterizer), loop.select(fisherrf.HRegSelector))
    aria_kernels(device)


if __name__ == "__main__":
    main(sys.argv[1])

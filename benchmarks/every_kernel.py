"""Reaches every kernel once on a small scene: the workload for compute-sanitizer.

python -m benchmarks.every_kernel DEVICE
"""

import sys

import torch

import poptimal_cuda as po
from poptimal_cuda import fisherrf
from poptimal_cuda.bench.peers import ScoringLoop
from poptimal_cuda.bench.scenes import knot


def main(device: str) -> None:
    cameras = po.Cameras.sphere(3, 3, width=75, height=50) + po.Cameras.orbit(
        2, 1, width=33, height=70
    )
    for degree in (0, 3):
        gaussians = knot(3001, degree).to(device)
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
    loop = ScoringLoop(gaussians, cameras[:1], cameras[1:])
    print("picks", loop.pick(fisherrf.GaussianRasterizer), loop.select(fisherrf.HRegSelector))


if __name__ == "__main__":
    main(sys.argv[1])

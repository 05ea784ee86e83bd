"""Reaches every kernel once on a small scene: the workload for compute-sanitizer.

python benchmarks/every_kernel.py DEVICE
"""

import sys

import torch

import poptimal_cuda as po
from poptimal_cuda.cli._demo_scene import knot


def main(device: str) -> None:
    cameras = po.Cameras.sphere(3, 3, width=75, height=50) + po.Cameras.orbit(
        2, 1, width=33, height=70
    )
    for coefficients in (1, 16):
        scene = knot(3001)
        scene.sh = torch.cat([scene.sh, scene.sh.expand(-1, coefficients - 1, 3) / 20], dim=1)
        gaussians = scene.to(device)
        print(f"alpha {po.render(gaussians, cameras[:3]).alpha.mean():.4f}")
        for structure in ("diagonal", "block2", "block"):
            seen = po.hessian(gaussians, cameras[::2], structure=structure)
            for criterion in ("D", "T", "A", "fisherrf"):
                gains = po.score_views(gaussians, cameras, seen, criterion=criterion)
                print(structure, criterion, gains.tolist())


if __name__ == "__main__":
    main(sys.argv[1])

"""Checks that a GPU gives the CPU's images, Hessians, gains and picks on one scene.

    python -m benchmarks.agreement [--scene scene.ply] [--views 100] [--size 800]

It prints each difference over the size of the result, and its status is 1 if one is too large.
"""

import argparse
import sys
from pathlib import Path

import torch
from torch import Tensor

import poptimal_cuda as po
from poptimal_cuda.cli.running import choose_device, describe_device

from .data import STRUCTURES, frame, load_scene

# A pair at a threshold may fall on either side of it, so this is well above float32's rounding.
TOLERANCE = 1e-3


def results(gaussians: po.Gaussians, cameras: po.Cameras) -> dict[str, Tensor]:
    history, few = cameras[:: max(1, len(cameras) // 4)][:4], cameras[1:3]
    seen = po.hessian(gaussians, history)
    best = po.select_views(gaussians, cameras, seen, count=min(4, len(cameras)))
    found = {
        "the gains of the default picks": best.gains,
        "the default picks": best.indices,
        "D gains": po.score_views(gaussians, cameras, seen),
        "variance": po.render_variance(gaussians, few, seen).log1p(),
    }
    tensors = [tensor.clone().requires_grad_() for tensor in gaussians.tensors()]
    found["colors"] = color = po.render(po.Gaussians(*tensors), few).color
    found["gradient"] = torch.autograd.grad(color.square().sum(), tensors[0])[0]
    for name in ("diagonal", "block2", "14 x 14"):
        seen = po.hessian(gaussians, history, **STRUCTURES[name])
        found[f"Hessian, {name}"] = seen.blocks()
        found[f"T gains, {name}"] = po.score_views(gaussians, few, seen, criterion="T")
    return {name: values.detach().cpu() for name, values in found.items()}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scene", type=Path)
    parser.add_argument("--views", type=int, default=100)
    parser.add_argument("--size", type=int, default=800)
    arguments = parser.parse_args()
    device, (name, gaussians) = choose_device("cuda"), load_scene(arguments.scene)
    print(f"{name}, {len(gaussians):,} Gaussians, on {describe_device(device)} and on the CPU")
    cameras = frame(gaussians, arguments.views, arguments.size)
    found, expected = results(gaussians.to(device), cameras), results(gaussians, cameras)
    agrees = True
    for name, values in expected.items():
        if values.is_floating_point():
            difference = float((found[name] - values).abs().sum() / values.abs().sum())
            passes, shown = difference < TOLERANCE, f"{difference:.1e}"
        else:
            passes, shown = found[name].equal(values), f"{found[name].tolist()}, {values.tolist()}"
        print(f"{name:<32}{shown}{'' if passes else '  DIFFERS'}")
        agrees &= passes
    return int(not agrees)


if __name__ == "__main__":
    sys.exit(main())

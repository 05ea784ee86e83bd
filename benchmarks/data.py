"""The scenes, cameras and structures that the benchmarks share."""

import os
from pathlib import Path

import poptimal_cuda as po
from poptimal_cuda.scene.synthetic import around, knot

BASE_COLOR = ["means", "log_scales", "quats", "logit_opacities", "sh_dc"]
STRUCTURES = {
    "diagonal": {},
    "block2": {"structure": "block2"},
    "14 x 14": {"structure": "block", "parameters": BASE_COLOR},
    "full block": {"structure": "block"},
}


def data_folder(name: str) -> Path:
    if not (folder := Path(os.environ.get("POPTIMAL_DATA", "."), name)).is_dir():
        raise SystemExit(f"{folder} is missing: set POPTIMAL_DATA as docs/results.md says")
    return folder


def load_scene(path: Path | None) -> tuple[str, po.Gaussians]:
    standard = Path(os.environ.get("POPTIMAL_DATA", ""), "splats", "playbot_31k.ply")
    if path := path or (standard if standard.is_file() else None):
        return path.name, po.load_gaussians(path)
    return "generated object", knot(100_000, 3)


def frame(gaussians: po.Gaussians, count: int, size: int = 800) -> po.Cameras:
    return around(gaussians, count, (size, size))

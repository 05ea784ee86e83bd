"""Prunes the test splats to a fifth, and judges that and its rivals at views that none has used.

python -m benchmarks.pruning [SCENE ...] [--rival FOLDER] [--psnr 40] [--every 10]

FOLDER holds another tool's results, each named as its scene, such as plant.ply.
"""

import argparse
import time
from pathlib import Path

import torch

import poptimal_cuda as po
from poptimal_cuda.views.proposals import covering_views

from .data import data_folder, frame

SCENES = {
    "chair_trained": "chair_trained.ply",
    "playbot_31k": "playbot_31k.ply",
    "guitar": "guitar.compressed.ply",
    "plant": "plant.splat",
    "playbot_125k": "playbot_125k.sog",
    "flat_living": "flat_living.sog",
}
ROOMS = {"flat_living"}
KEEP = 0.2


def pup_scores(gaussians: po.Gaussians, cameras: po.Cameras) -> torch.Tensor:
    """PUP 3D-GS's: the log determinant of each Gaussian's block of means and scales."""
    seen = po.hessian(gaussians, cameras, structure="block", parameters=["means", "log_scales"])
    # It takes the derivatives by the scales themselves.
    by_logs = torch.linalg.slogdet(seen.blocks()[:, 0]).logabsdet
    return (by_logs - 2 * gaussians.log_scales.sum(1)).nan_to_num(-torch.inf)


def psnr(gaussians: po.Gaussians, cameras: po.Cameras, truth: torch.Tensor) -> float:
    error = po.render(gaussians, cameras).color.clamp_(0, 1).sub_(truth).square_().mean()
    return -10 * float(error.log10())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scenes", nargs="*", default=list(SCENES), metavar="SCENE")
    parser.add_argument("--rival", type=Path, metavar="FOLDER")
    parser.add_argument("--psnr", type=float, help="prune to this, in place of a fifth")
    parser.add_argument("--every", type=int, default=1, help="start from every nth Gaussian")
    parser.add_argument("--effort", type=float, default=1.0)
    parser.add_argument("--no-scores", action="store_true", help="leave opacity and PUP out")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    is_alone = options.device == "cpu" and torch.get_num_threads() == 1
    clock = time.process_time if is_alone else time.perf_counter
    for name in options.scenes:
        original = po.load_gaussians(data_folder("splats") / SCENES[name]).to(options.device)
        original = original[:: options.every].clone()
        start = clock()
        goal = {"psnr": [options.psnr]} if options.psnr else {"keep": [KEEP]}
        (level,) = po.levels_of_detail(original, effort=options.effort, **goal)
        seconds, count = clock() - start, len(level.gaussians)
        models = {"ours": level.gaussians}
        if options.rival:
            models["rival"] = po.load_gaussians(options.rival / f"{name}.ply").to(options.device)
        if not options.psnr and not options.no_scores:
            scores = pup_scores(original, level.cameras.scaled(0.25))
            models["opacity"] = original[original.logit_opacities.topk(count).indices]
            models["PUP"] = original[scores.topk(count).indices]
        cameras = covering_views(original, 32, seed=1) if name in ROOMS else frame(original, 16)
        truth = po.render(original, cameras).color.clamp_(0, 1)
        found = ", ".join(f"{key} {psnr(g, cameras, truth):.2f}" for key, g in models.items())
        print(
            f"{name}: {len(original):,} to {count:,} in {seconds:.1f} s. dB: {found} "
            f"(its own check {level.psnr:.2f}, worst view {-10 * level.errors.max().log10():.1f})",
            flush=True,
        )


if __name__ == "__main__":
    main()

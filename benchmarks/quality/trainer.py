"""A small 3D Gaussian Splatting trainer on `po.render`, for a CPU or a GPU.

python -m benchmarks.quality.trainer chair --out chair.ply
"""

import argparse
import math
import time
from dataclasses import dataclass

import numpy as np
import torch
from pytorch_msssim import ssim
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation
from skimage.metrics import peak_signal_noise_ratio, structural_similarity
from torch import Tensor

import poptimal_cuda as po

from .captures import Capture, Photos, load_capture


@dataclass(frozen=True)
class Recipe:
    """A schedule. A shorter training is its beginning, as it is in FisherRF's loop."""

    steps: int
    first_count: int  # of Gaussians
    last_count: int  # reached after 60% of the steps
    densify_every: int
    sh_every: int  # steps between rises of the SH degree
    pace: float  # learning rates, as a multiple of those for 30,000 steps


class Model:
    """Raw tensors and Adam's state for them, whose rows are kept in step."""

    def __init__(self, capture: Capture, recipe: Recipe, random: torch.Generator) -> None:
        count, pace, device = recipe.first_count, recipe.pace, capture.pool.images.device
        if capture.points is None:
            means = capture.reach * (2 * torch.rand(count, 3, generator=random) - 1)
        else:
            means = capture.points[torch.randperm(len(capture.points), generator=random)[:count]]
        gaps = torch.from_numpy(KDTree(means).query(means, k=4)[0][:, 1:].mean(1)).float()
        count, self.extent = len(means), capture.extent
        starts = {
            "means": (means, 1.6e-4 * self.extent * pace**1.5),
            "log_scales": ((gaps / 2).clamp(min=1e-7).log()[:, None].repeat(1, 3), 5e-3 * pace),
            "quats": (torch.eye(4)[[0] * count], 1e-3 * pace),
            "logit_opacities": (torch.full((count,), 0.1).logit(), 2.5e-2 * pace**0.5),
            "sh_dc": (torch.zeros(count, 1, 3), 2.5e-3 * pace**1.5),
            "sh_rest": (torch.zeros(count, 15, 3), 1.25e-4 * pace),
        }
        groups = [
            {"params": [start.to(device).requires_grad_()], "lr": rate}
            for start, rate in starts.values()
        ]
        self.adam = torch.optim.Adam(groups, eps=1e-15, fused=True)
        self.settings, self.degree = capture.settings, 0

    @property
    def tensors(self) -> list[Tensor]:
        return [group["params"][0] for group in self.adam.param_groups]

    def gaussians(self) -> po.Gaussians:
        *geometry, dc, rest = self.tensors
        sh = torch.cat([dc, rest[:, : (self.degree + 1) ** 2 - 1]], 1) if self.degree else dc
        return po.Gaussians(*geometry, sh, self.settings)

    @torch.no_grad()
    def densify(self, pull: Tensor, count: int, random: torch.Generator) -> None:
        """Prunes the transparent, then doubles those with the most `pull` [N], up to `count`."""
        kept = (self.tensors[3].sigmoid() > 0.005).nonzero()[:, 0]
        wanted = min(max(0, count - len(kept)), int((pull[kept] > 0).sum()))
        doubled = pull[kept].topk(wanted).indices
        rows = torch.cat([kept, kept[doubled]])
        twins = torch.cat([doubled, torch.arange(len(kept), len(rows), device=rows.device)])
        for group, old in zip(self.adam.param_groups, self.tensors, strict=True):
            group["params"] = [new := old[rows].requires_grad_()]
            if state := self.adam.state.pop(old, None):
                self.adam.state[new] = {k: v[rows] if v.ndim else v for k, v in state.items()}
        means, log_scales, quats, logits, *_ = self.tensors
        # Large ones are split, and small ones are cloned with the opacity shared between them.
        large = log_scales[twins].amax(1) > math.log(0.005 * self.extent)
        split, cloned = twins[large], twins[~large]
        if len(split):
            steps = torch.randn(len(split), 3, generator=random) * log_scales[split].exp().cpu()
            turns = Rotation.from_quat(quats[split].cpu().numpy(), scalar_first=True)
            means[split] += torch.from_numpy(turns.apply(steps.numpy())).to(means)
            log_scales[split] -= math.log(1.6)
        logits[cloned] = (1 - (-logits[cloned]).sigmoid().sqrt()).logit(1e-6)


def train(
    capture: Capture, views: list[int], recipe: Recipe, seed: int, steps: int | None = None
) -> po.Gaussians:
    """A fresh model of the pool's `views`. The seed sets its start, whatever the views are."""
    random = torch.Generator().manual_seed(seed)
    model, photos = Model(capture, recipe, random), capture.pool[sorted(views)]
    cameras, images = list(photos.cameras), photos.images.permute(0, 3, 1, 2)
    first_rate, growing = model.adam.param_groups[0]["lr"], 0.6 * recipe.steps
    first_count, steps = len(model.tensors[0]), steps or recipe.steps
    pulls = images.new_zeros(2, first_count)  # the screen gradients' sum, and their number
    order: list[int] = []
    for step in range(1, steps + 1):
        order = order or torch.randperm(len(cameras), generator=random).tolist()
        view = order.pop()
        model.degree = min(3, step // recipe.sh_every)
        model.adam.param_groups[0]["lr"] = first_rate * 0.02 ** (step / recipe.steps)
        centers = images.new_zeros(1, pulls.shape[1], 2, requires_grad=True)
        color = po.render(model.gaussians(), cameras[view], screen_points=centers).color
        # Left with the channels last, in which SSIM's convolutions are a third faster.
        color, photo = color.permute(0, 3, 1, 2), images[view : view + 1]
        (0.8 * (color - photo).abs().mean() - 0.2 * ssim(color, photo, data_range=1)).backward()
        model.adam.step()
        model.adam.zero_grad()
        if step <= growing:
            lengths = centers.grad[0].norm(dim=1)
            pulls += torch.stack([lengths, lengths > 0])
            # Not at the very end, which would leave the new ones untrained.
            if step % recipe.densify_every == 0 and step + recipe.densify_every // 2 < steps:
                count = first_count + (recipe.last_count - first_count) * step / growing
                model.densify(pulls[0] / pulls[1].clamp(min=1), round(count), random)
                pulls = images.new_zeros(2, len(model.tensors[0]))
    trained = model.gaussians()
    return po.Gaussians(*(tensor.detach() for tensor in trained.tensors()), trained.settings)


def renders(gaussians: po.Gaussians, cameras: po.Cameras) -> Tensor:
    return po.render(gaussians, cameras).color.clamp(0, 1)


def psnrs(rendered: Tensor, photos: Photos) -> list[float]:
    pairs = zip(photos.images.cpu().numpy(), rendered.cpu().numpy(), strict=True)
    return [float(peak_signal_noise_ratio(*pair, data_range=1)) for pair in pairs]


def evaluate(gaussians: po.Gaussians, test: Photos, with_lpips: bool = False) -> dict[str, float]:
    """Means over the test views."""
    rendered = renders(gaussians, test.cameras)
    window = {"gaussian_weights": True, "use_sample_covariance": False}
    similarities = [
        structural_similarity(*pair, data_range=1, channel_axis=2, **window)
        for pair in zip(test.images.cpu().numpy(), rendered.cpu().numpy(), strict=True)
    ]
    scores = {"psnr": np.mean(psnrs(rendered, test)), "ssim": np.mean(similarities)}
    if with_lpips:
        from lpips import LPIPS  # it downloads VGG's weights

        network = LPIPS(net="vgg", verbose=False).to(rendered.device).requires_grad_(False)
        pairs = torch.stack([rendered, test.images], 1).permute(0, 1, 4, 2, 3)[:, :, None]
        scores["lpips"] = np.mean([float(network(*pair, normalize=True)) for pair in pairs])
    return {name: round(float(score), 4) for name, score in scores.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description="Trains on all of a capture's pool.")
    parser.add_argument("capture")
    parser.add_argument("--steps", type=int, default=8000)
    parser.add_argument("--gaussians", type=int, default=25_000)
    parser.add_argument("--width", type=int, default=1600, help="wider images are reduced")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--out", help="a ply to write")
    options = parser.parse_args()
    start, steps, count = time.perf_counter(), options.steps, options.gaussians
    capture = load_capture(options.capture, options.width, options.device)
    pace = max(1, (30_000 / steps) ** 0.5)
    recipe = Recipe(steps, count // 5, count, max(1, steps // 40), max(1, steps // 10), pace)
    gaussians = train(capture, list(range(len(capture.pool))), recipe, seed=0)
    print(f"{evaluate(gaussians, capture.test)} in {time.perf_counter() - start:.0f} s")
    if options.out:
        po.save_gaussians(gaussians, options.out)


if __name__ == "__main__":
    main()

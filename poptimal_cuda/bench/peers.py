"""Other software on the same job. A peer is timed only if its result agrees with ours."""

import io
import sys
from collections.abc import Iterator
from contextlib import redirect_stderr, redirect_stdout
from importlib import import_module
from typing import Any, NamedTuple
from unittest.mock import patch

import torch
from torch import Tensor

from ..fisherrf import GaussianRasterizer, HRegSelector
from ..raster.accumulation import hessian
from ..raster.rendering import render
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings
from ..views.scoring import score_views
from . import autograd, scenes
from .inria import ScoringLoop
from .timing import Call

SEEN = 4  # views in the history
_TOLERANCE = 0.01  # of the summed size; thresholds flip, and FisherRF's atomics lose digits
_AUTOGRAD_GAUSSIANS, _AUTOGRAD_PIXELS = 400, 32
_GSPLAT_BATCH = 8


class Unavailable(Exception):
    """Why a peer is not timed."""


class Race(NamedTuple):
    """One job, done by a peer and by us."""

    peer: str
    theirs: Call
    ours: dict[str, Call]
    difference: float  # between the results, over their size


def _require_agreement(ours: list[Tensor], theirs: list[Tensor]) -> float:
    pairs = [(a.detach(), b.detach()) for a, b in zip(ours, theirs, strict=True) if a.any()]
    if not pairs:
        raise Unavailable("the first camera sees nothing to compare")
    worst = torch.stack([(a - b).abs().sum() / a.abs().sum() for a, b in pairs]).max().item()
    if not worst <= _TOLERANCE:
        raise Unavailable(f"its result differs from ours by {worst:.1%}")
    return worst


def _import(module: str, name: str) -> Any:
    try:
        found = getattr(import_module(module), name)
    except ImportError as error:
        raise Unavailable(f"it cannot be imported: {error}") from error
    if found.__module__.startswith("poptimal_cuda"):
        raise Unavailable(f"{module} is this package's drop-in")
    return found


def fisherrf(gaussians: Gaussians, cameras: Cameras) -> Iterator[Race]:
    theirs = _import("modified_diff_gaussian_rasterization", "GaussianRasterizer")
    seen = history_of(cameras)
    loop = ScoringLoop(gaussians, seen, cameras)
    mine, others = (loop.outputs(r, loop.cameras[0]) for r in (GaussianRasterizer, theirs))
    del mine[1], others[1]  # by position, FisherRF reads its SH with the wrong stride
    difference = _require_agreement(mine, others)
    try:
        selector, where = _import("active.H_reg", "HRegSelector"), "its own selector"
    except Unavailable:
        selector, where = None, "a loop like its selector's"

    def run(rasterizer: Any) -> object:
        if selector is None:
            return loop.pick(rasterizer)
        renderer, quiet = sys.modules["gaussian_renderer"], io.StringIO()
        with (
            patch.object(renderer, "ModifiedGaussianRasterizer", rasterizer),
            redirect_stdout(quiet),
            redirect_stderr(quiet),
        ):
            return loop.select(selector)

    def full_blocks() -> Tensor:
        history = hessian(gaussians, seen, structure="block", settings=RenderSettings.inria())
        return score_views(gaussians, cameras, history).argmax()

    ours = {
        "HRegSelector": lambda: loop.select(HRegSelector),
        "that loop on our rasteriser": lambda: run(GaussianRasterizer),
    }
    yield Race(f"FisherRF, in {where}", lambda: run(theirs), ours, difference)
    yield Race(
        f"FisherRF, in {where}", lambda: run(theirs), {"D on full blocks": full_blocks}, difference
    )


def gsplat(gaussians: Gaussians, cameras: Cameras) -> Iterator[Race]:
    rasterization = _import("gsplat", "rasterization")
    height, width = cameras.shared_size("for gsplat")
    tensors = [tensor.detach().float().clone().requires_grad_() for tensor in gaussians.tensors()]
    means, log_scales, quats, logits, sh = tensors
    viewmats, Ks = cameras.viewmats.to(means), cameras.Ks.to(means)
    settings = RenderSettings.gsplat()

    def with_gradients(color: Tensor) -> list[Tensor]:
        return [color, *torch.autograd.grad(color, tensors, torch.ones_like(color))]

    def theirs(views: slice) -> list[Tensor]:
        scene = (means, quats, log_scales.exp(), logits.sigmoid(), sh)
        options = {"sh_degree": gaussians.sh_degree, "packed": False}
        return with_gradients(
            rasterization(*scene, viewmats[views], Ks[views], width, height, **options)[0]
        )

    def in_batches(size: int) -> None:
        for first in range(0, len(cameras), size):
            theirs(slice(first, first + size))

    trainable = Gaussians(means, log_scales, quats, logits, sh)
    mine = with_gradients(render(trainable, cameras[0], settings=settings).color)
    difference = _require_agreement(mine, theirs(slice(1)))
    ours: dict[str, Call] = {"the diagonal": lambda: hessian(gaussians, cameras, settings=settings)}
    name = "gsplat's forward and backward"
    yield Race(f"{name}, view by view", lambda: in_batches(1), ours, difference)
    yield Race(
        f"{name}, {_GSPLAT_BATCH} views at a time",
        lambda: in_batches(_GSPLAT_BATCH),
        ours,
        difference,
    )


def pytorch(gaussians: Gaussians, cameras: Cameras) -> Iterator[Race]:
    """It holds every pair of a pixel and a Gaussian, so it gets a small scene of its own."""
    small = scenes.knot(_AUTOGRAD_GAUSSIANS).to(gaussians.device)
    camera = scenes.around(small, 1, (_AUTOGRAD_PIXELS, _AUTOGRAD_PIXELS))
    yield Race(
        f"PyTorch autograd, on {len(small)} Gaussians at {camera.width} x {camera.height}",
        lambda: autograd.diagonal(small, camera),
        {"the diagonal": lambda: hessian(small, camera)},
        _require_agreement([hessian(small, camera).diagonal()], [autograd.diagonal(small, camera)]),
    )


def history_of(cameras: Cameras) -> Cameras:
    return cameras[:: max(1, len(cameras) // SEEN)][:SEEN]


# By name, with whether each needs a GPU.
PEERS = {"FisherRF": (fisherrf, True), "gsplat": (gsplat, True), "PyTorch": (pytorch, False)}

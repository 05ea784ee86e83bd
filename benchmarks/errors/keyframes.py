"""Thirty keyframes that are chosen with no model, against farthest-point sampling."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from poptimal_cuda.errors import choose_frames, sharpness_of

from ..quality import methods
from ..quality.captures import Capture, Photos
from ..quality.protocols import first_views
from ..quality.trainer import Recipe, evaluate, train
from ..store import Key, Record
from .models import capture_of

COUNT = 30
RECIPE = Recipe(600, 4000, 10_000, 30, 150, 6)
STREAK = 9  # pixels, of the 200 across


def shaken(image: Tensor, angle: float) -> Tensor:
    """[H, W, 3], averaged along a straight streak."""
    height, width, _ = image.shape
    steps = torch.linspace(-STREAK / 2, STREAK / 2, 2 * STREAK)
    moves = torch.eye(2, 3).repeat(len(steps), 1, 1)
    moves[:, :, 2] = (
        steps[:, None] * torch.tensor([np.cos(angle) / width, np.sin(angle) / height]) * 2
    )
    copies = image.permute(2, 0, 1).expand(len(steps), -1, -1, -1)
    grid = torch.nn.functional.affine_grid(moves, copies.shape, align_corners=False)
    moved = torch.nn.functional.grid_sample(
        copies, grid, padding_mode="border", align_corners=False
    )
    return moved.mean(0).permute(1, 2, 0)


def blurred(capture: Capture, seed: int) -> Capture:
    """With a third of the pool shaken. The test views stay sharp."""
    random, images = np.random.default_rng([seed, 3]), capture.pool.images.clone()
    for view in random.permutation(len(images))[: len(images) // 3]:
        images[view] = shaken(images[view], random.uniform(0, np.pi))
    return replace(capture, pool=Photos(capture.pool.cameras, images))


def choose(capture: Capture, method: str, seed: int) -> list[int]:
    cameras = capture.pool.cameras
    if method == "farthest":
        first = first_views(capture, 1, seed)
        return first + methods.farthest(cameras, first, COUNT - 1, uneven=False)
    sharpness = torch.stack([sharpness_of(image) for image in capture.pool.images])
    return choose_frames(cameras, capture.points, count=COUNT, sharpness=sharpness).indices.tolist()


def perform(key: Key) -> Record:
    case, seed, method = key
    name, _, fault = case.partition(", ")
    capture = blurred(capture_of(name), seed) if fault else capture_of(name)
    views = choose(capture, method, seed)
    return evaluate(train(capture, views, RECIPE, seed), capture.test) | {"views": views}

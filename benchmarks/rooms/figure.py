"""Draws the house from above, as far as two methods have mapped it after the same number of views.

What has not been seen is red, and the picks are blue.

python -m benchmarks.rooms.figure [--steps 40] [--output docs/rooms.png]
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure
from numpy.typing import NDArray
from PIL import Image

import poptimal_cuda as po

from . import run
from .methods import Robot

_CUT = 1.9  # metres: what is higher is left out, so that the rooms can be seen
_UNSEEN = np.array([0.95, 0.35, 0.45])


def _from_above(robot: Robot, camera: po.Cameras) -> tuple[NDArray, NDArray]:
    """Color that is multiplied by alpha, and alpha."""
    image = po.render(robot.model[robot.model.means[:, 2] < _CUT], camera)
    return image.color[0].clamp(0, 1).numpy(), image.alpha[0, ..., None].numpy()


def draw(name: str, methods: list[str], steps: int, seed: int) -> Figure:
    whole, random = run.start(name, seed)
    for pose in whole.room.poses(8 * steps, random):
        whole.look(pose)
    low, high = whole.model.means.aminmax(dim=0)
    middle, (width, length, _) = (low + high) / 2, (high - low).tolist()
    eye = middle + torch.tensor([0, -0.6, 2.4]) * width
    size = {"width": 640, "height": round(640 * length / width) + 10}
    camera = po.Cameras.look_at(eye[None], middle, up=(0, 1, 0), fov=24, **size)
    color, alpha = _from_above(whole, camera)
    unseen = 1 - alpha + _UNSEEN * (0.4 * alpha + 0.6 * color.mean(2, keepdims=True))

    shape = 5 * len(methods), 5 * size["height"] / size["width"] + 0.4
    figure = Figure(figsize=shape, layout="constrained")
    for axes, method in zip(
        figure.subplots(1, len(methods), squeeze=False)[0], methods, strict=True
    ):
        robot, random = run.start(name, seed)
        for _ in range(steps):
            run.step(method, robot, random)
        color, alpha = _from_above(robot, camera)
        axes.imshow((color + (1 - alpha) * unseen).clip(0, 1))
        eyes = robot.seen.centers.numpy()
        ends = np.stack([eyes, eyes + 0.7 * robot.seen.viewmats[:, 2, :3].numpy()])
        viewmat, K = (matrices[0] for matrices in camera.matrices())
        pixels = (ends @ viewmat[:3, :3].T + viewmat[:3, 3]) @ K.T
        x, y = np.moveaxis(pixels[..., :2] / pixels[..., 2:], -1, 0)
        axes.plot(x, y, color="#1565c0", linewidth=1.2)
        axes.plot(x[0], y[0], "o", color="#1565c0", markersize=3)
        axes.set_title(f"{method}: {robot.coverage:.0%} of the surface after {steps} picks")
        axes.set_axis_off()
    return figure


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--room", default="house")
    parser.add_argument("--methods", nargs="+", default=["FisherRF", "explore"])
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--output", type=Path, default=Path("rooms.png"))
    options = parser.parse_args(argv)
    figure = draw(options.room, options.methods, options.steps, options.seed)
    figure.savefig(options.output, dpi=100)
    with Image.open(options.output) as picture:
        picture.convert("RGB").quantize(128).save(options.output, optimize=True)


if __name__ == "__main__":
    main()

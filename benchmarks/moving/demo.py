"""Writes an animation of the chase beside the growing model, and the model as a ply.

python -m benchmarks.moving.demo [--room office] [--motion curved] [--output chase.gif]
"""

import argparse
import math
from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

import poptimal_cuda as po
from poptimal_cuda.util.colors import as_picture

from .episodes import Trial
from .methods import METHODS
from .objects import NAMES
from .sensor import Sensor
from .simulator import MOTIONS, ROOMS, Episode, way

SIDE, EVERY = 256, 3  # pixels of a panel, and steps between pictures
_COLOR_FROM_MODE = {"searching": "#d63031", "tracking": "#2d6cdf", "mapping": "#1e9e55"}


def from_above(trial: Trial, room: str) -> Image.Image:
    (extent, obstacles), world = ROOMS[room], trial.world
    picture, scale = Image.new("RGB", (SIDE, SIDE), "#555b66"), (SIDE - 8) / max(extent)
    draw, color = ImageDraw.Draw(picture), _COLOR_FROM_MODE[trial.mapper.mode]

    def at(place: np.ndarray) -> tuple[float, float]:
        x, y = (np.asarray(place) - np.array(extent) / 2) * scale
        return SIDE / 2 + x, SIDE / 2 - y

    for (x0, y0, x1, y1), fill in (
        ((0, 0, *extent), "white"),
        *((b, "#555b66") for b in obstacles),
    ):
        draw.rectangle([at((x0, y1)), at((x1, y0))], fill)
    if (plan := trial.mapper.plan) and trial.mapper.mode == "mapping":
        draw.line([at(place) for place in plan.path], color, 2)
    for side in (-1, 1):
        draw.line(
            [at(world.place), at(world.place + way(world.heading + side * math.pi / 4))], color
        )
    draw.circle(at(world.object_pose[:2, 3]), world.shape.radius * scale, "#e08a1e")
    draw.circle(at(world.place), world.floor.robot.radius * scale, color)
    return picture


def model_picture(trial: Trial, step: int) -> Image.Image:
    gaussians = trial.mapper.gaussians
    middle = (gaussians.means.amin(0) + gaussians.means.amax(0)) / 2 if len(gaussians) else 0
    eye = middle + torch.tensor([[*2 * way(step / 25), 0.7]]).float()
    camera = po.Cameras.look_at(eye, middle + torch.zeros(3), width=SIDE, height=SIDE, fov=42)
    white = po.RenderSettings(background=(1, 1, 1))
    return as_picture(po.render(gaussians, camera, settings=white).color[0])


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--room", choices=list(ROOMS), default="studio")
    parser.add_argument("--mesh", choices=NAMES, default="task chair")
    parser.add_argument("--motion", choices=MOTIONS, default=MOTIONS[0])
    parser.add_argument("--method", choices=list(METHODS), default="ours")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--steps", type=int, default=100)
    parser.add_argument("--output", type=Path, default=Path("chase.gif"))
    options = parser.parse_args(argv)
    episode = Episode(options.room, options.mesh, options.motion, options.seed)
    trial, pictures, font = (
        Trial(episode, options.method, Sensor(SIDE, 0.005)),
        [],
        ImageFont.load_default(14),
    )
    for step, (rgb, *_) in enumerate(trial.steps(max(1, options.steps), whole=True)):
        if step % EVERY:
            continue
        picture = Image.new("RGB", (3 * SIDE, SIDE + 22), "white")
        panels = {
            f"step {step}: {trial.mapper.mode}": from_above(trial, options.room),
            "the robot's camera": Image.fromarray(rgb),
            f"the model: {trial.coverage():.0f}% covered": model_picture(trial, step),
        }
        for place, (title, panel) in enumerate(panels.items()):
            picture.paste(panel, (place * SIDE, 22))
            ImageDraw.Draw(picture).text((place * SIDE + 6, 3), title, "black", font)
        pictures.append(picture)
    pictures[0].save(
        options.output, save_all=True, append_images=pictures[1:], duration=120, loop=0
    )
    trial.mapper.save(ply := options.output.with_suffix(".ply"))
    print(f"Wrote {options.output} and {ply}")


if __name__ == "__main__":
    main()

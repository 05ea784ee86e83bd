"""A run as a GIF: the growing Gaussians from above, with the trail, the plan and the camera."""

from pathlib import Path

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from ..mapping.rgbd import Array
from ..raster.rendering import render
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings
from ..util.colors import as_picture
from ..util.files import replacing
from .explorer import Explorer, Plan

_MAP, _PANEL, _TITLE = (520, 400), (240, 180), 20  # pixels
_EVERY = 6  # frames to a picture
_CUT = 1.95  # metres over the floor: what is higher would hide the rooms
_INK, _TRAIL, _PLAN = (40, 44, 52), (20, 60, 190), (214, 48, 49)
_WHITE = RenderSettings(background=(1, 1, 1), near=0.1, antialiased=True)


class Animation:
    """`box` [2, 3] holds the building."""

    def __init__(self, box: Array) -> None:
        middle, span = box.mean(0) * [1, 1, 0.6], float((box[1] - box[0]).max())
        eye = torch.from_numpy(middle + span * np.array([[0, -0.75, 1.9]]))
        self._viewer = Cameras.look_at(eye, middle.tolist(), width=_MAP[0], height=_MAP[1], fov=32)
        self._top = float(box[0, 2]) + _CUT
        self._trail: list[Array] = []
        self._pictures: list[Image.Image] = []

    def add(
        self, explorer: Explorer, rgb: Array, pose: Array, plan: Plan, metres: float, is_last: bool
    ) -> None:
        self._trail.append(pose[:3, 3])
        if len(self._trail) % _EVERY != 1 and not is_last:
            return
        gaussians, (height, width, _) = explorer.gaussians, rgb.shape
        matrices = (torch.from_numpy(matrix[None]) for matrix in (np.linalg.inv(pose), explorer.K))
        own = Cameras(next(matrices), next(matrices), width, height).resized(np.array([_PANEL]))
        picture = Image.new("RGB", (_MAP[0] + _PANEL[0], _MAP[1]), "white")
        picture.paste(_view(gaussians[gaussians.means[:, 2] < self._top], self._viewer))
        picture.paste(Image.fromarray(rgb).resize(_PANEL), (_MAP[0], _TITLE))
        picture.paste(_view(gaussians, own), (_MAP[0], 2 * _TITLE + _PANEL[1]))

        draw, font = ImageDraw.Draw(picture), ImageFont.load_default(14)
        draw.line(self._on_screen(self._trail), _TRAIL, 2)
        draw.line(self._on_screen([pose[:3, 3], *plan.path[:, :3, 3]]), _PLAN, 3)
        wedge = pose[:3, 3] + np.array([[0, 0, 0], [-0.4, 0, 0.5], [0.4, 0, 0.5]]) @ pose[:3, :3].T
        draw.polygon(self._on_screen(list(wedge)), _PLAN, "white")
        for at, text in (
            ((6, 2), f"{plan.status}: {metres:.0f} m, {len(gaussians):,} Gaussians"),
            ((_MAP[0], 2), "the camera"),
            ((_MAP[0], 2 + _TITLE + _PANEL[1]), "the Gaussians, from there"),
        ):
            draw.text(at, text, _INK, font)
        self._pictures.append(picture)

    def _on_screen(self, points: list[Array]) -> list[tuple[float, float]]:
        viewmat, K = (matrices[0] for matrices in self._viewer.matrices())
        pixels = (np.array(points) @ viewmat[:3, :3].T + viewmat[:3, 3]) @ K.T
        return [(x / z, y / z) for x, y, z in pixels.tolist()]

    def save(self, path: Path) -> None:
        # With one palette, what stands still is stored once.
        every = len(self._pictures) // 8 + 1
        some = np.vstack([np.asarray(p)[::3, ::3] for p in self._pictures[::-every]])
        palette = Image.fromarray(some).quantize(255, Image.Quantize.MAXCOVERAGE, 1)
        first, *others = (
            p.quantize(palette=palette, dither=Image.Dither.NONE) for p in self._pictures
        )
        durations = [150] * len(others) + [3000]
        with replacing(path) as file:
            first.save(file, "GIF", save_all=True, append_images=others, duration=durations, loop=0)


def _view(gaussians: Gaussians, camera: Cameras) -> Image.Image:
    return as_picture(render(gaussians, camera, settings=_WHITE).color[0])

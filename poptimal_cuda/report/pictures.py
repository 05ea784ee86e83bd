"""A view's render and its map of expected error, alone or in one captioned picture."""

import math
import textwrap

import numpy as np
import torch
from PIL import Image, ImageDraw, ImageFont

from ..errors import USUAL_RANGE, Region
from ..raster.rendering import render
from ..scene.cameras import Cameras
from ..util.colors import as_picture, heat
from ..util.text import printable
from .findings import SIDE, Subject, picture_sized

TICKS = (0.01, 0.02, 0.05, 0.1, 0.2)  # of the color bar
_MARGIN, _LINE = 12, 20
_INK = (35, 39, 47)


def place_of(tick: float) -> float:
    """Along the color bar, from 0 to 1."""
    low, high = USUAL_RANGE
    return math.log(tick / low) / math.log(high / low)


def preview(subject: Subject, camera: Cameras) -> Image.Image:
    settings, memory = subject.history.settings, subject.max_memory
    color = render(
        subject.gaussians, picture_sized(camera), settings=settings, max_memory=memory
    ).color
    return as_picture(color[0].detach())


def photograph(subject: Subject, index: int) -> Image.Image | None:
    colors = None if subject.photographs is None else subject.photographs[index]
    return None if colors is None else as_picture(colors)


def error_map(subject: Subject, camera: Cameras) -> tuple[Image.Image, float]:
    """And the mean error. It is hatched where no seen camera had the surface in sight."""
    errors = subject.errors.render(picture_sized(camera))[0].cpu()
    picture = _enlarged(as_picture(heat(errors, USUAL_RANGE)))
    if len(subject.seen):
        unseen = Image.fromarray(255 * subject.sight.unseen_pixels(camera).byte().numpy())
        is_unseen = np.asarray(unseen.resize(picture.size, Image.Resampling.BILINEAR)) > 127
        picture = _hatched(picture, is_unseen)
    return picture, float(errors.mean())


def _enlarged(picture: Image.Image) -> Image.Image:
    factor = SIDE / max(picture.size)
    return picture.resize((round(factor * picture.width) or 1, round(factor * picture.height) or 1))


def _hatched(picture: Image.Image, where: np.ndarray | bool) -> Image.Image:
    """A light and a dark line side by side, so that one shows on any color."""
    pixels, phase = np.array(picture), np.indices((picture.height, picture.width)).sum(0) % 12
    pixels[where & (phase < 2)], pixels[where & (phase == 2)] = 255, _INK
    return Image.fromarray(pixels)


def ringed(subject: Subject, region: Region) -> Image.Image:
    """The region in a ring, from the view that shows most of its error, turned to face it."""
    view = subject.candidates[region.view]
    eye, (width, height) = view.centers, view.sizes[0].tolist()
    distance = math.dist(eye[0].tolist(), region.center)
    # The tangents of half the ring's angle, and of half the view's across its shorter side.
    ring = math.tan(math.asin(min(region.radius / distance, 0.7)))
    half = max(1.3 * ring, min(width, height) / 2 / float(view.Ks[0, 0, 0]))
    fov = 2 * math.degrees(math.atan(half * width / min(width, height)))
    facing = Cameras.look_at(eye, region.center, up=subject.up, width=width, height=height, fov=fov)
    picture = _enlarged(preview(subject, facing))
    x, y, radius = picture.width / 2, picture.height / 2, min(picture.size) / 2 * ring / half
    for color, outer, line in (("white", radius + 2, 7), ((214, 48, 49), radius, 3)):
        corners = (x - outer, y - outer, x + outer, y + outer)
        ImageDraw.Draw(picture).ellipse(corners, outline=color, width=line)
    return picture


def figure(
    color: Image.Image, errors: Image.Image, lines: list[str], *, is_hatched: bool
) -> Image.Image:
    """The two side by side under `lines`, with a color bar."""
    color, font = _enlarged(color), ImageFont.load_default(15)
    width = 2 * SIDE + 3 * _MARGIN
    lines = [part for line in lines for part in textwrap.wrap(printable(line), 125, max_lines=3)]
    top = _MARGIN + _LINE * (len(lines) + 1) + 8
    sheet = Image.new("RGB", (width, top + color.height + 3 * _LINE + _MARGIN), "white")
    pen, right, below = ImageDraw.Draw(sheet), SIDE + 2 * _MARGIN, top + color.height + 10

    def write(x: float, y: float, text: str, anchor: str = "la") -> None:
        pen.text((x, y), text, _INK, font, anchor)

    for row, line in enumerate(lines):
        write(_MARGIN, _MARGIN + _LINE * row, line)
    for left, picture, title in (
        (_MARGIN, color, "The model"),
        (right, errors, "Its expected error"),
    ):
        write(left, top - _LINE - 2, title)
        sheet.paste(picture, (left, top))
    levels = torch.from_numpy(np.geomspace(*USUAL_RANGE, SIDE)).expand(14, -1)
    sheet.paste(as_picture(heat(levels, USUAL_RANGE)), (right, below))
    for tick in TICKS:
        share = place_of(tick)
        anchor = "la" if share < 0.05 else "ra" if share > 0.95 else "ma"
        write(right + share * SIDE, below + 16, f"{tick:.0%}", anchor)
    write(right + SIDE / 2, below + 16 + _LINE, "error of a pixel, as a share of white", "ma")
    if is_hatched:
        sheet.paste(_hatched(Image.new("RGB", (36, 16), "gray"), True), (_MARGIN, below))
        write(_MARGIN + 44, below - 1, "Hatched parts are in none of the photographs.")
    return sheet

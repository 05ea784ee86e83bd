"""`poptimal demo`: makes a scene, picks views of it, and draws them."""

from argparse import Namespace

import torch
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from ..raster.accumulation import hessian
from ..raster.rendering import render
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings
from ..scene.synthetic import knot
from ..util.colors import as_picture
from ..util.files import check_outputs
from ..views.selection import choose_views
from .running import choose_device, describe_device, progress_bar
from .tables import view_table

_COUNT = 4
_PANEL = 320  # pixels
_WHITE = RenderSettings(background=(1, 1, 1))
_INK, _PICK = (40, 44, 52), (214, 48, 49)
_LOW, _HIGH = (225, 232, 240), (20, 80, 170)  # of a candidate's gain


def demo(arguments: Namespace) -> int:
    device = choose_device(arguments.device)
    check_outputs([arguments.output], [])
    gaussians = knot(20_000).to(device)
    lens = {"width": _PANEL, "height": _PANEL, "fov": 52}
    seen = Cameras.orbit(16, 2.9, elevation=25, center=(0, 0, 0), up=(0, 0, 1), **lens)[:3]
    candidates = Cameras.sphere(100, 2.9, center=(0, 0, 0), up=(0, 0, 1), **lens)
    print(
        f"{len(gaussians):,} Gaussians, {len(seen)} views seen, {len(candidates)} candidates, "
        f"on {describe_device(device)}",
        flush=True,
    )
    history = hessian(gaussians, seen, settings=_WHITE)
    with progress_bar("picking", shown=True) as progress:
        best = choose_views(gaussians, candidates, history, count=_COUNT, progress=progress)
    picks = candidates[best.indices]
    print(view_table("pick", zip(best.indices, picks.names, best.gains, strict=True)))

    picture = Image.new("RGB", (4 * _PANEL, 2 * _PANEL), "white")
    gains = torch.tensor(best.first_gains, device="cpu")
    picture.paste(_overview(gaussians, seen, candidates, gains, picks))
    draw = ImageDraw.Draw(picture)
    for place, (image, gain) in enumerate(zip(_images(gaussians, picks), best.gains, strict=True)):
        left, top = (2 + place % 2) * _PANEL, place // 2 * _PANEL
        picture.paste(image, (left, top))
        _write(draw, (left + 12, top + 20), f"Pick {place + 1}: gain {gain:.3g}", _PICK)
    picture.save(arguments.output)
    print(f"Wrote {arguments.output}")
    return 0


def _images(gaussians: Gaussians, cameras: Cameras) -> list[Image.Image]:
    return list(map(as_picture, render(gaussians, cameras, settings=_WHITE).color))


def _write(
    draw: ImageDraw.ImageDraw,
    at: tuple[float, float],
    text: str,
    color: tuple[int, int, int],
    anchor: str = "lm",
) -> None:
    draw.text(at, text, fill=color, font=ImageFont.load_default(16), anchor=anchor)


def _dot(
    draw: ImageDraw.ImageDraw, at: tuple[float, float], radius: int, color: tuple[int, ...]
) -> None:
    draw.ellipse((at[0] - radius, at[1] - radius, at[0] + radius, at[1] + radius), fill=color)


def _overview(
    gaussians: Gaussians, seen: Cameras, candidates: Cameras, gains: Tensor, picks: Cameras
) -> Image.Image:
    """The scene from afar, with every camera round it."""
    eye = torch.tensor([[5.0, -9.0, 5.0]], device="cpu")
    viewer = Cameras.look_at(eye, (0, 0, -0.2), width=2 * _PANEL, height=2 * _PANEL, fov=35)
    (image,) = _images(gaussians, viewer)
    draw = ImageDraw.Draw(image)

    def on_screen(points: Tensor) -> list[tuple[float, float]]:
        viewmat = viewer.viewmats[0]
        rays = (points @ viewmat[:3, :3].T + viewmat[:3, 3]) @ viewer.Ks[0].T
        return [(x / z, y / z) for x, y, z in rays.tolist()]

    shares = ((gains - gains.min()) / (gains.max() - gains.min())).tolist()
    for at, share in zip(on_screen(candidates.centers), shares, strict=True):
        _dot(
            draw, at, 5, tuple(round(a + share * (b - a)) for a, b in zip(_LOW, _HIGH, strict=True))
        )
    corners = 0.2 * eye.new_tensor([[-1, -1, 2], [1, -1, 2], [1, 1, 2], [-1, 1, 2]]).double()
    for cameras, color in ((seen, _INK), (picks, _PICK)):
        for place, camera in enumerate(cameras, start=1):
            (apex,) = on_screen(camera.centers)
            frame = on_screen(camera.centers + corners @ camera.viewmats[0, :3, :3])
            draw.line([*frame, frame[0]], fill=color, width=2)
            for corner in frame:
                draw.line([apex, corner], fill=color, width=1)
            _dot(draw, apex, 11 if cameras is picks else 5, color)
            if cameras is picks:
                _write(draw, apex, str(place), (255, 255, 255), anchor="mm")

    legend = (
        ("seen", _INK, 30),
        ("picked", _PICK, 130),
        ("candidate: darker has more gain", _HIGH, 240),
    )
    for text, color, left in legend:
        _dot(draw, (left, 2 * _PANEL - 22), 6, color)
        _write(draw, (left + 14, 2 * _PANEL - 22), text, _INK)
    return image

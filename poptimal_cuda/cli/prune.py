"""`poptimal prune`: smaller plys, and a picture of them beside the original."""

import json
import math
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from PIL import Image, ImageDraw, ImageFont

from ..engine.memory import describe
from ..io.ply import save_gaussians
from ..pruning.levels import Level, levels_of_detail
from ..raster.rendering import render
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings
from ..util.colors import as_picture
from ..util.files import check_outputs, replacing
from ..util.text import printable
from .inputs import Inputs, at_resolution
from .options.prune import DEFAULT_PSNR
from .running import Place, choose_device, progress_bar

_SIDES = (400, 800)  # pixels: the least and the most for the longer side of a view in the picture
_CAPTION = 28  # pixels


def prune(arguments: Namespace) -> int:
    place, inputs = Place(choose_device(arguments.device)), Inputs(arguments)
    goals = {name: getattr(arguments, name) for name in ("keep", "count", "psnr")}
    goals = {name: values for name, values in goals.items() if values} or {"psnr": [DEFAULT_PSNR]}
    files, picture = _outputs(arguments, len(*goals.values()))
    check_outputs([*files, picture], inputs.files)
    if arguments.cameras and not len(inputs.cameras):
        raise ValueError(f"{arguments.cameras} lists no cameras")
    cameras = at_resolution(inputs.cameras, arguments.resolution) if len(inputs.cameras) else None
    if cameras is None and (arguments.resolution or arguments.size or arguments.intrinsics):
        raise ValueError("--resolution, --size and --intrinsics need CAMERAS to apply to")

    original, settings = inputs.gaussians.to(place.device), inputs.settings()
    with progress_bar("pruning", shown=place.has_terminal) as progress:
        levels = levels_of_detail(
            original,
            cameras,
            **goals,
            effort=arguments.effort,
            settings=settings,
            max_memory=arguments.max_memory,
            progress=progress,
        )
    for level, file in zip(levels, files, strict=True):
        save_gaussians(level.gaussians, file)
    with replacing(picture) as temporary:
        _before_and_after(original, levels, original.fitted(settings)).save(
            temporary, "PNG", compress_level=1
        )

    rows = [_record(inputs.model, original, math.inf)]
    rows += [
        _record(f, level.gaussians, level.psnr) for f, level in zip(files, levels, strict=True)
    ]
    views = len(levels[0].cameras)
    if arguments.json:
        about = {"views": views, "background": settings.background, "picture": str(picture)}
        print(json.dumps({"original": rows[0], "levels": rows[1:], **about}, indent=2))
        return 0
    print(f"{'Gaussians':>11}  {'share':>6}  {'size':>9}  {'PSNR':>7}  file")
    for row in rows:
        psnr = "" if row["psnr"] is None else f"{row['psnr']:.1f} dB"
        print(
            f"{row['gaussians']:>11,}  {row['gaussians'] / len(original):>6.1%}  "
            f"{describe(row['bytes']):>9}  {psnr:>7}  {printable(row['file'])}"
        )
    where = "generated views" if cameras is None else "views near the cameras"
    color = ",".join(f"{channel:g}" for channel in settings.background)
    print(f"\nPSNR is against the original, at {views} {where} that were not used for fitting,")
    print(f"on the background {color}. Before and after: {printable(str(picture))}")
    if rows[0]["bytes"] < sum(tensor.numel() for tensor in original.tensors()) * 3:
        print("The input is compressed and a ply is not, so compress the result to compare sizes.")
    return 0


def _outputs(arguments: Namespace, levels: int) -> tuple[list[Path], Path]:
    model = arguments.model.resolve()
    name = model.name if model.is_dir() else model.stem.removesuffix(".compressed")
    output = arguments.output or Path(f"{name}_pruned.ply")
    numbered = [output.with_stem(f"{output.stem}_{level + 1}") for level in range(levels)]
    picture = arguments.picture or output.with_name(f"{output.stem}_compare.png")
    return [output] if levels == 1 else numbered, picture


def _record(file: Path, gaussians: Gaussians, psnr: float) -> dict[str, Any]:
    return {
        "file": str(file),
        "gaussians": len(gaussians),
        "bytes": file.stat().st_size,
        "psnr": psnr if math.isfinite(psnr) else None,
    }


@torch.no_grad()
def _before_and_after(
    original: Gaussians, levels: Sequence[Level], settings: RenderSettings
) -> Image.Image:
    """A column for each model. The rows are the smallest level's typical view and its worst."""
    smallest = min(levels, key=lambda level: len(level.gaussians))
    order = smallest.errors.argsort().tolist()
    views = {"typical view": order[len(order) // 2], "worst view": order[-1]}
    panels = []
    for kind, index in views.items():
        camera = smallest.cameras[index]
        side = int(camera.sizes.max())
        # A small capture's picture is enlarged, as a sharper render would not be what it saw.
        camera = camera.scaled(min(1, _SIDES[1] / side))
        captions = [(original, f"Original, {len(original):,} Gaussians: {kind}")]
        for level in levels:
            psnr = -10 * level.errors[index].log10()
            captions.append((level.gaussians, f"{len(level.gaussians):,} Gaussians: {psnr:.1f} dB"))
        row = []
        for model, caption in captions:
            image = as_picture(render(model, camera, settings=settings).color[0])
            zoom = math.ceil(_SIDES[0] / side)
            row.append((image.resize((zoom * image.width, zoom * image.height)), caption))
        panels.append(row)
    width = max(row[0][0].width for row in panels)
    height = max(row[0][0].height for row in panels) + _CAPTION
    sheet = Image.new("RGB", (width * len(panels[0]), height * len(panels)), "white")
    draw, font = ImageDraw.Draw(sheet), ImageFont.load_default(16)
    for down, row in enumerate(panels):
        for across, (image, caption) in enumerate(row):
            draw.text((across * width + 8, down * height + 5), caption, "black", font)
            sheet.paste(image, (across * width, down * height + _CAPTION))
    return sheet

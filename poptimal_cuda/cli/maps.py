"""`poptimal uncertainty`: heat maps of views, and a ply coloured by uncertainty."""

import dataclasses
import re
from argparse import Namespace
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from .. import criteria
from ..gaussians import SH_DC
from ..hessians import Hessian
from ..io.ply import save_gaussians
from ..scoring import score_views
from ..variance import render_variance
from ._job import Job, View, highest_first, records
from ._running import progress_bar, running
from ._text import view_table

# From sure to unsure. Lightness rises all the way, so the order survives in grey.
_RAMP = np.array([[18, 22, 70], [96, 36, 130], [200, 62, 92], [246, 146, 48], [252, 242, 160]])
_NOTHING = 0.5  # the grey of a pixel that no Gaussian reaches


def uncertainty(arguments: Namespace) -> int:
    with running(arguments.device) as place:
        job = Job(arguments, place)
        if arguments.seen is None:
            job.seen = job.cameras
        ply = arguments.output / "uncertainty.ply"
        if ply.exists() and ply.samefile(arguments.model):
            raise ValueError(f"{ply} is the model itself: give another --output")
        seen = job.history()
        levels = criteria.uncertainty(seen, per_gaussian=True, **job.scoring).cpu()
        views = _most_uncertain(job, seen)[: arguments.count]
    if not place.speaks:
        return 0
    options = {"regularization": job.regularization, "max_memory": arguments.max_memory}
    maps = [
        render_variance(job.gaussians, job.cameras[view[0]], seen, **options)[0].cpu()
        for view in views
    ]
    map_range, ply_range = _range(torch.cat([image.flatten() for image in maps])), _range(levels)

    arguments.output.mkdir(parents=True, exist_ok=True)
    rows = records(views, "variance")
    for row, image in zip(rows, maps, strict=True):
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", row["name"])[:60]
        row["file"] = str(arguments.output / f"variance_{row['index']:04d}_{name}.png")
        Image.fromarray((255 * _colors(image, map_range)).round().byte().numpy()).save(row["file"])
    sh = (_colors(levels, ply_range)[:, None] - 0.5) / SH_DC
    save_gaussians(dataclasses.replace(job.gaussians.to("cpu"), sh=sh), ply)

    text = view_table("rank", views, "variance") + "\n\nFrom dark blue to yellow, by logarithm:"
    for what, (low, high) in (
        (f"{len(maps)} maps in {arguments.output}", map_range),
        (ply, ply_range),
    ):
        text += f"\n  {what}: {low:.3g} to {high:.3g}"
    job.report(
        {"views": rows, "map_range": map_range, "ply": str(ply), "ply_range": ply_range}, text
    )
    return 0


def _most_uncertain(job: Job, seen: Hessian) -> list[View]:
    """By mean variance. FisherRF's score is the sum of a view's map, and needs no map."""
    options: dict[str, Any] = job.scoring | {
        "criterion": criteria.FISHERRF,
        "group": job.place.group,
    }
    with progress_bar(shown=job.place.has_terminal) as progress:
        sums = score_views(job.gaussians, job.candidates, seen, progress=progress, **options).cpu()
    if not sums.any():
        raise ValueError("no camera sees a Gaussian: they may be in different coordinate frames")
    means = sums / torch.from_numpy(job.candidates._sizes().prod(1))
    return highest_first(job.named(range(len(means)), means.tolist()))


def _range(values: Tensor) -> tuple[float, float]:
    """All but the outermost hundredths of those above 0."""
    low, high = np.quantile(values[values > 0].numpy(), [0.01, 0.99])
    return float(low), float(max(high, 1.01 * low))


def _colors(values: Tensor, limits: tuple[float, float]) -> Tensor:
    """[..., 3]."""
    stops = np.linspace(np.log(limits[0]), np.log(limits[1]), len(_RAMP))
    logs = values.clamp(min=limits[0]).log().numpy()
    colors = np.stack([np.interp(logs, stops, channel / 255) for channel in _RAMP.T], axis=-1)
    return torch.from_numpy(colors).masked_fill(values[..., None] == 0, _NOTHING)

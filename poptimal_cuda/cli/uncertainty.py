"""`poptimal uncertainty`: heat maps of views, and a ply colored by uncertainty."""

import re
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch

from ..criteria.fisherrf_score import FisherRFScore
from ..criteria.uncertainty import uncertainty as uncertainty_of
from ..io.ply import save_gaussians
from ..raster.hessians import Hessian
from ..scene.gaussians import SH_DC
from ..util.colors import as_picture, heat, usual_range
from ..util.files import check_outputs
from ..views.scoring import score_views
from ..views.variance import render_variance
from .job import Job, View, highest_first
from .running import progress_bar, running


def uncertainty(arguments: Namespace) -> int:
    ply = arguments.output / "uncertainty.ply"
    if ply.exists() and ply.samefile(arguments.model):
        raise ValueError(f"{ply} is the model itself: give another --output")
    with running(arguments.device) as place:
        job = Job(arguments, place)
        seen = job.history()
        levels = uncertainty_of(seen, per_gaussian=True, **job.scoring).cpu()
        views = _most_uncertain(job, seen)[: arguments.count]
    if not place.speaks:
        return 0
    options = {"regularization": job.regularization, "max_memory": arguments.max_memory}
    maps = [
        render_variance(job.gaussians, job.candidates[view.place], seen, **options)[0].cpu()
        for view in views
    ]
    map_range = usual_range(torch.cat([image.flatten() for image in maps]))
    ply_range = usual_range(levels)

    arguments.output.mkdir(parents=True, exist_ok=True)
    rows = job.records(views, "variance")
    for row in rows:
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", row["name"])[:60]
        row["file"] = str(arguments.output / f"variance_{row['index']:04d}_{name}.png")
    check_outputs([ply, *(Path(row["file"]) for row in rows)], job.inputs.files)
    for row, image in zip(rows, maps, strict=True):
        as_picture(heat(image, map_range)).save(row["file"])
    sh = (heat(levels, ply_range)[:, None] - 0.5) / SH_DC
    save_gaussians(job.gaussians.to("cpu").replace(sh=sh), ply)

    text = job.table("rank", views, "variance") + "\n\nFrom dark blue to yellow, by logarithm:"
    for what, (low, high) in (
        (f"{len(maps)} maps in {arguments.output}", map_range),
        (ply, ply_range),
    ):
        text += f"\n  {what}: {low:.3g} to {high:.3g}"
    job.print(
        {"views": rows, "map_range": map_range, "ply": str(ply), "ply_range": ply_range}, text
    )
    return 0


def _most_uncertain(job: Job, seen: Hessian) -> list[View]:
    """By mean variance. FisherRF's score is the sum of a view's map, and needs no map."""
    options: dict[str, Any] = job.scoring | {
        "criterion": FisherRFScore.name,
        "group": job.place.group,
    }
    with progress_bar("scoring", shown=job.place.has_terminal) as progress:
        sums = score_views(job.gaussians, job.candidates, seen, progress=progress, **options).cpu()
    if not sums.any():
        raise ValueError("no camera sees a Gaussian: they may be in different coordinate frames")
    return highest_first((sums / torch.from_numpy(job.candidates.sizes.prod(1))).tolist())

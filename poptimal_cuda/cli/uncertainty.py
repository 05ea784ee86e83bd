"""`poptimal uncertainty`: maps of expected error, and a ply colored by it."""

import re
from argparse import Namespace
from pathlib import Path

import torch

from ..errors import USUAL_RANGE
from ..io.ply import save_gaussians
from ..report import pictures, wording
from ..report.findings import TARGETS, Findings, Subject, picture_sized
from ..scene.gaussians import SH_DC
from ..scene.spacing import farthest_points, pose_features
from ..util.colors import heat
from ..util.files import check_outputs, replacing
from ..util.text import printable
from .advice import advice_json, advice_text, directions_json
from .job import Job, View
from .running import running

_TRIED = 4  # candidates whose error is predicted, for each map


def uncertainty(arguments: Namespace) -> int:
    ply = arguments.output / "uncertainty.ply"
    if ply.exists() and ply.samefile(arguments.model):
        raise ValueError(f"{ply} is the model itself: give another --output")
    with running(arguments.device) as place:
        job = Job(arguments, place)
        subject = job.subject(job.history())
    if not place.speaks:
        return 0
    if not (has_seen := len(job.seen) > 0):
        subject.target_count = max(TARGETS, arguments.count)
    worst = _worst_views(subject, arguments.count)
    findings = Findings(subject, job.candidates[[view.place for view in worst]], noun="view")
    maps = [pictures.error_map(subject, camera) for camera in findings.views]
    views = [View(view.place, error) for view, (_, error) in zip(worst, maps, strict=True)]
    rows = job.records(views, "error")
    for rank, (row, view) in enumerate(zip(rows, worst, strict=True), start=1):
        name = re.sub(r"[^A-Za-z0-9_-]+", "_", row["name"])[:60]
        row["file"] = str(arguments.output / f"error_{rank:02d}_{name}.png")
        row["psnr"] = view.number if has_seen else None

    arguments.output.mkdir(parents=True, exist_ok=True)
    check_outputs([ply, *(Path(row["file"]) for row in rows)], job.inputs.files)
    notes = [
        wording.way_to(findings, row) if has_seen else wording.SHAPE_ONLY
        for row in range(len(rows))
    ]
    for row, camera, (errors, _), note in zip(rows, findings.views, maps, notes, strict=True):
        lines = [
            row["name"] + (f" should render at {row['psnr']:.1f} dB." if has_seen else ""),
            note,
        ]
        figure = pictures.figure(
            pictures.preview(subject, camera), errors, lines, is_hatched=has_seen
        )
        with replacing(Path(row["file"])) as file:
            figure.save(file, "PNG", compress_level=3)
    sh = (heat(subject.gaussian_errors, USUAL_RANGE)[:, None] - 0.5) / SH_DC
    save_gaussians(job.gaussians.to("cpu").replace(sh=sh), ply)

    result = {"views": rows, "map_range": USUAL_RANGE, "ply": str(ply), "ply_range": USUAL_RANGE}
    columns = {"dB": [f"{view.number:.1f}" for view in worst]} if has_seen else {}
    low, high = USUAL_RANGE
    ways = directions_json(job, findings) if has_seen else [None] * len(rows)
    job.print(
        result | {"directions": ways, "advice": advice_json(job, findings)},
        job.table("view", views, "error", columns, notes if has_seen else ()),
        wording.units_of_ways(findings) if has_seen else wording.SHAPE_ONLY,
        advice_text(findings, with_rise=False),
        printable(f"Wrote {len(rows)} pictures and {ply.name} in {arguments.output}.")
        + f"\nTheir colors go from dark blue, at {low:.0%} of white, to yellow, at {high:.0%}.",
    )
    return 0


def _worst_views(subject: Subject, count: int) -> list[View]:
    """With their PSNR, lowest first. A view counts for less the more it is like one before it."""
    poses = pose_features(subject.candidates, subject.sight.depth)
    tried = subject.targets  # with no seen cameras, only these count as photographed
    if len(subject.seen):
        tried = farthest_points(poses, max(_TRIED * count, 32), apart=1e-6)
    cameras, poses = subject.candidates[tried], poses[tried]
    levels = subject.errors.psnr(small := picture_sized(cameras)).cpu().double()
    # Errors are in colors. An even spread of `count` views would be about `spacing` apart.
    errors, gaps, count = 10 ** (-levels / 20), torch.cdist(poses, poses), min(count, len(tried))
    spacing = max(float(gaps[count - 1, : count - 1].min()) if count > 1 else 1, 1e-9)
    worths, chosen = errors.clone(), []
    for _ in range(count):
        chosen.append(best := int(worths.argmax()))
        worths = torch.minimum(worths, errors * (gaps[best] / spacing).square())
        worths[best] = -1
    if len(subject.seen) and (small.sizes != cameras.sizes).any():
        levels[chosen] = subject.errors.psnr(cameras[chosen]).cpu().double()
    return sorted((View(tried[row], float(levels[row])) for row in chosen), key=lambda v: v.number)

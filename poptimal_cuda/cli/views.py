"""`poptimal select`, `score` and `keyframes`."""

import warnings
from argparse import Namespace
from pathlib import Path

from ..util.text import printable
from ..views.scoring import score_views
from ..views.selection import removal_losses, select_views
from .job import Job, View, highest_first
from .running import progress_bar, running

_CURVE = 12  # picks in a report's curve, at the least


def select(arguments: Namespace, usual_count: int = 4) -> int:
    with running(arguments.device) as place:
        job = Job(arguments, place, _outputs(arguments))
        count = arguments.count or min(usual_count, len(job.indices))
        ahead = max(count, min(_CURVE, len(job.indices))) if arguments.report else count
        inputs = (job.gaussians, job.candidates, seen := job.history())
        options = job.scoring | {"group": place.group}
        with (
            progress_bar("picking", shown=place.has_terminal) as progress,
            warnings.catch_warnings(),
        ):
            warnings.filterwarnings("ignore", ".* picks have no gain")  # said below, of those shown
            best = select_views(*inputs, count=ahead, progress=progress, **options)
        curve = list(map(View, best.indices.tolist(), best.gains.tolist()))
        if useless := [view.number for view in curve[:count]].count(0):
            warnings.warn(f"the last {useless} of the {count} picks have no gain", stacklevel=1)
        if arguments.report:
            with progress_bar("scoring", shown=place.has_terminal) as progress:
                gains = score_views(*inputs, progress=progress, **options)
    if not place.speaks:
        return 0
    if arguments.report:
        from ..report import ReportData, write_report  # it brings a template engine

        data = ReportData(
            job.gaussians, job.seen, job.candidates, seen, gains.tolist(), curve, count
        )
        title = f"Next views for {job.inputs.arguments.model.absolute().name}"
        write_report(
            arguments.report, data, title, job.summary(), job.records(curve, "gain"), job.scoring
        )
    _finish(job, "picks", curve[:count], curve[:count], "gain")
    return 0


def score(arguments: Namespace) -> int:
    with running(arguments.device) as place:
        job = Job(arguments, place, _outputs(arguments))
        inputs = (job.gaussians, job.candidates, job.history())
        with progress_bar("scoring", shown=place.has_terminal) as progress:
            gains = score_views(
                *inputs, progress=progress, group=place.group, **job.scoring
            ).tolist()
        if not any(gains):
            select_views(*inputs, count=1, **job.scoring)  # raises, with the likely cause
    if place.speaks:
        ranked = highest_first(gains)
        _finish(job, "scores", sorted(ranked), ranked, "gain")
    return 0


def keyframes(arguments: Namespace) -> int:
    if not arguments.rank:
        return select(arguments, usual_count=10)
    if arguments.report:
        raise ValueError("--report shows picks, and --rank makes none")
    with running(arguments.device) as place:
        job = Job(arguments, place, _outputs(arguments))
    if place.speaks:
        with progress_bar("ranking", shown=place.has_terminal) as progress:
            losses = removal_losses(
                job.gaussians, job.candidates, progress=progress, **job.making, **job.scoring
            )
        ranked = highest_first(losses.tolist())
        _finish(job, "losses", sorted(ranked), ranked, "loss")
    return 0


def _outputs(arguments: Namespace) -> list[Path]:
    return [*arguments.output, *([arguments.report] if arguments.report else [])]


def _finish(job: Job, key: str, listed: list[View], ranked: list[View], number: str) -> None:
    """JSON has the views as `listed`, and the table and the files have them as `ranked`."""
    for path in job.arguments.output:
        job.save(path, ranked, number)
    text = job.table("pick" if key == "picks" else "rank", ranked, number)
    if written := _outputs(job.arguments):
        text += f"\n\nWrote {printable(' and '.join(map(str, written)))}"
    elif job.is_generated:
        text += "\n\nAdd --output picks.json for their poses, or --report picks.html to see them."
    job.print({key: job.records(listed, number)}, text)

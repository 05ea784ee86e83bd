"""`poptimal select`, `score` and `keyframes`."""

from argparse import Namespace

from ..scoring import score_views
from ..selection import Selection, removal_losses, select_keyframes, select_views
from ._job import Job, highest_first, records
from ._running import progress_bar, running
from ._text import view_table


def select(arguments: Namespace) -> int:
    with running(arguments.device) as place:
        job = Job(arguments, place)
        count, seen = arguments.count or min(4, len(job.indices)), job.history()
        with progress_bar(shown=place.has_terminal) as progress:
            best = select_views(
                job.gaussians,
                job.candidates,
                seen,
                count=count,
                progress=progress,
                group=place.group,
                **job.scoring,
            )
        _report_picks(job, best)
    return 0


def score(arguments: Namespace) -> int:
    with running(arguments.device) as place:
        job = Job(arguments, place)
        inputs = (job.gaussians, job.candidates, job.history())
        with progress_bar(shown=place.has_terminal) as progress:
            gains = score_views(
                *inputs, progress=progress, group=place.group, **job.scoring
            ).tolist()
        if not any(gains):
            select_views(*inputs, count=1, **job.scoring)  # raises, with the likely cause
        views = job.named(range(len(gains)), gains)
        job.report({"scores": records(views)}, view_table("rank", highest_first(views)))
    return 0


def keyframes(arguments: Namespace) -> int:
    with running(arguments.device) as place:
        job = Job(arguments, place)
        options = job.making | job.scoring
        if not arguments.rank:
            options |= {"count": arguments.count or min(10, len(job.cameras)), "group": place.group}
            with progress_bar(shown=place.has_terminal) as progress:
                best = select_keyframes(job.gaussians, job.cameras, progress=progress, **options)
            _report_picks(job, best)
        elif place.speaks:
            with progress_bar(shown=place.has_terminal) as progress:
                losses = removal_losses(job.gaussians, job.cameras, progress=progress, **options)
            views = job.named(range(len(losses)), losses.tolist())
            job.report(
                {"losses": records(views, "loss")}, view_table("rank", highest_first(views), "loss")
            )
    return 0


def _report_picks(job: Job, best: Selection) -> None:
    views = job.named(best.indices.tolist(), best.gains.tolist())
    job.report({"picks": records(views)}, view_table("pick", views))

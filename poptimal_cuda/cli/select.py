"""`poptimal select`: the best views, each given the picks before it."""

import warnings
from argparse import Namespace

from ..views.scoring import score_views
from ..views.selection import select_views
from .job import Job, View, output_files
from .running import progress_bar, running

_CURVE = 12  # picks in a report's curve, at the least


def select(arguments: Namespace, usual_count: int = 4) -> int:
    with running(arguments.device) as place:
        job = Job(arguments, place, output_files(arguments))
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
    job.finish("picks", curve[:count], curve[:count], "gain")
    return 0

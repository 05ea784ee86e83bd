"""`poptimal score`: the gain of each candidate by itself."""

from argparse import Namespace

from ..views.scoring import score_views
from ..views.selection import select_views
from .job import Job, highest_first, output_files
from .running import progress_bar, running


def score(arguments: Namespace) -> int:
    with running(arguments.device) as place:
        job = Job(arguments, place, output_files(arguments))
        inputs = (job.gaussians, job.candidates, job.history())
        with progress_bar("scoring", shown=place.has_terminal) as progress:
            gains = score_views(
                *inputs, progress=progress, group=place.group, **job.scoring
            ).tolist()
        if not any(gains):
            select_views(*inputs, count=1, **job.scoring)  # raises, with the likely cause
    if place.speaks:
        ranked = highest_first(gains)
        job.finish("scores", sorted(ranked), ranked, "gain")
    return 0

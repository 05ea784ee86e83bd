"""`poptimal keyframes`: the views that best stand for all."""

from argparse import Namespace

from ..criteria.i_optimality import IOptimality
from ..io.saving import SUFFIXES
from ..views.selection import removal_losses
from .frames import is_capture, keyframes_of_capture
from .job import Job, highest_first, output_files
from .options.common import DEFAULT_CRITERION
from .running import progress_bar, running
from .select import select


def keyframes(arguments: Namespace) -> int:
    if arguments.cameras is None and is_capture(arguments.model):
        return keyframes_of_capture(arguments)
    if others := [path for path in arguments.output if path.suffix.lower() not in SUFFIXES]:
        raise ValueError(
            f"--output must end in .json or .csv with a trained model, got {others[0]}"
        )
    if arguments.criterion is None:
        arguments.criterion = IOptimality.name if arguments.rank else DEFAULT_CRITERION
    if not arguments.rank:
        return select(arguments, usual_count=10)
    if arguments.report:
        raise ValueError("--report shows picks, and --rank makes none")
    with running(arguments.device) as place:
        job = Job(arguments, place, output_files(arguments))
    if place.speaks:
        with progress_bar("ranking", shown=place.has_terminal) as progress:
            losses = removal_losses(
                job.gaussians, job.candidates, progress=progress, **job.making, **job.scoring
            )
        ranked = highest_first(losses.tolist())
        job.finish("losses", sorted(ranked), ranked, "loss")
    return 0

"""`poptimal select`: the best views, each given the picks before it."""

import warnings
from argparse import Namespace
from typing import Any

from ..report import wording
from ..report.findings import Findings
from ..views.selection import choose_views
from .advice import advice_json, advice_text, directions_json
from .job import Job, View, output_files
from .running import progress_bar, running


def select(arguments: Namespace, usual_count: int = 4) -> int:
    with running(arguments.device) as place:
        job = Job(arguments, place, output_files(arguments))
        count, seen = arguments.count or min(usual_count, len(job.indices)), job.history()
        with progress_bar("picking", shown=place.has_terminal) as progress:
            choice = choose_views(
                job.gaussians,
                job.candidates,
                seen,
                count=count,
                screening=arguments.screening,
                progress=progress,
                group=place.group,
                **job.scoring,
            )
    if not place.speaks:
        return 0
    if useless := choice.gains.count(0):
        warnings.warn(f"the last {useless} of the {count} picks have no gain", stacklevel=1)
    picks = list(map(View, choice.indices, choice.gains))
    job.save_all(picks, "gain")  # first, so that nothing that follows can lose them

    has_ways = arguments.command == "select"  # keyframes have been taken already
    wants_advice = has_ways and (arguments.advice or arguments.report)
    subject = job.subject(seen, with_photographs=bool(wants_advice))
    findings = Findings(subject, job.candidates[choice.indices])
    if arguments.report:
        from ..report.page import write_report  # it brings a template engine

        write_report(
            arguments.report,
            findings,
            choice,
            title=f"{'Next views for' if has_ways else 'Keyframes of'} {job.name}",
            summary=job.summary(),
            indices=[job.indices[pick] for pick in choice.indices],
            has_ways=has_ways,
        )

    result: dict[str, Any] = {"picks": job.records(picks, "gain")}
    columns, notes, closing = {}, [], []
    if choice.new_space is not None:
        result["new_space"] = choice.new_space
        if any(choice.new_space):
            columns["new space"] = [f"{share:.0%}" for share in choice.new_space]
    if has_ways:
        result["directions"] = directions_json(job, findings)
        notes = [wording.way_to(findings, row) for row in range(count)]
        if units := wording.units_of_ways(findings):
            closing.append(f"{units} --scale gives metres.")
    if wants_advice:
        if arguments.advice:
            result["advice"] = advice_json(job, findings)
        if findings.advice:
            columns["dB after"] = [f"{level.value:.1f}" for level in findings.advice.psnr[1:]]
        closing.append(advice_text(findings))
    job.print(result, job.table("pick", picks, "gain", columns, notes), *closing, job.footer())
    return 0

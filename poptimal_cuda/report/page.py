"""One HTML page that shows where the picks are and why. It needs nothing outside itself."""

import io
import math
from pathlib import Path
from typing import Any

import jinja2
from PIL import Image

from ..errors import Advice
from ..util.colors import RAMP
from ..util.files import replacing
from ..views.selection import Choice
from . import pictures, wording
from .findings import Findings
from .stage import encoded, stage_data

_PICKS, _SUSPECTS = 24, 6  # that get pictures


def write_report(
    path: Path,
    findings: Findings,
    choice: Choice,
    *,
    title: str,
    summary: list[str],
    indices: list[int],
    has_ways: bool,
) -> None:
    """`indices` are the picks' in their file. Photographs that exist already need no ways."""
    subject, advice = findings.subject, findings.advice
    shares = choice.new_space or [0.0] * len(indices)
    picks: list[dict[str, Any]] = [
        {"name": name, "index": index, "gain": gain, "new": share}
        for name, index, gain, share in zip(
            findings.views.names, indices, choice.gains, shares, strict=True
        )
    ]
    for place, pick in enumerate(picks[:_PICKS]):
        pick["pictures"] = _pictures_of(findings, place, has_ways)
        pick["way"] = wording.way_to(findings, place) if has_ways else ""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, ""), autoescape=True, trim_blocks=True
    )
    page = environment.get_template("page.html").render(
        title=title,
        summary=summary,
        picks=picks,
        shown=_PICKS,
        has_new_space=choice.new_space is not None and len(subject.seen) > 0,
        units=wording.units_of_ways(findings) if has_ways else "",
        outlook=wording.outlook(findings) if has_ways else [],
        advice=advice and _advice_of(findings, advice),
        gain_range=(min(choice.first_gains), max(choice.first_gains)),
        ramp=", ".join(f"rgb({r}, {g}, {b})" for r, g, b in RAMP),
        ticks=[(tick, pictures.place_of(tick)) for tick in pictures.TICKS],
        scene=stage_data(subject, choice),
    )
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")


def _pictures_of(findings: Findings, place: int, has_ways: bool) -> list[tuple[str, str]]:
    """Captions and URLs."""
    subject, camera, shown = findings.subject, findings.views[place], []
    if has_ways and (way := findings.ways[place]):
        source = subject.seen if len(subject.seen) else findings.views
        start = pictures.photograph(subject, way.start) if len(subject.seen) else None
        caption = "Start from this photograph" if start else "Start from this view"
        shown.append((caption, start or pictures.preview(subject, source[way.start])))
    shown.append(
        ("Aim for this view" if has_ways else "The model", pictures.preview(subject, camera))
    )
    if len(subject.seen):
        shown.append(("Its expected error now", pictures.error_map(subject, camera)[0]))
    return [(caption, _as_url(picture)) for caption, picture in shown]


def _advice_of(findings: Findings, advice: Advice) -> dict[str, Any]:
    subject = findings.subject
    regions = [
        (wording.region_line(findings, region), _as_url(pictures.ringed(subject, region)))
        for region in advice.regions
    ]
    suspects = []
    for place, suspect in enumerate(advice.suspects):
        pair: list[Image.Image | None] = []
        if place < _SUSPECTS:
            model = pictures.preview(subject, subject.seen[suspect.index])
            pair = [pictures.photograph(subject, suspect.index), model]
        suspects.append((wording.suspect_line(suspect), [_as_url(p) for p in pair if p]))
    return {
        "psnr": advice.psnr,
        "rises": advice.rises,
        "top": max(1, math.ceil(max(rise.high for rise in advice.rises))),
        "trust": wording.trust(findings),
        "regions": regions,
        "suspects": suspects,
    }


def _as_url(picture: Image.Image) -> str:
    picture.save(file := io.BytesIO(), "JPEG", quality=88)
    return f"data:image/jpeg;base64,{encoded(file.getvalue())}"

"""Directions and advice in decibels, as a terminal and as JSON show them."""

from typing import Any

import torch

from ..report import wording
from ..report.findings import Findings
from ..scene.cameras import Cameras
from ..util.text import printable
from .job import Job


def directions_json(job: Job, findings: Findings) -> list[dict[str, Any] | None]:
    """Lengths are in metres, or else in shares of the distance to the subject."""
    records: list[dict[str, Any] | None] = []
    for place, way in enumerate(findings.ways):
        if way is None:
            records.append(None)
            continue
        _, forward, right, up, turn, tilt, _ = way.scaled(job.metres or 1 / way.distance)
        records.append(
            {"from": wording.start_of(findings, way.start), "unit": "m" if job.metres else "share"}
            | {"forward": forward, "right": right, "up": up, "turn": turn, "tilt": tilt}
            | {"text": wording.way_to(findings, place)}
        )
    return records


def advice_json(job: Job, findings: Findings) -> dict[str, Any] | None:
    """Regions are in the frame of the poses that are written."""
    if (advice := findings.advice) is None:
        return None
    record = advice.as_dict()
    for region in record["regions"]:
        eye = torch.tensor([region["center"]], dtype=torch.float64, device="cpu")
        center = job.inputs.to_capture(Cameras.look_at(eye, eye + region["radius"])).centers[0]
        region |= {"center": center.tolist(), "radius": region["radius"] * job.unit}
        region["view"] = job.indices[region["view"]]
    return record | {"has_photographs": findings.subject.photographs is not None}


def advice_text(findings: Findings, *, with_rise: bool = True) -> str:
    lines = wording.outlook(findings, with_rise=with_rise)
    if advice := findings.advice:
        lines.append(wording.trust(findings))
        if advice.regions:
            lines += ["", "The worst regions:"]
            lines += [f"  - {wording.region_line(findings, region)}" for region in advice.regions]
        if advice.suspects:
            lines += ["", "Photographs that disagree with the model:"]
            lines += [f"  - {wording.suspect_line(suspect)}" for suspect in advice.suspects]
    return "\n".join(map(printable, lines))

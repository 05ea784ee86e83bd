"""The sentences that the terminal, the report and the viewer share. They are plain text."""

import torch

from ..errors import Estimate, Region, Suspect
from .findings import Findings

_CAUSES = {
    "blurred": "is blurred",
    "shifted": "is badly posed",
    "exposure": "is exposed differently",
    "different": "shows something else",
}
SHAPE_ONLY = "With no cameras, this shows only what the model reveals: holes, thin parts and edges."
NO_CAMERAS = "Errors in decibels need the cameras that the model was trained on."


def decibels(estimate: Estimate) -> str:
    return f"{estimate.value:.1f} dB ({estimate.low:.1f} to {estimate.high:.1f})"


def start_of(findings: Findings, start: int) -> str:
    """The name of where a way sets off from."""
    seen = findings.subject.seen
    return seen.names[start] if len(seen) else f"{findings.noun} {start + 1}"


def way_to(findings: Findings, place: int) -> str:
    """Empty where there is none."""
    if (way := findings.ways[place]) is None:
        return ""
    metres = findings.subject.metres
    words = way.scaled(metres or 1).in_words(is_metric=metres is not None)
    return f"From {start_of(findings, way.start)}: {words}."


def units_of_ways(findings: Findings) -> str:
    if findings.subject.metres is not None or not any(findings.ways):
        return ""
    return "Moves are shares of the distance from the starting view to what it shows."


def outlook(findings: Findings, *, with_rise: bool = True) -> list[str]:
    """The scene's PSNR now and after the views."""
    if (advice := findings.advice) is None:
        return [NO_CAMERAS]
    lines = [f"A new view should now render at {decibels(advice.psnr[0])}."]
    if with_rise and (count := len(advice.rises)):
        these = "this photograph" if count == 1 else f"these {count} photographs"
        lines.append(f"Retraining with {these} should add {decibels(advice.rises[-1])}.")
    return lines


def trust(findings: Findings) -> str:
    if findings.subject.photographs is None:
        return "These are rough predictions of PSNR, as none of the photographs was found."
    return "These are predictions of PSNR, and each range should hold four times in five."


def region_line(findings: Findings, region: Region) -> str:
    subject = findings.subject
    center = torch.tensor(region.center, dtype=torch.float64, device="cpu")
    if found := subject.sight.best_photograph(center, subject.candidates[region.view].centers[0]):
        index, x, y = found
        row = "upper " if y < 1 / 3 else "lower " if y > 2 / 3 else ""
        column = "left" if x < 1 / 3 else "right" if x > 2 / 3 else "middle"
        where = f"in the {row}{column} of {subject.seen.names[index]}"
    else:
        where = f"in no photograph, but in sight of {subject.candidates.names[region.view]}"
    remedy = f"No {findings.noun} mends it."
    if region.pick is not None:
        remedy = f"{findings.noun.capitalize()} {region.pick + 1} adds {region.rise:.1f} dB there."
    return f"{region.psnr:.1f} dB, with {region.share:.0%} of all error, {where}. {remedy}"


def suspect_line(suspect: Suspect) -> str:
    return (
        f"{suspect.name} {_CAUSES[suspect.cause]}: the model renders it at {suspect.psnr:.1f} dB, "
        f"and the others at about {suspect.usual_psnr:.1f}."
    )

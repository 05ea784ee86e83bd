"""The rooms' tables. Leads are paired by seed."""

import numpy as np

from ..paired import cell, markdown, samples
from ..store import Record

MARK = 70  # percent


def _is_baseline(method: str) -> bool:
    return not method.startswith(("explore", "oracle"))


def exploring(records: list[Record]) -> str:
    """In each room, at the first step at which some baseline's mean coverage reaches the mark."""
    rooms, methods = (list(dict.fromkeys(r[key] for r in records)) for key in ("case", "method"))
    at_mark, steps = [], {}
    for room in rooms:
        runs = [record for record in records if record["case"] == room]
        curves = {
            method: found[room].mean(0)
            for method in filter(_is_baseline, methods)
            if (found := samples(runs, "coverage", method))
        }
        top = np.max(list(curves.values()), axis=0)
        step = steps[room] = int((top >= MARK).argmax() if top[-1] >= MARK else len(top) - 1)
        best = max(curves, key=lambda method: curves[method][step])
        for run in runs:
            at_mark.append(run | {name: run[name][step] for name in ("coverage", "psnr")})
            if run["method"] == best:
                at_mark.append(at_mark[-1] | {"method": "best"})
    rows = [
        [
            method,
            *(cell(samples(at_mark, "coverage", method), [room], ".1f") for room in rooms),
            cell(samples(at_mark, "coverage", method), rooms, ".1f"),
            cell(samples(at_mark, "coverage", method, "best"), rooms, "+.1f"),
            cell(samples(at_mark, "psnr", method), rooms, ".1f"),
            cell(samples(at_mark, "psnr", "explore", method), rooms, "+.1f")
            * (method != "explore"),
            str(min(map(len, samples(at_mark, "psnr", method).values()))),
        ]
        for method in methods
    ]
    heading = [f"{room}, step {steps[room] + 1}" for room in rooms] + ["Mean"]
    return markdown(
        ["Covered, %", *heading, "Over the best baseline", "PSNR", "Explore's lead, dB", "Seeds"],
        rows,
    )


def refining(records: list[Record]) -> str:
    rooms, methods = (list(dict.fromkeys(r[key] for r in records)) for key in ("case", "method"))
    rows = [
        [
            method,
            *(cell(samples(records, name, method), rooms, ".2f") for name in ("before", "psnr")),
            cell(samples(records, "psnr", method, "I"), rooms, "+.2f"),
        ]
        for method in methods
    ]
    return markdown(["PSNR", "Before", "After", "Over criterion I"], rows)

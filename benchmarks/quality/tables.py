"""Markdown tables of results."""

from ..paired import cell, markdown, samples
from ..store import Record
from .methods import BEST, BY_MODEL, BY_POSE

GROUPS = {
    "held out": ("lounge", "mic", "plush"),
    "real": ("garden", "lounge", "plush", "redkitchen"),
}


def table(experiment: str, records: list[Record]) -> str:
    captures = sorted({record["case"] for record in records})
    methods = [m for m in (*BY_POSE, *BY_MODEL) if any(r["method"] == m for r in records)]

    def by_capture(measure: str, method: str, form: str, baseline: str | None = None) -> list[str]:
        found = samples(records, measure, method, baseline)
        return [cell(found, group, form) for group in (*([c] for c in captures), captures)]

    if experiment == "correlation":
        spearman = [[m, *by_capture("spearman", m, ".2f")] for m in methods]
        ause = [[m, *by_capture("ause", m, ".3f")] for m in methods if samples(records, "ause", m)]
        ause += [["chance", *by_capture("ause_by_chance", row[0], ".3f")] for row in ause[:1]]
        return "\n\n".join(
            markdown([title, *captures, "mean"], rows)
            for title, rows in (("Spearman", spearman), ("AUSE", ause))
        )

    # Rows are compared on the seeds that all of them have. Further seeds count only in the leads.
    runs = [(record["case"], record["seed"]) for record in records]
    shared = [r for r, run in zip(records, runs, strict=True) if runs.count(run) == len(methods)]
    others = ["ssim", *["lpips"] * any("lpips" in record for record in records)]
    rows = []
    for method in methods:
        found = samples(shared, "psnr", method)
        row = [cell(found, group, ".2f") for group in (*([c] for c in captures), captures)]
        rows.append(
            [method, *row, *(cell(samples(shared, m, method), captures, ".3f") for m in others)]
        )
    text = markdown(["PSNR", *captures, "mean", *map(str.upper, others)], rows)
    best = BEST if BEST in methods else "I"
    groups = {name: [c for c in captures if c in group] for name, group in GROUPS.items()}
    groups = {name: group for name, group in groups.items() if group}
    leads = [
        [rival, *by_capture("psnr", best, "+.2f", rival)]
        + [cell(samples(records, "psnr", best, rival), group, "+.2f") for group in groups.values()]
        for rival in ("uniform", "random", "farthest", "FisherRF", "T", "D", "I")
        if rival in methods and best in methods and rival != best
    ]
    heading = [f"Lead of {best} over", *captures, "mean", *groups]
    return f"{text}\n\n{markdown(heading, leads)}" if leads else text

"""Means and standard errors of paired runs. An error is over seeds, with the cases held fixed."""

import math

import numpy as np

from .store import Record


def samples(
    records: list[Record], measure: str, method: str, baseline: str | None = None
) -> dict[str, np.ndarray]:
    """By case, a value for each seed; less the baseline's for the same seed, if one is named."""
    values = {(r["case"], r["seed"], r["method"]): r[measure] for r in records if measure in r}
    found: dict[str, list[float]] = {}
    for (case, seed, name), value in values.items():
        if name == method and (baseline is None or (case, seed, baseline) in values):
            found.setdefault(case, []).append(
                np.subtract(value, values.get((case, seed, baseline), 0))
            )
    return {case: np.array(seeds) for case, seeds in found.items()}


def mean_and_error(groups: list[np.ndarray]) -> tuple[float, float]:
    """The mean of the cases' means."""
    variances = [g.var(ddof=1) / len(g) if len(g) > 1 else math.nan for g in groups]
    return np.mean([g.mean(0) for g in groups], axis=0), math.sqrt(sum(variances)) / len(groups)


def cell(found: dict[str, np.ndarray], cases: list[str], form: str) -> str:
    if not cases or any(case not in found for case in cases):
        return ""
    mean, error = mean_and_error([found[case] for case in cases])
    return f"{mean:{form}}" + f" ± {error:{form.lstrip('+')}}" * (not math.isnan(error))


def markdown(heading: list[str], rows: list[list[str]]) -> str:
    lines = [f"| {' | '.join(row)} |" for row in (heading, *rows)]
    return "\n".join([lines[0], "|---" * len(heading) + "|", *lines[1:]])

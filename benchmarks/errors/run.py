"""Runs one of the experiments on errors, adds to its JSON file, and prints its tables.

    python -m benchmarks.errors.run maps|forecasts|keyframes|cost [--seeds 0 1 2] [--models DIR]

A run that is in the file already is skipped.
"""

import argparse
from functools import partial
from itertools import product
from pathlib import Path

from .. import paired, store
from . import cost, keyframes, maps
from .models import FITTED, PICKS, REAL, SEEDS

_HELD_OUT = [name for name in REAL if name not in FITTED]
PLANS = {
    "maps": [
        *product(
            [f"{n}, {k}" for n in REAL for k in ("few", "many")], SEEDS, maps.OURS + maps.RIVALS
        ),
        *product(["chair, partial", "chair, trained"], [0], maps.OURS + maps.RIVALS),
    ],
    "forecasts": [
        *product([f"{name}, few" for name in _HELD_OUT], SEEDS, maps.OURS),
        *product(
            [f"{n}, {k}" for n in REAL if n in FITTED for k in ("few", "half")], [0], maps.OURS
        ),
    ],
    "keyframes": list(
        product(
            [name + fault for fault in ("", ", blurred") for name in REAL],
            SEEDS,
            ["farthest", "ours"],
        )
    ),
    "cost": [
        *product(
            ["chair_trained.ply, 200", "playbot_31k.ply, 800", "plant.splat, 400"], [0], ["maps"]
        ),
        *product(["walk, 200", "walk, 1280"], [0], ["keyframes"]),
    ],
}


def table(records: list[store.Record], columns: dict[str, tuple], cases: list[str]) -> str:
    """A column has a measure, a method, any baseline, and a format."""
    real = [case for case in cases if case.split(",")[0] in REAL]
    groups = {case: [case] for case in cases} | {"mean of the real ones": real}
    groups["mean of those held out"] = [case for case in real if case.split(",")[0] in _HELD_OUT]
    found = [(paired.samples(records, *what), form) for *what, form in columns.values()]
    rows = [
        [name, *(paired.cell(own, group, form) for own, form in found)]
        for name, group in groups.items()
    ]
    return paired.markdown(["", *columns], rows)


def tables(experiment: str, records: list[store.Record]) -> list[str]:
    cases = [
        case
        for case in dict.fromkeys(key[0] for key in PLANS[experiment])
        if any(r["case"] == case for r in records)
    ]
    if experiment == "cost":
        pairs = (("fit", "hessian"), ("map", "render"), ("command", "reading"))
        rows = [
            [r["case"], f"{own} / {other}", f"{r[own]} s", f"{r[own] / r[other]:.2f}"]
            for own, other in pairs
            for r in records
            if own in r
        ]
        return [paired.markdown(["", "of", "time", "ratio"], rows)]
    if experiment == "keyframes":
        columns = {
            "farthest-point": ("psnr", "farthest", ".2f"),
            "lead": ("psnr", "ours", "farthest", "+.2f"),
            "lead in SSIM": ("ssim", "ours", "farthest", "+.3f"),
        }
        return [
            table(records, columns, [c for c in cases if ("blurred" in c) == b])
            for b in (False, True)
        ]
    if experiment == "forecasts":
        columns = [
            {
                f"{what} {n}, {method}": (f"{what} {n}", method, ".2f")
                for what in ("true", "forecast", "miss", "in_range")
                for n in PICKS
            }
            for method in maps.OURS
        ]
    else:
        methods, levels = (
            maps.OURS + maps.RIVALS,
            ("psnr", "view_miss", "scene_miss", "ratio"),
        )
        columns = [
            {f"{what}, {m}": (what, m, ".2f") for m in methods}
            for what in ("pearson", "ause", "spearman")
        ]
        columns += [{f"{what}, {m}": (what, m, ".2f") for what in levels} for m in maps.OURS]
    return [table(records, own, cases) for own in columns]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("experiment", choices=list(PLANS))
    parser.add_argument(
        "--models", type=Path, default=Path("build/models"), help="where they are kept"
    )
    parser.add_argument("--results", type=Path, default=store.FOLDER / "errors")
    parser.add_argument("--seeds", nargs="+", type=int, default=SEEDS)
    options = parser.parse_args()
    work = {
        "maps": partial(maps.judge_map, folder=options.models),
        "forecasts": partial(maps.judge_forecast, folder=options.models),
        "keyframes": keyframes.perform,
        "cost": cost.perform,
    }[options.experiment]
    results = store.Results(options.results / f"{options.experiment}.json", "200")
    results.complete([key for key in PLANS[options.experiment] if key[1] in options.seeds], work, 1)
    print(*tables(options.experiment, results.read()), sep="\n\n")


if __name__ == "__main__":
    main()

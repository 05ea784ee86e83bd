"""Runs a study on paired episodes, adds its runs to JSON files, and prints its table.

    python -m benchmarks.moving.run [methods] [--motions bouncing] [--seeds 20] [--size 512]
    python -m benchmarks.moving.run additions | sensors | drill

The rooms and the furniture are those that nothing was tuned on. A run that a file has is skipped.
"""

import argparse
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
import torch

from .. import store
from ..paired import cell, markdown, samples
from .episodes import measure
from .methods import ADDITIONS, COMPARED
from .sensor import Sensor
from .simulator import MOTIONS, Episode

ROOMS = ("hall", "office", "corridor")
OBJECTS = ("bench", "shell chair", "shelves", "lounge chair", "office chair", "toilet")
STEPS = 100  # after which tracking only is near the paper's 75.9%, and so has much left to see
USUAL = Sensor(noise=0.005)
_SENSORS = {
    "clean": Sensor(),
    "1% noise": Sensor(noise=0.01),
    "wrong masks": Sensor(wrong_masks=0.1),
    "both": Sensor(noise=0.01, wrong_masks=0.1),
}
_COLUMNS = {"coverage": "coverage %", "precision": "precision %", "f_score": "F-score"}

Records = list[store.Record]


def episode_of(motion: str, seed: int, mesh: str | None = None) -> Episode:
    """The first 18 seeds put each object in each room."""
    lap, place = divmod(seed, len(OBJECTS))
    return Episode(ROOMS[(seed + lap) % len(ROOMS)], mesh or OBJECTS[place], motion, seed)


def _record(key: store.Key, sensor: Sensor, steps: int, mesh: str | None) -> store.Record:
    motion, seed, method = key
    return measure(episode_of(motion, seed, mesh), method, sensor, steps)


def _runs(
    options: argparse.Namespace,
    methods: Iterable[str],
    sensor: Sensor,
    steps: int,
    mesh: str | None = None,
) -> Records:
    sensor = sensor._replace(size=options.size or sensor.size)
    name = f"{mesh or 'furniture'}_{sensor}_{steps}_steps"
    keys = [(motion, s, m) for motion, n in options.plan.items() for s in range(n) for m in methods]
    results = store.Results(options.results / f"{name}.json", name)
    results.complete(keys, partial(_record, sensor=sensor, steps=steps, mesh=mesh), options.jobs)
    return [record for record in results.read() if store.key_of(record) in keys]


def _cells(records: Records, method: str, motions: list[str]) -> list[str]:
    return [cell(samples(records, name, method), motions, ".1f") for name in _COLUMNS]


def _lead(records: Records, method: str, other: str, motions: list[str], of: str) -> str:
    form = "+.3f" if of == "auc" else "+.1f"
    return cell(samples(records, of, method, other), motions, form) * (method != other)


def _rate(records: Records, method: str, motions: list[str]) -> str:
    """Steps for each second of the mapper's CPU time."""
    times = samples(records, "step_ms", method)
    return f"{1e3 / np.mean([times[motion].mean() for motion in motions]):.0f}"


def methods(options: argparse.Namespace) -> str:
    records, others = _runs(options, options.methods, USUAL, STEPS), ("tracking only", "Paparazzo")
    groups = {motion: [motion] for motion in options.plan}
    groups |= {"all": list(groups)} if len(groups) > 1 else {}
    rows = [
        [name, method, *_cells(records, method, motions)]
        + [_lead(records, method, other, motions, "coverage") for other in others]
        + [_rate(records, method, motions)]
        for name, motions in groups.items()
        for method in options.methods
    ]
    leads = [f"over {other}" for other in others]
    return markdown(["motion", "method", *_COLUMNS.values(), *leads, "steps a second"], rows)


def additions(options: argparse.Namespace) -> str:
    records, motions = _runs(options, ["ours", *ADDITIONS], USUAL, STEPS), list(options.plan)
    rows = [
        [method, *(_lead(records, method, "ours", motions, of) for of in ("coverage", "auc"))]
        for method in ADDITIONS
    ]
    return markdown(["ours", "change in coverage", "change in AUC"], rows)


def sensors(options: argparse.Namespace) -> str:
    records = [
        record | {"method": name}
        for name, sensor in _SENSORS.items()
        for record in _runs(options, ["ours"], sensor, STEPS)
    ]
    clean = {(r["case"], r["seed"]): r["gaussians"] for r in records if r["method"] == "clean"}
    rows, motions = [], list(options.plan)
    for name in _SENSORS:
        growth = max(
            r["gaussians"] / clean[r["case"], r["seed"]] for r in records if r["method"] == name
        )
        change = _lead(records, name, "clean", motions, "f_score")
        rows.append([name, *_cells(records, name, motions), change, f"{growth:.2f}"])
    heading = ["frames", *_COLUMNS.values(), "change in F-score", "Gaussians, at most"]
    return markdown(heading, rows)


def drill(options: argparse.Namespace) -> str:
    """At the paper's size and length."""
    records, motions = _runs(options, ["ours"], Sensor(512), 5 * STEPS, "drill"), list(options.plan)
    row = [*_cells(records, "ours", motions), _rate(records, "ours", motions)]
    return markdown([*_COLUMNS.values(), "steps a second"], [row])


_STUDIES = {  # with the number of seeds for each motion that it runs by default
    "methods": (methods, dict.fromkeys(MOTIONS, 6) | {"bouncing": 20}),
    "additions": (additions, {"bouncing": 5}),
    "sensors": (sensors, {"bouncing": 3}),
    "drill": (drill, {"bouncing": 1}),
}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", nargs="?", choices=list(_STUDIES), default="methods")
    parser.add_argument("--motions", nargs="+", choices=MOTIONS)
    parser.add_argument("--methods", nargs="+", choices=list(COMPARED), default=list(COMPARED)[2:])
    parser.add_argument("--seeds", type=int, help="how many, for each motion")
    parser.add_argument("--size", type=int, help="of the frames, in pixels")
    parser.add_argument("--results", type=Path, default=store.FOLDER / "moving")
    parser.add_argument("--jobs", type=int, default=torch.get_num_threads())
    options = parser.parse_args(argv)
    study, usual = _STUDIES[options.study]
    options.plan = {
        motion: options.seeds or usual.get(motion, usual["bouncing"])
        for motion in options.motions or usual
    }
    print(study(options))


if __name__ == "__main__":
    main()

"""Runs a study on paired episodes, adds its runs to JSON files, and prints its table.

    python -m benchmarks.moving.run [methods] [--motions bouncing] [--seeds 20]
    python -m benchmarks.moving.run additions | sensors | drill | calibration | speed

The rooms and the furniture are those that nothing was tuned on. A run that a file has is skipped.
"""

import argparse
from collections.abc import Iterable
from functools import partial
from pathlib import Path

import numpy as np
import psutil
import torch

from .. import store
from ..paired import cell, markdown, samples
from .episodes import EVERY, Trial, measure
from .methods import ADDITIONS, COMPARED
from .sensor import Sensor
from .simulator import MOTIONS, Episode

ROOMS = ("hall", "office", "corridor")
OBJECTS = ("bench", "shell chair", "shelves", "lounge chair", "office chair", "toilet")
STEPS = 100  # at which the calibration's coverage is nearest the paper's 75.9%
USUAL = Sensor(noise=0.005)
_SENSORS = {
    "clean": Sensor(),
    "1% noise": Sensor(noise=0.01),
    "wrong masks": Sensor(wrong_masks=0.1),
    "both": Sensor(noise=0.01, wrong_masks=0.1),
}
_COLUMNS = {
    "coverage": ("coverage %", ".1f"),
    "precision": ("precision %", ".1f"),
    "f_score": ("F-score", ".1f"),
    "auc": ("AUC", ".3f"),
}
_TITLES = [title for title, _ in _COLUMNS.values()]


def episode_of(motion: str, seed: int, mesh: str | None = None) -> Episode:
    """Any 18 seeds in a row put each object in each room."""
    lap, place = divmod(seed, len(OBJECTS))
    return Episode(ROOMS[(seed + lap) % len(ROOMS)], mesh or OBJECTS[place], motion, seed)


def _record(key: store.Key, sensor: Sensor, steps: int, mesh: str | None) -> store.Record:
    motion, seed, method = key
    return measure(episode_of(motion, seed, mesh), method, sensor, steps)


def _runs(
    options: argparse.Namespace,
    methods: Iterable[str],
    sensor: Sensor,
    steps: int | None = None,
    mesh: str | None = None,
    first: int = 0,
) -> list[store.Record]:
    steps = steps or STEPS
    name, seeds = (
        f"{mesh or 'furniture'}_{sensor}_{steps}_steps",
        range(first, first + options.seeds),
    )
    keys = [(motion, s, m) for s in seeds for motion in options.motions for m in methods]
    results = store.Results(options.results / f"{name}.json", name)
    results.complete(keys, partial(_record, sensor=sensor, steps=steps, mesh=mesh), options.jobs)
    return [record for record in results.read() if store.key_of(record) in keys]


def _cells(records: list[store.Record], method: str, motions: list[str]) -> list[str]:
    return [cell(samples(records, k, method), motions, form) for k, (_, form) in _COLUMNS.items()]


def _lead(
    records: list[store.Record], method: str, other: str, motions: list[str], of: str = "coverage"
) -> str:
    return cell(samples(records, of, method, other), motions, "+.1f") * (method != other)


def _groups(motions: list[str]) -> dict[str, list[str]]:
    return {motion: [motion] for motion in motions} | ({"all": motions} if motions[1:] else {})


def methods(options: argparse.Namespace) -> str:
    records, others = (
        _runs(options, options.methods, USUAL._replace(size=options.size)),
        ("tracking only", "Paparazzo"),
    )
    rows = [
        [name, method, *_cells(records, method, motions)]
        + [_lead(records, method, other, motions) for other in others]
        for name, motions in _groups(options.motions).items()
        for method in options.methods
    ]
    return markdown(["motion", "method", *_TITLES, *(f"over {other}" for other in others)], rows)


def additions(options: argparse.Namespace) -> str:
    records = _runs(options, ["ours", *ADDITIONS], USUAL)
    rows = [
        [
            method,
            *(
                _lead(records, method, "ours", options.motions, of)
                for of in ("coverage", "f_score")
            ),
        ]
        for method in ADDITIONS
    ]
    return markdown(["ours", "change in coverage", "change in F-score"], rows)


def sensors(options: argparse.Namespace) -> str:
    records = [
        record | {"method": name}
        for name, sensor in _SENSORS.items()
        for record in _runs(options, ["ours"], sensor._replace(size=options.size))
    ]
    rows, counts = (
        [],
        {(r["case"], r["seed"]): r["gaussians"] for r in records if r["method"] == "clean"},
    )
    for name in _SENSORS:
        ratios = [
            r["gaussians"] / counts[r["case"], r["seed"]] for r in records if r["method"] == name
        ]
        change = _lead(records, name, "clean", options.motions, "f_score")
        rows.append([name, *_cells(records, name, options.motions), change, f"{max(ratios):.2f}"])
    return markdown(["frames", *_TITLES, "change in F-score", "Gaussians, at most"], rows)


def drill(options: argparse.Namespace) -> str:
    records = _runs(options, ["ours"], Sensor(options.size), 5 * STEPS, "drill")
    return markdown(_TITLES, [_cells(records, "ours", options.motions)])


def calibration(options: argparse.Namespace) -> str:
    """Tracking only, on seeds of its own: the coverage of each object as the steps go by."""
    records, rows = _runs(options, ["tracking only"], USUAL, 150, first=1000), []
    for name in (*OBJECTS, "all"):
        curves = [r["curve"] for r in records if name in ("all", episode_of("", r["seed"]).mesh)]
        rows += [[name, *(f"{mean:.1f}" for mean in np.mean(curves, 0))]] if curves else []
    return markdown(["steps", *map(str, range(EVERY, 151, EVERY))], rows)


def speed(options: argparse.Namespace) -> str:
    """At 512 x 512, without the simulator: a run of the usual length, and on to ten times that."""
    trial, rows = Trial(episode_of("bouncing", 3), "ours", USUAL._replace(size=512)), []
    for steps in (STEPS, 4 * STEPS, 5 * STEPS):
        for _ in trial.steps(steps):
            pass
        seconds, memory = trial.seconds[-steps:], psutil.Process().memory_info().rss / 1e6
        numbers = (1 / np.mean(seconds), 1e3 * max(seconds), len(trial.mapper.gaussians), memory)
        rows.append([f"{number:,.0f}" for number in (len(trial.seconds), *numbers)])
    return markdown(["to step", "steps a second", "slowest, ms", "Gaussians", "MB"], rows)


_STUDIES = {  # with the seeds and the motions that each runs by default
    "methods": (methods, 20, MOTIONS),
    "additions": (additions, 6, MOTIONS[::2]),
    "sensors": (sensors, 6, MOTIONS[:1]),
    "drill": (drill, 2, MOTIONS[:1]),
    "calibration": (calibration, 18, MOTIONS[:1]),
    "speed": (speed, 1, MOTIONS[:1]),
}


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("study", nargs="?", choices=list(_STUDIES), default="methods")
    parser.add_argument("--motions", nargs="+", choices=MOTIONS)
    parser.add_argument("--methods", nargs="+", choices=list(COMPARED), default=list(COMPARED)[2:])
    parser.add_argument("--seeds", type=int, help="how many")
    parser.add_argument("--size", type=int, default=USUAL.size, help="of the frames, in pixels")
    parser.add_argument("--results", type=Path, default=store.FOLDER / "moving")
    parser.add_argument("--jobs", type=int, default=torch.get_num_threads())
    options = parser.parse_args(argv)
    study, seeds, motions = _STUDIES[options.study]
    options.seeds, options.motions = options.seeds or seeds, list(options.motions or motions)
    print(study(options))


if __name__ == "__main__":
    main()

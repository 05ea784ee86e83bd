"""Runs an experiment on picking photographs, adds to its JSON file, and prints its table.

    python -m benchmarks.quality.run ten [--size paper] [--captures lego garden] [--results DIR]

A run that is in the file already is skipped, so an interrupted command can be given again.
"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

import torch

from .. import store
from . import tables
from .captures import UNEVEN
from .methods import BEST, BY_MODEL, BY_POSE
from .protocols import SIZES, Run, perform

CAPTURES = ("chair", "garden", "mic", "plush")
_FEW = ("uniform", "FisherRF", "D", "I")
_PAPERS = (*BY_POSE, *(name for name in BY_MODEL if name != BEST))
# The captures, the methods and the number of seeds.
_PLANS = {
    "pools": ((*CAPTURES, "lounge", "redkitchen"), ("farthest", BEST), 4),
    "color": (("flat7-photos",), ("farthest", "I", BEST), 3),
    "lingering": (("playbot-lingering",), ("D", BEST), 3),
    "ten": (CAPTURES, _PAPERS, 5),
    "keyframes": (CAPTURES, _PAPERS, 5),
    "twenty": (CAPTURES, _FEW, 2),
    "batch": (CAPTURES, _FEW, 2),
    "correlation": (CAPTURES, ("FisherRF", "T", "D", "D-block2", "D-block", "I"), 5),
    "uneven": (tuple(UNEVEN), ("random", "farthest", "FisherRF", "D", "I", BEST), 5),
}
_PROTOCOL_OF = {"uneven": "ten", "color": "pools"}


def _record(key: store.Key, experiment: str, **options: Any) -> store.Record:
    return perform(Run(_PROTOCOL_OF.get(experiment, experiment), *key), **options)


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("experiment", choices=list(_PLANS))
    parser.add_argument("--size", choices=list(SIZES), default="quick")
    parser.add_argument("--captures", nargs="+", help="folders of captures/ in POPTIMAL_DATA")
    parser.add_argument("--methods", nargs="+", choices=[*BY_POSE, *BY_MODEL])
    parser.add_argument("--seeds", nargs="+", type=int)
    parser.add_argument("--results", type=Path, help="(default: benchmarks/results/SIZE)")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--jobs", type=int, help="(default: one for each core, or one on a GPU)")
    parser.add_argument("--lpips", action="store_true", help="needs the lpips package")
    options = parser.parse_args(argv)
    options.jobs = options.jobs or (torch.get_num_threads() if options.device == "cpu" else 1)
    name, folder = options.experiment, options.results or store.FOLDER / options.size
    captures, methods, seeds = _PLANS[name]
    if name == "correlation" and set(options.methods or ()) & set(BY_POSE):
        parser.error(f"{', '.join(BY_POSE)} give no gains to correlate")
    keys = [
        (capture, seed, method)
        for capture in options.captures or captures
        for seed in options.seeds or range(seeds)
        for method in options.methods or methods
    ]
    how = {"size": SIZES[options.size], "device": options.device, "with_lpips": options.lpips}
    results = store.Results(folder / f"{name}.json", options.size)
    results.complete(keys, partial(_record, experiment=name, **how), options.jobs)
    print(tables.table(name, results.read()))


if __name__ == "__main__":
    main()

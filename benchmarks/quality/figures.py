"""Draws POp-GS's plot of PSNR against gain, from the runs of the experiment `correlation`.

python -m benchmarks.quality.figures [--size paper] [--output correlation.png]
"""

import argparse
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from .. import store
from ..paired import samples
from .protocols import SIZES


def correlation(runs: list[store.Record]) -> Figure:
    """Above, the paper's plot. Below, the sparsification of `render_variance`."""
    captures = sorted({run["case"] for run in runs})
    figure = Figure(figsize=(3.3 * len(captures), 5.6), layout="constrained")
    rows = (
        (np.arange(1, 11) / 10, "by_gain", "by_error", ("FisherRF", "T", "D", "I")),
        (np.arange(20) / 20, "sparsified", "sparsified_at_best", ("D", "D-block2", "D-block")),
    )
    panels = figure.subplots(2, len(captures), squeeze=False)
    for row, (shares, curve, best, methods) in zip(panels, rows, strict=True):
        for axes, capture in zip(row, captures, strict=True):
            for method in methods:
                if capture in (found := samples(runs, curve, method)):
                    label = method if curve == "by_gain" else method[2:] or "diagonal"
                    axes.plot(shares, found[capture].mean(0), label=label)
            axes.plot(shares, samples(runs, best, "D")[capture].mean(0), "k--", label="best order")
        row[0].legend(fontsize=8)
    for (above, below), capture in zip(panels.T, captures, strict=True):
        above.set(title=capture, xlabel="share of views, by falling gain")
        below.set(xlabel="share of pixels removed")
    panels[0, 0].set_ylabel("their mean PSNR")
    panels[1, 0].set_ylabel("relative error left")
    return figure


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--size", choices=list(SIZES), default="quick")
    parser.add_argument("--results", type=Path, help="(default: benchmarks/results/SIZE)")
    parser.add_argument("--output", type=Path, default=Path("correlation.png"))
    options = parser.parse_args(argv)
    folder = options.results or store.FOLDER / options.size
    if not (runs := store.Results(folder / "correlation.json", options.size).read()):
        parser.error(f"{folder} has no results: run the experiment correlation first")
    correlation(runs).savefig(options.output, dpi=90)


if __name__ == "__main__":
    main()

"""Draws a figure from the results that `run` has written.

python -m benchmarks.quality.figures {leads,correlation,side-by-side} [--size paper]
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from matplotlib.figure import Figure

from .. import store
from ..paired import mean_and_error, samples
from .captures import load_capture
from .methods import BEST
from .protocols import SIZES
from .trainer import psnrs, renders, train

_SHOWN = ("uniform", "FisherRF", "D", BEST)


def leads(records: dict[str, list[store.Record]], options: argparse.Namespace) -> Figure:
    """Each method's PSNR less farthest-point's."""
    titles = {"ten": "Ten views", "keyframes": "Ten keyframes", "uneven": "Ten views, uneven pools"}
    names = [name for name in titles if records[name]]
    methods = ["random", "uniform", "FisherRF", "T", "D", "D-block2", "D-block", BEST]
    figure = Figure(figsize=(3.6 * len(names), 3), layout="constrained")
    for axes, name in zip(
        figure.subplots(1, len(names), sharey=True, squeeze=False)[0], names, strict=True
    ):
        for row, method in enumerate(methods):
            if found := samples(records[name], "psnr", method, "farthest"):
                mean, error = mean_and_error(list(found.values()))
                axes.barh(row, mean, xerr=error, color="#d63031" if method == BEST else "#6a9fd0")
        axes.axvline(0, color="black", linewidth=1)
        axes.set(title=titles[name], xlabel="dB over farthest-point")
        axes.set_yticks(range(len(methods)), methods)
    return figure


def correlation(records: dict[str, list[store.Record]], options: argparse.Namespace) -> Figure:
    """Above, the paper's plot. Below, the sparsification of `render_variance`."""
    runs = records["correlation"]
    captures = sorted({run["case"] for run in runs})
    figure = Figure(figsize=(3.3 * len(captures), 5.6), layout="constrained")
    rows = (
        (np.arange(1, 11) / 10, "by_gain", "by_error", ("FisherRF", "T", "D", BEST)),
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


def side_by_side(records: dict[str, list[store.Record]], options: argparse.Namespace) -> Figure:
    """Trains again on the first seed's ten views, and shows the middle test view."""
    size, runs = SIZES[options.size], {store.key_of(run): run for run in records["ten"]}
    names = options.captures or sorted({capture for capture, _, _ in runs})
    figure = Figure(figsize=(2.1 * (len(_SHOWN) + 1), 2.1 * len(names)), layout="constrained")
    for row, name in zip(
        figure.subplots(len(names), len(_SHOWN) + 1, squeeze=False), names, strict=True
    ):
        capture = load_capture(name, size.width, options.device)
        test, seed = capture.test[[len(capture.test) // 2]], min(s for c, s, _ in runs if c == name)
        pictures = {f"{name}: photograph": test.images}
        for method in _SHOWN:
            model = train(capture, runs[name, seed, method]["views"], size.recipe_for("ten"), seed)
            image = renders(model, test.cameras)
            pictures[f"{method}: {psnrs(image, test)[0]:.1f} dB"] = image
        for axes, (title, image) in zip(row, pictures.items(), strict=True):
            axes.imshow(image[0].cpu().numpy())
            axes.set_title(title, fontsize=10)
            axes.set_axis_off()
    return figure


def main(argv: list[str] | None = None) -> None:
    figures = {"leads": leads, "correlation": correlation, "side-by-side": side_by_side}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("figure", choices=list(figures))
    parser.add_argument("--size", choices=list(SIZES), default="quick")
    parser.add_argument("--captures", nargs="+", help="for side-by-side")
    parser.add_argument("--results", type=Path, help="(default: benchmarks/results/SIZE)")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--output", type=Path, help="(default: FIGURE.png)")
    options = parser.parse_args(argv)
    folder = options.results or store.FOLDER / options.size
    records = {
        name: store.Results(folder / f"{name}.json", options.size).read()
        for name in ("ten", "keyframes", "uneven", "correlation")
    }
    if not records[needed := "correlation" if options.figure == "correlation" else "ten"]:
        parser.error(f"{folder} has no results: run the experiment {needed} first")
    figure = figures[options.figure](records, options)
    figure.savefig(options.output or f"{options.figure}.png", dpi=90)


if __name__ == "__main__":
    main()

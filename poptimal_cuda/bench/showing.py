"""The benchmark's results as text and as a plot."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from ..engine.memory import describe
from .results import Record
from .timing import OUTSIDE

_COLORS = {
    "cull": "#9ecae1",
    "project": "#3182bd",
    "bin": "#a1d99b",
    "sort": "#31a354",
    "blend": "#fdae6b",
    "moments": "#e6550d",
    "factorize": "#bcbddc",
    "chain_rule": "#756bb1",
    OUTSIDE: "#bdbdbd",
}


def heading(results: Record) -> str:
    job, machine = results["job"], results["machine"]
    return (
        f"{job['scene']}: {job['gaussians']:,} Gaussians of SH degree {job['sh_degree']}, "
        f"{job['views']:,} view{'s' * (job['views'] > 1)} at {job['size']}\n"
        f"structure {job['structure']}, criterion {job['criterion']}, on {machine['device']}, "
        f"{machine['processor']}"
    )


def as_text(results: Record) -> str:
    views, calls, limits = results["job"]["views"], results["calls"], results["limits"]

    def row(label: str, cells: list[str]) -> str:
        return f"{label:<24}" + "".join(f"{cell:>19}" for cell in cells)

    def ms(seconds: float) -> str:
        return f"{1e3 * seconds / views:.3f}"

    times = [call["seconds"] for call in calls.values()]
    lines = [
        "A view has {splats:,} splats, {entries:,} entries and {pairs:,} blended pairs.".format(
            **{name: count // views for name, count in results["work"].items()}
        ),
        "",
        row("", list(calls)),
        row("views a second", [f"{call['views_per_second']:,.1f}" for call in calls.values()]),
        row(
            "million pairs a second",
            [f"{c['pairs_per_second'] / 1e6:,.1f}" for c in calls.values()],
        ),
        row("median ms a view", [ms(time["median"]) for time in times]),
        row("least to most", [f"{ms(time['least'])} to {ms(time['most'])}" for time in times]),
    ]
    for stage in _COLORS:
        spent = [call["stage_seconds"].get(stage) for call in calls.values()]
        lines.append(row(f"  {stage}", [ms(seconds) if seconds else "" for seconds in spent]))
    lines += [
        "",
        f"Peak memory for a history and its scores: {describe(results['peak_bytes'])}",
        "At hessian's speed, the least work in a diagonal takes "
        f"{limits['share_of_arithmetic']:.0%} of this machine's "
        f"arithmetic ({limits['operations_per_second'] / 1e9:,.0f} G a second)",
        f"and {limits['share_of_bandwidth']:.0%} of its bandwidth "
        f"({describe(limits['bytes_per_second'])} a second).",
        "",
    ]
    for peer in results["peers"]:
        if "not_timed" in peer:
            lines.append(f"{peer['peer']} is not timed: {peer['not_timed']}")
            continue
        theirs, ours = (1e3 * peer[key]["median"] for key in ("peer_seconds", "our_seconds"))
        lines.append(
            f"{peer['peer']}: {theirs:,.2f} ms. Ours, {peer['ours']}: {ours:,.2f} ms, "
            f"{peer['ratio']:,.1f} times as fast"
        )
    return "\n".join(line.rstrip() for line in lines).rstrip()


def plot(results: Record, path: Path) -> None:
    timed = [peer for peer in results["peers"] if "ratio" in peer]
    figure = Figure(figsize=(10, 3.4 + 0.6 * (len(timed) + bool(timed))), layout="constrained")
    figure.suptitle(heading(results), fontsize=10, parse_math=False)
    panels: Any = figure.subfigures(2, height_ratios=[4, 1 + len(timed)]) if timed else [figure]
    axes, calls, scale = panels[0].subplots(), results["calls"], 1e3 / results["job"]["views"]
    ends = [0.0] * len(calls)
    for stage, color in _COLORS.items():
        widths = [scale * call["stage_seconds"].get(stage, 0) for call in calls.values()]
        axes.barh(list(calls), widths, left=ends, color=color, label=stage)
        ends = [end + width for end, width in zip(ends, widths, strict=True)]
    for name, call in calls.items():
        spread = [scale * call["seconds"][key] for key in ("least", "most")]
        axes.plot(spread, [name, name], "k|-", linewidth=1)
    axes.set_xlabel("ms a view: the median by stage, and the least to the most")
    axes.invert_yaxis()
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False, fontsize=8)
    if timed:
        axes = panels[1].subplots()
        labels = [f"{peer['ours']}, against\n{peer['peer']}" for peer in timed]
        bars = axes.barh(labels, [peer["ratio"] - 1 for peer in timed], left=1, color="#3182bd")
        axes.bar_label(bars, [f" {peer['ratio']:,.1f}" for peer in timed])
        axes.set(xscale="log", xlabel="times as fast")
        axes.tick_params(axis="y", labelsize=8)
        axes.margins(x=0.1)
        axes.invert_yaxis()
    figure.savefig(path, dpi=110, format="png")

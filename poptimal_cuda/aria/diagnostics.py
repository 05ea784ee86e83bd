"""How well features rank candidates, against labels such as target RRI that the caller has."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..space.arguments import as_amounts, as_points
from ..util.checks import as_floats, as_integer, as_tensor
from ..util.files import replacing
from ..util.text import printable
from .directions import visibility
from .support import Support

_MEASURES = ("spearman", "top_k_hit", "regret")


@dataclass(eq=False)
class Diagnostics:
    """For S states. A measure is NaN in a state with too few valid candidates to have one.

    Attributes:
        spearman: By feature, [S]: over the valid candidates, with ties given their mean rank.
        top_k_hit: By feature, [S]: the chance that its first k hold a best one, over its ties.
        regret: By feature, [S]: the best label, less the mean label of its tied first picks.
        chance: [S]: `top_k_hit` for a random order.
        families: By family: its `candidates`, its `valid` share, and by feature and for the
            labels the `mean` of its valid candidates and its share of the first `picks`.
    """

    k: int
    spearman: dict[str, Tensor]
    top_k_hit: dict[str, Tensor]
    regret: dict[str, Tensor]
    chance: Tensor
    families: dict[str, dict[str, Any]]

    def table(self) -> str:
        """Means over the states, with their standard errors."""
        rows = [["feature", "Spearman", f"top-{self.k} hit", "regret"]]
        for name in self.spearman:
            rows.append(
                [
                    name,
                    *(
                        "{:.3f} ± {:.3f}".format(*mean_and_error(getattr(self, m)[name]))
                        for m in _MEASURES
                    ),
                ]
            )
        text = _aligned([*rows, ["(chance)", "", f"{mean_and_error(self.chance)[0]:.3f}", ""]])
        if not self.families:
            return text
        names = list(next(iter(self.families.values()))["mean"])
        rows = [["family", "candidates", "valid", *(f"{name}: mean, picks" for name in names)]]
        for family, row in self.families.items():
            cells = (f"{row['mean'][name]:.3g}, {row['picks'][name]:.0%}" for name in names)
            rows.append([family, str(row["candidates"]), f"{row['valid']:.0%}", *cells])
        return f"{text}\n\n{_aligned(rows)}"

    def plot(self, path: str | os.PathLike[str]) -> None:
        """Writes the same as a PNG."""
        from matplotlib import rc_context  # it is slow to import
        from matplotlib.figure import Figure

        names = list(self.spearman)
        with rc_context({"text.parse_math": False}), replacing(Path(path)) as temporary:
            figure = Figure(figsize=(13, 1.8 + 0.32 * len(names)), layout="constrained")
            panels = figure.subplots(1, 3 + bool(self.families), sharey=True)
            titles = ("Spearman", f"top-{self.k} hit (line: chance)", "regret")
            for axes, measure, title in zip(panels, _MEASURES, titles, strict=False):
                means, errors = zip(
                    *(mean_and_error(getattr(self, measure)[n]) for n in names), strict=True
                )
                axes.barh(list(map(printable, names)), means, xerr=errors, color="#6a9fd0")
                axes.set_title(title)
            panels[1].axvline(mean_and_error(self.chance)[0], color="black", linewidth=1)
            ends = np.zeros(len(names) + 1)
            for family, row in self.families.items():
                shares = np.array(list(row["picks"].values()))
                panels[3].barh(
                    list(map(printable, row["picks"])), shares, left=ends, label=printable(family)
                )
                ends += shares
            if self.families:
                panels[3].set_title("first picks by family")
                figure.legend(loc="outside lower right", ncols=4, frameon=False)
            panels[0].invert_yaxis()
            figure.savefig(temporary, format="png", dpi=100)


def mean_and_error(values: Tensor) -> tuple[float, float]:
    kept = values[~values.isnan()]
    return float(kept.mean()), float(kept.std()) / len(kept) ** 0.5 if len(kept) > 1 else math.nan


def _aligned(rows: list[list[str]]) -> str:
    rows = [[printable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def diagnose(
    features: Mapping[str, Tensor] | Support,
    labels: Tensor,
    *,
    valid: Tensor | None = None,
    families: Sequence[Any] | None = None,
    k: int = 3,
) -> Diagnostics:
    """Compares features with labels, each [Q] or [S, Q], in which higher is better.

    Args:
        features: By name; or the result of `target_support_features`, which brings its `valid`.
        valid: Candidates outside it are left out, as are those whose label is NaN.
        families: A name for each candidate, as [Q] or [S, Q].
    """
    truth = torch.atleast_2d(as_tensor("labels", labels).detach().cpu().double())
    shape, k = as_floats("labels", truth, "S", "Q").shape, as_integer("k", k, 1, math.inf)

    def like_labels(name: str, values: Tensor) -> Tensor:
        return as_floats(
            name, torch.atleast_2d(as_tensor(name, values).detach().cpu().double()), *shape
        )

    if isinstance(features, Support):
        valid = features.valid if valid is None else valid
        features = {name: v for name, v in features._asdict().items() if name.startswith("u_")}
    kept = ~truth.isnan() if valid is None else ~truth.isnan() & (like_labels("valid", valid) > 0)
    columns = {str(name): like_labels(name, values) for name, values in features.items()}
    for name, values in columns.items():
        if values[kept].isnan().any():
            raise ValueError(f"{name} must not be NaN for a valid candidate")

    def by_state(values: Tensor) -> Tensor:
        rows = [
            _measures(v[mask], t[mask], k) for v, t, mask in zip(values, truth, kept, strict=True)
        ]
        return torch.tensor(rows, dtype=torch.float64, device="cpu").view(-1, 3)

    measured = {name: by_state(values) for name, values in columns.items()}
    spearman, hits, regret = ({name: m[:, i] for name, m in measured.items()} for i in range(3))
    groups = {} if families is None else _by_family(columns | {"(labels)": truth}, kept, families)
    return Diagnostics(k, spearman, hits, regret, by_state(torch.zeros_like(truth))[:, 1], groups)


def _measures(values: Tensor, labels: Tensor, k: int) -> tuple[float, float, float]:
    if len(values) < 2:
        return math.nan, math.nan, math.nan

    def centered_ranks(x: Tensor) -> Tensor:
        ordered = x.sort().values
        ranks = (
            torch.searchsorted(ordered, x) + torch.searchsorted(ordered, x, right=True)
        ).double()
        return ranks - ranks.mean()

    a, b = centered_ranks(values), centered_ranks(labels)
    is_best, edge = labels == labels.max(), values.topk(min(k, len(values))).values[-1]
    tied, best = int((values == edge).sum()), int((is_best & (values == edge)).sum())
    room = min(k, len(values)) - int((values > edge).sum())
    hit = (
        1.0
        if (is_best & (values > edge)).any()
        else 1 - math.comb(tied - best, room) / math.comb(tied, room)
    )
    return (
        float(a @ b / (a.norm() * b.norm())),
        hit,
        float(labels.max() - labels[values == values.max()].mean()),
    )


def _by_family(
    columns: dict[str, Tensor], kept: Tensor, families: Sequence[Any]
) -> dict[str, dict[str, Any]]:
    names = np.asarray(families).astype(str)
    if names.shape not in (kept.shape, kept.shape[1:]):
        raise ValueError(
            f"families must have shape {list(kept.shape)} or its last, got {list(names.shape)}"
        )
    shares = {}
    for name, values in columns.items():
        is_first = kept & (values == values.masked_fill(~kept, -math.inf).amax(1, keepdim=True))
        shares[name] = is_first / is_first.sum(1, keepdim=True).clamp(min=1) / kept.any(1).sum()
    rows = {}
    for family in dict.fromkeys(names.flatten().tolist()):
        member = torch.from_numpy(names == family).expand_as(kept)
        rows[family] = {
            "candidates": int(member.sum()),
            "valid": float(kept[member].double().mean()),
            "mean": {name: float(values[member & kept].mean()) for name, values in columns.items()},
            "picks": {name: float(share[member].sum()) for name, share in shares.items()},
        }
    return rows


def branch_overlap(points: Tensor, p_surf: Tensor, cameras: Any, **options: Any) -> Tensor:
    """[..., K, K]: the weighted Jaccard index of f between a few cameras; 0 if both see nothing.

    `options` are those of `visibility`.
    """
    points = as_points("points", points)
    seen = visibility(points, cameras, **options).double()
    shared = (
        seen * as_amounts("p_surf", p_surf, points, *points.shape[:-1])[..., None, :]
    ) @ seen.mT
    own = shared.diagonal(dim1=-2, dim2=-1)
    return (shared / (own[..., None] + own[..., None, :] - shared)).nan_to_num(0).float()

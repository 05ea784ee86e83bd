"""One HTML page that shows where the picks are and why. It needs nothing outside itself."""

import base64
import io
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
import torch
from torch import Tensor

from ..criteria import make_criterion
from ..criteria.uncertainty import uncertainty
from ..raster.accumulation import hessian
from ..raster.hessians import Hessian
from ..raster.rendering import render
from ..scene.cameras import Cameras
from ..scene.gaussians import SH_DC, Gaussians
from ..scene.poses import upright_frame
from ..scene.upright import up_of
from ..util.colors import RAMP, as_bytes, as_picture, heat, usual_range
from ..util.files import replacing
from ..views.proposals.survey import core_of
from ..views.variance import render_variance

_POINTS = 40_000  # Gaussians in the 3D view
_CAMERAS = 3_000  # of each kind in the 3D view
_PICTURES, _PICTURE_SIDE = 24, 480  # pixels
_WORTHWHILE = 0.25  # of the first pick's gain


class ReportData(NamedTuple):
    gaussians: Gaussians
    seen: Cameras
    candidates: Cameras
    history: Hessian
    gains: list[float]  # of each candidate by itself
    curve: Sequence[tuple[int, float]]  # greedy picks, by their place among the candidates
    taken: int  # how many of those were asked for


def write_report(
    path: Path,
    data: ReportData,
    title: str,
    summary: list[str],
    records: list[dict[str, Any]],
    scoring: dict[str, Any],
) -> None:
    """`records` name the curve's picks, and `scoring` holds keywords of `score_views`."""
    gains = [gain for _, gain in data.curve]
    pictures = list(_pictures(data, scoring))
    limits = usual_range(torch.cat([variance.flatten() for _, variance in pictures]))
    picks = [
        record | {"color": _as_url(color), "variance": _as_url(heat(variance, limits))}
        for record, (color, variance) in zip(records, pictures, strict=False)
    ]
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__name__, ""), autoescape=True, trim_blocks=True
    )
    page = environment.get_template("page.html").render(
        title=title,
        summary=summary,
        picks=picks,
        records=records,
        count=data.taken,
        first_small=next(
            (i for i, gain in enumerate(gains) if gain < _WORTHWHILE * gains[0]), None
        ),
        worthwhile=_WORTHWHILE,
        variance_range=limits,
        gain_range=(min(data.gains), max(data.gains)),
        ramp=", ".join(f"rgb({r}, {g}, {b})" for r, g, b in RAMP),
        scene=_scene(data, scoring),
    )
    with replacing(path) as temporary:
        temporary.write_text(page, encoding="utf-8", errors="replace")


def _pictures(data: ReportData, scoring: dict[str, Any]) -> Iterator[tuple[Tensor, Tensor]]:
    """Each pick's image, and its variance given the seen views and the picks before it."""
    gaussians, history = data.gaussians, data.history
    kind = ("structure", "parameters", "settings", "depth_weight")
    making = {name: getattr(history, name) for name in kind}
    memory = {"max_memory": scoring["max_memory"]}
    for place, _ in data.curve[: min(data.taken, _PICTURES)]:
        camera = data.candidates[place]
        small = camera.scaled(min(1, _PICTURE_SIDE / camera.sizes.max()))
        color = render(gaussians, small, settings=history.settings, **memory).color[0]
        variance = render_variance(
            gaussians, small, history, regularization=scoring["regularization"], **memory
        )
        yield color, variance[0].cpu()
        history = history + hessian(gaussians, camera, **making, **memory)


def _as_url(colors: Tensor) -> str:
    as_picture(colors).save(file := io.BytesIO(), "JPEG", quality=90)
    return f"data:image/jpeg;base64,{_encoded(file.getvalue())}"


def _encoded(data: bytes) -> str:
    return base64.b64encode(data).decode()


def _scene(data: ReportData, scoring: dict[str, Any]) -> dict[str, Any]:
    """What viewer.js draws: z is up, and most cameras are within 1 of the origin."""
    g, every = data.gaussians, data.seen + data.candidates
    center, _ = core_of(g)
    frame = upright_frame(up_of(data.seen or data.candidates))
    radius = max(float((every.centers - center).norm(dim=1).quantile(0.9)), 1e-9)

    def placed(points: Tensor) -> Tensor:
        return (points.cpu().double() - center) @ frame.T / radius

    chances = g.logit_opacities.sigmoid().cpu().float() + 1e-6
    # A sample in proportion to opacity: the first to ring of exponential clocks.
    waits = torch.empty_like(chances).exponential_(generator=torch.Generator().manual_seed(0))
    rows = (chances / waits).topk(min(_POINTS, len(g))).indices
    criterion = "T" if make_criterion(scoring["criterion"]).power is None else scoring["criterion"]
    options: dict[str, Any] = scoring | {"criterion": criterion}
    levels = uncertainty(data.history, per_gaussian=True, **options).cpu()[rows]

    def frusta(cameras: Cameras, places: Sequence[int]) -> list[dict[str, Any]]:
        chosen = Cameras.join([cameras[list(places)]])
        corners = np.array([[0, 0], [1, 0], [1, 1], [0, 1]]) * chosen.sizes[:, None]
        rays = torch.from_numpy(np.insert(corners, 2, 1, axis=2)).double() @ chosen.Ks.inverse().mT
        rays = torch.nn.functional.normalize(rays, dim=2) @ chosen.viewmats[:, :3, :3] @ frame.T
        return [
            {"name": name, "eye": eye, "rays": four}
            for name, eye, four in zip(
                chosen.names,
                placed(chosen.centers).round(decimals=4).tolist(),
                rays.round(decimals=3).tolist(),
                strict=True,
            )
        ]

    picked = {place: rank for rank, (place, _) in enumerate(data.curve[: data.taken], start=1)}
    shown = sorted({*range(0, len(data.gains), len(data.gains) // _CAMERAS + 1), *picked})
    candidates = frusta(data.candidates, shown)
    for camera, place in zip(candidates, shown, strict=True):
        camera |= {"gain": data.gains[place], "pick": picked.get(place, 0)}
    return {
        "points": _encoded(placed(g.means[rows]).numpy().astype("<f4").tobytes()),
        "colors": _encoded(as_bytes(g.sh[rows, 0] * SH_DC + 0.5).numpy().tobytes()),
        "uncertainty": _encoded(as_bytes(heat(levels, usual_range(levels))).numpy().tobytes()),
        "seen": frusta(data.seen, range(0, len(data.seen), len(data.seen) // _CAMERAS + 1)),
        "candidates": candidates,
    }

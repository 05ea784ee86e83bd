"""`poptimal aria`: ranks candidate views of one target in an Aria recording."""

import json
import math
from argparse import Namespace
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from ..aria import (
    Box,
    Reason,
    Recording,
    ViewHistory,
    load_recording,
    select_branches,
    semidense_support,
    surface_proxy,
    target_support_features,
)
from ..io.cameras import read_listing
from ..io.listing import Listing
from ..io.saving import save_listing
from ..scene.cameras import Cameras
from ..space.boxes import sobol_points
from ..util.files import check_outputs, replacing
from ..util.text import printable
from .running import choose_device
from .tables import view_table

_FOV = 70.0  # degrees, of generated candidates


def aria(arguments: Namespace) -> int:
    device, spacing = choose_device(arguments.device), arguments.voxel_size
    box, recording = Box.of(arguments.box), load_recording(arguments.recording)
    if arguments.cameras:
        listing = read_listing(arguments.cameras)
    else:
        listing = Listing(_around(box, recording, arguments.generate), [])
    candidates, outputs = listing.cameras, [arguments.picture, *arguments.output]
    check_outputs(outputs, [*recording.files, *listing.files])
    points = recording.points.positions.to(device)
    if not (inside := int(box.contains(points).sum())):
        raise ValueError(f"--box holds none of the {len(points):,} points of {arguments.recording}")

    ray_map, cells = recording.ray_map(spacing, device=device), box.cells(spacing).to(device)
    p_surf = surface_proxy(
        cells,
        semidense=semidense_support(cells, points, spacing),
        unknown=ray_map.occupancy(cells) < 0,
    )
    history = ViewHistory(cells).observe(recording.frames, ray_map=ray_map)
    start = recording.frames.centers[-1] if arguments.reachable else None
    options: dict[str, Any] = {"ray_map": ray_map, "start": start}
    support = target_support_features(history, p_surf, candidates, **options)
    reasons = [
        [str(r.name).lower() for r in Reason if r & bits] for bits in support.reasons.tolist()
    ]
    if not support.valid.any():
        causes = ", ".join(sorted({name for names in reasons for name in names}))
        raise ValueError(f"none of the {len(candidates)} candidates is valid: {causes}")
    branches = select_branches(
        history,
        p_surf,
        candidates,
        count=min(arguments.count, int(support.valid.sum())),
        directional=arguments.feature == "u_signed",
        **options,
    )
    picks = branches.indices.tolist()
    columns = {name: v.tolist() for name, v in support._asdict().items() if name.startswith("u_")}
    values = columns[arguments.feature]
    ranked = sorted(support.valid.nonzero()[:, 0].tolist(), key=lambda index: -values[index])

    _draw(arguments.picture, recording, box, candidates, arguments.feature, values, ranked, picks)
    for path in arguments.output:
        kept = {name: [column[i] for i in ranked] for name, column in columns.items()}
        save_listing(listing, ranked, path, columns=kept)
    names = candidates.names
    picked = [(i, names[i], gain) for i, gain in zip(picks, branches.gains.tolist(), strict=True)]
    if arguments.json:
        rows = [
            {"index": i, "name": names[i], "reasons": reasons[i]}
            | {name: column[i] for name, column in columns.items()}
            for i in ranked + sorted(set(range(len(names))) - set(ranked))
        ]
        records = [dict(zip(("index", "name", "gain"), pick, strict=True)) for pick in picked]
        print(json.dumps({"picks": records, "candidates": rows, "gate": recording.gate}))
        return 0
    print(
        f"{len(points):,} points, {inside:,} in the box, {len(recording.frames)} frames "
        f"(visibility by {recording.gate}), {len(ranked)} of {len(names)} candidates valid",
        view_table("rank", [(i, names[i], values[i]) for i in ranked[:10]], arguments.feature),
        "Each given the picks before it:\n" + view_table("pick", picked),
        f"Wrote {printable(' and '.join(map(str, outputs)))}",
        sep="\n\n",
    )
    return 0


def _around(box: Box, recording: Recording, count: int) -> Cameras:
    """Facing the box from where it about fills the image, at the heights of the wearer's head."""
    azimuth, reach, rise = sobol_points(count).double().T
    heights = recording.trajectory.T_world_device[:, 11]  # MPS's z is up
    distance = (0.8 + 0.8 * reach) * box.size.norm() / 2 / math.tan(math.radians(_FOV / 2))
    level = torch.view_as_real(torch.polar(distance.clamp(min=0.3), 2 * math.pi * azimuth))
    height = torch.lerp(heights.min() - 0.2, heights.max() + 0.1, rise)
    eyes = torch.cat([box.center[:2] + level, height[:, None]], dim=1)
    return Cameras.look_at(eyes, box.center, width=240, height=240, fov=_FOV)


def _draw(
    path: Path,
    recording: Recording,
    box: Box,
    candidates: Cameras,
    feature: str,
    values: list[float],
    valid: list[int],
    picks: list[int],
) -> None:
    """From above."""
    from matplotlib.figure import Figure  # it is slow to import

    def level(places: Tensor) -> tuple[Any, Any]:
        return places[:, 0].numpy(), places[:, 1].numpy()

    figure = Figure(figsize=(9, 8), layout="constrained")
    axes, points, eyes = figure.subplots(), recording.points.positions, candidates.centers
    walk = recording.trajectory.T_world_device[:, 9:]
    axes.scatter(*level(points[points[:, 2] < walk[:, 2].max()]), s=0.3, color="#b8bcc4")
    axes.scatter(*level(points[box.contains(points)]), s=0.5, color="#e08a1e", label="target")
    axes.plot(*level(walk), color="#282c34", label="trajectory")
    if invalid := sorted(set(range(len(eyes))) - set(valid)):
        axes.scatter(*level(eyes[invalid]), marker="x", color="#282c34", label="invalid")
    dots = axes.scatter(*level(eyes[valid]), c=[values[i] for i in valid], s=70, zorder=3)
    forward = level(candidates.viewmats[valid, 2])
    axes.quiver(*level(eyes[valid]), *forward, width=0.002, scale=25, color="#555")
    badge = {"boxstyle": "circle", "color": "#d63031"}
    for place, (x, y, _) in enumerate(eyes[picks].tolist(), start=1):
        axes.annotate(
            str(place), (x, y), (9, 9), textcoords="offset points", color="white", bbox=badge
        )
    shown = torch.cat([eyes, walk, box.low[None], box.high[None]])
    low, high = (shown.amin(0) - 0.5).tolist(), (shown.amax(0) + 0.5).tolist()
    axes.set(xlim=(low[0], high[0]), ylim=(low[1], high[1]), aspect="equal")
    axes.set(xlabel="x (m)", ylabel="y (m)", title="Candidates, with the picks numbered")
    axes.legend(markerscale=1.5)
    figure.colorbar(dots, label=feature, shrink=0.7)
    with replacing(path) as temporary:
        figure.savefig(temporary, format="png", dpi=90)

"""`poptimal keyframes CAPTURE`: the frames to train on, before there is a model."""

import json
import math
import warnings
from argparse import Namespace
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from ..errors import choose_frames, sharpness_of
from ..io import colmap
from ..io.cameras import read_listing
from ..io.images import open_image
from ..io.listing import Listing
from ..io.outputs import outputs_under
from ..io.photographs import Photograph
from ..io.subsets import check_subsets, save_subset
from ..io.tracks import read_sparse_points
from ..util.files import decoding, naming
from ..util.text import printable
from .running import progress_bar, running
from .tables import view_table

_USUAL_COUNT = 30
_LONGEST = 640  # pixels, up to twice as many: finer detail is mostly noise, and slow to decode
_NAMED = 20  # of the photographs that are left out; the JSON has them all
_MODEL_OPTIONS = ("rank", "report", "criterion", "generate", "box", "parameters", "regularization")


def is_capture(path: Path) -> bool:
    """Whether it has cameras, and is not the output of a training."""
    if not path.is_dir():
        return bool(colmap.find(path)) or (
            path.suffix == ".json" and not path.stem.endswith("meta")
        )
    has_cameras = colmap.find(path) or any(path.glob("transforms*.json"))
    return bool(has_cameras) and not outputs_under(path)


def keyframes_of_capture(arguments: Namespace) -> int:
    if given := [name for name in _MODEL_OPTIONS if getattr(arguments, name)]:
        raise ValueError(f"--{given[0]} needs a trained model, and {arguments.model} is a capture")
    with running("cpu") as place:
        if not place.speaks:
            return 0
    listing = read_listing(arguments.model, arguments.size, arguments.intrinsics, undistorted=True)
    check_subsets(listing, arguments.output)
    if (points := read_sparse_points(listing)) is None or not len(points.positions):
        raise ValueError(
            f"{arguments.model} has no sparse points: give a COLMAP model, a transforms.json with "
            'a "ply_file_path", or a trained model and then its cameras'
        )
    _check_count(arguments.count, len(listing.cameras), "frames")
    usable, sharpness, faults = _measure(listing, shown=place.has_terminal)
    _check_count(arguments.count, len(usable), "frames whose photographs can be read")

    tracks = None
    if points.tracks is not None:
        places = np.full(len(listing.cameras), -1)
        places[usable] = np.arange(len(usable))
        points.tracks[:, 0] = places[points.tracks[:, 0]]
        tracks = torch.from_numpy(
            points.tracks[points.tracks[:, 0] >= 0] if faults else points.tracks
        )
    best = choose_frames(
        listing.cameras[usable],
        torch.from_numpy(points.positions),
        count=arguments.count or min(_USUAL_COUNT, len(usable)),
        tracks=tracks,
        sharpness=sharpness,
    )
    indices = [usable[place] for place in best.indices.tolist()]
    rows = [
        (i, listing.cameras.names[i], gain)
        for i, gain in zip(indices, best.gains.tolist(), strict=True)
    ]
    ordered = sorted(rows)  # in the capture's order, from which trainers hold out every eighth
    for path in arguments.output:
        columns = {"index": [row[0] for row in ordered], "gain": [row[2] for row in ordered]}
        save_subset(listing, [row[0] for row in ordered], path, columns)

    has_tracks = tracks is not None and len(tracks) > 0
    if arguments.json:
        picks = [dict(zip(("index", "name", "gain"), row, strict=True)) for row in rows]
        about = {
            "capture": str(arguments.model),
            "candidates": len(usable),
            "points": len(points.positions),
        }
        about |= {"tracks": has_tracks, "sharpness": sharpness is not None, "left_out": faults}
        print(json.dumps({"picks": picks} | about, indent=2))
        return 0
    print(
        f"{len(usable):,} frames, {len(points.positions):,} points{' with tracks' * has_tracks}\n"
    )
    print(view_table("pick", rows))
    if arguments.output:
        print(f"\nWrote {printable(' and '.join(map(str, arguments.output)))}")
    else:
        print("\nAdd --output to write them: FILE.json, FILE.txt, or a FOLDER for a COLMAP model.")
    return 0


def _check_count(count: int | None, most: int, what: str) -> None:
    if (count or 1) > most:
        raise ValueError(f"--count must be at most the {most} {what}, got {count or _USUAL_COUNT}")


def _measure(listing: Listing, *, shown: bool) -> tuple[list[int], Tensor | None, list[str]]:
    """The frames to choose from, their sharpness, and what is wrong with each of the others."""
    results, total = [], len(listing.photographs)
    with progress_bar("reading", shown=shown) as progress:
        pool = ThreadPoolExecutor(torch.get_num_threads())
        try:
            for result in pool.map(_sharpness_or_fault, listing.photographs):
                results.append(result)
                progress(len(results), total)
        finally:
            pool.shutdown(cancel_futures=True)
    measured = {index: own for index, own in enumerate(results) if isinstance(own, Tensor)}
    faults = [result for result in results if isinstance(result, str)]
    if not measured:
        cause = faults[0] if faults else "the capture names none"
        warnings.warn(f"no photograph can be read, so blur is not judged: {cause}", stacklevel=1)
        return list(range(len(listing.cameras))), None, []
    for fault in faults[:_NAMED]:
        warnings.warn(f"left out {fault}", stacklevel=1)
    if len(faults) > _NAMED:
        warnings.warn(f"left out {len(faults) - _NAMED} more: --json lists them", stacklevel=1)
    return list(measured), torch.stack(list(measured.values())), faults


def _sharpness_or_fault(photograph: Photograph) -> Tensor | str:
    if not (file := photograph.find()):
        return f"{photograph.path}: it is missing"
    try:
        with naming(file), decoding(), open_image(file) as image:
            if (factor := max(image.size) / _LONGEST) > 1:
                image.draft(
                    "L", (math.ceil(image.width / factor), math.ceil(image.height / factor))
                )
            gray: Image.Image = image.convert("F" if image.mode.startswith("I") else "L")
            return sharpness_of(np.asarray(gray.reduce(max(1, max(gray.size) // _LONGEST))))
    except OSError as error:
        return f"{file}: {error.strerror}"
    except ValueError as error:
        return str(error)

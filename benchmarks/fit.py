"""Does the check of a model against its photographs pass poor models, and stop displaced ones?

python -m benchmarks.fit --models FOLDER

Each capture gets a briefly trained model of 2, 10 and all views. It is loaded with its capture as
it is, which must pass, then turned as a converter might, which must be mended, and then moved in
ways that no file states, which must be refused. Last, it must pass though the views that it was
trained on are not among those said to be seen.
"""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

import poptimal_cuda as po
from poptimal_cuda.io.cameras import read_listing
from poptimal_cuda.io.frames import half_turn
from poptimal_cuda.io.listing import Listing
from poptimal_cuda.io.model_file import ModelFile
from poptimal_cuda.io.outputs import loose
from poptimal_cuda.scene.poses import rigid
from poptimal_cuda.scene.similarity import transformed

from .data import data_folder
from .quality.captures import Capture, load_capture
from .quality.trainer import Recipe, train

CAPTURES = ("chair", "mic", "garden", "plush", "lounge", "redkitchen")
WIDTH, RECIPE = 100, Recipe(400, 2000, 4000, 40, 200, 8)


def trained(folder: Path, name: str, capture: Capture, views: list[int]) -> po.Gaussians:
    if not (file := folder / f"{name}_{len(views)}.ply").exists():
        po.save_gaussians(train(capture, views, RECIPE, seed=0), file)
    return po.load_gaussians(file).replace(settings=None)


def moves(capture: Capture) -> dict[str, np.ndarray]:
    """Lengths are shares of the radius of the cameras."""
    shift = capture.extent * np.array([2, -1, 2]) / 3
    return {
        "as it is": np.eye(4),
        "half turn": half_turn("x"),
        "shift 10%": rigid(np.eye(3), 0.1 * shift),
        "scale 1.3": np.diag([1.3, 1.3, 1.3, 1]),
        "turn 15 deg": rigid(Rotation.from_rotvec([10, 5, -10], True).as_matrix(), np.zeros(3)),
    }


def check(
    model: po.Gaussians, move: np.ndarray, listing: Listing, seen: list[int]
) -> tuple[str, float]:
    """The outcome, and the CPU seconds that it took to reach."""
    file, start = ModelFile(Path("model.ply"), transformed(model, move)), time.process_time()
    try:
        is_right = np.allclose(loose.join(file, listing, seen, None).to_model, move)
        outcome = "right" if is_right else "WRONG"
    except ValueError:
        outcome = "refused"
    return outcome, round(time.process_time() - start, 3)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("captures", nargs="*", default=CAPTURES)
    parser.add_argument("--models", type=Path, required=True, help="where they are kept")
    parser.add_argument("--output", type=Path, help="a JSON file to write")
    options, results = parser.parse_args(), {}
    warnings.simplefilter("ignore")
    options.models.mkdir(parents=True, exist_ok=True)
    for name in options.captures:
        capture, listing = load_capture(name, WIDTH), read_listing(data_folder(f"captures/{name}"))
        places = [listing.cameras.names.index(view) for view in capture.pool.cameras.names]
        for count in (2, 10, len(places)):
            views = np.linspace(0, len(places), count, endpoint=False).astype(int).tolist()
            model, seen = trained(options.models, name, capture, views), [places[v] for v in views]
            row = {kind: check(model, move, listing, seen) for kind, move in moves(capture).items()}
            others = [index for index in range(len(listing.cameras)) if index not in seen]
            row["told other views"] = check(model, np.eye(4), listing, others[1:])
            results[label := f"{name}, {count} views"] = row
            cells = (f"{kind}: {outcome} in {s:.2f} s" for kind, (outcome, s) in row.items())
            print(label, *cells, sep=" | ", flush=True)
    if options.output:
        rows = (f"{json.dumps(label)}: {json.dumps(row)}" for label, row in results.items())
        options.output.write_text("{\n" + ",\n".join(rows) + "\n}\n")


if __name__ == "__main__":
    main()

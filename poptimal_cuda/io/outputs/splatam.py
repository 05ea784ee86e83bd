"""SplaTAM's output, which is one file."""

from pathlib import Path

from ..cameras import read_listing
from ..splats import load_gaussians
from .scene import Scene


def read(folder: Path, model: Path | None, data: Path | None) -> Scene:
    model = model or folder / "params.npz"
    listing = read_listing(model)
    seen = list(range(len(listing.cameras)))
    return Scene(load_gaussians(model), listing.cameras, seen, "SplaTAM", model, listing)

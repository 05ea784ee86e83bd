"""From a command's files and options to a model, the views seen so far, and candidates."""

import dataclasses
import re
from argparse import Namespace
from pathlib import Path

from ..io.cameras import read_listing, relens
from ..io.checkpoints import ranks_of
from ..io.images import any_transparent
from ..io.listing import Listing
from ..io.outputs import Scene, load_scene, output_of
from ..io.splats import load_gaussians
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings, resolve_settings


class Inputs:
    """What the files hold. Cameras are in the model's frame, but for those of `listing`."""

    def __init__(self, arguments: Namespace) -> None:
        self.arguments = arguments
        self.scene: Scene | None = None
        self.listings: list[Listing] = []  # all that were read
        model: Path = arguments.model
        if model.is_dir() or output_of(model):
            self.scene = load_scene(model, data=arguments.data)
            self.gaussians: Gaussians = self.scene.gaussians
            self.model = self.scene.model
            self.listings.append(self.scene.listing)
        else:
            self.gaussians, self.model = load_gaussians(model), model

        self.listing = Listing(Cameras.join([]), [])
        self.cameras = self.listing.cameras
        if arguments.cameras:
            self.listing, self.cameras = self.read(arguments.cameras)
        elif self.scene:
            self.listing, self.cameras = self.scene.listing, self.scene_cameras()

    def scene_cameras(self) -> Cameras:
        assert self.scene
        return relens(self.scene.cameras, self.arguments.size, self.arguments.intrinsics)

    def read(self, path: Path) -> tuple[Listing, Cameras]:
        listing = read_listing(path, self.arguments.size, self.arguments.intrinsics)
        self.listings.append(listing)
        return listing, self.scene.place(listing) if self.scene else listing.cameras

    @property
    def files(self) -> list[Path]:
        """All that must not be written over."""
        listed = [file for one in self.listings for file in (*one.files, *one.images)]
        return [*ranks_of(self.model), *listed, *(self.scene.files if self.scene else [])]

    def find_seen(self) -> tuple[Cameras, list[int] | None]:
        """The views so far, and their indices if they are among `cameras`."""
        text, scene = self.arguments.seen, self.scene
        if text is not None and re.fullmatch(r"[\d,\s-]*", text):
            indices = _parse_indices(text, len(self.cameras))
            return self.cameras[indices], indices
        if text is not None:
            if not Path(text).exists():
                raise ValueError(f"--seen must be like 0-3,17 or be a camera file, got {text!r}")
            return self.read(Path(text))[1], None
        if not scene:
            return self.cameras[:0], None
        if scene.seen is None:
            raise ValueError(
                f"{self.arguments.model} does not say which views {self.model.name} was trained "
                "on: give them as --seen"
            )
        return self.scene_cameras()[scene.seen], None if self.arguments.cameras else scene.seen

    def settings(self) -> RenderSettings:
        stated = resolve_settings(None, self.gaussians.settings)
        if self.arguments.background:
            return dataclasses.replace(stated, background=self.arguments.background)
        for listing in [] if self.scene and self.scene.states_background else self.listings:
            if any_transparent(listing.images):
                raise ValueError(
                    f"the images of {listing.files[0]} are transparent, so the picks depend on the "
                    "background that the model was trained on: give --background white, black or "
                    "R,G,B"
                )
        return stated


def at_resolution(cameras: Cameras, resolution: float | tuple[int, int] | None) -> Cameras:
    """As Inria's -r: up to 8 it divides, and above that it is a width. Under 1 it is a factor."""
    if resolution is None:
        return cameras
    if isinstance(resolution, tuple):
        return relens(cameras, resolution, None)
    sizes = cameras.sizes
    factor = resolution if resolution < 1 else 1 / resolution
    return cameras.resized(sizes * (resolution / sizes[:, :1] if resolution > 8 else factor))


def _parse_indices(text: str, count: int) -> list[int]:
    """From a list such as 0-3,17, in which a range includes both its ends."""
    indices: set[int] = set()
    for part in filter(str.strip, text.split(",")):
        match = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part)
        if not match or int(match[1]) > (last := int(match[2] or match[1])):
            raise ValueError(f"--seen must be like 0-3,17, got {part!r}")
        if last >= count:
            raise ValueError(f"--seen has {last}, but the {count} cameras are numbered from 0")
        indices.update(range(int(match[1]), last + 1))
    return sorted(indices)

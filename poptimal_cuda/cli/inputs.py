"""From a command's files and options to a model, the views seen so far, and candidates."""

import dataclasses
import re
import warnings
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..io.cameras import read_listing, relens
from ..io.checkpoints import ranks_of
from ..io.images import any_transparent
from ..io.listing import Listing, centered_size, like_resolution
from ..io.outputs import Scene, is_loose, load_scene, loose
from ..io.photographs import Photograph
from ..io.placing import STATED
from ..io.saving import Columns, save_listing
from ..io.splats import read_model
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import Color, RenderSettings, resolve_settings
from ..scene.similarity import transformed

_INDICES = r"\[?[\d,\s-]*\]?"  # in brackets, as a log prints them
_RANKING = ("select", "score", "keyframes")  # commands that write no Gaussians
_IN_MODEL_FRAME = ("box", "start", "up", "generate", "height")


class _Views(NamedTuple):
    listing: Listing
    cameras: Cameras  # all of the listing's, in the model's frame
    indices: list[int]


class Inputs:
    """What the files hold, checked against each other.

    Attributes:
        scene: If MODEL is a training output, or has --data.
        listing: The candidates' file, or else the scene's, in its own frame.
        cameras: The same in the model's frame, at the resolution of the seen views.
        up: The model's vertical, if its file states that.
    """

    def __init__(self, arguments: Namespace) -> None:
        self.arguments = arguments
        self.scene: Scene | None = None
        self.up: list[float] | None = None
        self.listings: list[Listing] = []  # all that were read
        self._anchor: Scene | None = None  # which ties the model to a capture's frame
        self._frame: str | None = getattr(arguments, "frame", None)
        self._seen_text: str | None = getattr(arguments, "seen", None)
        self._background: Color | None = getattr(arguments, "background", None)
        self._seen: _Views | None = None
        self.gaussians: Gaussians
        self.model: Path
        self.listing = Listing(Cameras.join([]), [])
        self.cameras = self.listing.cameras

        text = self._seen_text
        seen_file = None if text is None or re.fullmatch(_INDICES, text) else Path(text)
        if seen_file and not seen_file.exists():
            raise ValueError(f"--seen must be like 0-3,17 or be a camera file, got {text!r}")
        if is_loose(arguments.model) and not arguments.data:
            self._read_loose(seen_file)
        else:
            self._read_scene(seen_file)
        if self._seen and not arguments.size and self._seen.listing is not self.listing:
            self.cameras = like_resolution(self.cameras, self._seen.cameras[self._seen.indices])

    def _read_scene(self, seen_file: Path | None) -> None:
        arguments, has_files = self.arguments, bool(self.arguments.cameras or seen_file)
        # --frame is of the files given, unless the model has no folder that ties it to its capture.
        is_captures = not has_files or is_loose(arguments.model)
        frame = self._frame if is_captures or self._frame == STATED else None
        self.scene = self._anchor = scene = load_scene(
            arguments.model, data=arguments.data, frame=frame, background=self._background
        )
        self.gaussians, self.model = scene.gaussians, scene.model
        self.listings.append(scene.listing)
        # --intrinsics stand in for the lens of a file that is given, and the trainer knew its own.
        own = relens(scene.cameras, arguments.size, None if has_files else arguments.intrinsics)

        def placed(listing: Listing) -> Cameras:
            cameras = self._place(listing, None if is_captures else self._frame)
            return cameras if arguments.size else like_resolution(cameras, own)

        self.listing, self.cameras = scene.listing, own
        if arguments.cameras:
            self.listing = self._read(arguments.cameras)
            self.cameras = placed(self.listing)
        if seen_file:
            listing = self._read(seen_file)
            self._seen = _Views(listing, placed(listing), _photographed(listing))
        elif self._seen_text is not None:
            self._seen = _Views(self.listing, self.cameras, self._given_indices())
        elif scene.seen is not None:
            self._seen = _Views(scene.listing, own, scene.seen)

    def _read_loose(self, seen_file: Path | None) -> None:
        model = read_model(self.arguments.model)
        self.gaussians, self.model, self.up = model.gaussians, model.path, model.up
        if self.arguments.cameras:
            self.listing = self._read(self.arguments.cameras)
        seen, indices = self.listing, []
        if seen_file:
            indices = _photographed(seen := self._read(seen_file))
        elif self._seen_text is not None:
            indices = self._given_indices()
        if not self.listings:
            if self._frame is not None:
                raise ValueError("--frame says which frame the cameras are in, and none are given")
            return
        # The file whose photographs can tell settles the frame, and the other follows it.
        first = (
            seen if _has_photographs(seen) or not _has_photographs(self.listing) else self.listing
        )
        self._anchor = loose.join(
            model,
            first,
            indices if first is seen else [],
            self._frame,
            must_fit=first is seen,
            background=self._background,
        )

        def placed(listing: Listing) -> Cameras:
            assert self._anchor
            return self._anchor.cameras if listing is first else self._place(listing, None)

        if self.arguments.cameras:
            self.cameras = placed(self.listing)
        if self._seen_text is not None:
            self._seen = _Views(
                seen, self.cameras if seen is self.listing else placed(seen), indices
            )
        uses_coordinates = any(getattr(self.arguments, name, None) for name in _IN_MODEL_FRAME)
        if self.arguments.command in _RANKING and self.arguments.cameras and not uses_coordinates:
            self._move_into_capture(self._anchor)

    def _move_into_capture(self, anchor: Scene) -> None:
        """A diagonal Hessian depends a little on the axes, but an export should change no pick."""
        if np.allclose(np.abs(anchor.to_model), np.eye(4)):
            return
        self.gaussians = transformed(self.gaussians, np.linalg.inv(anchor.to_model))
        self.cameras, self.up = anchor.to_capture(self.cameras), None
        if self._seen:
            self._seen = self._seen._replace(cameras=anchor.to_capture(self._seen.cameras))
        anchor.to_model = np.eye(4)

    def _read(self, path: Path) -> Listing:
        arguments, undistorted = self.arguments, bool(self.scene and self.scene.undistort)
        listing = read_listing(path, arguments.size, arguments.intrinsics, undistorted=undistorted)
        self.listings.append(listing)
        return listing

    def _place(self, listing: Listing, frame: str | None) -> Cameras:
        assert self._anchor
        return self._anchor.place(listing, frame, has_own_lens=self.arguments.intrinsics is None)

    def _given_indices(self) -> list[int]:
        assert self._seen_text is not None
        if pool := self.pool:  # FisherRF's log counts its training cameras
            return [pool[place] for place in _parse_indices(self._seen_text, len(pool))]
        return _parse_indices(self._seen_text, len(self.listing.cameras))

    @property
    def pool(self) -> list[int]:
        """Of `cameras`, the only ones that the trainer could add; none if it has no such list."""
        return self.scene.pool if self.scene and not self.arguments.cameras else []

    @property
    def files(self) -> list[Path]:
        """All that must not be written over."""
        listed = [file for one in self.listings for file in (*one.files, *one.images)]
        return [*ranks_of(self.model), *listed, *(self.scene.files if self.scene else [])]

    def find_seen(self) -> tuple[Cameras, list[int] | None]:
        """The views so far, and their indices if they are among `cameras`."""
        if self._seen:
            listing, cameras, indices = self._seen
            return cameras[indices], indices if listing is self.listing else None
        if self.scene:
            raise ValueError(
                f"{self.arguments.model} does not say which views {self.model.name} was trained "
                "on: give them as --seen"
            )
        return self.cameras[:0], None

    def take_all_as_seen(self) -> Cameras:
        """Those of `cameras` that have been photographed."""
        self._seen = _Views(self.listing, self.cameras, _photographed(self.listing))
        return self.cameras[self._seen.indices]

    def seen_photographs(self) -> list[Photograph]:
        """One for each view so far, or none if their file names no images."""
        listed = self._seen.listing.photographs if self._seen else []
        return [listed[index] for index in self._seen.indices] if self._seen and listed else []

    def settings(self) -> RenderSettings:
        stated = resolve_settings(None, self.gaussians.settings)
        if self._background:
            return dataclasses.replace(stated, background=self._background)
        for listing in [] if self._anchor and self._anchor.knows_background else self.listings:
            if any_transparent(listing.images):
                raise ValueError(
                    f"the images of {listing.files[0]} are transparent, so the picks depend on the "
                    "background that the model was trained on: give --background white, black or "
                    "R,G,B"
                )
        return stated

    def with_given_lens(self, generated: Cameras) -> Cameras:
        """Applies --size and --intrinsics to generated cameras that had none to take after."""
        size, lens = self.arguments.size, self.arguments.intrinsics
        if len(self.cameras) or (self._seen and self._seen.indices) or not (size or lens):
            return generated
        if lens:
            return relens(generated, size or centered_size(lens), lens)
        # The same field of view along the shorter side.
        focal = generated.Ks[:, 0, 0].numpy() * min(size) / generated.sizes.min(1)
        return relens(generated, size, [np.median(focal)] * 2 + [size[0] / 2, size[1] / 2])

    def to_capture(self, cameras: Cameras) -> Cameras:
        """From the model's frame into that of its capture, if one is known."""
        return self._anchor.to_capture(cameras) if self._anchor else cameras

    def save_picks(self, path: Path, indices: Sequence[int], columns: Columns) -> None:
        """Some of `listing`, with all that their file says of them."""
        save_listing(self.listing, indices, path, columns=columns)

    def save_generated(self, path: Path, captured: Cameras, columns: Columns) -> None:
        """Poses from `to_capture`, marked with their frame, so that they can be read back."""
        source = self._anchor.listing if self._anchor else None
        about = {
            k: v for k, v in (source.about if source else {}).items() if k.startswith("applied_")
        }
        is_models = source is None or source.in_model_frame
        listing = Listing(captured, [], about=about, in_model_frame=is_models)
        save_listing(listing, range(len(captured)), path, columns=columns)


def _has_photographs(listing: Listing) -> bool:
    return any(photograph.find() for photograph in listing.photographs)


def _photographed(listing: Listing) -> list[int]:
    indices, count = listing.photographed(), len(listing.cameras)
    if len(indices) < count:
        message = (
            f"{count - len(indices)} of its {count} frames have no photograph, so were not seen"
        )
        warnings.warn(f"{listing.files[0]}: {message}", stacklevel=1)
    return indices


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
    for part in filter(str.strip, text.strip("[]").split(",")):
        match = re.fullmatch(r"\s*(\d+)\s*(?:-\s*(\d+)\s*)?", part)
        if not match or int(match[1]) > (last := int(match[2] or match[1])):
            raise ValueError(f"--seen must be like 0-3,17, got {part!r}")
        if last >= count:
            raise ValueError(f"--seen has {last}, but the {count} cameras are numbered from 0")
        indices.update(range(int(match[1]), last + 1))
    return sorted(indices)

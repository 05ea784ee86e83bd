"""A trained model together with its capture."""

import os
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from ...scene.cameras import Cameras
from ...scene.gaussians import Gaussians
from ...scene.settings import Color, RenderSettings, resolve_settings
from ...util.checks import check_type
from .. import frames, rules
from ..cameras import read_listing
from ..fit import Fit
from ..frames import Frame
from ..lenses import Distortion, Pinhole
from ..listing import Array, Listing, like_resolution, with_pinholes
from ..photographs import Photographs, pinholes_of
from ..placing import Question

Undistort = Callable[[Pinhole, Distortion], Pinhole]


@dataclass(eq=False, repr=False)
class Scene:
    """A trained model and its capture's cameras, in the model's frame.

    Attributes:
        gaussians: With the trainer's rules and background as `.settings`.
        cameras: All of the capture's, with the size and the lens that were trained on.
        seen: The indices of those that were trained on, or None if the output does not tell.
        trainer: Its name; empty for a model that came without its output folder.
        model: The file that the Gaussians are from.
    """

    gaussians: Gaussians
    cameras: Cameras
    seen: list[int] | None
    trainer: str
    model: Path
    listing: Listing  # the same cameras, as the capture has them
    to_model: Array = field(default_factory=lambda: np.eye(4))
    files: list[Path] = field(default_factory=list)  # that were read, beside the model's and those
    pool: list[int] = field(default_factory=list)  # cameras that the trainer could still add
    knows_background: bool = True
    knows_antialiasing: bool = True
    undistort: Undistort | None = None  # the pinhole that the trainer makes of a lens
    applied: Array | None = None  # from COLMAP's frame to the capture's, if that is known

    def __repr__(self) -> str:
        return f"Scene({self.trainer or self.model.name}, {self.gaussians}, {self.cameras})"

    @property
    def settings(self) -> RenderSettings:
        return resolve_settings(None, self.gaussians.settings)

    def photographs(self, indices: Sequence[int] | None = None) -> Photographs:
        """Of those cameras, or of the seen ones, as the trainer had them. Each is read on use."""
        chosen, listed = (
            list(self.seen or () if indices is None else indices),
            self.listing.photographs,
        )
        photographs = [listed[index] for index in chosen if listed]
        return Photographs(photographs, self.cameras[chosen], self.settings.background)

    def from_capture(self, cameras: Cameras) -> Cameras:
        """Into the model's frame. Those of the capture's full size get the size trained on."""
        check_type("cameras", cameras, Cameras)
        full, trained = (
            list(map(tuple, c.sizes.tolist())) for c in (self.listing.cameras, self.cameras)
        )
        reduced = dict(zip(full, trained, strict=True))
        sizes = [reduced.get(tuple(size), size) for size in cameras.sizes.tolist()]
        return cameras.transformed(self.to_model).resized(np.reshape(sizes, (-1, 2)))

    def to_capture(self, cameras: Cameras) -> Cameras:
        """Back into the capture's frame, which is the one to give a robot or a trainer."""
        check_type("cameras", cameras, Cameras)
        return cameras.transformed(np.linalg.inv(self.to_model))

    def load_cameras(
        self,
        path: str | os.PathLike[str],
        *,
        size: int | Sequence[int] | None = None,
        intrinsics: Sequence[float] | None = None,
        frame: str | None = None,
    ) -> Cameras:
        """As `load_cameras`, but in the model's frame, and by default at the size trained on."""
        listing = read_listing(Path(path), size, intrinsics, undistorted=bool(self.undistort))
        cameras = self.place(listing, frame, has_own_lens=intrinsics is None)
        return like_resolution(cameras, self.cameras) if size is None else cameras

    def place(self, listing: Listing, frame: str | None, *, has_own_lens: bool) -> Cameras:
        """Another file's cameras in the model's frame, undistorted as the trainer would."""
        # Candidates may show what the model has never seen, so they need not fit.
        chosen, _ = self._question(listing).settle(frame, must_fit=False)
        cameras = listing.cameras.transformed(chosen.to_model)
        if self.undistort and has_own_lens:
            pinholes = undistorted(pinholes_of(cameras), listing.distortions, self.undistort)
            cameras = with_pinholes(cameras, pinholes).resized(cameras.sizes)
        return cameras

    def _question(self, listing: Listing) -> Question:
        options = [Frame("capture", self.to_model), Frame("as-is", np.eye(4), "as the model's own")]
        if listing.in_model_frame:
            options = [Frame("as-is", np.eye(4)), options[0]._replace(reason="as the capture's")]
        elif (applied := frames.applied_to(listing)) is not None:
            ours = np.eye(4) if self.applied is None else self.applied
            reason = "with their applied_transform undone" * (self.applied is None)
            undone = Frame("original", self.to_model @ ours @ np.linalg.inv(applied), reason)
            if not np.allclose(undone.to_model, self.to_model):
                options = [undone, options[0]._replace(reason="as the capture's"), options[1]]
        question = Question(
            self.model, self.gaussians, listing, listing.photographs, [], options[:1], options[1:]
        )

        # Where the file has cameras that the capture has too, those tell.
        def shared(option: Frame) -> int:
            return frames.count_shared(listing.cameras.transformed(option.to_model), self.cameras)

        if max(counts := list(map(shared, options))) > 1:
            question.likely, question.unlikely = [options[counts.index(max(counts))]], options
            question.photographs = []
        elif (matrix := frames.by_names(listing.cameras, self.cameras)) is not None:
            reason = f"onto those of the same names in {self.listing.files[0]}"
            question.likely.append(Frame("names", matrix, reason))
            question.doubt = f"the same images have other poses in {self.listing.files[0]}"
        elif not listing.in_model_frame and not question.likely[0].reason:
            question.photographs = []  # nothing points to another frame
        return question

    def check(self, frame: str | None, background: Color | None) -> None:
        """Raises unless the model fits the capture's photographs, if there are any."""
        fit, listed = None, self.listing.photographs
        if listed:
            likely, seen = [Frame("capture", self.to_model)], self.seen or []
            _, fit = Question(
                self.model, self.gaussians, self.listing, listed, seen, likely
            ).settle(frame)
        self.learn_rules(fit, background)

    def learn_rules(self, fit: Fit | None, background: Color | None) -> None:
        """Takes from the photographs what no file states, and the caller does not."""
        if background is not None:
            self.gaussians.settings = replace(self.settings, background=background)
            self.knows_background = True
        if fit is None:
            return
        stated, listed = self.settings, self.listing.photographs
        unknown = {
            "background": not self.knows_background,
            "antialiasing": not self.knows_antialiasing,
        }
        settings, is_told = rules.learn(
            self.gaussians, self.cameras, listed, self.seen or [], fit, stated, **unknown
        )
        self.knows_background |= is_told
        found = []
        if settings.background != stated.background:
            color = ",".join(f"{channel:g}" for channel in settings.background)
            found.append(f"the background {'white' if color == '1,1,1' else color}")
        if replace(settings, background=stated.background) != stated:
            found.append(f"antialiasing with a blur of {settings.blur:g}")
        if found:
            self.gaussians.settings = settings
            message = (
                f"{self.model} is rendered with {' and '.join(found)}, as that fits its photographs"
            )
            warnings.warn(message, stacklevel=1)


def undistorted(
    pinholes: list[Pinhole], distortions: Sequence[Distortion | None], undistort: Undistort
) -> list[Pinhole]:
    pairs = list(zip(pinholes, distortions or [None] * len(pinholes), strict=True))
    with np.errstate(all="ignore"):  # an absurd lens is reported as one that is not finite
        made = {(lens, bent): undistort(lens, bent) if bent else lens for lens, bent in set(pairs)}
    return [made[pair] for pair in pairs]

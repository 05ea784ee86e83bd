"""Settles which frame a file of cameras is in: by photographs, by geometry, or by the caller."""

import warnings
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np

from ..scene.gaussians import Gaussians
from ..scene.settings import resolve_settings
from .fit import Fit, best_fit
from .frames import Frame
from .likeness import render_thumbnails
from .listing import Listing
from .photographs import Photograph

STATED = "stated"  # the name for the first frame, whichever that is
_SAMPLE = 8  # views that are asked whether they see anything


@dataclass
class Question:
    """In which frame are the cameras of `listing`?"""

    model: Path
    gaussians: Gaussians
    listing: Listing
    photographs: Sequence[Photograph]
    seen: Sequence[int]  # the views that the model is said to be trained on
    likely: list[Frame]  # the first is what the files state; with others, they leave it open
    unlikely: Iterable[Frame] = ()  # taken only if photographs bear one out
    doubt: str = ""  # why it is open

    def settle(self, chosen: str | None, *, must_fit: bool = True) -> tuple[Frame, Fit | None]:
        """The fit is None unless photographs bear the frame out."""
        if chosen is not None:
            fit = self._fit([frame := self._named(chosen)])
            return frame, fit if fit and fit.is_true else None
        fit = self._fit(_distinct(chain(self.likely, self.unlikely)))
        # A frame that no file points to has to prove itself.
        is_likely = fit is not None and any(fit.frame is frame for frame in self.likely)
        is_true = fit is not None and fit.is_true and (is_likely or fit.is_clear)
        if fit and not is_true and must_fit:
            raise ValueError(self._misfit(fit))
        if fit and is_true:
            frame, evidence = fit.frame, f" (renders match photographs to {_psnr(fit):.0f} dB)"
        else:
            frame, evidence, fit = self._by_geometry(), "", None
        if frame.reason:
            message = f"{self.listing.files[0]}: its cameras are taken {frame.reason}{evidence}"
            warnings.warn(message, stacklevel=1)
        return frame, fit

    def _fit(self, frames: Iterable[Frame]) -> Fit | None:
        if not len(self.gaussians):
            return None
        cameras = self.listing.stated or self.listing.cameras
        return best_fit(self.gaussians, cameras, self.photographs, self.seen, frames)

    def _named(self, name: str) -> Frame:
        if name == STATED:
            return self.likely[0]
        names = [STATED]
        for frame in chain(self.likely, self.unlikely):
            if frame.name == name:
                return frame
            names.append(frame.name)
        raise ValueError(
            f"the frame of {self.listing.files[0]} must be one of "
            f"{', '.join(dict.fromkeys(names))}, got {name!r}"
        )

    def _misfit(self, fit: Fit) -> str:
        cause = (
            "They match better shifted or zoomed, so the model was moved or scaled"
            if fit.is_displaced
            else "The model may have been moved, turned or scaled since training, or be of another "
            "capture or COLMAP run, or the poses may be in another convention"
        )
        return (
            f"{self.model} does not fit the photographs of {self.listing.files[0]}: its best "
            f"renders have a PSNR of {_psnr(fit):.1f} dB, and their detail correlates by "
            f"{fit.correlation:.2f} (most trained views give over 0.7). {cause}. Give cameras "
            f"in the model's frame, or go on regardless with --frame {STATED}"
        )

    def _by_geometry(self) -> Frame:
        """It only rules frames out: a room seen from outside fills the picture as well as any."""
        frames, file = list(_distinct(self.likely)), self.listing.files[0]
        views = list(self.seen or range(len(self.listing.cameras)))
        if not views or not len(self.gaussians) or (len(frames) == 1 and not self.seen):
            return frames[0]
        sample = views[:: -(-len(views) // _SAMPLE)]
        most = len(sample) // 4 if self.seen else 0  # that a frame which is ruled out may have
        if len(frames) == 1 and self._count_seeing(frames[0], sample[: most + 1]) > most:
            return frames[0]
        counts = [self._count_seeing(frame, sample) for frame in frames]
        left = [frame for frame, count in zip(frames, counts, strict=True) if count > most]
        if not left:
            raise ValueError(
                f"{'most' if any(counts) else 'the'} {'seen ' * bool(self.seen)}cameras of {file} "
                f"see nothing of {self.model}, so the two are likely in different coordinate "
                f"frames: give cameras in the model's, or go on with --frame {STATED}"
            )
        if len(left) == 1 and (len(frames) == 1 or max(counts) > len(sample) // 2):
            return left[0]
        raise ValueError(
            f"{self.doubt}, and {file} has no photographs that could tell: give "
            + ", or ".join(
                f"--frame {frame.name} to take its cameras {frame.reason or 'as they are'}"
                for frame in frames
            )
        )

    def _count_seeing(self, frame: Frame, views: list[int]) -> int:
        cameras = self.listing.cameras[views].transformed(frame.to_model)
        settings = resolve_settings(None, self.gaussians.settings)
        return int(
            render_thumbnails(self.gaussians, cameras, settings).alpha.flatten(1).any(1).sum()
        )


def _psnr(fit: Fit) -> float:
    return float(fit.likeness.psnrs.max())


def _distinct(frames: Iterable[Frame]) -> Iterator[Frame]:
    given: list[Frame] = []
    for frame in frames:
        if not any(np.allclose(frame.to_model, other.to_model, atol=1e-5) for other in given):
            given.append(frame)
            yield frame

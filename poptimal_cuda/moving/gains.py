"""Candidate views on rings round the object, and what each is worth."""

import math
from typing import NamedTuple

import numpy as np
import torch

from ..mapping.surfels import discs, thinned
from ..raster.accumulation import hessian
from ..scene.cameras import Cameras
from ..views.scoring import score_views
from .model import Model
from .planning import ring_views
from .se3 import Array
from .unseen import UnseenSpace

SIDES = 30  # views on a ring
_WIDTH = 32  # pixels, for scoring
_REVISIT = 0.02  # square metres that a new place is worth where no space is unseen
_NEAR = 0.25  # radians of direction, or logarithms of distance, within which views are alike


class Lens(NamedTuple):
    """The robot's camera."""

    focal: float  # pixels
    fov: float  # horizontal, in radians
    slope: float  # the tangent of half the vertical field of view
    height: float  # its z in the world


class Appraiser:
    """Scores views again only once its model has grown.

    Args:
        radii: Of the rings, for an object of up to 0.6 m in radius. They grow with a larger one.
        floor: Its z in the world.
    """

    def __init__(
        self, model: Model, criterion: str | float, radii: tuple[float, ...], floor: float
    ) -> None:
        self.model, self._criterion, self._space = model, criterion, UnseenSpace(model)
        self._radii, self._floor = np.array(radii), floor - model.height
        self._scored: tuple[tuple[int, int], Array] | None = None

    @property
    def radii(self) -> Array:
        return max(1, self.model.radius / 0.6) * self._radii

    def candidates(self, lens: Lens) -> Cameras:
        """Ring by ring, relative to the model's middle."""
        height = lens.height - self.model.height - self.model.middle[2]
        fov = math.degrees(lens.fov)
        return ring_views(height, radii=tuple(self.radii), count=SIDES, size=_WIDTH, fov=fov)

    def gains(self, lens: Lens) -> Array:
        """[rings, SIDES]. View a of a ring is a / SIDES of a turn from the model's x axis."""
        model, explores = self.model, self._criterion == "explore"
        places = np.outer(self.radii, np.exp(1j * math.tau * np.arange(SIDES) / SIDES))  # x + iy
        state = len(model.keyframes if explores else model.views), int(8 * math.log(len(model.map)))
        if self._scored is None or self._scored[0] != state:
            gains = self._new_area(places.ravel(), lens) if explores else self._information(lens)
            self._scored = state, gains.reshape(places.shape)
        if not explores:
            return self._scored[1]
        # Voxels hide detail, and promise what no view delivers. So each visit lowers a gain.
        taken = np.array([camera[:3, 3] for camera in model.views.values()]) - model.middle
        gaps = np.abs(np.log(places[..., None] / (taken[:, :2] @ [1, 1j])))
        visits = np.exp(-((gaps / _NEAR) ** 2)) @ [model.visits[key] for key in model.views]
        return (self._scored[1] + _REVISIT) / (1 + visits / 4)

    def _new_area(self, places: Array, lens: Lens) -> Array:
        model = self.model
        eyes = np.stack([places.real, places.imag, 0 * places.real], axis=1) + model.middle
        eyes[:, 2] = lens.height - model.height
        # Pixels that are coarser than the surfels leave gaps between them.
        sharpness = np.minimum(1.5 * model.spacing * lens.focal / np.abs(places), 1)
        return sharpness * self._space.new_area(eyes, self._floor, lens.slope)

    def _information(self, lens: Lens) -> Array:
        model, spacing, candidates = self.model, 4.5 * self.model.spacing, self.candidates(lens)
        surfels = model.map.surfels[thinned(model.map.surfels.positions, spacing)]
        places = surfels.positions - model.middle
        coarse = discs(places, surfels.normals, surfels.colors, 0.7 * spacing).to(model.device)
        viewmats = torch.from_numpy(np.linalg.inv(list(model.views.values())) @ model.centering)
        past = Cameras(viewmats, candidates.Ks[:1].expand(len(viewmats), 3, 3), _WIDTH, _WIDTH)
        gains = score_views(coarse, candidates, hessian(coarse, past), criterion=self._criterion)
        return gains.cpu().numpy()

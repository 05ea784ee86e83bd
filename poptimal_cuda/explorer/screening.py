"""Keeps frames out of the map whose poses cannot be right."""

import math
from dataclasses import dataclass

from ..mapping.fusion import SurfelMap
from ..mapping.rgbd import Array, RgbdFrame

BLIND = "the frames have no valid depth"
_JUMP, _FARTHEST = 1.5, 2000.0  # metres between two frames: over the first, a pose has jumped
_CONTRADICTED = 0.3  # of the known surface in view
_DOUBTS = 2  # frames that contradict the map, before the scene is taken to have changed
_BLANKS = 6  # in a row, before the robot stops travelling


@dataclass
class Screen:
    place: list[float] | None = None  # of the last frame that passed
    suspect: list[float] | None = None  # of the last frame, if it jumped and did not pass
    doubts: int = 0
    blanks: int = 0
    has_jumped: bool = False  # whether the last frame that passed starts afresh

    @property
    def is_blind(self) -> bool:
        return self.blanks >= _BLANKS

    def judge(self, frame: RgbdFrame, pose: Array, surface: SurfelMap) -> str | None:
        """Why the frame must not be used, or None."""
        place, suspect, self.suspect = pose[:3, 3].tolist(), self.suspect, None
        self.blanks = 0 if frame.farthest else self.blanks + 1
        if self.place is None:
            self.place, self.has_jumped = place if frame.farthest else None, True
            return None
        moved = math.dist(place, self.place)
        contradiction = surface.contradiction(frame, pose) if moved < _FARTHEST else 1.0
        if moved > _JUMP:
            # Where nothing is mapped, only the next pose can bear this one out.
            is_repeated = suspect is not None and math.dist(place, suspect) <= _JUMP
            if not (contradiction <= _CONTRADICTED or (math.isnan(contradiction) and is_repeated)):
                self.suspect = place
                return f"the pose has jumped by {moved:.3g} m, and the map does not bear it out"
        self.doubts = self.doubts + 1 if contradiction > _CONTRADICTED else 0
        if 0 < self.doubts <= _DOUBTS:
            return f"the frame sees through {contradiction:.0%} of the mapped surface in view"
        self.place, self.has_jumped = place, moved > _JUMP
        return None

"""Where a scan is bad, in colors and in decibels, and which photographs to take or keep."""

from .advice import Advice, Estimate, Region
from .keyframes import choose_frames
from .model import USUAL_RANGE, ErrorModel, predict_error
from .sharpness import sharpness_of
from .suspects import Suspect

__all__ = [
    "USUAL_RANGE",
    "Advice",
    "ErrorModel",
    "Estimate",
    "Region",
    "Suspect",
    "choose_frames",
    "predict_error",
    "sharpness_of",
]

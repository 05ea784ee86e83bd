"""Stands in for FisherRF's modified rasteriser and its view selector, and for those of its forks.

python -m poptimal_cuda.fisherrf active_train.py ...    # runs an unedited checkout
"""

from .installing import install
from .rasterizer import (
    DepthRasterizer,
    GaussianRasterizationSettings,
    GaussianRasterizer,
    SplaTAMRasterizer,
)
from .renderer import modified_render
from .selector import HRegSelector, SelectorError

__all__ = [
    "DepthRasterizer",
    "GaussianRasterizationSettings",
    "GaussianRasterizer",
    "HRegSelector",
    "SelectorError",
    "SplaTAMRasterizer",
    "install",
    "modified_render",
]

"""The fitted constants, which `python -m benchmarks.errors.fit` writes."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

FILE = Path(__file__).with_name("calibration.json")


class Calibration(NamedTuple):
    """There is one for use with photographs, and one for use without."""

    weights: dict[str, list[float]]  # for each term, a coefficient for each condition
    squared: float  # the mean squared error, over the square of the expected absolute error
    mending: list[float]  # see `Prospect.mended`
    level_range: float  # dB on either side of a scene's PSNR
    rise_range: float  # a factor on either side of a rise

    def weigh(self, conditions: Tensor) -> Tensor:
        """[B, terms, g], from 0 to 2, for conditions [B, k, g]."""
        table = torch.tensor(list(self.weights.values())).to(conditions)
        return (table @ conditions).sigmoid_().mul_(2)


@cache
def calibration_for(has_photographs: bool) -> Calibration:
    content = json.loads(FILE.read_text())
    return Calibration(**content["with photographs" if has_photographs else "without"])

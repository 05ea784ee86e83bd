"""What goes wrong between a scene and the frames that a mapper gets."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

FAULTS = ("stranger", "leak", "elsewhere", "part", "everything", "nothing")


class Sensor(NamedTuple):
    size: int = 192
    """Of the square image, which spans 90 degrees."""
    noise: float = 0.0
    """The depth's standard deviation, as a share of the depth. With it, masks are a pixel off."""
    wrong_masks: float = 0.0
    """The share of frames whose mask is wrong. The first frame is one of them."""

    def __str__(self) -> str:
        return f"{self.size}px_noise_{self.noise:g}_wrong_{self.wrong_masks:g}"

    def fault(self, seed: int, time: int) -> str | None:
        """One of `FAULTS` or None, which is the same for every method."""
        if not self.wrong_masks:
            return None
        if time == 0:
            return FAULTS[seed % len(FAULTS)]
        random = np.random.default_rng([seed, 2, time])
        return str(random.choice(FAULTS)) if random.random() < self.wrong_masks else None

    def blur(self, depth: np.ndarray, mask: np.ndarray, random: np.random.Generator) -> None:
        """In place."""
        if self.noise:
            depth *= 1 + self.noise * random.standard_normal(depth.shape, np.float32)
            mask[:] = random.choice([ndimage.maximum_filter, ndimage.minimum_filter])(
                mask, footprint=ndimage.generate_binary_structure(2, 1)
            )


def spoiled(mask: np.ndarray, fault: str, random: np.random.Generator) -> np.ndarray:
    """A wrong mask. The simulator makes the one that lies on a stranger."""
    size = len(mask)
    if fault == "leak":  # onto the floor and the walls behind
        return ndimage.maximum_filter(mask, size // 6)
    if fault == "elsewhere":
        return np.roll(mask, random.integers(size // 5, size // 2) * random.choice([-1, 1]), axis=1)
    if fault == "part" and mask.any():
        across = np.tensordot(random.normal(size=2), np.indices(mask.shape), 1)
        return mask & (across > np.quantile(across[mask], 0.7))
    return np.full_like(mask, fault == "everything")

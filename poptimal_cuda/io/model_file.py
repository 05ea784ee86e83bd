"""What every reader of Gaussians gives."""

from dataclasses import dataclass
from pathlib import Path

from ..scene.gaussians import Gaussians


@dataclass
class ModelFile:
    """Gaussians, and the hints that their file gives of how they were made."""

    path: Path
    gaussians: Gaussians
    # The axis about which they may be half a turn from their capture, since writers differ.
    unsure_axis: str | None = None
    is_nerfstudios: bool = False  # then they are in a frame of its making
    has_3d_filter: bool = False  # Mip-Splatting's, which is folded in
    up: list[float] | None = None

"""A capture's photographs, as the pinhole cameras that stand for them would see them."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
import torch
from PIL import Image, ImageOps
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.settings import Color
from ..util.files import decoding, naming
from .images import find_image, open_image
from .lenses import Distortion, Pinhole


class Pixels(NamedTuple):
    color: Tensor  # [H, W, 3], times alpha
    alpha: Tensor  # [H, W, 1]
    inside: Tensor  # [H, W, 1]: 1 where the photograph reaches, and else 0

    def over(self, background: Color) -> Tensor:
        return self.color + (1 - self.alpha) * self.color.new_tensor(background)


class Photograph(NamedTuple):
    path: Path  # as the capture names it
    lens: Pinhole  # its file may have another size
    distortion: Distortion | None = None

    def find(self) -> Path | None:
        """Its file. A data set may come with only the reduced copies in images_2 and the like."""
        if file := find_image(self.path):
            return file
        folder = next((f for f in self.path.parents if f.name == "images"), None)
        if folder is None:
            return None
        copies = (f"{folder}_{factor}" / self.path.relative_to(folder) for factor in (2, 4, 8))
        return next(filter(None, map(find_image, copies)), None)

    def read(self, camera: Pinhole) -> Pixels:
        """On the CPU, through `camera` at the photograph's own pose."""
        if not (file := self.find()):
            raise ValueError(f"the photograph {self.path} is missing")
        lens = self.lens
        # At this size, one of its pixels is as large as one of the camera's.
        size = [max(1, round(n * camera[axis] / lens[axis])) for axis, n in enumerate(lens[4:])]
        with naming(file), decoding():
            image = _decode(file, size[0], size[1])
        lens = lens.scaled(size[0] / lens.width, size[1] / lens.height, *size)
        inside = torch.ones(camera.height, camera.width, 1, device="cpu")
        if self.distortion or not np.allclose(lens, camera, rtol=1e-4, atol=0.01):
            image, inside = _resample(image, lens, self.distortion, camera)
        return Pixels(image[..., :3], image[..., 3:], inside)


class Photographs(Sequence[Tensor]):
    """Images [H, W, 3] with 1 as white, one for each camera. Each is read when it is asked for."""

    def __init__(
        self, photographs: Sequence[Photograph], cameras: Cameras, background: Color = (0, 0, 0)
    ) -> None:
        if len(photographs) != len(cameras):
            raise ValueError("the cameras' file names no photographs")
        if missing := [photograph.path for photograph in photographs if not photograph.find()]:
            raise ValueError(
                f"{len(missing)} of {len(cameras)} photographs are missing, such as {missing[0]}"
            )
        self._views = list(zip(photographs, pinholes_of(cameras), strict=True))
        self._background = background

    def __len__(self) -> int:
        return len(self._views)

    @overload
    def __getitem__(self, index: int) -> Tensor: ...
    @overload
    def __getitem__(self, index: slice) -> list[Tensor]: ...
    def __getitem__(self, index: int | slice) -> Any:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        photograph, camera = self._views[index]
        return photograph.read(camera).over(self._background)


def pinholes_of(cameras: Cameras) -> list[Pinhole]:
    lenses = cameras.matrices()[1][:, [0, 1, 0, 1], [0, 1, 2, 2]].tolist()
    return [
        Pinhole(*lens, *size) for lens, size in zip(lenses, cameras.sizes.tolist(), strict=True)
    ]


def _decode(file: Path, width: int, height: int) -> Tensor:
    """[height, width, 4], with color times alpha."""
    with open_image(file) as opened:
        image: Image.Image = opened
        # COLMAP takes pixels as they are stored, and other tools turn them as EXIF says.
        if (image.width - image.height) * (width - height) < 0:
            image = ImageOps.exif_transpose(image) or image
        else:
            image.draft("RGB", (width, height))
        if image.mode.startswith("I"):  # 16 bits of gray, which Pillow would clip
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        is_clear = image.has_transparency_data
        image = image.convert("RGBA").convert("RGBa") if is_clear else image.convert("RGB")
        image = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
    values = np.ones((height, width, 4), np.float32)
    values[..., : 3 + is_clear] = np.asarray(image) / np.float32(255)
    return torch.from_numpy(values)


def _resample(
    image: Tensor, lens: Pinhole, distortion: Distortion | None, camera: Pinhole
) -> tuple[Tensor, Tensor]:
    pixels = np.stack(np.meshgrid(np.arange(camera.width), np.arange(camera.height)), axis=-1)
    rays = (pixels + 0.5 - camera[2:4]) / camera[:2]
    places = (distortion.apply(rays) if distortion else rays) * lens[:2] + lens[2:4]
    grid = torch.from_numpy(2 * places / lens[4:] - 1).float()
    sampled = torch.nn.functional.grid_sample(
        image.permute(2, 0, 1)[None], grid[None], padding_mode="border", align_corners=False
    )
    return sampled[0].permute(1, 2, 0), (grid.abs() <= 1).all(-1, keepdim=True).float()

"""Photographs with their cameras, split into a pool to pick from and views to test on."""

import math
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
import trimesh
from PIL import Image
from torch import Tensor

import poptimal_cuda as po
from poptimal_cuda.io import colmap
from poptimal_cuda.io.cameras import read_listing
from poptimal_cuda.io.images import find_image

from ..data import data_folder

WHITE = (1.0, 1.0, 1.0)
COPIES = 90
_USUAL = 3.0  # distance from a scene that is 2 wide
UNEVEN = {
    "playbot": "playbot_31k.ply",
    "plant": "plant.splat",
    "guitar": "guitar.compressed.ply",
}


@dataclass
class Photos:
    cameras: po.Cameras
    images: Tensor  # [C, H, W, 3], from 0 to 1

    def __len__(self) -> int:
        return len(self.cameras)

    def __getitem__(self, views: list[int]) -> "Photos":
        return Photos(self.cameras[views], self.images[views])


@dataclass
class Capture:
    pool: Photos
    test: Photos
    settings: po.RenderSettings
    points: Tensor | None = None  # [n, 3], to start from. Otherwise a cube of this half side:
    reach: float = 1.3
    uneven: bool = False  # then the scene is round the origin, and not every camera faces it
    radius: float | None = None  # in place of the cameras' own, which a cluster would shrink

    @property
    def extent(self) -> float:
        """The radius of the pool's cameras, which scales the steps of the means."""
        if self.radius is not None:
            return self.radius
        centers = self.pool.cameras.centers
        return float((centers - centers.mean(0)).norm(dim=1).median())


def load_capture(name: str, width: int, device: str = "cpu") -> Capture:
    """A folder of captures/ (Blender, nerfstudio or COLMAP), or a pool that is rendered.

    Those are a splat of `UNEVEN`, one with "-lingering" after it, or a room with "-photos" after
    it. Images are reduced to `width` if they are wider.
    """
    if (splat := name.removesuffix("-lingering")) in UNEVEN:
        splats = po.load_gaussians(data_folder("splats") / UNEVEN[splat])
        return (uneven_pool if splat == name else lingering_pool)(splats.to(device), width)
    if name.endswith("-photos"):
        return room_pool(name.removesuffix("-photos"), device)
    folder = data_folder(f"captures/{name}")
    if (folder / "transforms_test.json").exists():
        files = (folder / f"transforms_{split}.json" for split in ("train", "test"))
        pool, test = (_read_photos(file, width, device) for file in files)
        return Capture(pool, test, po.RenderSettings.inria(WHITE))
    photos = _read_photos(folder, width, device)
    if model := colmap.find(folder):
        points = colmap.read_points(model)
    else:
        points = trimesh.load(folder / "sparse_pc.ply").vertices
    views = range(len(photos))
    pool, test = photos[[view for view in views if view % 8]], photos[list(views[::8])]
    return Capture(pool, test, po.RenderSettings.inria(), torch.tensor(np.asarray(points)).float())


def _read_photos(path: Path, width: int, device: str) -> Photos:
    listing = read_listing(path)
    cameras = listing.cameras.scaled(min(1, width / int(listing.cameras.width)))
    images = []
    for base in listing.images:
        with Image.open(find_image(base) or base) as photo:
            flat = Image.alpha_composite(
                Image.new("RGBA", photo.size, "white"), photo.convert("RGBA")
            )
        small = flat.convert("RGB").resize((cameras.width, cameras.height), Image.Resampling.BOX)
        images.append(np.asarray(small))
    return Photos(cameras, torch.from_numpy(np.stack(images)).to(device) / 255)


def uneven_pool(scene: po.Gaussians, width: int, count: int = 200) -> Capture:
    """A planner's pool: from 0.5 to 3 times the usual distance, aimed with 30° of scatter."""
    random = torch.Generator().manual_seed(0)
    outward, aside = torch.randn(2, count, 3, generator=random)
    outward = torch.nn.functional.normalize(outward)
    eyes = outward * _USUAL * (0.5 + 2.5 * torch.rand(count, 1, generator=random))
    aside = torch.nn.functional.normalize(torch.linalg.cross(outward, aside))
    scatter = math.radians(30) * torch.randn(count, 1, generator=random)
    aims = eyes - outward * scatter.cos() + aside * scatter.sin()
    return replace(_rendered(scene, eyes, aims, width), uneven=True)


def lingering_pool(scene: po.Gaussians, width: int) -> Capture:
    """`COPIES` poses within half a degree of one another, and then ten that are spread."""
    jitter = torch.rand(COPIES, 3, generator=torch.Generator().manual_seed(0)) - 0.5
    copies = _USUAL * (torch.tensor([0.6, -0.3, 0.74]) + math.radians(0.25) * jitter)
    eyes = torch.cat([copies, po.Cameras.sphere(10, _USUAL).centers.float()])
    return replace(_rendered(scene, eyes, torch.zeros_like(eyes), width), radius=_USUAL)


def _rendered(scene: po.Gaussians, eyes: Tensor, aims: Tensor, width: int) -> Capture:
    """The scene's own renders are the photographs, and the test views lie evenly on a sphere."""
    low, high = scene.means.quantile(scene.means.new_tensor([0.01, 0.99]), dim=0)
    radius = float((high - low).max()) / 2
    unit = po.Gaussians(
        (scene.means - (low + high) / 2) / radius,
        scene.log_scales - math.log(radius),
        scene.quats,
        scene.logit_opacities,
        scene.sh,
    )
    lens = {"up": (0, -1, 0), "width": width, "height": width}
    settings = po.RenderSettings.inria(WHITE)

    def photograph(cameras: po.Cameras) -> Photos:
        # Rendered larger and averaged, as a sensor would: the blur of a pixel swells small splats.
        large = (po.render(unit, one.scaled(3), settings=settings).color for one in cameras)
        shrunk = [image.unflatten(2, (-1, 3)).unflatten(1, (-1, 3)).mean((2, 4)) for image in large]
        return Photos(cameras, torch.cat(shrunk).clamp(0, 1))

    pool = photograph(po.Cameras.look_at(eyes, aims, **lens))
    test = photograph(po.Cameras.sphere(24, _USUAL, **lens))
    return Capture(pool, test, settings, reach=1.1)


def room_pool(name: str, device: str) -> Capture:
    """Photographs of a simulated building without depth. Training starts from random points."""
    from ..rooms.world import room_of  # it needs Embree

    room, random = room_of(name), np.random.default_rng(0)
    cameras = room.poses(200, random)
    images = torch.from_numpy(np.stack([room.capture(camera).color for camera in cameras]))
    points = torch.from_numpy(random.uniform(*room.bounds, (5000, 3))).float()
    test = Photos(room.tests[0], room.tests[1].to(device))
    return Capture(Photos(cameras, images.to(device)), test, po.RenderSettings.inria(), points)

"""A small capture with photographs, of a room of which one end has been seen."""

import torch

import poptimal_cuda as po
from poptimal_cuda.util.colors import as_picture

from ..files import transforms, write
from ..views import places

NAMES = ["<img src=x onerror=alert(1)>", "<script>alert(1)<!--", "=1+1", '"><b>&amp;']
SEEN, BLURRED = 8, 5

_EYES = torch.tensor([[x, y, 1.2] for x in (0.0, -0.4) for y in (-0.6, -0.2, 0.2, 0.6)])
_GAZES = torch.tensor([[1, y, -0.2] for y in (-0.4, 0.3, -0.2, 0.5) * 2])
CAMERAS = po.Cameras.look_at(_EYES, _EYES + _GAZES, width=40, height=30, fov=70)
CAMERAS += places.looking_about([[0.3, 0.1, 1.2]], turns=6)
_WALLS = places.model(places.box((-2, -1.5, 0), (2, 1.5, 2.4), 0.2)[1:])  # open behind the cameras
ROOM = _WALLS.replace(sh=torch.randn(_WALLS.sh.shape, generator=torch.Generator().manual_seed(0)))


def write_capture(folder):
    """Gives the arguments that name its model, its cameras and those that were seen."""
    content, photographs = transforms(CAMERAS), po.render(ROOM, CAMERAS[:SEEN]).color
    photographs[BLURRED] = photographs[BLURRED].mean((0, 1)).lerp(photographs[BLURRED], 0.3)
    for index, frame in enumerate(content["frames"]):
        frame["file_path"] = f"{NAMES[index % 4]}{index}.png"
        if index < SEEN:
            as_picture(photographs[index]).save(folder / frame["file_path"])
    po.save_gaussians(ROOM, model := folder / "<i>scene.ply")
    return [str(model), str(write(folder / "cameras.json", content)), "--seen", f"0-{SEEN - 1}"]

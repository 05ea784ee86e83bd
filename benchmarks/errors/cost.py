"""What predictions and keyframes cost on one CPU thread, beside the work that they cannot avoid."""

import contextlib
import io
import struct
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

import poptimal_cuda as po
from poptimal_cuda.cli import main
from poptimal_cuda.io.tracks import POINT

from ..data import data_folder, frame
from ..store import Key, Record

FRAMES, POINTS = 2000, 300_000
_TRACK = 6  # frames that see each point
_SEEN, _NEW = 24, 8  # views


def seconds(work: Callable[[], object], repeats: int) -> float:
    """Of the processor, at the least."""
    times = []
    for _ in range(repeats):
        start = time.process_time()
        work()
        times.append(time.process_time() - start)
    return round(min(times), 4)


def time_maps(file: str, size: int) -> Record:
    gaussians = po.load_gaussians(data_folder("splats") / file)
    cameras = frame(gaussians, _SEEN + _NEW, size)
    new, old = cameras[::4], cameras[[view for view in range(len(cameras)) if view % 4]]
    images = po.render(gaussians, old).color.clamp(0, 1).mul(255).byte()
    seen = po.hessian(gaussians, old)
    errors = po.ErrorModel(gaussians, seen, images=images)
    return {
        "hessian": seconds(lambda: po.hessian(gaussians, old), 2),
        "fit": seconds(lambda: po.ErrorModel(gaussians, seen, images=images), 2),
        "render": seconds(lambda: po.render(gaussians, new), 3),
        "map": seconds(lambda: errors.render(new), 3),
    }


def write_walk(folder: Path, width: int) -> None:
    """A COLMAP project of a walk round a courtyard. Every frame has the same JPEG."""
    (model := folder / "sparse/0").mkdir(parents=True)
    (folder / "images").mkdir()
    random, height = np.random.default_rng(0), width * 9 // 16
    with Image.open(min(data_folder("captures/garden/images").iterdir())) as photo:
        pixels = np.asarray(photo.convert("RGB").resize((width, height)))
    pixels = (pixels + random.normal(0, 3, pixels.shape)).clip(0, 255).astype(np.uint8)
    Image.fromarray(pixels).save(folder / "frame.jpg", quality=90)

    def ring(places: np.ndarray, radius: float) -> np.ndarray:
        angles = places * 2 * np.pi / FRAMES
        return radius * np.stack([np.cos(angles), np.sin(angles), 0 * angles], 1)

    frames = np.arange(FRAMES)
    aims = ring(frames + 60 * np.sin(frames / 20), 8)
    cameras = po.Cameras.look_at(torch.tensor(ring(frames, 5)), torch.tensor(aims))
    lens = struct.pack("<QIiQQ3d", 1, 1, 0, width, height, 0.8 * width, width / 2, height / 2)
    (model / "cameras.bin").write_bytes(lens)
    keypoints = POINTS * _TRACK // FRAMES
    with (model / "images.bin").open("wb") as file:
        file.write(struct.pack("<Q", FRAMES))
        for index, matrix in enumerate(cameras.viewmats.double().numpy()):
            quat = Rotation.from_matrix(matrix[:3, :3]).as_quat(scalar_first=True)
            file.write(struct.pack("<I7dI", index, *quat, *matrix[:3, 3], 1))
            file.write(f"{index:04}.jpg\0".encode() + struct.pack("<Q", keypoints))
            file.write(bytes(24 * keypoints))
            (folder / f"images/{index:04}.jpg").hardlink_to(folder / "frame.jpg")

    rows = np.zeros(POINTS, [("point", POINT), ("track", "<u4", (_TRACK, 2))])
    places = random.uniform(0, FRAMES, POINTS)
    rows["point"]["id"], rows["point"]["length"] = np.arange(POINTS), _TRACK
    rows["point"]["xyz"] = ring(places, 8) + random.normal(0, (0.2, 0.2, 0.6), (POINTS, 3))
    rows["track"][..., 0] = (places[:, None] + random.normal(0, 30, (POINTS, _TRACK))) % FRAMES
    (model / "points3D.bin").write_bytes(struct.pack("<Q", POINTS) + rows.tobytes())


def time_keyframes(width: int) -> Record:
    """The whole command, but for Python's start and the imports."""
    with tempfile.TemporaryDirectory() as scratch:
        write_walk(folder := Path(scratch), width)
        import poptimal_cuda.cli.keyframes  # noqa: F401

        def read() -> None:
            for file in (folder / "images").iterdir():
                with Image.open(file) as image:
                    np.asarray(image)

        def choose() -> None:
            with contextlib.redirect_stdout(io.StringIO()):
                if main(["keyframes", scratch]):
                    raise SystemExit("the command failed")

        return {"reading": seconds(read, 1), "command": seconds(choose, 1)}


def perform(key: Key) -> Record:
    case, _, method = key
    torch.set_num_threads(1)
    name, size = case.split(", ")
    return time_maps(name, int(size)) if method == "maps" else time_keyframes(int(size))

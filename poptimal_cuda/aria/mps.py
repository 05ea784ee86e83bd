"""The files of Project Aria's Machine Perception Services."""

import csv
import gzip
import json
import os
import warnings
from pathlib import Path
from typing import IO, Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from ..io.listing import unit_quaternions
from ..util.files import decoding, naming
from ..util.rotations import matrices_of

File = str | os.PathLike[str]

# A calibration does not state its image size, but its principal point tells which of these it is.
_VALID_RADIUS_FROM_SIZE = {(640, 480): 330.0, (2880, 2880): 1415.0, (1408, 1408): 707.5}
_MOST_TITLES = 10  # lines
_NEAREST_FRAME = 50_000  # microseconds


class Points(NamedTuple):
    positions: Tensor
    """[N, 3]."""
    uids: Tensor
    dist_std: Tensor
    inv_dist_std: Tensor
    """A standard deviation too: larger is worse."""


class Trajectory(NamedTuple):
    timestamps: Tensor
    """[T], in microseconds."""
    T_world_device: Tensor
    """[T, 12], as a `PoseTW`."""


class Calibration(NamedTuple):
    camera: Tensor
    """[34], as a `CameraTW` on the device."""
    serial: str


def _read_columns(path: Path, **kinds: str) -> NDArray[Any]:
    with (
        naming(path),
        decoding(),
        (gzip.open if path.suffix.lower() == ".gz" else open)(
            path, "rt", encoding="utf-8-sig"
        ) as file,
    ):
        delimiter, names = _heading(file, list(kinds))
        lines = (line for line in file if line.strip(f"{delimiter} \r\n") and line[:2] != "# ")
        if delimiter != ",":
            lines = (line.replace(",", ".") for line in lines)
        # The last column is read too, so that a row that is cut off shows.
        columns, row = [*map(names.index, kinds), len(names) - 1], [*kinds.items(), ("last", "S1")]
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # numpy remarks on a file without rows
            try:
                return np.loadtxt(
                    lines,
                    row,
                    delimiter=delimiter,
                    comments=None,  # or a spreadsheet's #REF! would drop its row
                    quotechar='"',
                    usecols=columns,
                    ndmin=1,
                )
            except ValueError as error:
                raise ValueError(f"it is cut off or damaged: {error}") from error


def _heading(file: IO[str], wanted: list[str]) -> tuple[str, list[str]]:
    """The delimiter and the columns. A spreadsheet may have put a title above them."""
    for _ in range(_MOST_TITLES):
        line = file.readline(1 << 16)
        delimiter = max(",;\t", key=line.count)
        names = [name.strip().lower() for name in next(csv.reader([line], delimiter=delimiter), [])]
        if not set(wanted).isdisjoint(names):
            break
    if missing := [name for name in wanted if name not in names]:
        raise ValueError(f"it has no column {missing[0]}, so it is not that kind of MPS file")
    return delimiter, names


def _stacked(table: NDArray[Any], *names: str) -> Tensor:
    return torch.from_numpy(np.stack([table[name] for name in names], axis=-1))


def load_points(
    path: File, *, max_inv_dist_std: float = 0.005, max_dist_std: float = 0.01
) -> Points:
    """From semidense_points.csv.gz or global_points.csv.gz, within MPS's documented limits."""
    numbers = dict.fromkeys(("px_world", "py_world", "pz_world", "dist_std", "inv_dist_std"), "f8")
    table = _read_columns(Path(path), uid="i8", **numbers)
    table = table[(table["inv_dist_std"] <= max_inv_dist_std) & (table["dist_std"] <= max_dist_std)]
    values = _stacked(table, *numbers).float()
    return Points(
        values[:, :3].contiguous(), _stacked(table, "uid")[:, 0], values[:, 3], values[:, 4]
    )


def load_trajectory(path: File) -> Trajectory:
    """From closed_loop_trajectory.csv."""
    rotation, position = (
        [f"{kind}{a}_world_device" for a in axes] for kind, axes in (("q", "wxyz"), ("t", "xyz"))
    )
    columns = ["tracking_timestamp_us", *rotation, *position]  # pandas writes times with a point
    table = _read_columns(Path(path), **dict.fromkeys(columns, "f8"))
    with naming(Path(path)):
        if not (is_finite := _stacked(table, *columns).isfinite().all(1)).all():
            row = int(is_finite.byte().argmin())
            time = table["tracking_timestamp_us"][row]
            raise ValueError(f"the pose in row {row + 1:,}, at {time:.0f} us, is not finite")
        table = table[table["tracking_timestamp_us"].argsort(kind="stable")]
        rotations = torch.from_numpy(
            matrices_of(unit_quaternions(_stacked(table, *rotation).numpy()))
        )
    poses = torch.cat([rotations.flatten(1), _stacked(table, *position)], dim=1)
    return Trajectory(_stacked(table, "tracking_timestamp_us")[:, 0].long(), poses)


def load_calibration(path: File, label: str = "camera-rgb") -> Calibration:
    """One camera, from the first line of online_calibration.jsonl."""
    with Path(path).open(encoding="utf-8-sig") as file, naming(Path(path)), decoding():
        first = json.loads(next(filter(str.strip, iter(lambda: file.readline(1 << 20), "")), ""))
        cameras = {camera["Label"]: camera for camera in first["CameraCalibrations"]}
        if label not in cameras:
            raise ValueError(f"it has no camera {label!r}, only {', '.join(cameras)}")
        model, mount = cameras[label]["Projection"], cameras[label]["T_Device_Camera"]
        if model["Name"] != "FisheyeRadTanThinPrism" or len(model["Params"]) != 15:
            raise ValueError(f"its {label} is {model['Name']}, not Fisheye624")
        focal, cx, cy, *distortion = model["Params"]
        sizes = [s for s in _VALID_RADIUS_FROM_SIZE if np.allclose((2 * cx, 2 * cy), s, rtol=0.1)]
        if not sizes:
            raise ValueError(f"its {label} is none of the sensors of a first-generation Aria")
        w, vector = mount["UnitQuaternion"]
        rotation = matrices_of(unit_quaternions(np.array([[w, *vector]], float)))[0].T
        radius = _VALID_RADIUS_FROM_SIZE[sizes[0]]
        values = [*sizes[0], focal, focal, cx, cy, 1, 0, radius, radius, *rotation.flatten()]
        values += [*-rotation @ mount["Translation"], *distortion]
        return Calibration(
            torch.from_numpy(np.array(values, float)), str(cameras[label].get("SerialNumber", ""))
        )


def load_observations(
    path: File, uids: Tensor, timestamps: Tensor, *, serial: str | None = None
) -> Tensor:
    """[F, N], for `lift_features`: whether the frame at each timestamp observed each point.

    From semidense_observations.csv.gz. A frame takes the observations nearest to it in time, within
    50 ms, by the camera with that `serial` or else by any.
    """
    table = _read_columns(
        Path(path), uid="i8", frame_tracking_timestamp_us="i8", camera_serial="S40"
    )
    if serial is not None:
        table = table[table["camera_serial"] == serial.encode()]
    times, wanted = (
        table["frame_tracking_timestamp_us"],
        torch.as_tensor(uids, device="cpu").numpy(),
    )
    known, observed = (
        np.unique(times),
        torch.zeros(len(timestamps), len(wanted), dtype=torch.bool, device="cpu"),
    )
    for frame, time in enumerate(
        torch.as_tensor(timestamps, device="cpu").tolist() if len(known) else []
    ):
        if abs((nearest := known[np.abs(known - time).argmin()]) - time) <= _NEAREST_FRAME:
            observed[frame] = torch.from_numpy(np.isin(wanted, table["uid"][times == nearest]))
    return observed

"""The one module that talks to the extension: what it takes, and which back end runs."""

import os
from collections.abc import Callable, Sequence
from functools import lru_cache
from importlib import import_module
from typing import Any, NamedTuple, Protocol

import torch  # before the extension, so that the two share torch's OpenMP threads
from numpy.typing import NDArray
from torch import Tensor

try:
    _native = import_module("poptimal_cuda._native")
except ModuleNotFoundError as error:
    raise ImportError(
        "poptimal_cuda's kernels are not built for this Python: run `pip install .` in its checkout"
    ) from error

BACKENDS: list[str] = _native.BACKENDS
CUDA_BUILD: str = _native.CUDA_BUILD
THREADED: bool = _native.THREADED
MAX_BATCH_VIEWS: int = _native.MAX_BATCH_VIEWS
MAX_IMAGE_SIZE: int = _native.MAX_IMAGE_SIZE
TOO_LARGE: int = _native.TOO_LARGE
MASK_BITS: int = _native.MASK_BITS  # Gaussians in one visibility mask
STRIDES: dict[str, int] = _native.STRIDES  # floats for each splat, by layout
LOSS_BLOCK: tuple[int, int] = _native.LOSS_BLOCK  # width and height
FARTHEST_CELL: float = _native.FARTHEST_CELL
LONGEST_RAY: int = _native.LONGEST_RAY
KEY_BITS: int = _native.KEY_BITS  # for each axis, in the key of a voxel or a brick
BRICK_SHIFT: int = _native.BRICK_SHIFT  # log2 of a brick's side, in cells
GEOMETRY: dict[str, slice] = _native.GEOMETRY  # the parameters before the SH coefficients
LENS_COLUMNS: dict[str, slice] = _native.LENS_COLUMNS  # of a packed camera, in order
ROUNDING: float = _native.ROUNDING
limit: Callable[[str, int], tuple[float, float]] = _native.limit
factor_width: Callable[["Columns", str, str], int] = _native.factor_width
find_fault: Callable[[Any], tuple[int, str] | None] = _native.find_fault
inria_lenses: Callable[[Any, Any, Any, Any], tuple[NDArray[Any], tuple[int, str] | None]] = (
    _native.inria_lenses
)
camera_table: Callable[[Any, Any, Any, Sequence[float]], Any] = _native.camera_table
time_stages: Callable[[bool], dict[str, float]] = _native.time_stages
score_bytes: Callable[[int, int], int] = _native.score_bytes
pose_partial_bytes: Callable[[int, int, int], int] = _native.pose_partial_bytes
prefer_huge_pages: Callable[[int, int], None] = _native.prefer_huge_pages

CPU_BACKENDS = [name for name in BACKENDS if name != "cuda"]  # fastest first
REBUILD = (
    "put nvcc on PATH or set CUDACXX, then run `pip install --force-reinstall --no-deps "
    "--no-cache-dir .` in the checkout"
)


class SceneTensors(NamedTuple):
    """Contiguous float32 tensors on one device. For `form`, see csrc/math/gaussians.h."""

    means: Tensor
    scales: Tensor  # logarithms, if the form is raw
    quats: Tensor
    opacities: Tensor  # logits, if the form is raw
    sh: Tensor
    form: str = "raw"
    plain_color: bool = False


class PackedCameras(NamedTuple):
    table: Tensor  # [C, 21]: a Camera of csrc/math/camera/pinhole.h in each row
    sizes: list[list[int]]  # width and height
    names: list[str]


class RasterSettings(NamedTuple):
    """RasterSettings in csrc/math/raster/settings.h."""

    background: tuple[float, float, float]
    near: float
    blur: float
    max_alpha: float
    flat_alpha: float
    min_transmittance: float
    min_compensation: float
    depth_scale: float
    antialiased: bool
    inria: bool
    inria_lists: bool = False


class Batch(NamedTuple):
    """Culled views that go in one launch: Batch in csrc/operations.h."""

    scene: SceneTensors
    raster: RasterSettings
    cameras: Tensor  # [R, 21]
    masks: Tensor  # [R, ceil(N / 32), 2]: which Gaussians each camera sees
    rows: list[int]  # [V]: each view's row in those two
    indices: list[int]  # [V]: each view's row in the images and the results
    first_slots: list[int]  # [V + 1]
    first_sums: list[int]  # [V] or more: each view's first row in the sums
    entries: int
    width: int
    height: int


class Columns(NamedTuple):
    """The parameters that a Hessian covers."""

    geometry: Sequence[bool]  # [11]
    first_coefficient: int
    end_coefficient: int


class Images(NamedTuple):
    """What a render writes: Render in csrc/operations.h."""

    color: Tensor
    depth: Tensor | None = None
    alpha: Tensor | None = None
    median: Tensor | None = None
    counter: Tensor | None = None
    radii: Tensor | None = None
    pairs: Tensor | None = None


class Pixels(NamedTuple):
    """What the moment sums read of each pixel: Moments in csrc/operations.h."""

    weights: Tensor | None = None
    color: Tensor | None = None
    depth: Tensor | None = None
    alpha: Tensor | None = None
    losses: Tensor | None = None


class Centers(NamedTuple):
    """Where the derivatives by the splats' centers go: Accumulate in csrc/operations.h."""

    values: Tensor  # [C, N, 2 or more]
    scale: tuple[float, float]  # of x and y


class PoseLoss(NamedTuple):
    """PoseLoss in csrc/math/pose/pixel.h."""

    color_weight: float = 1.0
    min_alpha: float = 0.0
    huber: float = float("inf")


class Engine(Protocol):
    """The operations of csrc/operations.h."""

    def workspace_bytes(
        self,
        views: int,
        splats: int,
        entries: int,
        width: int,
        height: int,
        stride: int,
        available: int,
        /,
    ) -> int: ...

    def lists_bytes(
        self, views: int, splats: int, entries: int, width: int, height: int, /
    ) -> int: ...

    def cull(
        self,
        scene: SceneTensors,
        raster: RasterSettings,
        cameras: Tensor,
        masks: Tensor,
        totals: Tensor,
        inspect: bool,
        /,
    ) -> None: ...

    def render(
        self, batch: Batch, images: Images, workspace: Tensor, lists: Tensor | None, /
    ) -> None: ...

    def moments(
        self,
        batch: Batch,
        layout: str,
        sums: Tensor,
        pixels: Pixels,
        workspace: Tensor,
        lists: Tensor | None,
        /,
    ) -> None: ...

    def accumulate(
        self,
        batch: Batch,
        layout: str,
        sums: Tensor,
        columns: Columns,
        structure: str,
        values: Tensor,
        first: int,
        centers: Centers | None,
        /,
    ) -> None: ...

    def factorize(
        self,
        columns: Columns,
        structure: str,
        change: str,
        regularization: float,
        values: Tensor,
        quats: Tensor,
        rows: Tensor | None,
        factor: Tensor,
        traces: Tensor | None,
        scales: Tensor | None,
        /,
    ) -> None: ...

    def pair_eigenvalues(self, values: Tensor, out: Tensor, /) -> None: ...

    def score(
        self,
        batch: Batch,
        layout: str,
        sums: Tensor,
        columns: Columns,
        structure: str,
        change: str,
        factor: Tensor,
        weights: Tensor | None,
        changes: Tensor,
        workspace: Tensor,
        /,
    ) -> None: ...

    def variance(
        self,
        batch: Batch,
        projected: Tensor,
        columns: Columns,
        structure: str,
        factor: Tensor,
        out: Tensor,
        workspace: Tensor,
        /,
    ) -> None: ...

    def pose(
        self,
        batch: Batch,
        motions: Tensor,
        pixels: Pixels,
        loss: PoseLoss,
        totals: Tensor,
        partials: Tensor,
        workspace: Tensor,
        /,
    ) -> None: ...

    def pose_gradient(
        self, batch: Batch, sums: Tensor, totals: Tensor, workspace: Tensor, /
    ) -> None: ...


_engine: Callable[..., Engine] = lru_cache(_native.Engine)  # it holds no state


def cpu_backend() -> str:
    name = os.environ.get("POPTIMAL_CPU") or CPU_BACKENDS[0]
    if name not in CPU_BACKENDS:
        raise ValueError(f"POPTIMAL_CPU is {name!r}, but this processor runs only {CPU_BACKENDS}")
    return name


def cpu_threads() -> int:
    return torch.get_num_threads() if THREADED else 1


def engine_for(device: torch.device) -> Engine:
    """The back end for a device, on torch's current stream or with its number of threads."""
    if device.type == "cpu":
        where = (cpu_backend(), cpu_threads(), 0, 0)
    elif not CUDA_BUILD:
        raise ValueError(
            f"gaussians are on {device}, but poptimal_cuda was built without CUDA: {REBUILD}"
        )
    else:
        where = ("cuda", 1, device.index, torch.cuda.current_stream(device).cuda_stream)
    return _engine(*where, torch.are_deterministic_algorithms_enabled())

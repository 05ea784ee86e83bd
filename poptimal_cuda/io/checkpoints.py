"""Gaussians from the checkpoints of Inria, FisherRF, gsplat, nerfstudio and SplaTAM."""

import pickle
import re
from pathlib import Path
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..scene.gaussians import Gaussians
from .limits import MAX_SETTINGS, check_gaussians, read_text

# Before it, a crafted file can run code even under weights_only (CVE-2026-24747).
SAFE_TORCH = "2.10"
_INRIA_FIELDS = "active_sh_degree _xyz _features_dc _features_rest _scaling _rotation _opacity"
_SPLATFACTO_KEY = re.compile(r"(?:module\.)?_model\.(?:module\.)?(?:gauss_params\.)?(\w+)")


class Checkpoint(NamedTuple):
    gaussians: Gaussians
    is_nerfstudios: bool = False
    # Only FisherRF's states these.
    iteration: int | None = None
    trained_on: list[int] | None = None  # counted among its training cameras


def can_be_read() -> bool:
    return bool(torch.__version__ >= SAFE_TORCH)


def read(path: Path) -> Checkpoint:
    content = _unpickle(path)
    keys = content.keys() if isinstance(content, dict) else ()
    if isinstance(content, tuple | list) and len(content) == 2:
        return Checkpoint(_from_inria(content[0]))
    if "model_params" in keys:
        views = content.get("train_idx")
        trained_on = None if views is None else [int(view) for view in views]
        gaussians, step = _from_inria(content["model_params"]), int(content.get("first_iter", 0))
        return Checkpoint(gaussians, iteration=step, trained_on=trained_on)
    if "splats" in keys:
        return Checkpoint(_from_gsplat(path, content))
    if "pipeline" in keys:
        return Checkpoint(_from_nerfstudio(content["pipeline"]), is_nerfstudios=True)
    raise ValueError("it is a torch file, but not of Inria, FisherRF, gsplat or nerfstudio")


def _unpickle(path: Path) -> Any:
    if not can_be_read():
        raise ValueError(
            f"it is a checkpoint, which torch {torch.__version__} cannot load safely: use the "
            f"trainer's ply, or `pip install 'torch>={SAFE_TORCH}'`"
        )
    scalar = np.float64(0).__reduce__()[0]
    allowed: list[Any] = [(scalar, f"numpy.{core}.multiarray.scalar") for core in ("core", "_core")]
    allowed += [np.dtype, *(type(np.dtype(code)) for code in "?bBhHiIlLqQefd")]
    try:
        with torch.serialization.safe_globals(allowed):
            return torch.load(path, map_location="cpu", weights_only=True)
    except pickle.UnpicklingError as error:
        wanted = re.search(r"GLOBAL (\S+)", str(error))
        cause = f"would run {wanted[1]}" if wanted else "holds more than tensors and numbers"
        raise ValueError(
            f"it is damaged, or is a checkpoint that {cause}, so it is not loaded"
        ) from None


def _plain(value: Any) -> Tensor:
    if not isinstance(value, Tensor) or not value.ndim:
        raise ValueError(f"it has a {type(value).__name__} in place of a Gaussians' tensor")
    # A stride of 0 lets a small file hold a huge tensor.
    if value.numel() * value.element_size() > value.untyped_storage().nbytes():
        raise ValueError(f"it claims a tensor of shape {list(value.shape)} that it does not hold")
    check_gaussians(len(value), 1)
    return value.detach()


def _from_inria(capture: Any) -> Gaussians:
    degree, *tensors = capture[:7]
    values = [degree, *map(_plain, tensors)]
    model = SimpleNamespace(**dict(zip(_INRIA_FIELDS.split(), values, strict=True)))
    _require_3d(model._scaling)
    return Gaussians.from_inria(model)


def _from_gsplat(path: Path, content: dict[str, Any]) -> Gaussians:
    """A run on several GPUs leaves a share of the Gaussians in each rank's file."""
    if "app_module" in content or "features" in content["splats"]:
        raise ValueError("its colors come from an appearance network (app_opt), not from SH")
    config = path.absolute().parent.parent / "cfg.json"  # only the 2DGS trainer has a model_type
    if config.is_file() and re.search(r'"model_type": ?"2dgs', read_text(config, MAX_SETTINGS)):
        raise ValueError("it is from gsplat's 2DGS trainer, so it holds 2D Gaussians, not 3D ones")
    shares = [(content if file == path else _unpickle(file))["splats"] for file in ranks_of(path)]
    splats = {name: torch.cat([_plain(share[name]) for share in shares]) for name in shares[0]}
    if "means3d" in splats:  # before gsplat 1.1
        splats["means"] = splats["means3d"]
    return Gaussians.from_gsplat(splats)


def ranks_of(path: Path) -> list[Path]:
    if not (match := re.fullmatch(r"(ckpt_\d+_rank)\d+\.pt", path.name)):
        return [path]
    return sorted(path.parent.glob(f"{match[1]}[0-9]*.pt"), key=lambda file: (len(file.name), file))


def _from_nerfstudio(state: dict[str, Any]) -> Gaussians:
    found = {m[1]: value for key, value in state.items() if (m := _SPLATFACTO_KEY.fullmatch(key))}
    if "features_dc" not in found:
        raise ValueError("it is a nerfstudio checkpoint, but not of splatfacto with SH colors")
    names = ("means", "scales", "quats", "opacities", "features_dc", "features_rest")
    splats = {name: _plain(found[name]) for name in names}
    _require_3d(splats["scales"])
    degree = int((splats["features_rest"].shape[1] + 1) ** 0.5) - 1
    config = SimpleNamespace(sh_degree=degree, sh_degree_interval=1, background_color="black")
    return Gaussians.from_splatfacto(
        SimpleNamespace(gauss_params=splats, config=config, step=degree)
    )


def _require_3d(scales: Tensor) -> None:
    if scales.shape[1:] == (2,):
        raise ValueError("it has two scales, so it holds 2D Gaussians (2DGS), not 3D ones")


def read_splatam(path: Path) -> Gaussians:
    with np.load(path, allow_pickle=False) as params:
        return Gaussians.from_splatam(params)

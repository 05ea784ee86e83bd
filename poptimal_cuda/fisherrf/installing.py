"""Makes FisherRF's imports find this package."""

import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from typing import Any

import numpy as np
import torch

from ..util.checks import check_choice
from .rasterizer import (
    DepthRasterizer,
    GaussianRasterizationSettings,
    GaussianRasterizer,
    SplaTAMRasterizer,
)
from .selector import HRegSelector


def install(fork: str | None = None, *, selector: bool | Callable[[Any], Any] = False) -> None:
    """Call it before FisherRF's modules are imported. Their modified rasteriser need not be built.

    Args:
        fork: "splatam" also takes the name `diff_gaussian_rasterization`. FisherRF itself trains
            with Inria's package of that name, so by default it is left alone.
        selector: True replaces FisherRF's `HRegSelector` with the batched one. A function of `args`
            replaces it with what that returns.
    """
    rasterizers = {
        "modified_diff_gaussian_rasterization": GaussianRasterizer,
        "modified_diff_gaussian_rasterization_depth": DepthRasterizer,
    }
    if fork is not None:
        check_choice("fork", fork, ["splatam"])
        rasterizers["diff_gaussian_rasterization"] = SplaTAMRasterizer
    for name, rasterizer in rasterizers.items():
        _register(
            name,
            GaussianRasterizer=rasterizer,
            GaussianRasterizationSettings=GaussianRasterizationSettings,
        )
    _allow_numpy_numbers()
    if selector:
        chosen = selector if callable(selector) else HRegSelector
        _register("active.H_reg", HRegSelector=chosen)
        if methods := getattr(sys.modules.get("active"), "methods_dict", None):
            methods["H_reg"] = chosen


def _allow_numpy_numbers() -> None:
    """FisherRF reloads its checkpoint after each pick, where torch 2.6 and later refuse them."""
    if hasattr(torch.serialization, "add_safe_globals"):
        kinds = [type(np.dtype(name)) for name in ("float32", "float64", "int32", "int64")]
        scalar: Any = np.float64().__reduce__()[0]
        torch.serialization.add_safe_globals([scalar, np.dtype, *kinds])


def _register(name: str, **members: object) -> None:
    sys.modules[name] = module = module_from_spec(ModuleSpec(name, None))
    vars(module).update(members)

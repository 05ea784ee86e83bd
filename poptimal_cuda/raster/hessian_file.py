"""The file format `poptimal-hessian`, which holds a `Hessian` and perhaps a `History`'s views."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

from ..engine.information import Information
from ..engine.structures import make_structure
from ..scene.cameras import Cameras, compact_sizes
from ..scene.settings import RenderSettings
from ..util.storage import Kind
from .fingerprint import Fingerprint

# In version 1 only a History's file has cameras, whose names are with its views.
KIND = Kind("poptimal-hessian", 2, "Hessian")


def pack(
    information: Information,
    settings: RenderSettings,
    fingerprint: Fingerprint,
    cameras: Cameras | None,
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    structure = information.structure
    about: dict[str, Any] = {
        "structure": structure.name,
        "parameters": structure.parameters.groups,
        "sh_degree": structure.parameters.sh_degree,
        "depth_weight": structure.depth_weight,
        "settings": dataclasses.asdict(settings),
    }
    tensors = {
        "values": information.values,
        "anchor_rows": fingerprint.rows,
        "anchors": fingerprint.values.double(),
    }
    if cameras is not None:
        exact, about["names"] = Cameras.join([cameras]), cameras.names
        tensors |= {
            "viewmats": exact.viewmats,
            "Ks": exact.Ks,
            "sizes": torch.from_numpy(exact.sizes),
        }
    return about, tensors


def unpack(
    about: dict[str, Any], tensors: dict[str, Tensor]
) -> tuple[Information, RenderSettings, Fingerprint, Cameras | None]:
    structure = make_structure(
        about["structure"], about["parameters"], about["sh_degree"], about["depth_weight"]
    )
    cameras = None
    if "viewmats" in tensors:
        width, height = compact_sizes(tensors["sizes"].numpy())
        names = (about if "names" in about else about["views"])["names"]
        cameras = Cameras(tensors["viewmats"], tensors["Ks"], width, height, names)
    return (
        Information(tensors["values"], structure),
        RenderSettings(**about["settings"]),
        Fingerprint(tensors["anchor_rows"], tensors["anchors"]),
        cameras,
    )

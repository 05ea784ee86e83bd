"""The file format `poptimal-hessian`, which holds a `Hessian` and perhaps a `History`'s views."""

import dataclasses
from typing import Any

from torch import Tensor

from ..engine.information import Information
from ..engine.structures import make_structure
from ..scene.settings import RenderSettings
from ..util.storage import Kind
from .fingerprint import Fingerprint

KIND = Kind("poptimal-hessian", 1, "Hessian")


def pack(
    information: Information, settings: RenderSettings, fingerprint: Fingerprint
) -> tuple[dict[str, Any], dict[str, Tensor]]:
    structure = information.structure
    about = {
        "structure": structure.name,
        "parameters": structure.parameters.groups,
        "sh_degree": structure.parameters.sh_degree,
        "depth_weight": structure.depth_weight,
        "settings": dataclasses.asdict(settings),
    }
    return about, {
        "values": information.values,
        "anchor_rows": fingerprint.rows,
        "anchors": fingerprint.values.double(),
    }


def unpack(
    about: dict[str, Any], tensors: dict[str, Tensor]
) -> tuple[Information, RenderSettings, Fingerprint]:
    structure = make_structure(
        about["structure"], about["parameters"], about["sh_degree"], about["depth_weight"]
    )
    return (
        Information(tensors["values"], structure),
        RenderSettings(**about["settings"]),
        Fingerprint(tensors["anchor_rows"], tensors["anchors"]),
    )

"""All that is known of each candidate, as one row of named channels."""

from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..space.boxes import Box
from ..space.lenses import as_views
from ..space.queries import Rays
from ..util.checks import check_type
from .feature_grid import read_grid
from .pooling import Pooled
from .support import Reason, Support


class Tokens(NamedTuple):
    values: Tensor
    """[..., Q, D] in float32. A pose that is not finite has zeros but for its reasons."""
    names: list[str]
    """[D], such as "pose.position.0" or "both.mean.17"."""
    valid: Tensor
    """[..., Q]."""

    def channels(self, prefix: str) -> Tensor:
        """Those named so, or whose names go on from it after a dot."""
        places = [i for i, name in enumerate(self.names) if f"{name}.".startswith(f"{prefix}.")]
        if not places:
            raise ValueError(f"prefix must start the name of a channel, got {prefix!r}")
        return self.values[..., places]


def candidate_tokens(
    cameras: Any,
    box: Any,
    support: Support,
    *,
    pooled: Pooled | None = None,
    rays: Rays | None = None,
    grid: Tensor | None = None,
    grid_box: Any = None,
) -> Tokens:
    """Joins the results of the other calls. It is differentiable in the pools and the grid.

    Args:
        rays: Those of `RayMap.query`, or their summary.
        grid: A local voxel grid [..., C, D, H, W] that fills `grid_box`, as EVL's does. It is read
            at each camera and at the target's center.
    """
    check_type("support", support, Support)
    views, target, shape = as_views(cameras), Box.of(box), support.valid.shape
    if views.shape[-1] != shape[-1]:
        raise ValueError(f"support must be of the {views.shape[-1]} cameras, got {list(shape)}")
    device = support.valid.device
    centers, rotations = views.centers.to(device).expand(*shape, 3), views.rotations.to(device)
    middle = (
        target.center.to(device)
        .reshape(*shape[:-1][: target.low.ndim - 1], 1, 3)
        .expand(*shape[:-1], 1, 3)
    )
    towards = (rotations @ (middle - centers).float()[..., None])[..., 0]
    distance = towards.norm(dim=-1, keepdim=True)
    columns = {
        "pose.position": centers,
        "pose.right": rotations[..., 0, :],
        "pose.forward": rotations[..., 2, :],
        "relation.distance": distance,
        "relation.direction": towards / distance,  # to the target, in the camera's axes
        "relation.position": target.local(centers) - target.local(middle),
        "relation.size": target.size.to(device)[..., None, :],
    }
    columns = {name: values.nan_to_num(0, 0, 0) for name, values in columns.items()}
    for name, pool in pooled._asdict().items() if pooled is not None else ():
        parts = {
            "mean": pool.mean,
            "max": pool.max,
            "std": pool.std,
            "log_count": pool.count.log1p()[..., None],
        }
        columns |= {
            f"{name}.{k}": v[..., None, :] if name == "target" else v for k, v in parts.items()
        }
    if rays is not None:
        summary = rays.summary() if rays.hit.dtype is torch.bool else rays
        columns |= {f"rays.{name}": values[..., None] for name, values in summary._asdict().items()}
    if grid is not None:
        if grid_box is None:
            raise ValueError("grid needs a grid_box: see Box.of")
        columns |= {
            "grid.camera": read_grid(grid, grid_box, centers),
            "grid.target": read_grid(grid, grid_box, middle),
        }
    columns |= {
        f"support.{k}": v[..., None] for k, v in support._asdict().items() if k.startswith("u_")
    }
    is_posed = views.valid.to(device)[..., None]
    columns = {
        name: values.to(device).float().where(is_posed, 0) for name, values in columns.items()
    }
    for name, reason in Reason.__members__.items():
        columns[f"reason.{name.lower()}"] = (support.reasons & int(reason) > 0)[..., None].float()
    names = [
        f"{name}.{i}" if values.shape[-1] > 1 else name
        for name, values in columns.items()
        for i in range(values.shape[-1])
    ]
    return Tokens(
        torch.cat([v.expand(*shape, -1) for v in columns.values()], -1), names, support.valid
    )

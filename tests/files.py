"""Writes scenes and cameras as trainers do."""

import json

import numpy as np
import torch


def ply_columns(gaussians):
    g, count = gaussians, len(gaussians)
    rest = g.sh[:, 1:].transpose(1, 2).reshape(count, 3 * (g.sh.shape[1] - 1))
    groups = {"f_dc": g.sh[:, 0], "f_rest": rest, "scale": g.log_scales, "rot": g.quats}
    columns = dict(zip("xyz", g.means.T, strict=True))
    columns |= dict.fromkeys(("nx", "ny", "nz"), torch.zeros(count))
    columns["opacity"] = g.logit_opacities
    for prefix, values in groups.items():
        columns |= {f"{prefix}_{i}": column for i, column in enumerate(values.T)}
    return {name: column.numpy() for name, column in columns.items()}


def ply_bytes(columns, form="binary_little_endian", comment="made by a test"):
    types = {"float32": "float", "float64": "double", "uint8": "uchar"}
    lines = [
        "ply",
        f"format {form} 1.0",
        f"comment {comment}",
        f"element vertex {len(columns['x'])}",
    ]
    lines += [f"property {types[column.dtype.name]} {name}" for name, column in columns.items()]
    header = "\n".join([*lines, "end_header\n"]).encode()
    order = ">" if "big" in form else "<"
    dtype = [(name, column.dtype.newbyteorder(order)) for name, column in columns.items()]
    rows = np.rec.fromarrays(list(columns.values()), dtype=dtype)
    if form == "ascii":
        return header + "".join(" ".join(map(repr, row)) + "\n" for row in rows.tolist()).encode()
    return header + rows.tobytes()


def transforms(cameras):
    """The content of a nerfstudio file."""
    poses = torch.linalg.inv(cameras.viewmats) * torch.tensor([1, -1, -1, 1])
    (fx, _, cx), (_, fy, cy), _ = cameras.Ks[0].tolist()
    frames = [
        {"file_path": f"images/view_{i}.png", "transform_matrix": pose.tolist()}
        for i, pose in enumerate(poses)
    ]
    lens = {"fl_x": fx, "fl_y": fy, "cx": cx, "cy": cy, "w": cameras.width, "h": cameras.height}
    return {**lens, "frames": frames}


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(
        content if isinstance(content, bytes) else json.dumps(content, indent=1).encode()
    )
    return path

"""Writes each format from its description, by other means than the readers use."""

import gzip
import io
import json
import math
import struct
import zipfile

import numpy as np
import torch
from PIL import Image
from scipy.spatial.transform import Rotation

from ..reference import renderer

DC = 0.28209479177387814


def level(share, top=255):
    return min(top, max(0, round(share * top)))


def rows_of(g):
    unit = torch.nn.functional.normalize(g.quats)
    parts = (g.means, g.log_scales, unit, g.logit_opacities.sigmoid(), g.sh)
    return list(zip(*(part.tolist() for part in parts), strict=True))


def smallest_three(quat):
    """The place of the largest, and the others from -1 to 1."""
    place = max(range(4), key=lambda i: abs(quat[i]))
    return place, [math.copysign(2**0.5, quat[place]) * x for i, x in enumerate(quat) if i != place]


def splat(g):
    return b"".join(
        struct.pack("<6f", *mean, *map(math.exp, scales))
        + bytes([*(level(DC * c + 0.5) for c in sh[0]), level(alpha)])
        + bytes(min(255, round(128 * x + 128)) for x in quat)
        for mean, scales, quat, alpha, sh in rows_of(g)
    )


def compressed_ply(g):
    """Means within 1, log-scales from -4 to 0 and colors from -1 to 2, in each chunk."""
    names = [
        f"{end}_{n}"
        for group in ("x y z", "scale_x scale_y scale_z", "r g b")
        for end in ("min", "max")
        for n in group.split()
    ]
    chunks, rest = -(-len(g) // 256), 3 * (g.sh.shape[1] - 1)
    lines = ["ply", "format binary_little_endian 1.0", f"element chunk {chunks}"]
    lines += [*(f"property float {name}" for name in names), f"element vertex {len(g)}"]
    lines += [f"property uint packed_{name}" for name in ("position", "rotation", "scale", "color")]
    lines += [f"element sh {len(g)}", *(f"property uchar f_rest_{i}" for i in range(rest))] * bool(
        rest
    )
    body = np.repeat([-1, 1, -4, 0, -1, 2], 3).astype("<f4").tobytes() * chunks

    def pack(shares, widths, word=0):
        for share, width in zip(shares, widths, strict=True):
            word = word << width | level(share, 2**width - 1)
        return struct.pack("<I", word)

    for mean, scales, quat, alpha, sh in rows_of(g):
        place, others = smallest_three(quat)
        body += pack([(x + 1) / 2 for x in mean], (11, 10, 11))
        body += pack([(x + 1) / 2 for x in others], (10, 10, 10), place)
        body += pack([x / 4 + 1 for x in scales], (11, 10, 11))
        body += pack([*((DC * c + 1.5) / 3 for c in sh[0]), alpha], (8, 8, 8, 8))
    body += (32 * g.sh[:, 1:].transpose(1, 2) + 128).byte().numpy().tobytes()
    return "\n".join([*lines, "end_header\n"]).encode() + body


def spz(g, version, flags=0, flips=(1, -1, -1), extension=b""):
    """`flips` take the ply's axes to the file's."""
    direction = torch.nn.functional.normalize(torch.tensor([0.3, 0.5, 0.7]), dim=0)
    basis = [
        renderer.harmonics(d, g.sh_degree) for d in (direction, direction * torch.tensor(flips))
    ]
    streams = [b""] * 6
    for mean, scales, (w, *vector), alpha, sh in rows_of(g):
        streams[0] += b"".join(
            round(4096 * x * f).to_bytes(3, "little", signed=True)
            for x, f in zip(mean, flips, strict=True)
        )
        streams[1] += bytes([level(alpha)])
        streams[2] += bytes(level(0.15 * c + 0.5) for c in sh[0])
        streams[3] += bytes(round(16 * (x + 10)) for x in scales)
        vector = [x * f * math.prod(flips) for x, f in zip(vector, flips, strict=True)]
        word, others = smallest_three([*vector, w])
        for x in others:
            word = word << 10 | (x < 0) << 9 | level(abs(x), 511)
        old = bytes(level((math.copysign(1, w) * x + 1) / 2) for x in vector)
        streams[4] += old if version == 2 else struct.pack("<I", word)
        for triple, sign in zip(sh[1:], (basis[1] / basis[0])[1:].tolist(), strict=True):
            streams[5] += bytes(round(128 * c * sign + 128) for c in triple)
    header = struct.pack("<4sIIBBB", b"NGSP", version, len(g), g.sh_degree, 12, flags)
    if version < 4:
        return gzip.compress(header + b"\0" + b"".join(streams) + extension, mtime=0)
    import zstandard

    pairs = [(zstandard.compress(stream), len(stream)) for stream in streams if stream]
    header += struct.pack("<BI12x", len(pairs), 32 + len(extension)) + extension
    header += b"".join(struct.pack("<QQ", len(packed), size) for packed, size in pairs)
    return header + b"".join(packed for packed, _ in pairs)


def zipped(files, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(data := io.BytesIO(), "w", method) as archive:
        for name, content in files.items():
            archive.writestr(name, content)
    return data.getvalue()


def sog_files(g, **changes):
    """Each Gaussian has its own entry in the palette, in reverse order."""
    higher, book = g.sh.shape[1] - 1, np.linspace(-4, 4, 256)
    columns = {name: [] for name in ("means_l", "means_u", "scales", "quats", "sh0", "labels")}
    palette = []

    def coded(values):
        return [level((x + 4) / 8) for x in values]

    for row, (mean, scales, quat, alpha, sh) in enumerate(rows_of(g)):
        words = [level((math.copysign(math.log1p(abs(x)), x) + 1) / 2, 65535) for x in mean]
        place, others = smallest_three(quat)
        label = len(g) - 1 - row
        columns["means_l"].append([*(word % 256 for word in words), 255])
        columns["means_u"].append([*(word // 256 for word in words), 255])
        columns["scales"].append([*coded(scales), 255])
        columns["quats"].append([*(level((x + 1) / 2) for x in others), 252 + place])
        columns["sh0"].append([*coded(sh[0]), level(alpha)])
        columns["labels"].append([label % 256, label // 256, 0, 255])
        palette[:0] = [[*coded(triple), 255] for triple in sh[1:]]

    def webp(pixels, width):
        padded = np.array(pixels + [[0, 0, 0, 255]] * (-len(pixels) % width), np.uint8)
        Image.fromarray(padded.reshape(-1, width, 4)).save(
            data := io.BytesIO(), "WEBP", lossless=True, exact=True
        )
        return data.getvalue()

    files = {f"{name}.webp": webp(pixels, 20) for name, pixels in columns.items()}
    meta = {
        name: {"codebook": book.tolist(), "files": [f"{name}.webp"]}
        for name in ("scales", "quats", "sh0")
    }
    meta["means"] = {"mins": [-1] * 3, "maxs": [1] * 3, "files": ["means_l.webp", "means_u.webp"]}
    if higher:
        files["palette.webp"] = webp(palette, 64 * higher)
        meta["shN"] = {
            "bands": g.sh_degree,
            "codebook": book.tolist(),
            "files": ["palette.webp", "labels.webp"],
        }
    return files | {
        "meta.json": json.dumps({"version": 2, "count": len(g), **meta, **changes}).encode()
    }


def sog_version_1(g):
    """It has ranges in place of codebooks, and a logit for the opacity."""
    files = sog_files(g.replace(logit_opacities=((g.logit_opacities + 4) / 8).logit()))
    meta = json.loads(files["meta.json"])
    del meta["version"], meta["count"]
    meta["means"]["shape"] = [len(g), 3]
    for name, ends in (("scales", [4] * 3), ("sh0", [4] * 4), ("shN", 4)):
        ranges = {"mins": np.negative(ends).tolist(), "maxs": ends}
        meta[name] = {"files": meta[name]["files"], **ranges}
    return files | {"meta.json": json.dumps(meta).encode()}


def sog_version_3(g):
    """It has rotation vectors, and the root of the opacity."""
    roots = g.logit_opacities.sigmoid().sqrt() * 204 / 255
    files = sog_files(g.replace(logit_opacities=roots.logit()), version=3)
    vectors = Rotation.from_quat(g.quats.roll(-1, 1).numpy()).as_rotvec() / math.pi
    levels = np.round(127 * vectors + 128).astype(np.uint8)
    Image.fromarray(levels[None]).save(data := io.BytesIO(), "PNG")
    return files | {"quats.webp": data.getvalue()}


def glb(g, node=None, generator="a test"):
    """As the numbers stand, with the rotations as interleaved shorts."""
    unit = torch.nn.functional.normalize(g.quats).roll(-1, 1)
    shorts = np.zeros((len(g), 6), "<i2")
    shorts[:, :4] = (unit * 32767).round()
    columns = {"SCALE": g.log_scales.exp(), "OPACITY": g.logit_opacities.sigmoid()}
    for k, values in enumerate(g.sh.unbind(1)):
        columns[f"SH_DEGREE_{math.isqrt(k)}_COEF_{k - math.isqrt(k) ** 2}"] = values
    columns = {f"KHR_gaussian_splatting:{name}": v for name, v in columns.items()}
    data, views = shorts.tobytes(), [{"buffer": 0, "byteStride": 12}]
    accessors = [{"componentType": 5122, "normalized": True, "type": "VEC4"}]
    for values in (columns := columns | {"POSITION": g.means}).values():
        views.append({"buffer": 0, "byteOffset": len(data)})
        accessors.append({"componentType": 5126, "type": "VEC3" if values.ndim > 1 else "SCALAR"})
        data += values.contiguous().numpy().tobytes()
    names = ["KHR_gaussian_splatting:ROTATION", *columns]
    primitive = {"attributes": {name: index for index, name in enumerate(names)}, "mode": 0}
    about = {
        "asset": {"version": "2.0", "generator": generator},
        "scenes": [{"nodes": [0]}],
        "nodes": [{"children": [1], **(node or {})}, {"mesh": 0}],
        "meshes": [{"primitives": [primitive | {"extensions": {"KHR_gaussian_splatting": {}}}]}],
        "accessors": [a | {"bufferView": i, "count": len(g)} for i, a in enumerate(accessors)],
        "bufferViews": views,
        "buffers": [{"byteLength": len(data)}],
    }
    text = json.dumps(about).encode()
    text += b" " * (-len(text) % 4)
    chunks = struct.pack("<I4s", len(text), b"JSON") + text
    chunks += struct.pack("<I4s", len(data), b"BIN") + data
    return struct.pack("<4sII", b"glTF", 2, 12 + len(chunks)) + chunks


def saved(content):
    torch.save(content, data := io.BytesIO())
    return data.getvalue()


def inria_capture(g, degree=None):
    tensors = (g.means, g.sh[:, :1], g.sh[:, 1:], g.log_scales, g.quats, g.logit_opacities[:, None])
    parameters = [torch.nn.Parameter(tensor.clone()) for tensor in tensors]
    optimizer = {"state": {}, "param_groups": [{"lr": np.float64(1e-4), "name": "xyz"}]}
    active = g.sh_degree if degree is None else degree
    return active, *parameters, *torch.zeros(3, len(g)), optimizer, np.float32(4.5)


def gsplat_checkpoint(g, **more):
    names = ("means", "scales", "quats", "opacities", "sh0", "shN")
    tensors = (*g.tensors()[:4], g.sh[:, :1], g.sh[:, 1:])
    return saved({"step": 6999, "splats": dict(zip(names, tensors, strict=True)), **more})


def nerfstudio_checkpoint(g):
    dc = g.sh[:, 0] if g.sh_degree else (DC * g.sh[:, 0] + 0.5).logit()
    names = ("means", "scales", "quats", "opacities", "features_dc", "features_rest")
    tensors = (*g.tensors()[:3], g.logit_opacities[:, None], dc, g.sh[:, 1:])
    state = {f"_model.gauss_params.{n}": tensor for n, tensor in zip(names, tensors, strict=True)}
    return saved(
        {"step": 9, "pipeline": state, "schedulers": {"means": {"_last_lr": [np.float64(1)]}}}
    )


def splatam(g, cameras):
    first = cameras.viewmats[0].numpy()
    relative = np.linalg.inv(first) @ cameras.viewmats.numpy()
    np.savez(
        data := io.BytesIO(),
        means3D=g.means,
        rgb_colors=DC * g.sh[:, 0] + 0.5,
        unnorm_rotations=g.quats,
        logit_opacities=g.logit_opacities[:, None],
        log_scales=g.log_scales,
        cam_unnorm_rots=3 * np.array([quaternion(pose) for pose in relative]).T[None],
        cam_trans=relative[:, :3, 3].T[None],
        w2c=first,
        intrinsics=cameras.Ks[0],
        org_width=cameras.width,
        org_height=cameras.height,
    )
    return data.getvalue()


def quaternion(pose):
    """wxyz, from the axis and the angle."""
    turn = np.asarray(pose)[:3, :3]
    axis = np.linalg.svd(turn - np.eye(3))[2][2]
    sine = axis @ [turn[2, 1] - turn[1, 2], turn[0, 2] - turn[2, 0], turn[1, 0] - turn[0, 1]]
    half = math.atan2(sine, np.trace(turn) - 1) / 2
    return [math.cos(half), *(math.sin(half) * axis).tolist()]


def inria_cameras(cameras, names=None):
    poses = cameras.viewmats.inverse()
    return [
        {"id": i, "img_name": name, "width": cameras.width, "height": cameras.height}
        | {"position": pose[:3, 3].tolist(), "rotation": pose[:3, :3].tolist()}
        | {"fx": K[0, 0].item(), "fy": K[1, 1].item()}
        for i, (name, pose, K) in enumerate(
            zip(names or [f"view_{i}" for i in range(len(poses))], poses, cameras.Ks, strict=True)
        )
    ]


def tum(cameras):
    lines = ["# timestamp tx ty tz qx qy qz qw"]
    for i, pose in enumerate(cameras.viewmats.inverse()):
        w, *vector = quaternion(pose)
        lines.append(" ".join(map(str, [i + 0.5, *pose[:3, 3].tolist(), *vector, w])))
    return "\n".join([*lines, ""]).encode()


def colmap(cameras, binary, points=(), model=("PINHOLE", 1), extra=()):
    """By file name. Ids have gaps, the images are in reverse, and every other one has points."""
    (fx, _, cx), (_, fy, cy), _ = cameras.Ks[0].tolist()
    lens, size = [fx, fy, cx, cy, *extra], [cameras.width, cameras.height]
    images = [
        (3 * i + 2, [*quaternion(view), *view[:3, 3].tolist()], f"view_{i}.png", i % 2 * 4)
        for i, view in enumerate(cameras.viewmats)
    ][::-1]
    if binary:
        files = {"cameras": [struct.pack(f"<IiQQ{len(lens)}d", 7, model[1], *size, *lens)]}
        files["images"] = [
            struct.pack("<I7dI", i, *pose, 7)
            + f"{name}\0".encode()
            + struct.pack("<Q", n)
            + bytes(24 * n)
            for i, pose, name, n in images
        ]
        files["points3D"] = [
            struct.pack("<Q3d3BdQII", i, *p, 0, 0, 0, 0.5, 1, 2, 0) for i, p in enumerate(points)
        ]
        return {
            f"{name}.bin": struct.pack("<Q", len(rows)) + b"".join(rows)
            for name, rows in files.items()
        }

    def line(*values):
        return " ".join(map(str, values)) + "\n"

    files = {"cameras": [line(7, model[0], *size, *lens)]}
    files["images"] = [
        line(i, *pose, 7, name) + line(*[1.5, 2.5, -1] * n) for i, pose, name, n in images
    ]
    files["points3D"] = [line(i, *point, 0, 0, 0, 0.5, 2, 0) for i, point in enumerate(points)]
    return {
        f"{name}.txt": "".join([f"# Number of {name}: {len(rows)}\n", *rows]).encode()
        for name, rows in files.items()
    }

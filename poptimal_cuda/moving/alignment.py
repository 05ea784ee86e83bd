"""Gauss-Newton steps that lay surfels on a frame, for many poses at once.

A surfel is compared with the pixel that it projects to: by its distance along its normal, and by
its brightness. One that the frame sees through is pulled into the object's outline, which is all
that holds a plain, flat face or a thin leg in place.
"""

from typing import NamedTuple

import numpy as np

from ..mapping.surfels import Surfels
from ..scene.poses import rigid
from .frames import Frame, Projection
from .se3 import Array, skew, transform

_SHADE_NOISE = 0.08  # of a brightness from 0 to 1
_EDGE = 0.7  # pixels from the center of an outermost one to the true outline, at most
_LEVEL = (0.001, 0.001)  # metres and radians that the object is expected to rise and to tilt by
_DAMPING = 1 / np.repeat([0.05, 0.1], 3) ** 2  # holds what the frame says nothing of


class Alignment(NamedTuple):
    poses: Array  # [P, 4, 4], from the surfels' frame to the world
    information: Array  # [P, 6, 6]: J^T J, by a twist in the surfels' frame
    moved: float  # by the last step, in metres


class Match(NamedTuple):
    """In the camera's coordinates, for P poses of n surfels."""

    places: Array  # [P, n, 3]
    normals: Array  # [P, n, 3]
    at: Projection
    cosines: Array  # [P, n]: between the normal and the way to the camera
    behind: Array  # [P, n]: how far the pixel's depth is beyond the surfel's
    heights: Array  # [P, n]: of the surfel over the pixel's point, along the normal
    sigmas: Array  # [P, n]: of that height, from noise
    is_near: Array  # [P, n]: whether the two are within the gate


def _dot(a: Array, b: Array) -> Array:
    return np.einsum("...i,...i", a, b)


def match(frame: Frame, surfels: Surfels, poses: Array, gate: float, spacing: float) -> Match:
    local, rgbd = np.linalg.inv(frame.pose) @ poses, frame.rgbd
    places = transform(local, surfels.positions)
    normals = surfels.normals @ local[:, :3, :3].swapaxes(1, 2)
    at = frame.project(places)
    (fx, _, cx), (_, fy, cy) = rgbd.K[:2]
    offsets = _dot(places, normals)
    cosines = -offsets / np.sqrt(_dot(places, places))
    depths = np.minimum(frame.clear[at.rows, at.columns], 1e6)
    slants = (at.columns + 0.5 - cx) / fx * normals[..., 0] + normals[..., 2]
    heights = offsets - depths * (slants + (at.rows + 0.5 - cy) / fy * normals[..., 1])
    noise = 0.6 * rgbd.noise * at.z  # about what smoothing leaves
    sigmas = np.sqrt((noise * cosines) ** 2 + surfels.variances + (0.3 * spacing) ** 2)
    is_near = at.is_inside & frame.body[at.rows, at.columns] & (cosines > 0.15)
    is_near &= np.abs(heights) < gate + 2 * sigmas
    is_near &= np.abs(depths - at.z) < 2 * gate + 3 * noise + 2 * at.z / rgbd.focal
    return Match(places, normals, at, cosines, depths - at.z, heights, sigmas, is_near)


def align(
    frame: Frame,
    surfels: Surfels,
    poses: Array,
    gates: tuple[float, ...],
    spacing: float,
    height: float,
) -> Alignment:
    """A step for each gate, in spacings. The poses are drawn to be upright and at that height."""
    to_world, level = _on_twists(frame.pose), np.repeat(_LEVEL, [1, 2]) ** -2.0
    prior = np.diag(_DAMPING + np.array([0, 0, *level, 0]))
    for gate in gates:
        found = match(frame, surfels, poses, gate * spacing, spacing)
        terms = [_shape_term(frame, found, gate * spacing)]
        if gate < 4:  # from farther off, a texture's slopes mislead
            terms.append(_shade_term(frame, found, surfels))
        origins = (poses[:, :3, 3] - frame.pose[:3, 3]) @ frame.pose[:3, :3]
        x, y, z = np.moveaxis(found.places - origins[:, None], 2, 0)
        information, gradient = np.zeros((len(poses), 6, 6)), np.zeros((len(poses), 6, 1))
        for directions, errors, weights in terms:
            a, b, c = np.moveaxis(directions, 2, 0)
            jacobian = np.stack([a, b, c, y * c - z * b, z * a - x * c, x * b - y * a], axis=1)
            weighted = weights[:, None] * jacobian
            information = information + weighted @ jacobian.swapaxes(1, 2)
            gradient = gradient + weighted @ errors[..., None]
        information, gradient = to_world @ information @ to_world.T, to_world @ gradient
        information += prior
        tilts = np.stack([poses[:, 2, 3] - height, -poses[:, 1, 2], poses[:, 0, 2]], axis=1)
        gradient[:, 2:5, 0] += level * tilts
        steps = -np.linalg.solve(information, gradient)[..., 0]
        half = skew(steps[:, 3:] / 2)
        turns = np.linalg.solve(np.eye(3) - half, np.eye(3) + half)  # Cayley's map
        poses = rigid(turns @ poses[:, :3, :3], poses[:, :3, 3] + steps[:, :3])
        moved = float(np.abs(steps * np.repeat([1, 50 * spacing], 3)).max())
        if gate < 4 and moved < 0.12 * spacing:
            break
    axes = _on_twists(poses)
    return Alignment(poses, axes.swapaxes(1, 2) @ information @ axes, moved)


def _on_twists(poses: Array) -> Array:
    """[..., 6, 6]: their rotations, for both halves of a twist."""
    axes = np.zeros((*poses.shape[:-2], 6, 6))
    axes[..., :3, :3] = axes[..., 3:, 3:] = poses[..., :3, :3]
    return axes


def _robust(errors: Array, sigmas: Array | float, scale: Array | float) -> Array:
    """Cauchy's weights."""
    return 1 / (sigmas**2 * (1 + (errors / scale) ** 2))


def _shape_term(frame: Frame, found: Match, gate: float) -> tuple[Array, Array, Array]:
    """The direction [P, n, 3] in which each error [P, n] grows, and its weight [P, n]."""
    at, directions, errors = found.at, found.normals.copy(), found.heights * found.is_near
    weights = found.is_near * _robust(errors, found.sigmas, 2 * found.sigmas + gate / 4)
    out = np.nonzero(at.is_inside & ~frame.body[at.rows, at.columns] & (found.behind > 0.05))
    pixels, pixel = np.stack([at.u[out], at.v[out]], axis=1), at.z[out] / frame.rgbd.focal
    gaps, nearest = frame.outline.query(pixels)
    ways = (pixels - frame.outline.data[nearest]) / gaps[:, None]
    inward = _dot(ways, found.places[out][:, :2]) / at.z[out]
    directions[out], errors[out] = np.column_stack([ways, -inward]), (gaps - _EDGE) * pixel
    pulls = (gaps > _EDGE) & (errors[out] < 2 * (gate + pixel))
    weights[out] = pulls * _robust(errors[out], 0.4 * pixel, pixel + gate / 2)
    return directions, errors, weights


def _shade_term(frame: Frame, found: Match, surfels: Surfels) -> tuple[Array, Array, Array]:
    at = found.at
    shades, du, dv = frame.shades[:, at.rows, at.columns].astype(float)
    errors = shades + du * (at.u - at.columns - 0.5) + dv * (at.v - at.rows - 0.5)
    errors = (errors - surfels.colors.mean(1)) * found.is_near
    inward = (du * found.places[..., 0] + dv * found.places[..., 1]) / at.z
    directions = np.stack([du, dv, -inward], axis=-1) * (frame.rgbd.focal / at.z)[..., None]
    return directions, errors, found.is_near * _robust(errors, _SHADE_NOISE, 2 * _SHADE_NOISE)

"""Which way is up and where the floor is, from a model's shape alone.

Points are [n, 3] on the CPU.
"""

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d, normalize

from ...scene.poses import fibonacci_directions, upright_frame

_BINS = 40  # for each radius, when points are counted along a direction
_USUAL_UPS = ((0.0, -1.0, 0.0), (0.0, 0.0, 1.0), (0.0, 1.0, 0.0))  # of COLMAP, Blender and glTF
_PLATE = 0.2  # the flatness from which an object counts as mostly its base
_SOLES = (0.02, 0.04)  # of an object's height touches the ground: more, if its feet are ragged
_STABLE = 0.12  # the tangent of the tilt that would topple it
_LOPSIDED = 0.02  # the least lean that tells two ends apart
_CLEAR_LEAD = 1.5


def up_of_place(points: Tensor, opening: Tensor) -> Tensor | None:
    """Across a strong plane, and away from the side that things stand on. None if that is unclear.

    `points` are within 1 of the origin. `opening` [3] is the mean direction in which rays escape.
    """
    normals, flatness = _planes(points)
    signs = torch.stack([_lean(points, normal) for normal in normals]) + 0.5 * normals @ opening
    (best, second), (row, _) = (flatness * signs.abs()).topk(2)
    if signs[row].abs() < _LOPSIDED or best < _CLEAR_LEAD * second:
        return None
    return normals[row] * signs[row].sign()


def ups_of_object(points: Tensor) -> list[Tensor]:
    """The ways in which it would stand, of those that files use. `points` are within about 1.

    Where it would stand as well upside down, and looks the same so, that tells nothing.
    """

    def is_telling(up: Tensor, sole: float) -> bool:
        is_lopsided = bool(abs(_lean(points, up)) > _LOPSIDED)
        return _stands(points, up, sole) and (is_lopsided or not _stands(points, -up, sole))

    def plate() -> list[Tensor]:
        normals, flatness = _planes(points[points.norm(dim=1) < 1])
        up = normals[0] * _lean(points, normals[0]).sign()
        return [up] if flatness[0] > _PLATE and up.any() and is_telling(up, _SOLES[0]) else []

    for sole in _SOLES:
        found = [up for up in points.new_tensor(_USUAL_UPS) if is_telling(up, sole)]
        if found or (sole == _SOLES[0] and (found := plate())):
            return found
    return []


def is_shapeless(points: Tensor) -> bool:
    """Whether it has no flat part and no heavy end, so that one way up is as good as another."""
    noise = len(points) ** -0.5
    leans = (abs(_lean(points, up)) for up in points.new_tensor(_USUAL_UPS[:2]))
    return bool(max(leans) < 2 * _LOPSIDED + noise and _planes(points)[1].max() < 0.03 + noise)


def floor_level(points: Tensor, below: float, *, is_lone: bool = False) -> float:
    """Of points whose z is up: the lowest large level under the height `below`, or their foot."""
    heights = points[:: len(points) // 50_000 + 1, 2].double()
    if not len(heights):
        return below
    foot = float(heights.quantile(0.005))
    if is_lone or foot >= below:
        return foot
    step = (below - foot) / _BINS
    bins = ((heights[heights < below] - foot) / step + 1).clamp(min=0).long()
    counts = torch.bincount(bins, minlength=_BINS + 2).double()
    is_peak = counts == torch.max_pool1d(counts[None], 5, 1, 2)[0]
    levels = (is_peak & (counts > max(1.5 * counts.median(), 0.25 * counts.max()))).nonzero()
    if not len(levels):
        return foot
    middle = foot + (float(levels[0]) - 0.5) * step
    return float(heights[(heights - middle).abs() < 1.5 * step].median())


def _flatness(points: Tensor, normals: Tensor) -> Tensor:
    """[k]: about the share of the points that lie in thin planes across each of `normals`."""
    bins = (normals.float() @ points.float().T).add_(1).mul_(_BINS).long().clamp_(0, 2 * _BINS)
    shares = points.new_zeros(len(normals), 2 * _BINS + 1)
    shares.scatter_add_(1, bins, points.new_tensor(1 / max(1, len(points))).expand(bins.shape))
    peaks: Tensor = (shares - avg_pool1d(shares[:, None], 7, 1, 3)[:, 0]).norm(dim=1)
    return peaks


def _planes(points: Tensor) -> tuple[Tensor, Tensor]:
    """Three normals that are nearly at right angles, the flattest first, and their flatness."""
    ways, nudges = fibonacci_directions(2000)[:1000], fibonacci_directions(16)
    rough = _flatness(points[:: len(points) // 3000 + 1], ways)
    normals = []
    for _ in range(3):
        normal = ways[rough.argmax()]
        for step in (0.05, 0.025, 0.012, 0.006):
            near = normalize(torch.cat([normal[None], normal + step * nudges]))
            normal = near[_flatness(points, near).argmax()]
        rough[(ways @ normal).abs() > 0.3] = -1
        is_axis = normal.abs().max() > 0.9997  # within 1.4 degrees of one
        normals.append(normal.round() if is_axis else normal)
    return torch.stack(normals), _flatness(points, torch.stack(normals))


def _lean(points: Tensor, up: Tensor) -> Tensor:
    """How far the points' mean lies under the middle of their height, as a share of it."""
    heights = points @ up
    if not len(heights):
        return up.new_zeros(())
    low, high = heights.quantile(heights.new_tensor([0.02, 0.98]))
    lean: Tensor = ((low + high) / 2 - heights.mean()) / (high - low).clamp(min=1e-9)
    return lean


def _stands(points: Tensor, up: Tensor, sole: float) -> bool:
    """Whether the mean is well within the outline of what would touch the ground."""
    from scipy.spatial import ConvexHull  # it is slow to import

    local = (points - points.mean(0)) @ upright_frame(up).T
    low, high = local[:, 2].quantile(local.new_tensor([sole**2 * 2.5, 0.999])).tolist()
    feet = local[local[:, 2] < low + sole * (high - low), :2]
    if len(feet) < 8:
        return False
    edges = ConvexHull(feet.numpy(), qhull_options="QJ").equations
    return bool(-edges[:, 2].max() > _STABLE * -low)

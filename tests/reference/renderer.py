"""Every Gaussian against every pixel, by the textbook formulas, with autograd for derivatives."""

import math
from types import SimpleNamespace
from typing import NamedTuple

import torch

GROUP_SIZES = {"means": 3, "log_scales": 3, "quats": 4, "logit_opacities": 1, "sh_dc": 3}


class View(NamedTuple):
    color: torch.Tensor  # [H, W, 3]
    depth: torch.Tensor
    alpha: torch.Tensor
    margin: torch.Tensor  # [N]: how near, relatively, a Gaussian comes to a threshold
    median: torch.Tensor  # the depth at which T falls under a half, or -1


def flatten(gaussians):
    """[N, D] raw parameters."""
    g = gaussians
    parts = (g.means, g.log_scales, g.quats, g.logit_opacities[:, None], g.sh.flatten(1))
    return torch.cat([part.detach().cpu().double() for part in parts], dim=1)


def columns(groups, size):
    names = [name for name, count in GROUP_SIZES.items() for _ in range(count)]
    names += ["sh_rest"] * (size - len(names))
    return [i for i, name in enumerate(names) if groups is None or name in groups]


def harmonics(direction, degree):
    """Real SH from the Legendre recurrence, with the Condon-Shortley phase that 3DGS keeps."""
    x, y, z = direction.unbind(-1)
    basis = {}
    cosine, sine = torch.ones_like(x), torch.zeros_like(x)  # of (x + iy)^m
    for m in range(degree + 1):
        below, legendre = 0, (-1) ** m * math.prod(range(1, 2 * m, 2))
        for n in range(m, degree + 1):
            norm = (2 * n + 1) / (4 * math.pi) * math.factorial(n - m) / math.factorial(n + m)
            scale = math.sqrt(norm * (2 if m else 1)) * legendre
            basis[n * n + n - m] = scale * sine
            basis[n * n + n + m] = scale * cosine
            below, legendre = legendre, ((2 * n + 1) * z * legendre - (n + m) * below) / (n - m + 1)
        cosine, sine = cosine * x - sine * y, cosine * y + sine * x
    return torch.stack([basis[k] for k in range(len(basis))], dim=-1)


class Splats(NamedTuple):
    """Activated values, each with two leading axes: [1 or H W, N]."""

    means: torch.Tensor
    covariances: torch.Tensor
    opacities: torch.Tensor
    colors: torch.Tensor  # SH as [..., K, 3], or plain as [..., 3]
    shifts: torch.Tensor | float = 0.0  # of the centers on the screen, in pixels


def world_covariance(scales, quats):
    axes = rotation(quats) * scales[..., None, :]
    return axes @ axes.mT


def activate(theta):
    quats = theta[..., 6:10] / theta[..., 6:10].norm(dim=-1, keepdim=True)
    sh = theta[..., 11:].unflatten(-1, ((theta.shape[-1] - 11) // 3, 3))
    return Splats(
        theta[..., :3], world_covariance(theta[..., 3:6].exp(), quats), theta[..., 10].sigmoid(), sh
    )


def rotation(quats):
    w, x, y, z = quats.unbind(-1)
    zero = torch.zeros_like(w)
    cross = torch.stack([zero, -z, y, z, zero, -x, -y, x, zero], dim=-1).unflatten(-1, (3, 3))
    return torch.eye(3).double() + 2 * w[..., None, None] * cross + 2 * cross @ cross


def project(splats, viewmat, K, size, settings):
    """Screen means, covariances before the blur, and depths."""
    point = splats.means @ viewmat[:3, :3].T + viewmat[:3, 3]
    depth = point[..., 2:]
    z = torch.where(depth > settings.near, depth, 1.0)
    focal, center = K.diagonal()[:2], K[:2, 2]
    tangent = point[..., :2] / z
    if settings.inria_rules:
        limit = 1.3 * size / 2 / focal
        held = torch.where(
            tangent.abs() > limit, (tangent.clamp(-limit, limit) * z).detach(), point[..., :2]
        )
    else:
        held = tangent.clamp((-0.15 * size - center) / focal, (1.15 * size - center) / focal) * z
    jacobian = torch.cat([torch.diag_embed(focal / z), (-focal * held / z**2)[..., None]], dim=-1)
    screen = jacobian @ viewmat[:3, :3]
    return (
        tangent * focal + center + splats.shifts,
        screen @ splats.covariances @ screen.mT,
        depth[..., 0],
    )


def determinant(matrix):
    return matrix[..., 0, 0] * matrix[..., 1, 1] - matrix[..., 0, 1] * matrix[..., 1, 0]


def in_inria_tiles(mean, covariance, pixels):
    middle = (covariance[..., 0, 0] + covariance[..., 1, 1]) / 2
    largest = middle + (middle**2 - determinant(covariance)).clamp(min=0.1).sqrt()
    radius = (3 * largest.sqrt()).ceil()[..., None]
    first, end = ((mean - 0.5 - radius) / 16).trunc(), ((mean - 0.5 + radius + 15) / 16).trunc()
    return ((pixels // 16 >= first) & (pixels // 16 < end)).all(-1)


def render_view(splats, camera, settings, held_depths=False):
    """With `held_depths`, depth has a derivative only through alpha."""
    viewmat, K = camera.viewmats[0].cpu().double(), camera.Ks[0].cpu().double()
    width, height = int(camera.width), int(camera.height)
    rows, cols = torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")
    pixels = torch.stack([cols, rows], dim=-1).reshape(-1, 1, 2).double() + 0.5

    mean, sharp, depth = project(
        splats, viewmat, K, torch.tensor([width, height]).double(), settings
    )
    covariance = sharp + settings.blur * torch.eye(2).double()
    opacity = splats.opacities
    if settings.antialiased:
        floor = 0.005**2 if settings.inria_rules else 1e-30
        opacity = opacity * (determinant(sharp) / determinant(covariance)).clamp(min=floor).sqrt()
    dx, dy = (pixels - mean).unbind(-1)
    a, b, c = covariance[..., 0, 0], covariance[..., 0, 1], covariance[..., 1, 1]
    raw = opacity * torch.exp(
        -0.5 * (c * dx**2 - 2 * b * dx * dy + a * dy**2) / determinant(covariance)
    )
    raw = raw * (depth > settings.near)
    alpha = raw.clamp(max=settings.max_alpha)
    if settings.inria_rules:
        alpha = (raw + (alpha - raw).detach()) * in_inria_tiles(mean, covariance, pixels)
    alpha = alpha * (alpha >= 1 / 255)

    color = splats.colors
    if color.ndim == 4:
        ray = splats.means - torch.linalg.inv(viewmat)[:3, 3]
        basis = harmonics(ray / ray.norm(dim=-1, keepdim=True), math.isqrt(color.shape[-2]) - 1)
        color = ((basis[..., None] * color).sum(-2) + 0.5).clamp(min=0)

    order = depth[0].argsort(stable=True)
    alpha, color, depth = alpha[:, order], color[:, order], depth[:, order]
    unstopped = (1 - alpha.detach()).cumprod(1)
    alpha = alpha * (unstopped >= 1e-4)
    through = torch.cat([torch.ones(len(alpha), 1).double(), 1 - alpha], dim=1).cumprod(1)
    weight, left = alpha * through[:, :-1], through[:, -1]
    image = (weight[..., None] * color).sum(1) + left[:, None] * torch.tensor(
        settings.background
    ).double()

    with torch.no_grad():
        crossed = (through[:, :-1] >= 0.5) & (through[:, 1:] < 0.5)
        median = torch.where(crossed.any(1), (crossed * depth).sum(1), -1.0)
        margin = torch.minimum((raw * 255 - 1).abs(), (raw / settings.max_alpha - 1).abs()).amin(0)
        # Two capped splats meet the threshold exactly, and the product has to get that right.
        stops = (unstopped / 1e-4 - 1).abs()
        stops = torch.where((stops < 1e-9) | (raw[:, order] < 1 / 255), 1.0, stops)
        margin[order] = torch.minimum(margin[order], stops.amin(0))
    planes = (image, (weight * (depth.detach() if held_depths else depth)).sum(1), 1 - left)
    return View(
        *(plane.unflatten(0, (height, width)) for plane in planes),
        margin,
        median.view(height, width),
    )


def render(gaussians, cameras, settings):
    return [render_view(activate(flatten(gaussians)[None]), camera, settings) for camera in cameras]


def jacobian(gaussians, camera, settings):
    """[N, 4, H W, D], for three colors and depth. Each pixel has its own parameters."""
    copies = (
        flatten(gaussians).repeat(int(camera.width) * int(camera.height), 1, 1).requires_grad_()
    )
    view = render_view(activate(copies), camera, settings)
    planes = [*view.color.unbind(-1), view.depth]
    rows = [torch.autograd.grad(plane.sum(), copies, retain_graph=True)[0] for plane in planes]
    return torch.stack(rows).permute(2, 0, 1, 3)


def twisted(camera, twist):
    """To first order. `twist` is [6]."""
    x, y, z = twist[3:]
    zero = torch.zeros_like(x)
    entries = [zero, -z, y, twist[0], z, zero, -x, twist[1], -y, x, zero, twist[2], *[zero] * 4]
    viewmats = camera.viewmats.cpu().double()
    moved = viewmats + torch.stack(entries).view(4, 4) @ viewmats
    return SimpleNamespace(viewmats=moved, Ks=camera.Ks, width=camera.width, height=camera.height)


def pose_jacobian(gaussians, camera, settings):
    """[H, W, 4, 6], for three colors and depth: the transpose of J^T u, which is linear in u."""
    twist = torch.zeros(6).double().requires_grad_()
    view = render_view(activate(flatten(gaussians)[None]), twisted(camera, twist), settings)
    planes = torch.cat([view.color, view.depth[..., None]], dim=-1)
    upstream = torch.zeros_like(planes, requires_grad=True)
    (gradient,) = torch.autograd.grad(planes, twist, upstream, create_graph=True)
    columns = [torch.autograd.grad(entry, upstream, retain_graph=True)[0] for entry in gradient]
    return torch.stack(columns, dim=-1)


def view_blocks(gaussians, cameras, settings, pixel_weights=None, depth_weight=0.0):
    """[C, N, D, D]: each view's J^T J."""
    blocks, channel_weights = [], torch.tensor([1, 1, 1, depth_weight], dtype=torch.float64)
    for index, camera in enumerate(cameras):
        J = jacobian(gaussians, camera, settings) * channel_weights.sqrt()[:, None, None]
        if pixel_weights is not None:
            J = J * pixel_weights[index].double().sqrt().reshape(-1, 1)
        blocks.append(J.flatten(1, 2).mT @ J.flatten(1, 2))
    return torch.stack(blocks)

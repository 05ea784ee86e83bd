"""The exact diagonal in plain PyTorch, as one would write it without kernels."""

import torch
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.gaussians import SH_DC, Gaussians


def diagonal(gaussians: Gaussians, camera: Cameras) -> Tensor:
    """[N, 14], for SH degree 0 and the default settings.

    Each pixel has its own copy of the parameters, so three backward passes give the whole Jacobian.
    """
    g, (height, width) = gaussians, camera.shared_size("")
    theta = torch.cat([g.means, g.log_scales, g.quats, g.logit_opacities[:, None], g.sh[:, 0]], 1)
    copies = theta.detach().repeat(width * height, 1, 1).requires_grad_()
    with torch.enable_grad():
        image = _render(copies, camera.viewmats[0].to(theta), camera.Ks[0].to(theta), width, height)
        rows = (torch.autograd.grad(c.sum(), copies, retain_graph=True)[0] for c in image.T)
        return torch.stack([row.square().sum(0) for row in rows]).sum(0)


def _render(theta: Tensor, view: Tensor, K: Tensor, width: int, height: int) -> Tensor:
    """From [pixels, N, 14] to [pixels, 3]."""
    means, log_scales, quats, logits, dc = theta.split([3, 3, 4, 1, 3], dim=2)
    w, v = torch.nn.functional.normalize(quats, dim=2)[:, :, None].split([1, 3], dim=3)
    basis = torch.eye(3, dtype=theta.dtype, device=theta.device).expand(*means.shape, 3)
    turned = torch.linalg.cross(v, basis)
    axes = (basis + 2 * (w * turned + torch.linalg.cross(v, turned))) * log_scales.exp()[..., None]
    axes, point = axes @ view[:3, :3].T, means @ view[:3, :3].T + view[:3, 3]

    size, focal, center = theta.new_tensor([width, height]), K.diagonal()[:2], K[:2, 2]
    depth = point[..., 2:].clamp(min=0.01)
    tangent = point[..., :2] / depth
    held = tangent.clamp((-0.15 * size - center) / focal, (1.15 * size - center) / focal)
    x, y = (
        (axes[..., :2] - held[:, :, None] * axes[..., 2:]) * (focal / depth)[:, :, None]
    ).unbind(3)
    a, b, c = (x * x).sum(2) + 0.3, (x * y).sum(2), (y * y).sum(2) + 0.3
    index = torch.arange(width * height, device=theta.device)
    pixels = torch.stack([index % width, index // width], dim=1)[:, None] + 0.5
    dx, dy = (pixels - tangent * focal - center).unbind(2)
    falloff = torch.exp(-0.5 * (c * dx**2 - 2 * b * dx * dy + a * dy**2) / (a * c - b * b))
    alpha = (logits[..., 0].sigmoid() * falloff).clamp(max=0.99)

    order = point[0, :, 2].argsort(stable=True)
    alpha = (alpha * ((alpha >= 1 / 255) & (point[..., 2] > 0.01)))[:, order]
    after = (1 - alpha).cumprod(1)
    weights = alpha * after / (1 - alpha) * (after >= 1e-4)
    image: Tensor = (weights[..., None] * (SH_DC * dc + 0.5).clamp(min=0)[:, order]).sum(1)
    return image

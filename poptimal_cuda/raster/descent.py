"""A Gauss-Newton step that is safe on any choice of parameters."""

from collections.abc import Iterable
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..util.checks import as_number, check_type
from .fitting import GaussNewton, gauss_newton

# How far each group can move before the render stops being linear in it. A mean's reach is in its
# Gaussian's size, and a quaternion's in its length.
_REACH = {
    "means": 0.5,
    "log_scales": 0.5,
    "quats": 0.25,
    "logit_opacities": 2.0,
    "sh_dc": 2.0,
    "sh_rest": 0.3,
}
_RIDGE = 0.02  # of a Gaussian's largest curvature and the scene's mean one, both over that reach
_TRIALS = 8
_ROUNDING = 1e-6  # a smaller fall in the loss may be that of the order of a sum


class DampedStep(NamedTuple):
    gaussians: Gaussians
    """After the step. If no step lowers the loss, they have the values that they had."""
    loss: Tensor
    """Theirs, as `gauss_newton` gives it."""
    fit: GaussNewton
    """From before the step."""


@torch.no_grad()
def damped_step(
    gaussians: Gaussians,
    cameras: Cameras,
    images: Tensor,
    *,
    damping: float = 2.0,
    structure: str = "diagonal",
    parameters: str | Iterable[str] | None = None,
    **options: Any,
) -> DampedStep:
    """One Levenberg-Marquardt step towards `images`, which never raises the loss.

    The Hessian leaves out the terms between Gaussians, and says nothing of parameters that hardly
    show. So the step is damped, is held to a distance in each Gaussian's own units, and is then
    shortened until the loss is seen to fall. It usually takes two passes over the cameras.

    Args:
        damping: As for `Hessian.solve`. The other arguments are those of `gauss_newton`.

    >>> for _ in range(10):
    ...     gaussians = damped_step(gaussians, cameras, photos).gaussians
    """
    check_type("gaussians", gaussians, Gaussians)
    damping, start = as_number("damping", damping, 0, 1e15), gaussians.detach().clone()
    fit = gauss_newton(
        start, cameras, images, structure=structure, parameters=parameters, **options
    )
    if not len(start):
        return DampedStep(start, fit.loss, fit)
    reach = _reach(start, fit)
    largest = (fit.hessian.diagonal() * reach.square()).amax(1, keepdim=True)
    ridge = (_RIDGE * (largest + largest.mean()) / reach.square()).clamp(1e-30, 1e15)
    step = -fit.hessian.solve(fit.gradient, damping=damping, regularization=ridge)
    step /= (step / reach).abs().amax(1, keepdim=True).clamp(min=1)

    before, slope = float(fit.loss), float((fit.gradient * step).sum(dtype=torch.float64))
    length = 1.0
    for _ in range(_TRIALS if slope < 0 else 0):
        moved = start.stepped(fit.hessian.groups(length * step))
        loss = gauss_newton(moved, cameras, images, parameters="logit_opacities", **options).loss
        # Enough of the promised fall, or the step is nearly as far past the minimum as short of it.
        if (change := float(loss) - before) < min(0.25 * length * slope, -_ROUNDING * before):
            return DampedStep(moved, loss, fit)
        excess = max(change - length * slope, -0.75 * length * slope)
        length *= max(-length * slope / (2 * excess), 0.1)  # to the least of that parabola
    return DampedStep(start, fit.loss, fit)


def _reach(gaussians: Gaussians, fit: GaussNewton) -> Tensor:
    """[N, D]."""
    own = {
        "means": gaussians.log_scales.float().exp().mean(1, keepdim=True).clamp(min=1e-12),
        "quats": gaussians.quats.float().norm(dim=1, keepdim=True),
    }
    reach = torch.empty_like(fit.gradient)
    for name, part in fit.hessian.groups(reach).items():
        part[:] = _REACH[name] * own.get(name, 1.0)
    return reach

"""Small seeded scenes, each hard in its own way, with their float64 Hessians."""

import dataclasses
import functools
import math

import torch

import poptimal_cuda as po

from .reference import renderer

COLORED = po.RenderSettings(background=(0.9, 0.3, 0.6))


def random_gaussians(seed, count, degree=0, scales=(0.05, 0.3), spread=0.7, logits=(-2, 3)):
    generator = torch.Generator().manual_seed(seed)

    def uniform(low, high, *shape):
        return low + (high - low) * torch.rand(count, *shape, generator=generator)

    sh = uniform(-0.3, 0.3, (degree + 1) ** 2, 3)
    sh[:, 0] = uniform(-2.2, 2, 3)  # some channels are clamped at black
    return po.Gaussians(
        uniform(-spread, spread, 3),
        uniform(*map(math.log, scales), 3),
        uniform(-1, 1, 4) * uniform(0.5, 2, 1),
        uniform(*logits),
        sh,
    )


def sphere(count, width=26, height=21, radius=3.0, fov=45):
    return po.Cameras.sphere(count, radius, width=width, height=height, fov=fov)


def facing_away():
    return po.Cameras.look_at([[3, 0, 0]], (9, 0, 0), width=26, height=21)


def subset(gaussians, rows):
    g = gaussians
    return po.Gaussians(
        g.means[rows], g.log_scales[rows], g.quats[rows], g.logit_opacities[rows], g.sh[rows]
    )


@dataclasses.dataclass
class Case:
    gaussians: po.Gaussians
    cameras: po.Cameras
    settings: po.RenderSettings = COLORED

    def __post_init__(self):
        """Dims a Gaussian slightly while a pair of it is within float32's rounding of a threshold.

        On which side such a pair falls is not a question of accuracy.
        """
        for _ in range(100):
            views = renderer.render(self.gaussians, self.cameras, self.settings)
            unsure = torch.stack([view.margin for view in views]).amin(0) < 1e-4
            if not unsure.any():
                self.views = views
                return
            opacities = self.gaussians.logit_opacities[unsure].sigmoid()
            self.gaussians.logit_opacities[unsure] = (0.9993 * opacities).logit()
        raise AssertionError("the scene stays on a threshold")

    @functools.cached_property
    def blocks(self):
        """[C, N, D, D]."""
        return renderer.view_blocks(self.gaussians, self.cameras, self.settings)


def plain(degree):
    return Case(random_gaussians(degree, 37, degree), sphere(6))


def few():
    """Five Gaussians that every view sees well, so that the entries dwarf the regularization."""
    return Case(random_gaussians(0, 5, scales=(0.1, 0.4), spread=0.3), sphere(12, 64, 64))


def sub_pixel():
    return Case(random_gaussians(10, 70, 1, scales=(1e-4, 2e-2)), sphere(6))


def needles():
    """Aspect 400 on the screen: 220 pixels long, and as thin as the blur allows."""
    gaussians = random_gaussians(11, 14, 1, scales=(1e-3, 2e-3))
    gaussians.log_scales[torch.arange(14), torch.arange(14) % 3] = math.log(10)
    return Case(gaussians, sphere(5, 52, 44))


def discs():
    gaussians = random_gaussians(12, 24, 2, scales=(0.2, 0.4))
    gaussians.log_scales[:, 1] = math.log(1e-5)
    return Case(gaussians, sphere(5))


def deep_stack():
    """Hundreds of faint splats over every pixel, until the pixels stop."""
    gaussians = random_gaussians(13, 330, scales=(0.5, 1), spread=0.3, logits=(-3.6, -2.4))
    return Case(gaussians, sphere(4, 11, 7, fov=20))


def opaque():
    """Capped alphas, and pixels that stop after two splats."""
    gaussians = random_gaussians(14, 20, 1, scales=(0.4, 3), logits=(5, 9))
    return Case(gaussians, sphere(5))


def off_center():
    """Lenses with fx != fy and the center far out, of mixed sizes that no tile divides."""
    cameras = sphere(2, 37, 18) + sphere(3, 9, 35, fov=20)
    cameras.Ks[:, 0, 2] += torch.tensor([-25, 30, 7, -8, 0])
    cameras.Ks[:, 1, 1] *= 1.4
    cameras.Ks[:, 1, 2] += 6
    return Case(random_gaussians(15, 40, 2, spread=1.6, scales=(0.1, 0.5)), cameras)


def inside(settings=COLORED):
    """Cameras among the Gaussians: some are behind, and some so far aside that J is clamped."""
    gaussians = random_gaussians(16, 45, 3, spread=1.5, scales=(0.1, 0.6), logits=(-3, 1))
    return Case(gaussians, sphere(5, radius=0.6, fov=100), settings)


def inria(antialiased=False):
    gaussians = random_gaussians(17, 24, 1, spread=1.3, scales=(0.01, 0.5), logits=(0, 8))
    gaussians.log_scales[:2] = math.log(1e-3)  # under the floor of the antialiasing
    gaussians.logit_opacities[:3] = 9
    gaussians.means[2], gaussians.log_scales[2] = 0.2, math.log(0.6)  # capped at several pixels
    settings = dataclasses.replace(COLORED, near=0.2, inria_rules=True, antialiased=antialiased)
    cameras = sphere(4, 50, 35, radius=2)
    cameras.Ks[:, 0, 2] += 4
    return Case(gaussians, cameras, settings)


def antialiased():
    settings = po.RenderSettings(background=(1, 1, 1), max_alpha=0.999, antialiased=True)
    return Case(
        random_gaussians(18, 40, 1, scales=(0.004, 0.4), logits=(0, 8)), sphere(5), settings
    )


BUILDERS = {
    **{f"degree{degree}": functools.partial(plain, degree) for degree in range(4)},
    **{build.__name__: build for build in (few, sub_pixel, needles, discs, deep_stack, opaque)},
    **{build.__name__: build for build in (off_center, inside, inria, antialiased)},
    "inria_antialiased": functools.partial(inria, antialiased=True),
}


@functools.cache
def case(name):
    """Shared between tests, which must not change it."""
    return BUILDERS[name]()

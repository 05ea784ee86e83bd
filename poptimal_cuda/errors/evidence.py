"""What a view's error is predicted from.

A pixel's expected error is a weighted sum of a few *terms*, each a color difference that may show
there. The weights depend on *conditions*, which have no units, and are found on a grid of cells.
"""

from dataclasses import replace
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from ..raster.accumulation import hessian
from ..raster.hessians import Hessian
from ..raster.rendering import render
from ..scene.cameras import Cameras
from ..scene.gaussians import SH_DC, Gaussians
from ..space.depth import DepthViews
from .overlap import Pairs, local_points
from .planes import edges_of, grid_for, mean_depth, pooled, resized
from .record import NOISE, Record

# At the view's own size.
FINE_TERMS = (
    "edges",  # of the render
    "thin",  # on an object, where the background shows through: the contrast with it
)
# At the working size, and then for each cell. None of these counts on a plain background.
WORKING_TERMS = (
    "hole",  # in a place, where the background shows: the error of a guess
    "residual",  # that the nearest photographs have at the same point of the surface
    "mismatch",  # between those photographs and the render, or with none the error of a guess
)
CELL_TERMS = ("cell residual", "cell mismatch", "usual residual")
TERMS = FINE_TERMS + WORKING_TERMS + CELL_TERMS
CONDITIONS = (
    "constant",
    "told",  # the logarithm of the sum of `Overlap.told`
    "views",  # the logarithm of the number that see the point
    "unframed",  # the share of the cell that the nearest photographs do not reach
    "loose position",  # the share of their priors that the Hessian leaves to the Gaussians there
    "loose color",
    "mismatch / residual",  # logarithms, for the cell and for the whole view
    "view's mismatch / residual",
)

_NEIGHBORS = 16  # seen views that a view is compared with
_WARPED = 2  # of those, for each cell
_COLOR_PRIOR = 0.7  # the standard deviation of sh_dc; that of a mean is the Gaussian's own size
_SMALL = 0.003  # of a color: under a byte's step


class Evidence(NamedTuple):
    """Of B views of H x W pixels, with a working size of h x w and g cells."""

    edges: Tensor  # [B, H, W]
    thin: Tensor | None  # [B, H, W]; None in a place, which has no plain background
    surface: Tensor | None  # [B, H, W]: 0 on that background
    working_terms: Tensor  # [B, WORKING_TERMS, h, w]
    cell_terms: Tensor  # [B, CELL_TERMS, g]
    conditions: Tensor  # [B, CONDITIONS, g]
    cells: DepthViews  # with a pixel for each cell
    area: Tensor  # [B, g]: the share of each cell that is not plain background
    coverage: Tensor  # [B, 2, g]: what the seen views told each cell, and how many see it


class Examiner:
    """Finds the evidence for any view with one render, of brightness and two shares of priors."""

    def __init__(
        self, gaussians: Gaussians, seen: Hessian, record: Record, max_memory: int | None
    ) -> None:
        self.record, self.max_memory = record, max_memory
        self.looseness = _looseness(gaussians, seen, max_memory)
        *geometry, sh = gaussians.tensors()
        means, log_scales, quats, logits = (tensor.detach().clone() for tensor in geometry)
        painted = torch.zeros(sh.shape, dtype=torch.float32, device=sh.device)
        painted[:, :, 0] = sh @ sh.new_full((3,), 1 / 3)
        painted[:, 0, 1:] = (self.looseness - 0.5) / SH_DC
        self.settings = replace(seen.settings, background=(sum(seen.settings.background) / 3, 0, 0))
        self.model = Gaussians(means, log_scales, quats, logits, painted)

    def examine(self, cameras: Cameras) -> Evidence:
        """For cameras of one size."""
        record = self.record
        color, depth, alpha = render(
            self.model, cameras, settings=self.settings, max_memory=self.max_memory
        )
        brightness, thin, surface = color[..., 0].clamp(0, 1), None, None
        if record.enclosure < 1:
            clear = (1 - alpha).mul_(1 - record.enclosure)
            thin = (brightness - self.settings.background[0]).abs_().mul_(clear).mul_(4)
            surface = clear.neg_().add_(1)
        edges, ((rows, columns), side) = edges_of(brightness), grid_for(*alpha.shape[1:])
        brightness, depth, alpha = (
            resized(plane[:, None], (rows * side, columns * side))[:, 0]
            for plane in (brightness, depth, alpha)
        )
        views = DepthViews.of(cameras, mean_depth(depth, alpha, record.depth), record.origin)
        middles = views.depth[:, side // 2 :: side, side // 2 :: side]
        cells = views._replace(depth=middles.contiguous())
        coverage, terms = self._compare(views, cells, brightness, side)

        # The error of a guess, if the true brightness were drawn from those that have been seen.
        guess = brightness.sub_(record.brightness).square_().add_(record.spread**2).sqrt_()
        unframed, residual, mismatch = terms.unbind(1)
        residual.add_(unframed, alpha=record.residual)
        mismatch.addcmul_(unframed, guess)
        # On a plain background an empty pixel's depth is made up, and what it warps means nothing.
        area = alpha.mul(1 - record.enclosure).add_(record.enclosure)
        sums = pooled(terms * area[:, None], side)
        torch.mul(guess, area.sub_(alpha), out=terms[:, 0])  # the hole

        alpha = pooled(alpha[:, None], side)
        area = alpha[:, 0] * (1 - record.enclosure) + record.enclosure
        unframed, residual, mismatch = (sums / (area[:, None] + 0.02)).unbind(1)
        overall = sums[:, 2].sum(1, keepdim=True) / (area.sum(1, keepdim=True) + 1)
        # The shares of the priors vary slowly, so four pixels of each cell will do.
        few = functional.interpolate(
            color.permute(0, 3, 1, 2), (2 * rows, 2 * columns), mode="nearest-exact"
        )
        conditions = area.new_ones(len(area), len(CONDITIONS), rows * columns)
        conditions[:, 1:3] = (coverage + 0.05).log_()
        conditions[:, 3] = 3 * unframed
        conditions[:, 4:6] = 3 * (pooled(few[:, 1:], 2) / (alpha + 0.02)).clamp_(max=1)
        conditions[:, 6] = ((mismatch + _SMALL) / (residual + _SMALL)).log_()
        conditions[:, 7] = ((overall + _SMALL) / (record.residual + _SMALL)).log_()
        cell_terms = torch.stack([residual, mismatch, torch.full_like(area, record.residual)], 1)
        return Evidence(edges, thin, surface, terms, cell_terms, conditions, cells, area, coverage)

    def _compare(
        self, views: DepthViews, cells: DepthViews, brightness: Tensor, side: int
    ) -> tuple[Tensor, Tensor]:
        """`Evidence.coverage`, and what `_warp` gives."""
        if not len(self.record):
            warped = brightness.new_zeros(len(brightness), 3, *brightness.shape[1:])
            warped[:, 0] = 1
            return brightness.new_zeros(len(warped), 2, cells.depth[0].numel()), warped
        pairs, points = Pairs.of(cells, self.record.views), local_points(cells)
        if len(self.record) > _NEIGHBORS:
            # By its share of each point, so that the only view of a corner is kept, however far.
            told = pairs.overlap(points[:, :, ::7]).told
            shares = told.div_(told.sum(1, keepdim=True).add_(1e-3)).sum(2)
            pairs = pairs.take(shares.topk(_NEIGHBORS, dim=1).indices)
        framed, visible, nearness = pairs.overlap(points)
        told = visible * nearness
        coverage = torch.stack([told.sum(1), visible.sum(1)], 1)
        # Where no view sees the point, one that has it in frame still tells what is near it.
        worth, best = _best(told.addcmul_(nearness, framed, value=0.05))
        return coverage, self._warp(views, brightness, pairs.take(best.flatten(1)), worth, side)

    def _warp(
        self, views: DepthViews, brightness: Tensor, chosen: Pairs, worth: Tensor, side: int
    ) -> Tensor:
        """[B, 3, h, w]: 1 where no photograph reaches, and elsewhere the residual and the mismatch.

        Each cell takes them from its own k photographs, which `worth` [B, g, k] weighs.
        """
        count, height, width = brightness.shape
        _, total, own_height, own_width = self.record.planes.shape
        points = _tiled(local_points(views).view(count, 4, height, width), side)
        projections = chosen.projections.view(*worth.shape, 3, 4).transpose(2, 3).flatten(2, 3)
        projected = (projections @ points).unflatten(2, (3, -1))  # [B, g, 3, k, side^2]
        places = projected[:, :, :2] / projected[:, :, 2:].clamp(min=1e-30)
        across, down = places.sub_(0.5).unbind(2)
        is_framed = torch.maximum(*places.abs().unbind(2)) < 0.5
        weights = is_framed * (worth[..., None] + 1e-4)
        weights /= weights.sum(2, keepdim=True).add_(1e-9)
        # The photographs lie one under another, and a sample must not reach into the next.
        edge = 0.5 - 0.5 / own_height
        middles = (chosen.rows.view(*worth.shape, 1) + 0.5) * (2 / total) - 1
        down = down.clamp_(-edge, edge).mul_(2 / total).add_(middles)
        grid = torch.view_as_real(torch.complex(across.clamp_(-0.5, 0.5).mul_(2), down))
        grid = grid.view(1, -1, side**2, 2)
        atlas = self.record.planes[None, :2].view(1, 2, total * own_height, own_width)
        samples = functional.grid_sample(atlas, grid, padding_mode="border", align_corners=False)
        photo, residual = samples.view(2, *weights.shape)
        mismatch = photo.sub_(_tiled(brightness[:, None], side)).abs_()
        sums = [1 - weights.sum(2), residual.mul_(weights).sum(2), mismatch.mul_(weights).sum(2)]
        tiles = torch.stack(sums, 1).view(count, 3, height // side, width // side, side, side)
        return tiles.transpose(3, 4).reshape(count, 3, height, width)


def _best(worth: Tensor) -> tuple[Tensor, Tensor]:
    """The highest few along the middle axis of [B, S, g], and their places, both as [B, g, k]."""
    found = []
    for _ in range(min(_WARPED, worth.shape[1])):  # topk takes several times as long
        found.append(best := worth.max(1, keepdim=True))
        worth.scatter_(1, best.indices, -1)
    values, places = (torch.cat(part, 1).mT.contiguous() for part in zip(*found, strict=True))
    return values, places


def _tiled(planes: Tensor, side: int) -> Tensor:
    """[B, k, h, w] as [B, g, k, side^2]."""
    count, channels, height, width = planes.shape
    tiles = planes.view(count, channels, height // side, side, width // side, side)
    return tiles.permute(0, 2, 4, 1, 3, 5).reshape(count, -1, channels, side**2)


def _looseness(gaussians: Gaussians, seen: Hessian, max_memory: int | None) -> Tensor:
    """[N, 2]: the standard deviation of each position and color, as a share of its prior's."""
    if not {"means", "sh_dc"} <= set(seen.parameters):
        assert seen.cameras is not None
        seen = hessian(
            gaussians,
            seen.cameras,
            parameters=["means", "sh_dc"],
            settings=seen.settings,
            max_memory=max_memory,
        )
    structure = seen.information.structure
    diagonal = structure.diagonal(seen.information.values)
    means, colors = (
        diagonal[:, structure.parameters.span(group)].to(gaussians.device, torch.float32)
        for group in ("means", "sh_dc")
    )
    sizes = gaussians.log_scales.detach().float().exp().mean(1, keepdim=True)
    position = (means.sqrt() * sizes / NOISE).square_().add_(1).reciprocal_().mean(1)
    # The best known channel: one that is clamped at black has no information, and needs none.
    color = (colors.amax(1) * (_COLOR_PRIOR / NOISE) ** 2).add_(1).reciprocal_()
    return torch.stack([position, color], 1).sqrt_()

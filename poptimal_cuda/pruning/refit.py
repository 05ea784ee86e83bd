"""Removes Gaussians by their importance while the rest are fitted to the original's renders.

The optimiser is Adam, with the Hessian's diagonal setting each parameter's unit. One fused pass
gives a batch's gradient, those units and the importances.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import normalize

from ..engine.backend import GEOMETRY, LOSS_BLOCK, Pixels, SceneTensors
from ..engine.parameters import GROUPS, Parameters
from ..scene.gaussians import SH_DC
from .targets import Targets

_MEANS, _SCALES, _QUATS = (GEOMETRY[name] for name in ("means", "log_scales", "quats"))
_OPACITY = GEOMETRY["logit_opacities"].start
_COLOR = slice(_OPACITY + 1, _OPACITY + 4)
_OPACITIES = (0.005, 0.9999)  # under 1 / 255 a Gaussian would never get a gradient again

_ROUND = 0.63  # the least share that a round of removal keeps
_SURVEY = 12  # batches that such a round looks at; in a place, all of them
_SURPLUS = 2.0  # fitting starts with this many times the Gaussians that are wanted
_SHRINKING = 0.7  # the share of the steps in which those are removed
_REFRESH = 4  # steps between removals, and between updates of the units
_DOUBT = 0.2  # the squared contrast that `Model.best_rows` supposes
_GROWTH = 1.3  # the most that a large Gaussian may grow by
_MEMORY = 0.98  # of the diagonal, from one batch to the next

_RATE = 0.05
_BETAS = (0.7, 0.97)
_MOST_SHIFT = 2.0  # the largest unit of a mean, in its Gaussian's size
_MOST_UNITS = ((_SCALES, 2.0), (_QUATS, 1.0), (GEOMETRY["logit_opacities"], 3.0), (_COLOR, 2.0))
_REST_UNIT = 0.15
_SETTLING = 0.6  # Adam's epsilon as a share of unit x curvature: near a minimum, steps shrink

Tick = Callable[[], None]


@dataclass
class Model:
    """Gaussians as they are fitted. Each method leaves the tensors that it started from alone."""

    table: Tensor  # [n, D]: the raw parameters, but with the opacity in place of its logit
    diagonal: Tensor  # [n, 14]: of the Hessian by the first 14 of those, as a running mean
    rarity: Tensor  # [n]: the share of its showing that fell to one batch, in the last survey
    batches: int = 0  # that this mean has had, which also says which batch is next
    is_surveyed: bool = False  # whether nothing has changed since

    @classmethod
    def of(cls, scene: SceneTensors) -> "Model":
        opacities = scene.opacities.sigmoid()[:, None].clamp(1e-6, _OPACITIES[1])
        parts = [scene.means, scene.scales, normalize(scene.quats), opacities, scene.sh.flatten(1)]
        diagonal = scene.means.new_zeros(len(opacities), _COLOR.stop)
        return cls(torch.cat(parts, dim=1), diagonal, torch.ones_like(scene.opacities))

    def __len__(self) -> int:
        return self.table.shape[0]

    def scene(self) -> SceneTensors:
        table = self.table
        means, scales, quats = (table[:, run].contiguous() for run in (_MEANS, _SCALES, _QUATS))
        sh = table[:, _COLOR.start :].contiguous().unflatten(1, (-1, 3))
        return SceneTensors(means, scales, quats, table[:, _OPACITY].logit(), sh)

    def importance(self) -> Tensor:
        return self.diagonal[:, _OPACITY] * self.table[:, _OPACITY].square()

    def best_rows(self, count: int, is_place: bool) -> Tensor:
        """In their old order, on which depth ties and a file's compression depend.

        In a place, each layer of a plain wall costs nothing while the others stand, and all would
        go. So a Gaussian is also credited for showing at all, whatever is behind it. And it counts
        by the batch that sees it best, or a small room would be given up for a hall that many see.
        """
        worth = self.importance()
        if is_place:
            shown = self.diagonal[:, _COLOR].amax(1) / SH_DC**2
            worth.add_(shown, alpha=_DOUBT).mul_(self.rarity)
        return worth.topk(count, sorted=False).indices.sort().values

    def log_sizes(self) -> Tensor:
        """[n]: of the geometric mean of the two longer axes."""
        logs = self.table[:, _SCALES].clamp(min=-30)
        return (logs.sum(1) - logs.amin(1)) / 2

    def __getitem__(self, rows: Tensor) -> "Model":
        parts = (self.table, self.diagonal, self.rarity)
        table, diagonal, rarity = (part.index_select(0, rows) for part in parts)
        return Model(table, diagonal, rarity, self.batches)


def _rounds(size: int, count: int, steps: int) -> list[int]:
    """What is left after each round of removal that comes before fitting. There is at least one."""
    share = min(1.0, min(_SURPLUS, 1 + steps / 32) * count / size)
    rounds = max(1, math.ceil(math.log(share, _ROUND)))
    return [round(size * share ** (done / rounds)) for done in range(1, rounds + 1)]


def _survey_length(targets: Targets) -> int:
    return len(targets.fit) if targets.is_place else _SURVEY


def passes_for(size: int, count: int, steps: int, targets: Targets) -> int:
    """How often `shrink` calls its `tick`."""
    return _survey_length(targets) * len(_rounds(size, count, steps)) + steps


def shrink(model: Model, count: int, steps: int, targets: Targets, tick: Tick) -> Model:
    """`count` Gaussians. Importances hold for one removal alone, so they go a few at a time."""
    thinning = len(model) / count
    for left in _rounds(len(model), count, steps):
        if not model.is_surveyed:
            model = surveyed(model, targets, tick)
        model = model[model.best_rows(left, targets.is_place)]
    return _fitted(model, count, steps, _limits(model, thinning), targets, tick)


def surveyed(model: Model, targets: Targets, tick: Tick) -> Model:
    """With a diagonal that is up to date."""
    scene, diagonal = model.scene(), torch.zeros_like(model.diagonal)
    columns, length = _parameters(scene, GROUPS[:-1]).columns, _survey_length(targets)
    shown, most = torch.zeros_like(model.rarity), torch.zeros_like(model.rarity)
    for batch in range(model.batches, model.batches + length):
        # These sums lack only what a mean does to its own color, which its unit can do without.
        for step in targets.pipeline(scene, batch % len(targets.fit)).moments("short"):
            step.add_to(diagonal, columns, "diagonal")
        before, shown = shown, diagonal[:, _COLOR].sum(1)
        most = most.maximum(shown - before)
        tick()
    diagonal[:, _OPACITY] /= _slopes(model.table).square()
    # The earlier views still speak for what these few happen to miss.
    diagonal = model.diagonal.lerp(diagonal / length, 0.6 if model.batches else 1.0)
    rarity = (most / shown).nan_to_num_(1)
    return Model(model.table, diagonal, rarity, model.batches + length, is_surveyed=True)


def _limits(model: Model, thinning: float) -> Tensor:
    """[n, 2]: the largest log-scale and the least opacity that fitting may give each Gaussian.

    Small ones must grow to fill the gaps. One that swelled without limit to suit the few views that
    see it would be a fog in others.
    """
    longest = model.table[:, _SCALES].amax(1).clamp(min=-30)
    growth = math.log(_GROWTH)
    large = longest.topk(len(model) // 50 + 1, sorted=False).values.min()
    most = torch.maximum(longest, torch.minimum(longest + math.log(thinning) / 2 + growth, large))
    return torch.stack([most + growth, model.table[:, _OPACITY].clamp(max=_OPACITIES[0])], dim=1)


def _fitted(
    model: Model, count: int, steps: int, limits: Tensor, targets: Targets, tick: Tick
) -> Model:
    size = len(model)
    model = Model(model.table.clone(), model.diagonal.clone(), model.rarity, model.batches)
    mean, square = torch.zeros_like(model.table), torch.zeros_like(model.table)
    for done in range(steps):
        if done % _REFRESH == 0:
            left = max(0.0, 1 - done / (_SHRINKING * steps)) ** 2
            if (wanted := round(count * (size / count) ** left)) < len(model):
                rows = model.best_rows(wanted, targets.is_place)
                model = model[rows]
                mean, square, limits = (t.index_select(0, rows) for t in (mean, square, limits))
            units, epsilon = _units(model)
        gradient = _gradient(model, targets)
        mean.lerp_(gradient, 1 - _BETAS[0])
        square.mul_(_BETAS[1]).addcmul_(gradient, gradient, value=1 - _BETAS[1])
        first, second = (1 - beta ** (done + 1) for beta in _BETAS)
        spread = torch.add(epsilon, torch.sqrt(square, out=gradient), alpha=second**-0.5)
        rate = _RATE * min(1, 2 * (1 - done / steps)) / first
        model.table.addcmul_(torch.div(mean, spread, out=spread), units, value=-rate)
        model.table[:, _SCALES].clamp_(max=limits[:, :1])
        model.table[:, _OPACITY].clamp_(min=limits[:, 1]).clamp_(max=_OPACITIES[1])
        tick()
    if len(model) > count:
        model = model[model.best_rows(count, targets.is_place)]
    model.table[:, _QUATS] = normalize(model.table[:, _QUATS])
    return model


def _gradient(model: Model, targets: Targets) -> Tensor:
    """[n, D], for the next batch, which also joins the model's diagonal."""
    scene, batch = model.scene(), model.batches % len(targets.fit)
    pipeline, images = targets.pipeline(scene, batch), targets.images(batch)
    views, height, width, _ = images.shape
    losses = images.new_empty(views, -(-height // LOSS_BLOCK[1]), -(-width // LOSS_BLOCK[0]))
    pipeline.pixels = Pixels(color=images, losses=losses)
    gradient, diagonal = torch.zeros_like(model.table), torch.zeros_like(model.diagonal)
    for step in pipeline.moments("gauss_newton"):
        step.add_to(gradient, _parameters(scene, GROUPS).columns, "gradient")
        step.add_to(diagonal, _parameters(scene, GROUPS[:-1]).columns, "diagonal")
    slopes = _slopes(model.table)
    gradient[:, _OPACITY] /= slopes
    diagonal[:, _OPACITY] /= slopes.square()
    model.diagonal.lerp_(diagonal, 1 - _MEMORY)
    model.batches += 1
    return gradient


def _units(model: Model) -> tuple[Tensor, Tensor]:
    """Each parameter's unit, and Adam's epsilon for it: [n, D] each.

    A unit changes the images about as much as removing the Gaussian would. So a needle turns slowly
    and a ball quickly, whatever the scene's scale.
    """
    table, diagonal = model.table, model.diagonal
    shown = diagonal[:, _COLOR].amax(1, keepdim=True)
    worth = model.importance()[:, None] + 1e-3 / SH_DC**2 * shown + 1e-20
    inverse = diagonal / worth
    inverse[:, _MEANS] += (_MOST_SHIFT * model.log_sizes().exp()[:, None]).pow(-2)
    for run, most in _MOST_UNITS:
        inverse[:, run] += most**-2
    units, epsilon = torch.full_like(table, _REST_UNIT), shown.repeat(1, table.shape[1])
    units[:, : _COLOR.stop], epsilon[:, : _COLOR.stop] = inverse.rsqrt_(), diagonal
    return units, epsilon.mul_(units).mul_(_SETTLING).add_(1e-20)


def _slopes(table: Tensor) -> Tensor:
    """[n]: of each opacity by its logit."""
    return table[:, _OPACITY] * (1 - table[:, _OPACITY])


def _parameters(scene: SceneTensors, groups: tuple[str, ...]) -> Parameters:
    return Parameters.parse(groups, math.isqrt(scene.sh.shape[1]) - 1)

"""FisherRF's view selector, batched, and the same interface for POp-GS's criteria."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from ..criteria import make_criterion
from ..criteria.base import Problem
from ..criteria.custom import CriterionLike
from ..criteria.fisherrf_score import FisherRFScore
from ..engine.information import Information
from ..engine.parameters import Parameters
from ..engine.pipeline import Pipeline
from ..engine.ranks import Ranks
from ..engine.structures import Diagonal, make_structure
from ..raster.accumulation import hessian
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..util.checks import as_floats, as_number, check_choice, fields_of
from ..util.progress import Progress
from ..views.greedy import Greedy, as_count
from ..views.scorer import Scorer
from ..views.scoring import score_views
from ..views.selection import select_views
from .inputs import activated_scene, inria_rules

_GROUP_FROM_NAME = {
    "xyz": "means",
    "rgb": "sh_dc",
    "sh": "sh_rest",
    "scale": "log_scales",
    "rotation": "quats",
    "opacity": "logit_opacities",
}


class SelectorError(Exception):
    """A failure in the selector. FisherRF's script takes any RuntimeError for a call to exit."""


class _EarlyExit(RuntimeError):
    pass


class HRegSelector(torch.nn.Module):
    """Picks FisherRF's views, and never keeps a candidate's diagonal.

    Args:
        args: Has `seed`, `reg_lambda`, `I_test`, `I_acq_reg` and `filter_out_grad`.
        criterion: None for FisherRF's own number. Otherwise any criterion of `score_views`, on the
            exact Hessian.
        structure: For such a criterion: "diagonal", "block2" or "block".
        max_memory: As for `hessian`.
    """

    def __init__(
        self,
        args: Any,
        criterion: CriterionLike | None = None,
        structure: str = "diagonal",
        max_memory: int | None = None,
    ) -> None:
        super().__init__()
        names = "seed reg_lambda I_test I_acq_reg filter_out_grad"
        # I_acq_reg adds the same amount to every score, so it changes no pick.
        self.seed, reg_lambda, self.I_test, self.I_acq_reg, left_out = fields_of(
            "args", args, names
        )
        self.reg_lambda = as_number("reg_lambda", reg_lambda, 1e-30, 1e15)
        for name in left_out:
            check_choice("each of filter_out_grad", name, list(_GROUP_FROM_NAME))
        self.groups = [group for name, group in _GROUP_FROM_NAME.items() if name not in left_out]
        # Checked here, and not after the minutes of training that come before the first pick.
        make_structure(structure, self.groups, 3)
        if criterion is None and structure != "diagonal":
            raise ValueError(
                f"structure {structure!r} needs a criterion: FisherRF's own is diagonal"
            )
        if criterion is not None:
            make_criterion(criterion)
        self.criterion, self.structure, self.max_memory = criterion, structure, max_memory

    def forward(self, x: Tensor) -> Tensor:
        return x

    def nbvs(
        self,
        gaussians: Any,
        scene: Any,
        num_views: int,
        pipe: Any,
        background: Tensor,
        exit_func: Callable[[], bool],
    ) -> list[int]:
        """The dataset indices of the next `num_views` views, in the order picked.

        Raises:
            RuntimeError: Only if `exit_func`, which is asked between batches of views, is true.
            SelectorError: For what would otherwise be a RuntimeError, such as a lack of memory.
        """

        def poll(*_: int) -> None:
            if exit_func():
                raise _EarlyExit("the selector was asked to exit early")

        try:
            poll()
            indices = list(scene.get_candidate_set())
            candidates = Cameras.from_inria_cameras(scene.getCandidateCameras())
            if len(indices) != len(candidates):
                raise ValueError(
                    f"the scene has {len(indices)} candidates but {len(candidates)} cameras"
                )
            seen = Cameras.from_inria_cameras(
                scene.getTestCameras() if self.I_test else scene.getTrainCameras()
            )
            count = as_count(num_views, len(candidates))
            pick = self._pick_as_fisherrf if self.criterion is None else self._pick_exactly
            with torch.no_grad():
                picks = pick(gaussians, seen, candidates, count, background, poll)
            return [indices[place] for place in picks]
        except _EarlyExit:
            raise
        except RuntimeError as error:
            raise SelectorError(f"view selection failed: {error}") from error

    def _pick_exactly(
        self,
        model: Any,
        seen: Cameras,
        candidates: Cameras,
        count: int,
        background: Any,
        poll: Progress,
    ) -> list[int]:
        gaussians = Gaussians.from_inria(model, background=background)
        options: dict[str, Any] = {"max_memory": self.max_memory, "progress": poll}
        history = hessian(
            gaussians, seen, structure=self.structure, parameters=self.groups, **options
        )
        options |= {"criterion": self.criterion, "regularization": self.reg_lambda}
        if self.I_test and count == 1:
            return [int(score_views(gaussians, candidates, history, **options).argmin())]
        picks: list[int] = select_views(
            gaussians, candidates, history, count=count, **options
        ).indices.tolist()
        return picks

    def _pick_as_fisherrf(
        self,
        model: Any,
        seen: Cameras,
        candidates: Cameras,
        count: int,
        background: Tensor,
        poll: Progress,
    ) -> list[int]:
        scorer = self.scorer(model, seen, candidates, background, poll)
        if self.I_test and count == 1:
            return [int(scorer.gains(range(len(candidates))).argmin())]
        if count > 1:
            scorer.pipeline.keep_moments(scorer.criterion.structure.layout)
        picks = Greedy(scorer, [1.0] * len(candidates), Ranks(None)).picks(count)
        return [pick for pick, _ in picks]

    def scorer(
        self, model: Any, seen: Cameras, candidates: Cameras, background: Tensor, poll: Progress
    ) -> Scorer:
        names = (
            "get_xyz get_opacity get_features get_scaling get_rotation _rotation active_sh_degree"
        )
        means, opacities, sh, scales, unit_quats, quats, degree = fields_of(
            "gaussians", model, names
        )
        scene = activated_scene(means, opacities, sh, None, scales, unit_quats, None, degree, 1.0)
        rules = inria_rules(tuple(as_floats("bg", background, 3).tolist()))
        structure = _SummedDiagonal(Parameters.parse(self.groups, int(degree)))
        history = Information.zeros(structure, len(means), means.device)
        past, pipeline = (
            Pipeline(scene, cameras.packed(scene.origin), rules, self.max_memory)
            for cameras in (seen, candidates)
        )
        history.add_views(past, range(len(seen)), poll)
        criterion = _ActivatedScore(quats, self.groups, self.reg_lambda)
        criterion.bind(Problem(pipeline, history))
        return Scorer(criterion, poll, owns_history=True)


class _SummedDiagonal(Diagonal):
    """K of each activated parameter, for an incoming gradient of ones."""

    @property
    def layout(self) -> str:
        return "summed"


class _ActivatedScore(FisherRFScore):
    """The sum of g(K_view) / (g(K_history) + lambda), where g applies the activations' derivatives.

    g is linear and symmetric, so that is K_view times a row that depends only on the history.
    """

    def __init__(self, quats: Tensor, groups: Sequence[str], reg_lambda: float) -> None:
        self.reg_lambda = reg_lambda
        self.lengths = quats.float().norm(dim=1, keepdim=True)
        # The quaternion's g has negative entries, and then a score can rise.
        self.diminishing = "quats" not in groups

    def _fill_factor(self, rows: Tensor | None) -> None:
        for chunk in self._chunks(rows):
            information = self._activate(self.history.values[chunk], chunk) + self.reg_lambda
            self.factor[chunk] = self._activate(information.reciprocal_(), chunk)

    def _activate(self, values: Tensor, rows: slice | Tensor) -> Tensor:
        scene, result, start = self.pipeline.scene, values.clone(), 0
        groups = self.structure.parameters.groups
        if "means" in groups:
            start += 3
        if "log_scales" in groups:
            result[:, start : start + 3] *= scene.scales[rows]
            start += 3
        if "quats" in groups:
            unit, part = scene.quats[rows], result[:, start : start + 4]
            part -= unit * (unit * part).sum(1, keepdim=True)
            part /= self.lengths[rows]
            start += 4
        if "logit_opacities" in groups:
            opacities = scene.opacities[rows]
            result[:, start] *= opacities * (1 - opacities)
        return result

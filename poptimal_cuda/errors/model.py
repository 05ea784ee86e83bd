"""The expected error of any view of a trained model."""

from collections.abc import Iterator
from dataclasses import replace

import torch
from torch import Tensor
from torch.nn import functional

from ..raster.fitting import gauss_newton
from ..raster.hessians import Hessian
from ..raster.rendering import new_images
from ..scene.cameras import Cameras
from ..scene.gaussians import SH_DC, Gaussians
from ..scene.spacing import pose_features, representatives
from ..util.checks import check_type
from .advice import Advice, Cells, Prospect, advise, decibels
from .calibration import calibration_for
from .evidence import FINE_TERMS, Evidence, Examiner
from .planes import batches, resized
from .record import Photographs, Record
from .suspects import Suspect, find_suspects

USUAL_RANGE = (0.01, 0.2)  # of expected errors: from what nobody notices to plainly wrong
_LEAST = 1e-4  # no pixel is certain
_MOST_VIEWS = 48  # that stand for a set of targets
_FILLERS = 12  # seen views, for the Gaussians that other cameras miss


class ErrorModel:
    """Predicts how far a model's renders are from the photographs that nobody has taken yet.

    It keeps a copy of the model as it is now, and of the photographs at a small size.

    Args:
        gaussians: The trained model, whose device picks the back end.
        seen: The `Hessian` of the views that it was trained on.
        images: Their photographs in the same order, over the model's background: [C, H, W, 3], or a
            list of [H, W, 3] in which None is a missing one. Bytes, or floats with 1 as white. They
            may be larger or smaller than the cameras. With none, predictions are rougher.
        max_memory: As for `hessian`.

    >>> errors = ErrorModel(gaussians, seen, images=photographs)
    >>> errors.render(candidates[7]), errors.psnr(candidates)
    """

    @torch.no_grad()
    def __init__(
        self,
        gaussians: Gaussians,
        seen: Hessian,
        *,
        images: Photographs | None = None,
        max_memory: int | None = None,
    ) -> None:
        check_type("gaussians", gaussians, Gaussians)
        check_type("seen", seen, Hessian)
        seen.check_use(gaussians, None)
        if seen.cameras is None:
            raise ValueError(
                f"{seen.file or 'seen'} does not hold its cameras, which errors are predicted "
                "from: make it again with hessian(gaussians, cameras)"
            )
        self.device, self.max_memory, self._seen = gaussians.device, max_memory, seen.cameras
        self.record = Record(gaussians, seen.cameras, images, seen.settings, max_memory)
        self.examiner = Examiner(gaussians, seen, self.record, max_memory)
        self.calibration = calibration_for(self.record.has_photographs)

    @torch.no_grad()
    def render(self, cameras: Cameras) -> Tensor:
        """[C, H, W]: each pixel's expected absolute error, as a mean over its channels."""
        check_type("cameras", cameras, Cameras)
        images = new_images(cameras, self.device)
        for run, _, errors in self._maps(cameras):
            images[run] = errors
        return images

    @torch.no_grad()
    def psnr(self, cameras: Cameras) -> Tensor:
        """[C]: each view's expected PSNR, in decibels. The cameras may differ in size."""
        check_type("cameras", cameras, Cameras)
        squares = torch.empty(len(cameras), dtype=torch.float32, device=self.device)
        for run, _, errors in self._maps(cameras):
            squares[run] = errors.square_().mean((1, 2))
        return decibels(self.calibration.squared * squares)

    @torch.no_grad()
    def per_gaussian(self, cameras: Cameras | None = None) -> Tensor:
        """[N]: the mean expected error of the pixels that each Gaussian shows in.

        The pixels are those of a spread sample of `cameras` and of the seen views. A Gaussian that
        shows in none has the error of a guess, as far as the seen views leave its color open.
        """
        if cameras is not None:
            check_type("cameras", cameras, Cameras)
        record, examiner = self.record, self.examiner
        gray = examiner.model.replace(sh=torch.zeros_like(examiner.model.sh[:, :1]))
        # All renders of it are 0.5, so the gradient by a color sums any image over a footprint.
        settings = replace(examiner.settings, background=(0.5, 0.5, 0.5))
        sums = gray.sh.new_zeros(len(gray), 3)
        seen = self._seen[self._sample(self._seen, _MOST_VIEWS if cameras is None else _FILLERS)]
        # The seen views show only how well the model fits them, so they just fill the gaps.
        for views, worth in ((cameras, 1.0), (seen, 0.01)):
            views = self._seen[:0] if views is None else views[self._sample(views)]
            for run in batches(views, self.device, self.max_memory):
                errors = self.render(views[run])
                images = errors.new_zeros(*errors.shape, 3)
                images[..., 0] = errors.mul_(-0.5).add_(0.5)
                fit = gauss_newton(
                    gray,
                    views[run],
                    images,
                    parameters=["sh_dc"],
                    settings=settings,
                    max_memory=self.max_memory,
                )
                sums.add_(fit.gradient, alpha=2 * worth / SH_DC)
        guesses = record.residual + record.spread * examiner.looseness[:, 1]
        return ((sums[:, 0] + 1e-5 * guesses) / (sums[:, 1] + 1e-5)).clamp_(_LEAST, 1)

    @torch.no_grad()
    def advise(self, picks: Cameras, targets: Cameras) -> Advice:
        """What photographs from `picks`, taken in that order, would do once the model is retrained.

        Args:
            targets: The views that should look good, such as all the candidates. A PSNR is the mean
                over a spread sample of them.
        """
        check_type("picks", picks, Cameras)
        check_type("targets", targets, Cameras)
        if not len(targets):
            raise ValueError("targets must hold at least one camera, got none")
        return advise(self.prospect(picks, targets), self.calibration, self.suspects())

    @torch.no_grad()
    def suspects(self) -> list[Suspect]:
        """The photographs that disagree with the model, worst first."""
        return find_suspects(self.record, self._seen.names, self.max_memory)

    def prospect(self, picks: Cameras, targets: Cameras) -> Prospect:
        """What `advise` works from."""
        rows = self._sample(targets)
        views = []
        for _, evidence, errors in self._maps(targets[rows]):
            planes = torch.stack([errors, evidence.edges], 1).square_()
            _, height, width = evidence.cells.depth.shape
            squares = functional.adaptive_avg_pool2d(planes, (height, width))
            squared, edges = squares.flatten(2).unbind(1)
            floors = evidence.cell_terms[:, ::2].square() * evidence.area[:, None]
            floors = torch.cat([floors, edges[:, None]], 1)
            squared = self.calibration.squared * squared
            views.append(Cells(evidence.cells, squared, evidence.area, floors, evidence.coverage))
        return Prospect.of(views, rows, picks, self.examiner)

    def _sample(self, cameras: Cameras, most: int = _MOST_VIEWS) -> list[int]:
        if len(cameras) <= most:
            return list(range(len(cameras)))
        return sorted(representatives(pose_features(cameras, self.record.depth), most))

    def _maps(self, cameras: Cameras) -> Iterator[tuple[slice, Evidence, Tensor]]:
        """For each batch, its evidence and its errors [B, H, W]."""
        for run in batches(cameras, self.device, self.max_memory):
            evidence = self.examiner.examine(cameras[run])
            _, height, width = evidence.edges.shape
            _, count, *working_size = evidence.working_terms.shape
            weights = self.calibration.weigh(evidence.conditions)
            first, end = len(FINE_TERMS), len(FINE_TERMS) + count
            weights[:, end] = (weights[:, end:] * evidence.cell_terms).sum(1)
            weights = weights.unflatten(2, evidence.cells.depth.shape[1:])
            working = functional.interpolate(
                weights[:, first : end + 1], working_size, mode="bilinear"
            )
            working[:, :count] *= evidence.working_terms
            errors = resized(working.sum(1, keepdim=True), (height, width))[:, 0]
            fine = resized(weights[:, : 1 + (evidence.thin is not None)], (height, width))
            if evidence.thin is not None and evidence.surface is not None:
                errors.mul_(evidence.surface).addcmul_(fine[:, 1], evidence.thin)
            yield run, evidence, errors.addcmul_(fine[:, 0], evidence.edges).clamp_(_LEAST, 1)


def predict_error(
    gaussians: Gaussians,
    cameras: Cameras,
    seen: Hessian,
    *,
    images: Photographs | None = None,
    max_memory: int | None = None,
) -> Tensor:
    """[C, H, W]: each pixel's expected absolute error, for colors from 0 to 1.

    It is the mean over the channels. The other arguments are those of `ErrorModel`, which saves
    looking at the seen views again for each call.

    >>> predict_error(gaussians, candidates[7], seen, images=photographs).mean()
    """
    check_type("cameras", cameras, Cameras)
    return ErrorModel(gaussians, seen, images=images, max_memory=max_memory).render(cameras)

"""A set of views that grows and shrinks, and its Hessian."""

import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from torch import Tensor

from ..engine.memory import budget_for
from ..scene.cameras import Cameras
from ..scene.gaussians import Gaussians
from ..scene.settings import RenderSettings
from ..util import storage
from ..util.checks import as_tensor, check_type
from ..util.files import naming
from .accumulation import hessian
from .fingerprint import Fingerprint
from .hessian_file import KIND
from .hessians import Hessian
from .pipelines import as_pixel_weights

_MAX_PARTS = 16


@dataclass
class _Part:
    ids: list[int]
    total: Hessian | None  # None once a view has been removed, until the rest are summed again

    def total_for(self, gaussians: Gaussians) -> Hessian | None:
        is_usable = self.total is not None and self.total.sh_degree == gaussians.sh_degree
        return self.total if is_usable else None


class History:
    """Views that can be added and removed without loss of accuracy.

    Subtracting a view would leave rounding as large as the regularization. So the Hessian is kept
    as up to 16 partial sums that are only ever added to, and a removal has one of them summed
    again, when it is next needed and on the model as it is then.

    Half of `max_memory` is for the partial sums beyond the first. The other arguments are those of
    `hessian`. A call that fails or is interrupted leaves the history as it was.

    Attributes:
        gaussians: The model. It may go on training in place; after pruning, call `reindex`.
            If its SH degree rises, all views are summed again.

    >>> history = History(gaussians)
    >>> first, second = history.add(cameras[:2])
    >>> history.remove([first])
    >>> score_views(gaussians, cameras, history.hessian)
    """

    def __init__(
        self,
        gaussians: Gaussians,
        *,
        structure: str = "diagonal",
        parameters: str | Iterable[str] | None = None,
        settings: RenderSettings | None = None,
        depth_weight: float = 0.0,
        max_memory: int | None = None,
    ) -> None:
        total = hessian(
            gaussians,
            Cameras.join([]),
            structure=structure,
            parameters=parameters,
            settings=settings,
            depth_weight=depth_weight,
        )
        self.gaussians = gaussians
        self._kind = total.reindex([])  # it holds no rows, only how they are made
        self._total: Hessian | None = total
        self._budget = budget_for(max_memory, gaussians.device) // 2
        self._scratch = None if max_memory is None else self._budget
        self._views: dict[int, tuple[Cameras, Tensor | None]] = {}
        self._parts: list[_Part] = []
        self._next_id = 0

    def __len__(self) -> int:
        return len(self._views)

    @property
    def ids(self) -> list[int]:
        """Of the views held, oldest first. An id is never used again."""
        return list(self._views)

    @property
    def cameras(self) -> Cameras:
        """In the order of `ids`."""
        return Cameras.join(camera for camera, _ in self._views.values())

    @property
    def hessian(self) -> Hessian:
        """The sum over the views held, with `cameras` as its own. Later changes leave it alone."""
        if self._total is None or self._total.sh_degree != self.gaussians.sh_degree:
            self._parts = self._settled(self._parts)
            totals = [part.total for part in self._parts if part.total is not None]
            total = sum(totals[1:], totals[0]) if totals else self._sum([])
            self._total = replace(total, cameras=self.cameras, earlier=None)
        return self._total

    def add(self, cameras: Cameras, *, pixel_weights: Tensor | None = None) -> list[int]:
        """Returns the new views' ids. The history keeps a copy of their poses and weights."""
        check_type("cameras", cameras, Cameras)
        masks = as_pixel_weights(pixel_weights, cameras, torch.device("cpu"))
        ids = list(range(self._next_id, self._next_id + len(cameras)))
        poses = Cameras.join([cameras])
        new = {
            ids[i]: (poses[i], None if masks is None else masks[i].clone()) for i in range(len(ids))
        }
        views = self._views | new
        parts = self._settled([*self._parts, _Part(ids, None)], views)
        self._views, self._parts, self._total = views, parts, None
        self._next_id += len(ids)
        return ids

    def remove(self, ids: int | Iterable[int] | Tensor) -> None:
        given = list(ids) if isinstance(ids, Iterable) and not isinstance(ids, Tensor) else ids
        gone = set(as_tensor("ids", given).flatten().tolist())
        if unknown := gone - self._views.keys():
            raise ValueError(f"ids must be of views that the history holds, got {min(unknown):g}")
        self._parts = [
            part
            if gone.isdisjoint(part.ids)
            else _Part([i for i in part.ids if i not in gone], None)
            for part in self._parts
        ]
        self._views = {i: view for i, view in self._views.items() if i not in gone}
        self._total = None

    def reindex(self, gaussians: Gaussians, parents: Tensor | Sequence[int]) -> None:
        """Moves to the model after pruning or densification. See `Hessian.reindex`."""
        check_type("gaussians", gaussians, Gaussians)
        parts, fingerprint = [], Fingerprint.of(gaussians)
        for part in self._parts:
            if (total := part.total_for(gaussians)) is not None:
                total = total.reindex(parents)
                total.check_use(gaussians, None)
                total.fingerprint = fingerprint  # pruning would wear the old sample away
            parts.append(_Part(part.ids, total))
        self.gaussians, self._parts, self._total = gaussians, parts, None

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the Hessian, as `Hessian.save` does, and the views beside it."""
        about, tensors = self.hessian.pack()
        about["views"] = {"ids": self.ids, "next_id": self._next_id}
        tensors |= {
            f"pixel_weights.{i}": mask for i, (_, mask) in self._views.items() if mask is not None
        }
        storage.write(path, about, tensors, KIND)

    @classmethod
    def load(
        cls, path: str | os.PathLike[str], gaussians: Gaussians, *, max_memory: int | None = None
    ) -> "History":
        """Reads what `save` wrote, for the model that it belongs to."""
        check_type("gaussians", gaussians, Gaussians)
        with naming(Path(path)):
            about, tensors = storage.read(Path(path), KIND)
            if "views" not in about:
                raise ValueError("it holds a Hessian without its views: use Hessian.load")
        total = Hessian.unpack(about, tensors, str(path)).to(gaussians.device)
        total.check_use(gaussians, None)
        total.file = None  # it is checked, and from here on the model may train as it likes
        history = cls(
            gaussians,
            structure=total.structure,
            parameters=total.parameters,
            settings=total.settings,
            depth_weight=total.depth_weight,
            max_memory=max_memory,
        )
        views = about["views"]
        for i, camera in zip(views["ids"], total.cameras or (), strict=True):
            history._views[i] = (camera, tensors.get(f"pixel_weights.{i}"))
        history._parts, history._total = [_Part(views["ids"], total)], total
        history._next_id = views["next_id"]
        return history

    def _sum(self, views: list[tuple[Cameras, Tensor | None]]) -> Hessian:
        kind = self._kind

        def of(cameras: Cameras, pixel_weights: Tensor | None = None) -> Hessian:
            return hessian(
                self.gaussians,
                cameras,
                structure=kind.structure,
                parameters=kind.parameters,
                settings=kind.settings,
                pixel_weights=pixel_weights,
                depth_weight=kind.depth_weight,
                max_memory=self._scratch,
            )

        total = of(Cameras.join(camera for camera, mask in views if mask is None))
        return sum((of(camera, mask) for camera, mask in views if mask is not None), total)

    def _settled(
        self, parts: list[_Part], views: dict[int, tuple[Cameras, Tensor | None]] | None = None
    ) -> list[_Part]:
        """The same views, in no more parts than there is room for, each with its sum."""
        views = self._views if views is None else views
        structure = self._kind.information.structure
        if self._kind.sh_degree != self.gaussians.sh_degree:
            structure = self._sum([]).information.structure
        size = len(self.gaussians) * structure.width * torch.finfo(structure.dtype).bits // 8
        most = min(_MAX_PARTS, 1 + self._budget // max(size, 1))
        length = max(1, -(-len(views) // most))
        settled: list[tuple[list[int], Hessian]] = []
        for part in parts:
            pieces = [part.ids[i : i + length] for i in range(0, len(part.ids), length)]
            if (total := part.total_for(self.gaussians)) is not None:
                total.check_use(self.gaussians, None)
            for ids in pieces if total is None else [part.ids]:
                settled.append(
                    (ids, self._sum([views[i] for i in ids]) if total is None else total)
                )
                if len(settled) > most:
                    i = min(range(most), key=lambda i: len(settled[i][0]) + len(settled[i + 1][0]))
                    (ids_a, a), (ids_b, b) = settled[i : i + 2]
                    settled[i : i + 2] = [(ids_a + ids_b, a + b)]
        return [_Part(ids, total) for ids, total in settled]

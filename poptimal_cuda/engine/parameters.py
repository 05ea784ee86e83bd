"""Which of a Gaussian's parameters a Hessian covers."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property

from ..util.checks import check_choice
from .backend import GEOMETRY, Columns

GROUPS = (*GEOMETRY, "sh_dc", "sh_rest")


@dataclass(frozen=True)
class Parameters:
    groups: tuple[str, ...]  # in the order of GROUPS
    sh_degree: int

    @classmethod
    def parse(cls, names: str | Iterable[str] | None, sh_degree: int) -> "Parameters":
        if names is None or names is all or (isinstance(names, str) and names == "all"):  # type: ignore[comparison-overlap]
            return _shared(GROUPS, sh_degree)
        if not isinstance(names, Iterable):
            raise TypeError(f"parameters must be a list of names, got {names!r}")
        chosen = [names] if isinstance(names, str) else list(names)
        for name in chosen:
            check_choice("each of parameters", name, GROUPS)
        parameters = _shared(tuple(group for group in GROUPS if group in chosen), sh_degree)
        if parameters.size == 0:
            raise ValueError(
                f"parameters must name something that Gaussians of SH degree {sh_degree} have, "
                f"got {chosen}"
            )
        return parameters

    @cached_property
    def columns(self) -> Columns:
        geometry = [
            name in self.groups
            for name, run in GEOMETRY.items()
            for _ in range(run.start, run.stop)
        ]
        end = (self.sh_degree + 1) ** 2 if "sh_rest" in self.groups else 1
        return Columns(geometry, 0 if "sh_dc" in self.groups else 1, end)

    @cached_property
    def geometry(self) -> int:
        """How many come before the SH coefficients."""
        return sum(self.columns.geometry)

    @cached_property
    def size(self) -> int:
        """D."""
        return self.geometry + 3 * (self.columns.end_coefficient - self.columns.first_coefficient)

    def span(self, group: str) -> slice:
        """The columns of one of the groups."""
        before = _shared(self.groups[: self.groups.index(group)], self.sh_degree).size
        return slice(
            before, _shared(self.groups[: self.groups.index(group) + 1], self.sh_degree).size
        )


_shared = cache(Parameters)  # so that their properties are worked out once

"""The rule by which views are chosen."""

from dataclasses import dataclass, field

from ..criteria import make_criterion
from ..util.checks import as_integer, check_type
from .filtering import Confidence
from .planning import Costs


@dataclass(frozen=True)
class Policy:
    """How views are chosen.

    Attributes:
        criterion: "explore" is the area that a view should find in unseen space. Any other is that
            of `score_views`, which knows only of the Gaussians that exist.
        passes: Whether to drive past the object, by the gain of all views on the way. Otherwise
            the robot goes to the one view of least `costs`, as `plan_view` chooses it.
        foresee_bounces: Whether the horizon ends where the object would meet an obstacle.
        horizon: In steps. With 0 the robot only tracks.
    """

    criterion: str | float = "explore"
    passes: bool = True
    foresee_bounces: bool = True
    horizon: int = 60
    costs: Costs = field(default_factory=Costs)
    confidence: Confidence = field(default_factory=Confidence)

    def __post_init__(self) -> None:
        make_criterion(self.criterion)
        as_integer("horizon", self.horizon, 0, 1000)
        check_type("costs", self.costs, Costs)
        check_type("confidence", self.confidence, Confidence)

    @classmethod
    def paparazzo(cls) -> "Policy":
        """The paper's rule. It gives the gain no scale, so ours is used."""
        return cls(
            criterion="fisherrf",
            passes=False,
            foresee_bounces=False,
            costs=Costs(time=0.0),
            confidence=Confidence.paparazzo(),
        )

"""An extended Kalman filter for a pose whose velocity, in its own frame, changes slowly."""

import math
from dataclasses import dataclass

import numpy as np
from scipy.linalg import expm

from ..util.checks import as_integer, as_number, check_type
from . import se3
from .se3 import Array, as_array, as_poses

JUMP = 22.46  # chi-square with 6 degrees of freedom passes this once in a thousand


@dataclass(frozen=True)
class Confidence:
    """It is won when tr P and NIS have kept under their limits for `steps` measurements in a row.

    It is lost when tr P reaches `max_trace` or NIS reaches `leave_nis`. The defaults are the 95%
    and 99.9% points of chi-square.
    """

    max_trace: float = 0.1
    enter_nis: float = 12.59
    leave_nis: float = JUMP
    steps: int = 4

    def __post_init__(self) -> None:
        as_number("max_trace", self.max_trace, 0, math.inf)
        as_number(
            "leave_nis",
            self.leave_nis,
            as_number("enter_nis", self.enter_nis, 0, math.inf),
            math.inf,
        )
        as_integer("steps", self.steps, 1, math.inf)

    @classmethod
    def paparazzo(cls) -> "Confidence":
        """A filter whose noise is calibrated passes its NIS of 0.5 on only 0.2% of steps."""
        return cls(enter_nis=0.5, leave_nis=0.5)


class PoseFilter:
    """Call `predict` once a step, and then `update` if the pose was measured.

    Each noise is a pair of standard deviations, in metres and in radians.

    Args:
        pose: The first measurement.
        measurement_noise: Of a measured pose.
        acceleration_noise: Of the change in velocity over one step.
        speed: Of the velocity, at the start and after a measurement shows a jump, such as a bounce.

    Attributes:
        velocity: [6], linear and then angular, in the object's frame and for one step.
        covariance: [12, 12], of the pose's error in its own frame and then of the velocity.
        nis: The normalised innovation squared of the last measurement.
        confident: By the rule of `confidence`.
    """

    def __init__(
        self,
        pose: Array,
        *,
        measurement_noise: tuple[float, float] = (0.004, 0.01),
        acceleration_noise: tuple[float, float] = (2e-4, 3e-4),
        speed: tuple[float, float] = (0.1, 0.2),
        confidence: Confidence | None = None,
    ) -> None:
        def variances(name: str, pair: tuple[float, float]) -> Array:
            spreads = [as_number(name, x, 1e-12, 1e6) for x in as_array(name, pair, 2)]
            return np.repeat(spreads, 3) ** 2

        self.pose, self.velocity = as_poses("pose", pose), np.zeros(6)
        self._measurement = variances("measurement_noise", measurement_noise)
        self._acceleration = variances("acceleration_noise", acceleration_noise)
        self._speed = variances("speed", speed)
        self.covariance = np.diag([*self._measurement, *self._speed])
        self.confidence = Confidence() if confidence is None else confidence
        check_type("confidence", self.confidence, Confidence)
        self.nis, self.confident, self._calm_steps = math.nan, False, 0

    @property
    def uncertainty(self) -> float:
        """tr P."""
        return float(self.covariance.trace())

    def predict(self) -> Array:
        """Advances one step, and gives the new pose."""
        linear, angular = se3.skew(self.velocity[:3]), se3.skew(self.velocity[3:])
        rate = np.eye(12, k=6)  # of the error: -ad(velocity) times itself, plus the velocity's
        rate[:3, :3], rate[:3, 3:6], rate[3:6, 3:6] = -angular, -linear, -angular
        transition = expm(rate)
        self.pose = self.pose @ se3.exp(self.velocity)
        self.covariance = transition @ self.covariance @ transition.T
        self.covariance[6:, 6:] += np.diag(self._acceleration)
        if self.uncertainty >= self.confidence.max_trace:
            self.confident, self._calm_steps = False, 0
        return self.pose.copy()

    def update(self, pose: Array, covariance: Array | None = None) -> float:
        """Takes a measured pose, and gives its NIS.

        `covariance` [6, 6] is this measurement's own, and is added to `measurement_noise`. It is
        that of a twist in the object's frame, such as the inverse of a registration's J^T J.
        """
        innovation = se3.log(np.linalg.inv(self.pose) @ as_poses("pose", pose))
        noise, P = np.diag(self._measurement), self.covariance
        if covariance is not None:
            noise = noise + _as_covariance(covariance)
        self.nis = float(innovation @ np.linalg.solve(P[:6, :6] + noise, innovation))
        if self.nis >= JUMP:  # the motion has changed, so what was known of it is dropped
            P = np.diag([*np.full(6, 1e4), *self._speed])
        gain = np.linalg.solve(P[:6, :6] + noise, P[:6]).T
        correction, kept = gain @ innovation, np.eye(12) - gain @ np.eye(6, 12)
        self.pose = self.pose @ se3.exp(correction[:6])
        self.velocity = self.velocity + correction[6:]
        self.covariance = kept @ P @ kept.T + gain @ noise @ gain.T

        limits, is_tight = self.confidence, self.uncertainty < self.confidence.max_trace
        self._calm_steps = self._calm_steps + 1 if is_tight and self.nis < limits.enter_nis else 0
        holds = self.confident and is_tight and self.nis < limits.leave_nis
        self.confident = holds or self._calm_steps >= limits.steps
        return self.nis

    def forecast(self, horizon: int) -> Array:
        """[horizon + 1, 4, 4]: the pose now and after each step. The filter does not change."""
        step, poses = se3.exp(self.velocity), [self.pose]
        for _ in range(as_integer("horizon", horizon, 0, 100_000)):
            poses.append(poses[-1] @ step)
        return np.stack(poses)


def _as_covariance(value: object) -> Array:
    matrix = as_array("covariance", value, 6, 6)
    slack = 1e-5 * np.abs(matrix).max()
    is_symmetric = np.isfinite(slack) and np.abs(matrix - matrix.T).max() <= slack
    if not is_symmetric or np.linalg.eigvalsh(matrix)[0] < -slack:
        raise ValueError("covariance must be finite, symmetric and positive semidefinite")
    return matrix

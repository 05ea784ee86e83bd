import numpy as np
import pytest
from scipy.linalg import expm
from scipy.stats import chi2

from poptimal_cuda.moving import Confidence, PoseFilter

MEASURED, SHAKEN = np.repeat([0.004, 0.01], 3), np.repeat([2e-4, 3e-4], 3)


def moved(twist):
    x, y, z, a, b, c = twist
    return expm(np.array([[0, -c, b, x], [c, 0, -a, y], [-b, a, 0, z], [0, 0, 0, 0]]))


def follow(random, velocities, **options):
    """The filter after each step, and the true pose."""
    pose, drift = moved(random.normal(size=6)), np.zeros(6)
    motion = PoseFilter(pose @ moved(random.normal(0, MEASURED)), **options)
    for velocity in velocities:
        pose, drift = pose @ moved(velocity + drift), drift + random.normal(0, SHAKEN)
        motion.predict()
        motion.update(pose @ moved(random.normal(0, MEASURED)))
        yield motion, pose


def test_a_measurement_counts_by_its_own_covariance():
    """One that says nothing along x, as of a flat face, moves the pose only along y."""
    motion, doubt = PoseFilter(np.eye(4)), np.diag([1e6, 0, 0, 0, 0, 0])
    nis = motion.update(moved([0.5, 0.004, 0, 0, 0, 0]), doubt)
    assert nis == pytest.approx(0.5, abs=1e-5)
    np.testing.assert_allclose(motion.pose[:3, 3], [0, 0.002, 0], atol=1e-8)
    for bad in (-doubt, doubt * np.nan, np.triu(np.ones((6, 6))), np.eye(3)):
        with pytest.raises(ValueError, match="covariance"):
            motion.update(np.eye(4), bad)


def test_the_mean_nis_is_within_its_chi_square_interval():
    random, values = np.random.default_rng(0), []
    for _ in range(10):
        velocities = [random.normal(0, 0.07, 6)] * 70
        values += [motion.nis for motion, _ in follow(random, velocities)][10:]
    low, high = chi2.interval(0.95, 6 * len(values))
    print(f"NIS {np.mean(values):.3f} in {low / len(values):.3f} to {high / len(values):.3f}")
    assert low < sum(values) < high


@pytest.mark.parametrize(
    "after", [[-0.05, 0, 0, 0, 0, 0], [0, 0, 0, 0, 0, 0.17], [0.035, 0.035, 0, 0, 0, 0]]
)
@pytest.mark.parametrize("seed", range(3))
def test_a_bounce_ends_confidence_within_three_steps_and_it_comes_back(seed, after):
    velocities = np.array([[0.05, 0, 0, 0, 0, 0]] * 30 + [after] * 20)
    confident = [m.confident for m, _ in follow(np.random.default_rng(seed), velocities)]
    assert not any(confident[:3])
    assert confident[29]
    assert not all(confident[30:33])
    assert any(confident[34:])


def test_a_forecast_follows_a_curve_and_coasting_loses_confidence():
    velocity, motion = np.array([0.05, 0, 0, 0, 0, 0.04]), PoseFilter(np.eye(4))
    for step in range(1, 20):
        motion.predict()
        motion.update(moved(step * velocity))
    future = motion.forecast(200)
    np.testing.assert_allclose(future[60], moved(79 * velocity), atol=5e-3)
    assert motion.confident
    for pose in future[1:]:
        np.testing.assert_allclose(motion.predict(), pose, atol=1e-9)
    assert not motion.confident


def test_the_papers_limit_is_seldom_passed_by_a_calibrated_filter():
    run = follow(np.random.default_rng(0), np.zeros((100, 6)), confidence=Confidence.paparazzo())
    assert not any(motion.confident for motion, _ in run)


def test_a_bad_pose_is_refused_and_changes_nothing():
    motion = PoseFilter(np.eye(4))
    for pose in (np.full((4, 4), np.nan), 2 * np.eye(4), np.eye(3)):
        with pytest.raises(ValueError, match="pose"):
            motion.update(pose)
    assert np.array_equal(motion.pose, np.eye(4))
    with pytest.raises(ValueError, match="measurement_noise"):
        PoseFilter(np.eye(4), measurement_noise=(0, 1))

import numpy as np
import pytest

from dspdh_ros.estimation.belief import Belief, Variables
from dspdh_ros.estimation.encoders import Encoders
from dspdh_ros.estimation.state import StateSpace, advance


def filtered(at, path, rate, noise=0.005, seconds=3):
    """The beliefs after each of a series of direct measurements of the state."""
    rng, space, no_encoders = np.random.default_rng(0), at.space, np.zeros(7, bool)
    hessian, gradient = np.eye(space.size) / noise**2, np.zeros(space.size)
    first = space.neutral._replace(positions=path(0))
    belief = Belief.wide(at, 0, first).corrected(0, first, hessian, gradient, no_encoders)
    for stamp in np.arange(1, seconds * rate) / rate:
        seen = advance(space.neutral._replace(positions=path(stamp)), rng.normal(0, noise, space.size))
        belief = belief.predicted(1 / rate).opened(1 / rate).corrected(0, seen, hessian, gradient, no_encoders)
        yield stamp, belief


@pytest.fixture
def at(xarm7):
    return Variables(StateSpace(xarm7.kinematics), 1)


@pytest.mark.parametrize("rate", [10, 30, 120])
def test_a_steady_motion_is_learnt_at_any_frame_rate_and_predicted_within_its_spread(at, rate):
    speeds = np.array([0.5, 0.3, -0.5, 0.2, 0, 0.1, 1])
    *_, (stamp, belief) = filtered(at, lambda t: speeds * t, rate)
    np.testing.assert_allclose(belief.mean[at.velocities], speeds, atol=0.35)
    spreads = np.sqrt(belief.covariance.diagonal()[at.positions] + belief.drift(0.1).diagonal())
    later = belief.predicted(0.1).mean[at.positions]
    assert (abs(later - speeds * (stamp + 0.1)) < 3 * spreads).all() and spreads.max() < 0.1


def test_a_fast_motion_is_followed_without_lag(at):
    def path(t):
        return 0.7 * np.sin(9 * t) * np.eye(7)[0]

    errors = [abs(belief.mean[at.positions] - path(stamp)).max() for stamp, belief in filtered(at, path, 30)]
    assert max(errors[10:]) < 0.02


def test_the_base_of_a_resting_robot_is_averaged_but_its_stated_spread_stays_near_that_of_one_image(at):
    beliefs = [belief for _, belief in filtered(at, lambda t: np.zeros(7), 30)][45:]
    assert np.std([belief.state(0, belief.mean).base[:3, 3] for belief in beliefs], axis=0).max() < 0.002
    np.testing.assert_allclose(np.sqrt(beliefs[-1].covariance.diagonal()[at.bases[0]]), 0.005, rtol=0.15)


@pytest.mark.parametrize("rate", [30, 250])
def test_the_encoders_rates_are_measured_at_any_frame_rate(rate):
    encoders = Encoders.first(0.0, np.zeros(2))
    for stamp in np.arange(1, 20) / rate:
        readings = np.array([0.5, -1.0]) * stamp
        encoders = encoders.followed_by(stamp, readings - encoders.readings, readings)
    np.testing.assert_allclose(encoders.rates, [0.5, -1.0])

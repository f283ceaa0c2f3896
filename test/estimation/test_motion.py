import numpy as np
import pytest
from dspdh_ros.estimation.motion import Belief

from dspdh_ros.estimation.state import StateSpace, difference


def filtered(space, path, rate, noise=0.005, seconds=3):
    """The beliefs after each of a series of direct measurements of the state."""
    rng, information = np.random.default_rng(0), np.eye(space.size) / noise**2
    belief = Belief.first(space, space.neutral._replace(positions=path(0)), information)
    for stamp in np.arange(1, seconds * rate) / rate:
        belief = belief.predicted(1 / rate)
        prior = belief.prior(np.eye(4))
        seen = space.advance(space.neutral._replace(positions=path(stamp)), rng.normal(0, noise, space.size))
        step = np.linalg.solve(prior.information + information, information @ difference(prior.mean, seen))
        belief = belief.corrected(prior, space.advance(prior.mean, step), information, 1 / rate)
        yield stamp, belief


@pytest.fixture
def space(xarm7):
    return StateSpace(xarm7.kinematics, 1)


@pytest.mark.parametrize("rate", [10, 30, 120])
def test_a_steady_motion_is_learnt_at_any_frame_rate_and_predicted_within_its_spread(space, rate):
    speeds = np.array([0.5, 0.3, -0.5, 0.2, 0, 0.1, 1])
    *_, (stamp, belief) = filtered(space, lambda t: speeds * t, rate)
    np.testing.assert_allclose(belief.velocity, speeds, atol=0.35)
    later = belief.predicted(0.1)
    spreads = np.sqrt(np.diag(later.covariance)[space.joints])
    assert (abs(later.state.positions - speeds * (stamp + 0.1)) < 3 * spreads).all() and spreads.max() < 0.1


def test_a_fast_motion_is_followed_without_lag(space):
    def path(t):
        return 0.7 * np.sin(9 * t) * np.eye(7)[0]

    errors = [abs(belief.state.positions - path(stamp)).max() for stamp, belief in filtered(space, path, 30)]
    assert max(errors[10:]) < 0.02


def test_the_base_is_averaged_but_its_stated_spread_stays_that_of_one_image(space):
    beliefs = [belief for _, belief in filtered(space, lambda t: np.zeros(7), 30)][45:]
    assert np.std([belief.state.base[:3, 3] for belief in beliefs], axis=0).max() < 0.002
    np.testing.assert_allclose(np.sqrt(np.diag(beliefs[-1].state_covariance())[:6]), 0.005, rtol=0.1)

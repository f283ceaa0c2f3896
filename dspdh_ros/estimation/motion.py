"""The Kalman filter's belief about a robot: its state and joint velocities, at any time."""

from dataclasses import dataclass, replace

import numpy as np

from dspdh_ros.estimation.priors import SCALE_SPREAD, Prior
from dspdh_ros.estimation.state import BIASES, State, StateSpace, difference
from dspdh_ros.geometry import Array

_FIRST_SPEED = 1.5
"""The standard deviation, in rad/s, of the speed of a joint that has just been found."""
_AGITATION = 0.6, 200.0
"""The least and the greatest spectral density of a joint's acceleration, in rad²/s³. Between them it follows the
recent corrections, so a slow robot is smoothed and a fast one does not lag."""
_AGITATION_SECONDS, _VELOCITY_SECONDS, _MEMORY_SECONDS = 0.4, 1.5, 0.5
"""The time constants of that average, of the velocity of a joint that is not seen, and of what is known of the base
and the biases."""
_DISTURBED = np.repeat([np.radians(2), 0.04], 3)
"""The standard deviations of the base's motion between two images, while it or the camera is on the move."""


@dataclass(frozen=True, eq=False)
class Belief:
    """Joints move at a constant velocity under white acceleration. The base and the biases stand still."""

    space: StateSpace
    state: State
    velocity: Array
    covariance: Array
    """Of an increment of the state, followed by the velocities."""
    agitation: Array
    averaged: float = 1.0
    """Over how many images the base and the biases have been averaged."""

    @classmethod
    def first(cls, space: StateSpace, state: State, information: Array) -> "Belief":
        """From one image's information."""
        count = len(state.positions)
        covariance = np.eye(space.size + count) * _FIRST_SPEED**2
        covariance[: space.size, : space.size] = np.linalg.inv(information + np.eye(space.size))
        return cls(space, state, np.zeros(count), covariance, np.full(count, 10 * _AGITATION[0]))

    def predicted(self, seconds: float) -> "Belief":
        """The belief that much later."""
        space, decay = self.space, np.exp(-seconds / _VELOCITY_SECONDS)
        joints = np.arange(space.joints.start, space.joints.stop)
        speeds, transition = joints - joints[0] + space.size, np.eye(len(self.covariance))
        transition[joints, speeds], transition[speeds, speeds] = seconds, decay
        fading = np.exp(seconds / _MEMORY_SECONDS)
        covariance = transition @ self._faded(fading) @ transition.T
        covariance[joints, joints] += self.agitation * seconds**3 / 3
        covariance[joints, speeds] += self.agitation * seconds**2 / 2
        covariance[speeds, joints] += self.agitation * seconds**2 / 2
        covariance[speeds, speeds] += self.agitation * seconds
        step = np.zeros(space.size)
        step[space.joints] = self.velocity * seconds
        state = space.advance(self.state, step)
        return Belief(space, state, self.velocity * decay, covariance, self.agitation, self.averaged / fading)

    def disturbed(self) -> "Belief":
        """The same, if the base or the camera may have just moved, or the depth scale is in doubt."""
        covariance = self.state_covariance(len(self.covariance))
        covariance[:6, :6] += np.diag(_DISTURBED**2)
        scales = np.arange(self.space.bias(0), self.space.size, BIASES)
        covariance[scales, scales] += SCALE_SPREAD**2
        return replace(self, covariance=covariance, averaged=0.0)

    def prior(self, camera_from_cell: Array) -> Prior:
        """As a term for an image of this camera."""
        state = self.state._replace(base=camera_from_cell @ self.state.base)
        return Prior(state, np.linalg.inv(self.covariance[: self.space.size, : self.space.size]))

    def corrected(self, prior: Prior, state: State, information: Array, seconds: float) -> "Belief":
        """After a fit that started from `prior` and gained `information`. The state is in the cell's frame."""
        size, covariance = self.space.size, np.empty_like(self.covariance)
        gain = self.covariance[size:, :size] @ prior.information
        change = gain @ difference(self.state, state)
        # The identity bounds the variance of what is never seen.
        covariance[:size, :size] = np.linalg.inv(prior.information + information + np.eye(size))
        covariance[size:, :size] = gain @ covariance[:size, :size]
        covariance[:size, size:] = covariance[size:, :size].T
        covariance[size:, size:] = (
            self.covariance[size:, size:] + (covariance[size:, :size] - self.covariance[size:, :size]) @ gain.T
        )
        share = 1 - np.exp(-seconds / _AGITATION_SECONDS)
        agitation = (self.agitation * (1 - share) + share * change**2 / max(seconds, 1e-3)).clip(*_AGITATION)
        covariance = (covariance + covariance.T) / 2
        return Belief(self.space, state, self.velocity + change, covariance, agitation, self.averaged + 1)

    def state_covariance(self, size: int | None = None) -> Array:
        """For stating bounds. A camera repeats its errors from image to image, so averaging earns no certainty."""
        size = size or self.space.size
        return self._faded(max(self.averaged, 1.0))[:size, :size]

    def _faded(self, factor: float) -> Array:
        """The covariance with that of the base and the biases multiplied, and all that depends on them following."""
        columns = self.covariance[:, self.space.steady]
        return self.covariance + (factor - 1) * columns @ np.linalg.solve(columns[self.space.steady], columns.T)

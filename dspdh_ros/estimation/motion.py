"""The Kalman filter's belief about a robot: its state and joint velocities, at any time."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from dspdh_ros.estimation.priors import SCALE_SPREAD, Prior
from dspdh_ros.estimation.solver import inverse
from dspdh_ros.estimation.state import BIASES, State, StateSpace, difference
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.frames import NOMINAL_GAP

_FIRST_SPEED = 1.5
"""The standard deviation, in rad/s, of the speed of a joint that has just been found."""
_AGITATION = 0.6, 200.0
"""The least and the greatest spectral density of a joint's acceleration, in rad²/s³. Between them it follows the
recent corrections, so a slow robot is smoothed and a fast one does not lag."""
_AGITATION_SECONDS, _VELOCITY_SECONDS, _MEMORY_SECONDS = 0.4, 1.5, 0.5
"""The time constants of that average, of the velocity of a joint that is not seen, and of what is known of the base
and the biases."""
_DISTURBED = np.repeat([np.radians(2), 0.04], 3)
"""The standard deviations of the base's motion between two images, while it or the camera is on the move. A
camera's pose is as uncertain until the camera has seen the robot."""
_CREEP, _MOST_CREEP = np.repeat([np.radians(0.02), 0.0003], 3), np.repeat([np.radians(0.07), 0.001], 3)
"""How far a camera's pose may creep in a second and at most, as seen at the base. It lets old errors be forgotten."""
_DELAY_SPREAD = 0.03
"""The standard deviation, in seconds, of the error of a camera's stamps relative to the first camera's."""
_PER_CAMERA = 7
"""The errors of a camera that the belief holds: six of its pose, and the delay of its stamps."""


@dataclass(frozen=True, eq=False)
class Belief:
    """Joints move at a constant velocity under white acceleration. The base and the biases stand still.

    With several cameras it also holds the error of each camera's pose, as an increment of the base that only this
    camera sees, and the delay of its stamps. An image that is `lag` seconds older than the belief then measures
    `base + error[camera]` and `joints - (lag + delay[camera]) * velocity`.
    """

    space: StateSpace
    state: State
    velocity: Array
    covariance: Array
    """Of an increment of the state, followed by the velocities and by the cameras' errors."""
    agitation: Array
    averaged: float = 1.0
    """Over how many images the base and the biases have been averaged."""
    camera: int = 0
    lag: float = 0.0
    """Of the image at hand."""
    camera_errors: Array | None = None
    """(cameras, 6): what the latest correction found. They are taken out of the cameras' poses at once."""
    lagged_covariance: Array | None = None
    """Of the state when an image that is not the newest was taken, after the correction by it."""
    delays: Array | None = None
    """With several cameras, the seconds by which each one's stamps are late."""

    @classmethod
    def first(cls, space: StateSpace, state: State, information: Array) -> "Belief":
        """From one image's information."""
        count = len(state.positions)
        covariance = np.eye(space.size + count) * _FIRST_SPEED**2
        covariance[: space.size, : space.size] = inverse(information + np.eye(space.size))
        return cls(space, state, np.zeros(count), covariance, np.full(count, 10 * _AGITATION[0]))

    @property
    def camera_covariance(self) -> Array:
        """Of the cameras' errors. It is empty with one camera."""
        return self.covariance[self._speeds.stop :, self._speeds.stop :]

    @property
    def was_disturbed(self) -> bool:
        """Whether the latest correction started from a `disturbed` belief."""
        return self.camera_errors is not None and self.averaged == 1

    @property
    def velocity_spreads(self) -> Array:
        """Each joint's standard deviation."""
        return np.sqrt(np.diag(self.covariance)[self._speeds])

    def among_cameras(self, camera: int, earlier: "Belief | None") -> "Belief":
        """A first belief, which came from an image of `camera`, with the errors of the cameras' poses added.

        They are those of the `earlier` belief. Without one, this camera defines the cell's frame.
        """
        cameras = np.arange(len(self.state.biases) // BIASES)
        spreads = np.column_stack([np.outer(cameras != camera, _DISTURBED), (cameras > 0) * _DELAY_SPREAD])
        errors = earlier.camera_covariance if earlier else np.diag(spreads.ravel() ** 2)
        delays = earlier.delays if earlier else np.zeros(len(cameras))
        belief = replace(self, covariance=block_diag(self.covariance, errors), camera=camera, delays=delays)
        to_cell = np.eye(len(belief.covariance))
        to_cell[:6, self._error(camera)] = -np.eye(6)
        return replace(belief, covariance=to_cell @ belief.covariance @ to_cell.T)

    def with_camera_replaced(self, camera: int) -> "Belief":
        """The same after a camera's pose has been found anew."""
        covariance = self.covariance.copy()
        covariance[self._error(camera), self._error(camera)] += np.diag(_DISTURBED**2)
        return replace(self, covariance=covariance)

    def covariance_between(self, camera: int, other: int) -> Array:
        """(6, 6): of the difference between where two cameras have the base."""
        ours, theirs = self._error(camera), self._error(other)
        mixed = self.covariance[ours, theirs]
        return self.covariance[ours, ours] + self.covariance[theirs, theirs] - mixed - mixed.T

    def delay(self, camera: int) -> float:
        """Seconds by which a camera's stamps are late."""
        return 0.0 if self.delays is None else float(self.delays[camera])

    def state_after(self, seconds: float) -> State:
        """The mean that much later, or earlier."""
        step = np.zeros(self.space.size)
        step[self.space.joints] = self.velocity * seconds
        return self.space.advance(self.state, step)

    def drift(self, seconds: float) -> Array:
        """What that much time adds to the covariance of the joints.

        An arm's acceleration persists, so over several images it does more than the white noise that stands for it.
        """
        mixed, speeds = self.covariance[self.space.joints, self._speeds], self.covariance[self._speeds, self._speeds]
        accelerating = self.agitation * max(seconds**3 / 3, seconds**4 / 4 / NOMINAL_GAP)
        return seconds * (mixed + mixed.T) + seconds**2 * speeds + np.diag(accelerating)

    def predicted(self, seconds: float) -> "Belief":
        """The belief that much later."""
        space, decay = self.space, np.exp(-seconds / _VELOCITY_SECONDS)
        joints = np.arange(space.joints.start, space.joints.stop)
        speeds, transition = joints - joints[0] + space.size, np.eye(len(self.covariance))
        transition[joints, speeds], transition[speeds, speeds] = seconds, decay
        fading = np.exp(seconds / _MEMORY_SECONDS)
        covariance = transition @ (self.covariance + (fading - 1) * self._steady_part) @ transition.T
        covariance[joints, joints] += self.agitation * seconds**3 / 3
        covariance[joints, speeds] += self.agitation * seconds**2 / 2
        covariance[speeds, joints] += self.agitation * seconds**2 / 2
        covariance[speeds, speeds] += self.agitation * seconds
        if len(errors := np.arange(self._speeds.stop, len(covariance))):
            room = np.resize(np.append(_MOST_CREEP, 0) ** 2, len(errors)) - covariance[errors, errors]
            covariance[errors, errors] += room.clip(0, np.resize(np.append(_CREEP, 0) ** 2 * seconds, len(errors)))
        state, velocity, averaged = self.state_after(seconds), self.velocity * decay, self.averaged / fading
        return Belief(
            space, state, velocity, covariance, self.agitation, averaged, self.camera, self.lag, delays=self.delays
        )

    def disturbed(self) -> "Belief":
        """The same, if the base or the camera may have just moved, or the depth scale is in doubt."""
        covariance = self.covariance + max(self.averaged - 1, 0) * self._steady_part
        growth = _DISTURBED**2
        if self.camera_covariance.size:  # a camera whose pose is still uncertain explains a shift by itself
            error = self._error(self.camera)
            growth = (growth - np.diag(covariance)[error]).clip(0)
            covariance[error, error] += np.diag(growth)
        covariance[:6, :6] += np.diag(growth)
        scales = np.arange(self.space.bias(0), self.space.size, BIASES)
        covariance[scales, scales] += SCALE_SPREAD**2
        return replace(self, covariance=covariance, averaged=0.0)

    def prior(self, camera_from_cell: Array) -> Prior:
        """As a term for the image at hand."""
        state = self._shown_state._replace(base=camera_from_cell @ self.state.base)
        return Prior(state, inverse(self._shown @ self.covariance @ self._shown.T + self._lag_noise))

    def corrected(self, prior: Prior, state: State, information: Array, seconds: float) -> "Belief":
        """After a fit that started from `prior` and gained `information`. The state is in the cell's frame."""
        space, gain = self.space, self.covariance @ self._shown.T @ prior.information
        change, rest = gain @ difference(self._shown_state, state), np.eye(len(gain)) - gain @ self._shown
        # The identity bounds the variance of what is never seen.
        fitted = inverse(prior.information + information + np.eye(space.size))
        covariance = rest @ self.covariance @ rest.T + gain @ (fitted + self._lag_noise) @ gain.T
        share, speeding = 1 - np.exp(-seconds / _AGITATION_SECONDS), change[self._speeds]
        errors = change[self._speeds.stop :].reshape(-1, _PER_CAMERA)
        return Belief(
            space,
            space.advance(self.state, change[: space.size]),
            self.velocity + speeding,
            (covariance + covariance.T) / 2,
            (self.agitation * (1 - share) + share * speeding**2 / max(seconds, 1e-3)).clip(*_AGITATION),
            self.averaged + 1,
            self.camera,
            self.lag,
            errors[:, :6],
            fitted if self._age else None,
            None if self.delays is None else self.delays + errors[:, 6],
        )

    def state_covariance(self) -> Array:
        """At the image at hand, for stating bounds. A camera repeats its errors, so averaging earns no certainty."""
        steady = max(self.averaged - 1, 0) * self._steady_part
        if self.lagged_covariance is None:
            return self._shown @ (self.covariance + steady) @ self._shown.T
        return self.lagged_covariance + self._shown @ steady @ self._shown.T

    @property
    def _speeds(self) -> slice:
        return slice(self.space.size, self.space.size + len(self.velocity))

    def _error(self, camera: int) -> slice:
        start = self._speeds.stop + _PER_CAMERA * camera
        return slice(start, start + 6)

    @property
    def _age(self) -> float:
        """Seconds by which the image at hand was taken before the belief's time."""
        return self.lag + self.delay(self.camera)

    @cached_property
    def _shown(self) -> Array:
        """The matrix that gives the increment which the image at hand measures."""
        matrix = np.eye(self.space.size, len(self.covariance))
        if self.camera_covariance.size:
            matrix[:6, self._error(self.camera)] = np.eye(6)
            matrix[self.space.joints, self._speeds] = -self._age * np.eye(len(self.velocity))
            moving = abs(self.velocity) > 2 * self.velocity_spreads  # a velocity that is only noise shows no delay
            matrix[self.space.joints, self._error(self.camera).stop] = -self.velocity * moving
        return matrix

    @property
    def _shown_state(self) -> State:
        return self.state_after(-self._age) if self._age else self.state

    @property
    def _lag_noise(self) -> Array | float:
        if not self._age:
            return 0.0
        variances = np.zeros(self.space.size)
        variances[self.space.joints] = self.agitation * abs(self._age) ** 3 / 3
        return np.diag(variances)

    @cached_property
    def _steady_part(self) -> Array:
        """The part of the covariance that is due to the base and the biases, as the surest camera sees them."""
        rows = np.eye(len(self.covariance))[self.space.steady]
        if self.delays is not None:
            places, variances = np.arange(3, 6), self.covariance.diagonal()
            errors = np.array([places + self._error(camera).start for camera in range(len(self.delays))])
            surest = (variances[errors] + 2 * self.covariance[places, errors]).sum(1).argmin()
            rows[:6, self._error(int(surest))] = np.eye(6)
        columns = self.covariance @ rows.T
        own = rows @ columns
        columns[self.space.steady], columns[self._speeds.stop :] = own, 0
        return columns @ inverse(own) @ columns.T

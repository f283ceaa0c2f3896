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
_ACCELERATION_DENSITY = 0.6, 200.0
"""The least and the greatest spectral density of a joint's acceleration, in rad²/s³. Between them it follows the
recent corrections, so a slow robot is smoothed and a fast one does not lag."""
_DENSITY_SECONDS = 0.4
"""The time constant with which that density follows the corrections."""
_VELOCITY_SECONDS = 1.5
"""The time constant with which the velocity of a joint that is not seen decays."""
_MEMORY_SECONDS = 0.5
"""The time constant with which what is known of the base and the biases fades."""
_DISTURBED = np.repeat([np.radians(2), 0.04], 3)
"""The standard deviations (three in radians, three in metres) of the base's motion between two images, while it or
the camera is moving. A camera's pose has the same uncertainty until the camera has seen the robot."""
_CREEP = np.repeat([np.radians(0.02), 0.0003, 0.005], [3, 3, 1])
"""How far a camera's pose, as seen at the base, and the delay of its stamps may creep in a second. This lets the
filter forget old errors."""
_MAX_CREEP = np.repeat([np.radians(0.07), 0.001, 0.005], [3, 3, 1])
"""The standard deviations beyond which creep adds no more uncertainty."""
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
    """The covariance of an increment of the state, followed by the velocities and by the cameras' errors."""
    acceleration_density: Array
    """The spectral density of each joint's acceleration, in rad²/s³."""
    averaged: float = 1.0
    """Over how many images the base and the biases have been averaged."""
    camera: int = 0
    """The camera of the image at hand."""
    lag: float = 0.0
    """Seconds by which the stamp of the image at hand is older than the belief."""
    camera_errors: Array | None = None
    """(cameras, 6): the pose errors that the latest correction found, or None if this belief is not a corrected one.
    They are taken out of the cameras' poses at once."""
    lagged_covariance: Array | None = None
    """After a correction by an image that is older than the belief, the state's covariance at that image's time."""
    delays: Array | None = None
    """With several cameras, the seconds by which each one's stamps are late."""

    @classmethod
    def first(cls, space: StateSpace, state: State, information: Array) -> "Belief":
        """Start a belief from one image's fit and its information matrix."""
        count = len(state.positions)
        covariance = np.eye(space.size + count) * _FIRST_SPEED**2
        covariance[: space.size, : space.size] = inverse(information + np.eye(space.size))
        return cls(space, state, np.zeros(count), covariance, np.full(count, 10 * _ACCELERATION_DENSITY[0]))

    @property
    def camera_covariance(self) -> Array:
        """The covariance of the cameras' errors. It is empty with one camera."""
        return self.covariance[self._velocities.stop :, self._velocities.stop :]

    @property
    def was_disturbed(self) -> bool:
        """Whether the latest correction started from a `disturbed` belief."""
        return self.camera_errors is not None and self.averaged == 1

    @property
    def velocity_spreads(self) -> Array:
        """The standard deviation of each joint's velocity."""
        return np.sqrt(np.diag(self.covariance)[self._velocities])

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
        to_cell[:6, self._pose_error(camera)] = -np.eye(6)
        return replace(belief, covariance=to_cell @ belief.covariance @ to_cell.T)

    def with_camera_replaced(self, camera: int) -> "Belief":
        """The belief with one camera's pose made uncertain again, after that pose has been found anew."""
        covariance = self.covariance.copy()
        covariance[self._pose_error(camera), self._pose_error(camera)] += np.diag(_DISTURBED**2)
        return replace(self, covariance=covariance)

    def covariance_between(self, camera: int, other: int) -> Array:
        """The (6, 6) covariance of the difference between the base's poses as two cameras see them."""
        ours, theirs = self._pose_error(camera), self._pose_error(other)
        mixed = self.covariance[ours, theirs]
        return self.covariance[ours, ours] + self.covariance[theirs, theirs] - mixed - mixed.T

    def delay(self, camera: int) -> float:
        """Seconds by which a camera's stamps are late."""
        return 0.0 if self.delays is None else float(self.delays[camera])

    def state_after(self, seconds: float) -> State:
        """The mean state that many seconds later, or earlier if they are negative."""
        step = np.zeros(self.space.size)
        step[self.space.joints] = self.velocity * seconds
        return self.space.advance(self.state, step)

    def drift(self, seconds: float) -> Array:
        """What that much time adds to the covariance of the joints.

        An arm's acceleration persists, so over several images the error grows faster than under white noise.
        """
        mixed, speeds = (
            self.covariance[self.space.joints, self._velocities],
            self.covariance[self._velocities, self._velocities],
        )
        accelerating = self.acceleration_density * max(seconds**3 / 3, seconds**4 / 4 / NOMINAL_GAP)
        return seconds * (mixed + mixed.T) + seconds**2 * speeds + np.diag(accelerating)

    def predicted(self, seconds: float) -> "Belief":
        """The belief that much later."""
        space = self.space
        decay = np.exp(-seconds / _VELOCITY_SECONDS)
        joints = np.arange(space.joints.start, space.joints.stop)
        speeds = joints - joints[0] + space.size
        transition = np.eye(len(self.covariance))
        transition[joints, speeds], transition[speeds, speeds] = seconds, decay
        fading = np.exp(seconds / _MEMORY_SECONDS)
        covariance = transition @ (self.covariance + (fading - 1) * self._steady_part) @ transition.T
        covariance[joints, joints] += self.acceleration_density * seconds**3 / 3
        covariance[joints, speeds] += self.acceleration_density * seconds**2 / 2
        covariance[speeds, joints] += self.acceleration_density * seconds**2 / 2
        covariance[speeds, speeds] += self.acceleration_density * seconds
        if len(errors := np.arange(self._velocities.stop, len(covariance))):
            room = np.resize(_MAX_CREEP**2, len(errors)) - covariance[errors, errors]
            room[_PER_CAMERA - 1] = 0  # The first camera's stamps define the time.
            covariance[errors, errors] += room.clip(0, np.resize(_CREEP**2 * seconds, len(errors)))
        state, velocity, averaged = self.state_after(seconds), self.velocity * decay, self.averaged / fading
        return Belief(
            space,
            state,
            velocity,
            covariance,
            self.acceleration_density,
            averaged,
            self.camera,
            self.lag,
            delays=self.delays,
        )

    def disturbed(self) -> "Belief":
        """The belief widened for a base or a camera that may have just moved, or a depth scale that is in doubt."""
        covariance = self.covariance + max(self.averaged - 1, 0) * self._steady_part
        growth = _DISTURBED**2
        if self.camera_covariance.size:  # A camera whose pose is still uncertain explains a shift by itself.
            error = self._pose_error(self.camera)
            growth = (growth - np.diag(covariance)[error]).clip(0)
            covariance[error, error] += np.diag(growth)
        covariance[:6, :6] += np.diag(growth)
        scales = np.arange(self.space.bias(0), self.space.size, BIASES)
        covariance[scales, scales] += SCALE_SPREAD**2
        return replace(self, covariance=covariance, averaged=0.0)

    def prior(self, camera_from_cell: Array) -> Prior:
        """The belief as a prior for the fit of the image at hand, in that camera's optical frame."""
        state = self._state_at_image._replace(base=camera_from_cell @ self.state.base)
        return Prior(
            state, inverse(self._measurement_matrix @ self.covariance @ self._measurement_matrix.T + self._lag_noise)
        )

    def corrected(self, prior: Prior, state: State, information: Array, seconds: float) -> "Belief":
        """The belief after a fit that started from `prior` and gained `information`. `state` is in the cell's frame."""
        space = self.space
        gain = self.covariance @ self._measurement_matrix.T @ prior.information
        change = gain @ difference(self._state_at_image, state)
        rest = np.eye(len(gain)) - gain @ self._measurement_matrix
        # The identity bounds the variance of what is never seen.
        fitted = inverse(prior.information + information + np.eye(space.size))
        covariance = rest @ self.covariance @ rest.T + gain @ (fitted + self._lag_noise) @ gain.T
        share = 1 - np.exp(-seconds / _DENSITY_SECONDS)
        velocity_change = change[self._velocities]
        errors = change[self._velocities.stop :].reshape(-1, _PER_CAMERA)
        return Belief(
            space,
            space.advance(self.state, change[: space.size]),
            self.velocity + velocity_change,
            (covariance + covariance.T) / 2,
            (self.acceleration_density * (1 - share) + share * velocity_change**2 / max(seconds, 1e-3)).clip(
                *_ACCELERATION_DENSITY
            ),
            self.averaged + 1,
            self.camera,
            self.lag,
            errors[:, :6],
            fitted if self._age else None,
            None if self.delays is None else self.delays + errors[:, 6],
        )

    def state_covariance(self) -> Array:
        """The state's covariance at the image at hand, for stating bounds.

        A camera repeats its errors, so the certainty that was gained by averaging images is taken out again.
        """
        steady = max(self.averaged - 1, 0) * self._steady_part
        if self.lagged_covariance is None:
            return self._measurement_matrix @ (self.covariance + steady) @ self._measurement_matrix.T
        return self.lagged_covariance + self._measurement_matrix @ steady @ self._measurement_matrix.T

    @property
    def _velocities(self) -> slice:
        return slice(self.space.size, self.space.size + len(self.velocity))

    def _pose_error(self, camera: int) -> slice:
        start = self._velocities.stop + _PER_CAMERA * camera
        return slice(start, start + 6)

    @property
    def _age(self) -> float:
        """Seconds by which the image at hand was taken before the belief's time."""
        return self.lag + self.delay(self.camera)

    @cached_property
    def _measurement_matrix(self) -> Array:
        """The matrix that maps the filter's variables to the increment of the state that the image at hand measures."""
        matrix = np.eye(self.space.size, len(self.covariance))
        if self.camera_covariance.size:
            matrix[:6, self._pose_error(self.camera)] = np.eye(6)
            matrix[self.space.joints, self._velocities] = -self._age * np.eye(len(self.velocity))
            # A velocity that is only noise says nothing about the delay.
            moving = abs(self.velocity) > 2 * self.velocity_spreads
            matrix[self.space.joints, self._pose_error(self.camera).stop] = -self.velocity * moving
        return matrix

    @property
    def _state_at_image(self) -> State:
        return self.state_after(-self._age) if self._age else self.state

    @property
    def _lag_noise(self) -> Array | float:
        """The process noise between the time of the image at hand and that of the belief."""
        if not self._age:
            return 0.0
        variances = np.zeros(self.space.size)
        variances[self.space.joints] = self.acceleration_density * abs(self._age) ** 3 / 3
        return np.diag(variances)

    @cached_property
    def _steady_part(self) -> Array:
        """The part of the covariance that is due to the base and the biases, as the surest camera sees them."""
        rows = np.eye(len(self.covariance))[self.space.steady]
        if self.delays is not None:
            places, variances = np.arange(3, 6), self.covariance.diagonal()
            errors = np.array([places + self._pose_error(camera).start for camera in range(len(self.delays))])
            surest = (variances[errors] + 2 * self.covariance[places, errors]).sum(1).argmin()
            rows[:6, self._pose_error(int(surest))] = np.eye(6)
        columns = self.covariance @ rows.T
        own = rows @ columns
        columns[self.space.steady], columns[self._velocities.stop :] = own, 0
        return columns @ inverse(own) @ columns.T

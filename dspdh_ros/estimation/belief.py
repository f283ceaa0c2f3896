"""The Kalman filter: a Gaussian over all that is uncertain about one robot and the cameras that see it.

It is linear, and it assumes nothing of a measurement that may be wrong: the encoders' offsets and the cameras' biases
have the wide priors of faulty ones. `faults` adds the assumption that they are sound, wherever that holds.
"""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.estimation.encoders import Encoders
from dspdh_ros.estimation.linear import observe
from dspdh_ros.estimation.state import BIASES, State, StateSpace, advance_pose, difference, pose_difference
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.frames import NOMINAL_GAP

DISTURBED = np.repeat([np.radians(2), 0.04], 3)
"""The standard deviations (three in radians, three in metres) of the base's motion between two images while it or the
camera moves, and of a camera's pose until that camera has seen the robot."""
BIAS_SPREADS = 0.025, 0.03, 0.03, 0.005, 0.005
_POSITION_SPREAD, _SPEED_SPREAD, _OFFSET_SPREAD = 1.5, 1.5, 0.8
_LAG_SPREAD, _DELAY_SPREAD = 0.08, 0.03
"""The priors' standard deviations. A delay is that of a camera's stamps relative to the first camera's."""
_CLOCK_CREEP = 0.008
"""Seconds by which a lag or a delay may change in a second."""
_SLIP = 5.0, np.radians(6)
"""An encoder has slipped if it misses its prediction by this many standard deviations, and by this much more."""
_ACCELERATION_DENSITY = 0.6, 200.0
"""The least and the greatest spectral density of a joint's acceleration, in rad²/s³. Between them it follows the
recent corrections, so a slow robot is smoothed and a fast one does not lag."""
_DENSITY_SECONDS, _VELOCITY_SECONDS, _MEMORY_SECONDS = 0.4, 1.5, 2.0
"""The time constants of that density, of the velocity of a joint that is not seen, and of the steady variables."""
_PACE_SHARE = 0.25
"""The weight of the latest image in the joints' pace."""
_REPEATED = 2.0
"""An image's error is this many times the part of it that is new, in variance. Only that part can be smoothed away, so
the joints' process noise is raised by as much."""
_NEW_VIEW = 1.0
"""Radians by which a joint must move for a camera's errors to be new ones."""


class Variables:
    """Where each variable stands in the filter's vector, and its prior."""

    def __init__(self, space: StateSpace, cameras: int) -> None:
        self.space, count, units = space, len(space.units), space.units
        self.positions, self.velocities, self.offsets = (slice(n * count, (n + 1) * count) for n in range(3))
        self.lag = 3 * count
        """A joint's true position is its encoder's reading `lag` seconds later, plus its offset."""
        starts = [self.lag + 1 + camera * (7 + BIASES) for camera in range(cameras)]
        self.bases = [slice(start, start + 6) for start in starts]
        self.biases = [slice(start + 6, start + 6 + BIASES) for start in starts]
        self.delays = [start + 6 + BIASES for start in starts]
        joints = np.outer([_POSITION_SPREAD, _SPEED_SPREAD, _OFFSET_SPREAD], units).ravel()
        each = [np.r_[np.ones(6), BIAS_SPREADS, _DELAY_SPREAD if camera else 1e-6] for camera in range(cameras)]
        spare = joints[: 2 * count * (cameras > 1)]
        self.spreads = np.concatenate([joints, [_LAG_SPREAD], *each, spare])
        self.size = len(self.spreads)
        self.newest = np.arange(self.size - len(spare), self.size)
        """With several cameras, the positions and velocities at the newest image while a late one is taken in."""
        self.identity, self.clocks = np.eye(self.size), np.array([self.lag, *self.delays[1:]])
        self.encoder_rows = self.identity[self.positions] - self.identity[self.offsets]
        self.state_rows = [self.identity[np.r_[self.bases[n], self.positions, self.biases[n]]] for n in range(cameras)]
        """The rows that pick out the encoders' readings, and each camera's `State`."""
        self.unseen = 0.1 * np.eye(space.size)
        """A little information in every image, which bounds the variance of what is never seen."""


variables_of = lru_cache(maxsize=64)(Variables)


class Belief(NamedTuple):
    """Joints move at a constant velocity under white acceleration. Bases, biases and offsets are steady.

    A camera repeats its errors, so what images say of the steady variables is averaged and not summed. Only a robot
    that moves shows them anew. Each camera has its own pose of the base, because depth is never true enough for one
    rigid pose of the cameras to suit all robots.
    """

    variables: Variables
    bases: dict[int, Array]
    """By camera, the `camera_from_base` of which the vector holds an increment."""
    mean: Array
    covariance: Array
    density: Array
    """The spectral density of each joint's acceleration."""
    steady: Array
    """A mask of the variables that the earlier images bear on as much as the next."""
    images: int = 0
    """How many have been averaged."""
    weight: float = 1.0
    """While an image is taken in, what it counts for. The steady variables' covariance is then scaled by this."""
    step: tuple[float, Array] | None = None
    """After a prediction, its seconds and the velocities that it gave."""
    behind: float = 0.0
    """Seconds by which it has gone back from the newest image."""
    pace: Array | float = 0.0
    """The joints' velocities over the last few images. A delay that is not yet known makes the latest ones zigzag."""

    @classmethod
    def wide(cls, variables: Variables, camera: int, state: State) -> "Belief":
        """What is known without any image. It is centred on a state, but hardly prefers that."""
        mean, steady = np.zeros(variables.size), np.zeros(variables.size, bool)
        mean[variables.positions] = state.positions
        density = np.full(len(state.positions), 10 * _ACCELERATION_DENSITY[0])
        return cls(variables, {camera: state.base}, mean, variables.identity * variables.spreads**2, density, steady)

    def state(self, camera: int, mean: Array) -> State:
        """What a camera's image shows if the vector is `mean`."""
        at = self.variables
        positions = mean[at.positions] - mean[at.delays[camera]] * self.pace if camera else mean[at.positions]
        return State(advance_pose(self.bases[camera], mean[at.bases[camera]]), positions, mean[at.biases[camera]])

    def state_rows(self, camera: int) -> Array:
        """How that state changes with the vector."""
        at, rows = self.variables, self.variables.state_rows[camera]
        if camera:
            rows = rows.copy()
            rows[at.space.joints, at.delays[camera]] = -self.pace
        return rows

    def predicted(self, seconds: float) -> "Belief":
        """The belief that much later or, for an image that comes late, earlier.

        The way back and forth would blur the joints, so a copy of them waits at the newest image (stochastic cloning).
        """
        at, mean, covariance = self.variables, self.mean, self.covariance
        behind = max(self.behind - seconds, 0.0) if len(at.newest) else 0.0
        if (behind > 0) != (self.behind > 0):
            order, current = np.arange(at.size), np.arange(len(at.newest))
            if behind:
                order[at.newest] = current
            else:
                order[current], seconds = at.newest, seconds - self.behind
            mean, covariance = mean[order], covariance.take(order, 0).take(order, 1)
        # A late camera repeats no other's errors, and no clock creeps in a time that has been counted.
        density, clocks = (self.density / _REPEATED, at.clocks[:0]) if behind else (self.density, at.clocks)
        mean, covariance = _predict(mean, covariance, density, seconds, clocks, at.spreads)
        step = abs(seconds), mean[at.velocities]
        pace = self.pace + _PACE_SHARE * (step[1] - self.pace) if len(at.newest) else 0.0
        return self._replace(mean=mean, covariance=covariance, step=step, behind=behind, pace=pace)

    def drift(self, seconds: float) -> Array:
        """What that much time adds to the covariance of the joints.

        An arm's acceleration persists, so over several images the error grows faster than under white noise.
        """
        q, v = self.variables.positions, self.variables.velocities
        mixed, accelerating = self.covariance[q, v], self.density * max(seconds**3 / 3, seconds**4 / 4 / NOMINAL_GAP)
        moving = seconds * (mixed + mixed.T) + seconds**2 * self.covariance[v, v]
        return np.asarray(moving / _REPEATED + np.diag(accelerating))

    def forgetting(self, indices: Array, values: Array | float = 0.0) -> "Belief":
        """The belief with some variables set to these values, and as uncertain as they were at first."""
        mean, covariance, steady = self.mean.copy(), self.covariance.copy(), self.steady.copy()
        covariance[indices] = covariance[:, indices] = steady[indices] = 0
        mean[indices], covariance[indices, indices] = values, self.variables.spreads[indices] ** 2
        behind = 0.0 if (indices < self.variables.positions.stop).any() else self.behind  # The copy is out of date.
        return self._replace(mean=mean, covariance=covariance, steady=steady, behind=behind)

    def moved(self, motion: Array, spreads: Array, cameras: list[int]) -> "Belief":
        """The belief after a 4x4 motion of the base, in its own frame, that these cameras see and that is uncertain."""
        blocks, covariance, steady = self.variables.bases, self.covariance.copy(), self.steady.copy()
        for camera in cameras:
            steady[blocks[camera]] = False
            for other in cameras:
                covariance[blocks[camera], blocks[other]] += np.diag(spreads**2)
        bases = self.bases | {camera: self.bases[camera] @ motion for camera in cameras}
        return self._replace(bases=bases, covariance=covariance, steady=steady)

    def with_camera(self, camera: int, like: int, base: Array, spreads: Array = DISTURBED) -> "Belief":
        """The belief with a camera whose `camera_from_base` follows, to within `spreads`, from that of another."""
        new, old = self.variables.bases[camera], self.variables.bases[like]
        mean, covariance = self.mean.copy(), self.covariance.copy()
        for array in (mean, covariance, covariance.T):
            array[new] = array[old]
        added = self._replace(bases=self.bases | {camera: base}, mean=mean, covariance=covariance, images=1)
        return added.moved(np.eye(4), spreads, [camera])

    def without_camera(self, camera: int) -> "Belief":
        """The belief without a camera's pose of the base."""
        bases = {index: base for index, base in self.bases.items() if index != camera}
        return self.forgetting(np.r_[self.variables.bases[camera]])._replace(bases=bases)

    def opened(self, seconds: float) -> "Belief":
        """The belief as it weighs against an image that comes that long after the last. `corrected` closes it.

        The steady variables' information becomes (1 - fading) * old + fading * prior + weight * image. Here the first
        two parts are divided by the weight, so that the image can be added as it is.
        """
        at, fading = self.variables, min(max(1 / (self.images + 1), abs(seconds) / _MEMORY_SECONDS), 0.5)
        speed = min(max(map(abs, self.mean[at.velocities].tolist())), _SPEED_SPREAD)
        weight = min(fading + speed * abs(seconds) / _NEW_VIEW, 1.0)
        prior = fading / weight * at.spreads[self.steady] ** -2
        rows, pull, kept = at.identity[self.steady], -prior * self.mean[self.steady], (1 - fading) / weight
        mean, covariance = observe(self.mean, self.covariance, rows, np.diag(prior), pull, kept)
        return self._replace(mean=mean, covariance=covariance, weight=weight)

    def slipped(self, readings: Array, before: Encoders) -> Array:
        """A mask of the encoders that have jumped further than their joints can move."""
        rows, residuals, noise = self._encoder_model(before._replace(readings=readings))
        spreads = np.sqrt((rows @ self.covariance * rows).sum(1) + noise)
        return np.asarray(abs(residuals) > _SLIP[0] * spreads + _SLIP[1] * self.variables.space.units)

    def with_encoders(self, encoders: Encoders) -> "Belief":
        """The belief after these readings."""
        given = np.isfinite(encoders.readings)
        rows, residuals, noise = (part[given] for part in self._encoder_model(encoders))
        mean, covariance = observe(self.mean, self.covariance, rows, np.diag(1 / noise), residuals / noise, 1.0)
        return self._replace(mean=mean, covariance=covariance)

    def _encoder_model(self, encoders: Encoders) -> tuple[Array, Array, Array]:
        """The matrix that predicts the readings from the vector, what it leaves of them, and their variances."""
        at, lag = self.variables, self.mean[self.variables.lag]
        rows = at.encoder_rows.copy()
        rows[:, at.lag] = -encoders.slopes(lag)
        noise = encoders.variances(np.sqrt(lag**2 + self.covariance[at.lag, at.lag]), at.space.units)
        return rows, at.space.kinematics.wrapped(encoders.readings - rows @ self.mean), noise

    def corrected(self, camera: int, state: State, hessian: Array, gradient: Array, with_encoder: Array) -> "Belief":
        """The belief after an image whose normal equations at `state` are these."""
        at, mean, hessian = self.variables, self.mean.copy(), hessian + self.variables.unseen
        miss = difference(state, self.state(camera, mean))
        miss[:6] = mean[at.bases[camera]] = mean[at.bases[camera]] - pose_difference(self.bases[camera], state.base)
        rows = self.state_rows(camera)
        mean, covariance = observe(mean, self.covariance, rows, hessian, gradient - hessian @ miss, 1.0)
        if self.weight < 1:
            rows = at.identity[self.steady]
            nothing = np.zeros((len(rows), len(rows)))
            mean, covariance = observe(mean, covariance, rows, nothing, nothing[0], self.weight)
        for n in at.delays[1:]:  # Where a delay looks like a turn of the base, its prior must not fade with that turn.
            if (lost := at.spreads[n] ** -2 - 1 / covariance[n, n]) > 0:
                mean, covariance = observe(
                    mean, covariance, at.identity[[n]], np.array([[lost]]), -lost * mean[[n]], 1.0
                )
        steady, density = self.steady.copy(), self.density
        steady[at.bases[camera].start : at.biases[camera].stop] = True
        steady[at.offsets] |= with_encoder
        if self.step:
            density = _adapted(density, mean[at.velocities] - self.step[1], max(self.step[0], 1e-3))
        bases = self.bases | {camera: state.base}
        return Belief(at, bases, mean, covariance, density, steady, self.images + 1, behind=self.behind, pace=self.pace)


@njit(cache=True)
def _predict(
    mean: Array, covariance: Array, density: Array, seconds: float, clocks: Array, spreads: Array
) -> tuple[Array, Array]:
    mean, covariance, count, span = mean.copy(), covariance.copy(), len(density), abs(seconds)
    decay = math.exp(-span / _VELOCITY_SECONDS)
    for q in range(count):
        v = q + count
        mean[q], mean[v] = mean[q] + seconds * mean[v], decay * mean[v]
        for n in range(len(mean)):
            covariance[q, n], covariance[v, n] = covariance[q, n] + seconds * covariance[v, n], decay * covariance[v, n]
        for n in range(len(mean)):
            covariance[n, q], covariance[n, v] = covariance[n, q] + seconds * covariance[n, v], decay * covariance[n, v]
        noise = _REPEATED * density[q] * span
        covariance[q, q] += noise * seconds**2 / 3
        covariance[q, v] = covariance[v, q] = covariance[q, v] + noise * seconds / 2
        covariance[v, v] += noise
    for n in clocks:
        covariance[n, n] += min(max(spreads[n] ** 2 - covariance[n, n], 0.0), _CLOCK_CREEP**2 * span)
    return mean, covariance


@njit(cache=True)
def _adapted(density: Array, changes: Array, seconds: float) -> Array:
    """The densities after an image that has corrected the velocities by so much."""
    density, share = density.copy(), 1 - math.exp(-seconds / _DENSITY_SECONDS)
    for joint in range(len(density)):
        followed = density[joint] + share * (changes[joint] ** 2 / max(seconds, NOMINAL_GAP) - density[joint])
        density[joint] = min(max(followed, _ACCELERATION_DENSITY[0]), _ACCELERATION_DENSITY[1])
    return density

"""The state that is fitted to one image, and increments of it.

An increment is one vector: the base's turn (3) and move (3) along the base's own axes, the joints, and the camera's
biases. Its first two parts are therefore the same in every camera's frame, and so is their covariance.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.geometry import Array
from dspdh_ros.robot.kinematics import Kinematics, compose, set_turn

SCALE, OFFSET, FOCAL, SURFACE_SWELL, OUTLINE_SWELL = range(5)
"""A camera's biases. The true depth is `reading * exp(SCALE) + OFFSET`, and the true focal length is the stated one
times `exp(FOCAL)`. The last two are the metres by which the camera widens surfaces and outlines. Estimating those
keeps them from passing for a larger robot."""
BIASES = 5
_METRES_PER_RADIAN = 0.25
"""A figure that is given for a revolute joint holds for a slide at this rate."""


class State(NamedTuple):
    """Where the robot is, and how the camera errs."""

    base: Array
    """(4, 4): `camera_from_base`."""
    positions: Array
    biases: Array


class Prior(NamedTuple):
    """A Gaussian on the state. Its residual is the increment from the state to `mean`."""

    mean: State
    information: Array


class StateSpace:
    """The layout of an increment for one robot."""

    def __init__(self, kinematics: Kinematics) -> None:
        self.kinematics, count = kinematics, len(kinematics.variables)
        self.size = 6 + count + BIASES
        self.joints, self.biases = slice(6, 6 + count), slice(6 + count, self.size)
        self.units = np.where(kinematics.revolute, 1.0, _METRES_PER_RADIAN)
        """For each joint, what corresponds to one radian."""
        endless = kinematics.revolute & (kinematics.upper - kinematics.lower >= 2 * np.pi)
        self.turns_with_base = bool(kinematics.revolute[0] and kinematics.moves[kinematics.variable_link, 0].all())
        """Whether turning the first joint looks like turning the base, apart from the base's own shape. That joint's
        limits then say nothing."""
        endless[0] |= self.turns_with_base
        self.limits = np.where(endless, [[-np.inf], [np.inf]], [kinematics.lower, kinematics.upper])
        """(2, J), with none for a joint that can make a whole turn."""
        self.neutral = State(np.eye(4), np.mean(kinematics.span, axis=0), np.zeros(BIASES))

    def poses(self, state: State) -> Array:
        """Every link's `camera_from_link` (L, 4, 4)."""
        return self.kinematics.forward(state.positions, state.base)

    def wrapped(self, positions: Array) -> Array:
        """Joint positions within half a turn of the middle of their ranges."""
        return np.asarray(self.neutral.positions + self.kinematics.wrapped(positions - self.neutral.positions))

    def beyond_limits(self, positions: Array) -> Array:
        """By how much each joint lies outside its limits."""
        positions = self.wrapped(positions)
        return np.asarray(positions - np.minimum(np.maximum(positions, self.limits[0]), self.limits[1]))

    def turned_above(self, state: State, joint: int, amount: float) -> State:
        """A state with one joint moved, in which all that the joint carries stays in place and the base gives way."""
        link, positions = self.kinematics.variable_link[joint], state.positions.copy()
        positions[joint] += amount
        base = self.poses(state)[link] @ np.linalg.inv(self.kinematics.forward(positions)[link])
        return State(base, positions, state.biases)


@njit(cache=True)
def difference(start: State, end: State) -> Array:
    """The increment that leads from one state to another."""
    return np.concatenate(
        (pose_difference(start.base, end.base), end.positions - start.positions, end.biases - start.biases)
    )


@njit(cache=True)
def advance(state: State, step: Array) -> State:
    """A state plus an increment."""
    return State(advance_pose(state.base, step), state.positions + step[6:-BIASES], state.biases + step[-BIASES:])


@njit(cache=True)
def pose_difference(start: Array, end: Array) -> Array:
    """The turn and the move, along the axes of `start`, that lead to `end`."""
    step, turn = np.zeros(6), np.zeros((3, 3))
    for i in range(3):
        for k in range(3):
            step[3 + i] += start[k, i] * (end[k, 3] - start[k, 3])
            for j in range(3):
                turn[i, j] += start[k, i] * end[k, j]
    x, y, z = turn[2, 1] - turn[1, 2], turn[0, 2] - turn[2, 0], turn[1, 0] - turn[0, 1]
    sine = np.sqrt(x * x + y * y + z * z)
    angle = np.arctan2(sine, turn[0, 0] + turn[1, 1] + turn[2, 2] - 1)
    if sine > 1e-12:
        step[0], step[1], step[2] = x * angle / sine, y * angle / sine, z * angle / sine
    else:  # Exactly half a turn has no axis here, and any will do.
        step[2] = angle
    return step


@njit(cache=True)
def advance_pose(pose: Array, step: Array) -> Array:
    """A pose after the turn and the move with which `step` begins."""
    angle = np.sqrt(step[0] ** 2 + step[1] ** 2 + step[2] ** 2) + 1e-15
    motion, moved = np.empty((4, 4)), np.empty((4, 4))
    set_turn(step[0] / angle, step[1] / angle, step[2] / angle, angle, motion)
    motion[0, 3], motion[1, 3], motion[2, 3] = step[3], step[4], step[5]
    compose(pose, motion, moved)
    return moved

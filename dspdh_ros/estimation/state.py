"""The state that is estimated, and increments of it.

An increment is one vector: the base's turn (3) and move (3) along the base's own axes, the joints, and three biases
for each camera. It is therefore the same in every camera's frame, and so is a covariance.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.geometry import Array
from dspdh_ros.robot.kinematics import Kinematics, compose, set_turn

SCALE, SURFACE_SWELL, OUTLINE_SWELL = range(3)
"""A camera's biases: the logarithm of the factor that corrects its depth, and the metres by which it widens the
surfaces and the outlines of things. Estimating the swelling keeps it from passing for a larger robot."""
BIASES = 3


class State(NamedTuple):
    """Where the robot is, and how the cameras err."""

    base: Array
    """(4, 4): `camera_from_base` while an image is fitted, and `cell_from_base` in a track."""
    positions: Array
    biases: Array
    """(cameras * BIASES,)"""


class StateSpace:
    """The layout of an increment, for one robot and a number of cameras."""

    def __init__(self, kinematics: Kinematics, cameras: int) -> None:
        self.kinematics, count = kinematics, len(kinematics.variables)
        self.size = 6 + count + BIASES * cameras
        self.joints, self.biases = slice(6, 6 + count), slice(6 + count, self.size)
        self.steady = np.r_[:6, self.biases]
        """The coordinates that do not change while the robot works."""
        endless = kinematics.revolute & (kinematics.upper - kinematics.lower >= 2 * np.pi)
        self.turns_with_base = bool(kinematics.revolute[0] and kinematics.moves[kinematics.variable_link, 0].all())
        """Whether turning the first joint looks like turning the base, apart from the base's own shape. That joint's
        limits then say nothing."""
        endless[0] |= self.turns_with_base
        self.limits = np.where(endless, [[-np.inf], [np.inf]], [kinematics.lower, kinematics.upper])
        """(2, J), with none for a joint that can make a whole turn."""
        self.neutral = State(np.eye(4), np.mean(kinematics.span, axis=0), np.zeros(BIASES * cameras))

    def bias(self, camera: int, kind: int = SCALE) -> int:
        """The index of one of a camera's biases in an increment."""
        return self.biases.start + BIASES * camera + kind

    def poses(self, state: State) -> Array:
        """Every link's pose (L, 4, 4), in the frame that the base is given in."""
        return self.kinematics.forward(state.positions, state.base)

    def base_turned(self, state: State, angle: float) -> State:
        """A state with the base turned about the first joint's axis, and all that the joint carries left in place."""
        link, positions = self.kinematics.variable_link[0], state.positions.copy()
        positions[0] -= angle
        base = self.poses(state)[link] @ np.linalg.inv(self.kinematics.forward(positions)[link])
        return State(base, positions, state.biases)

    def advance(self, state: State, step: Array) -> State:
        """A state plus an increment, within the joint limits."""
        return State(*_advance(*state, step, self.limits))


def difference(start: State, end: State) -> Array:
    """The increment that leads from one state to another."""
    return _difference(*start, *end)


@njit(cache=True)
def _difference(
    base: Array, positions: Array, biases: Array, end_base: Array, end_positions: Array, end_biases: Array
) -> Array:
    step, turn = np.zeros(6 + len(positions) + len(biases)), np.zeros((3, 3))
    for i in range(3):
        for k in range(3):
            step[3 + i] += base[k, i] * (end_base[k, 3] - base[k, 3])
            for j in range(3):
                turn[i, j] += base[k, i] * end_base[k, j]
    x, y, z = turn[2, 1] - turn[1, 2], turn[0, 2] - turn[2, 0], turn[1, 0] - turn[0, 1]
    sine = max(np.sqrt(x * x + y * y + z * z), 1e-12)
    scale = np.arctan2(sine, turn[0, 0] + turn[1, 1] + turn[2, 2] - 1) / sine
    step[0], step[1], step[2] = x * scale, y * scale, z * scale
    for i in range(len(positions)):
        step[6 + i] = end_positions[i] - positions[i]
    for i in range(len(biases)):
        step[6 + len(positions) + i] = end_biases[i] - biases[i]
    return step


@njit(cache=True)
def _advance(base: Array, positions: Array, biases: Array, step: Array, limits: Array) -> tuple[Array, Array, Array]:
    angle = np.sqrt(step[0] ** 2 + step[1] ** 2 + step[2] ** 2) + 1e-15
    motion, moved = np.empty((4, 4)), np.empty((4, 4))
    set_turn(step[0] / angle, step[1] / angle, step[2] / angle, angle, motion)
    motion[0, 3], motion[1, 3], motion[2, 3] = step[3], step[4], step[5]
    compose(base, motion, moved)
    positions, biases = positions.copy(), biases.copy()
    for i in range(len(positions)):
        positions[i] = min(max(positions[i] + step[6 + i], limits[0, i]), limits[1, i])
    for i in range(len(biases)):
        biases[i] += step[6 + len(positions) + i]
    return moved, positions, biases

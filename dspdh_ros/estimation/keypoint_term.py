"""Keypoints as measurements."""

from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.estimation.solver import Linearisation
from dspdh_ros.estimation.state import StateSpace
from dspdh_ros.geometry import Array
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.kinematics import point_jacobians

_OUTLIER = 2.5
"""A keypoint's weight halves at this many times its spread."""
_NOT_FOUND = 100.0
"""The spread, in metres, of a keypoint that has no say."""


class Keypoints(NamedTuple):
    """Where a robot's keypoints were found, helpers included, in the camera's optical frame."""

    points: Array
    spreads: Array
    """The standard deviation along each axis, in metres. It is huge for a keypoint that was not found."""
    heights: Array
    """The network's peaks, from 0 to 1."""

    def without(self, keypoints: Array) -> "Keypoints":
        """The same, as if the masked ones had not been found."""
        return Keypoints(self.points, np.where(keypoints, _NOT_FOUND, self.spreads), self.heights * ~keypoints)


class KeypointTerm:
    """The residual is `scale * found - predicted`, under a Cauchy loss. `scale` corrects the camera's depth."""

    def __init__(self, robot: Robot, space: StateSpace, camera: int, found: Keypoints) -> None:
        self._robot, self.found = robot, found
        self._column, self._bias = space.bias(camera), space.bias(camera) - space.biases.start

    def add(self, at: Linearisation, slack: float, hessian: Array, gradient: Array) -> None:
        robot, (points, spreads, _), log_scale = self._robot, self.found, at.state.biases[self._bias]
        links, offsets = robot.keypoint_links, robot.keypoint_offsets
        _add(links, offsets, at.poses, at.twists, points, spreads, log_scale, self._column, slack, hessian, gradient)

    def losses(self, poses: Array, biases: Array) -> Array:
        """Each keypoint's loss at these link poses."""
        residuals = self.found.points * np.exp(biases[self._bias]) - self._robot.locate(poses)
        return np.log1p(np.square(residuals).sum(1) / (_OUTLIER * self.found.spreads) ** 2)


@njit(cache=True, fastmath=True)
def _add(
    links: Array,
    offsets: Array,
    poses: Array,
    twists: Array,
    found: Array,
    spreads: Array,
    log_scale: float,
    scale_column: int,
    slack: float,
    hessian: Array,
    gradient: Array,
) -> None:
    points, scale, row = np.empty((len(links), 3)), np.exp(log_scale), np.zeros(len(gradient))
    for k in range(len(points)):
        for i in range(3):
            points[k, i] = poses[links[k], i, 3]
            for j in range(3):
                points[k, i] += poses[links[k], i, j] * offsets[k, j]
    jacobians = point_jacobians(twists, links, points)
    for k in range(len(points)):
        square = 0.0
        for i in range(3):
            square += (scale * found[k, i] - points[k, i]) ** 2
        weight = 1 / ((1 + square / (_OUTLIER * spreads[k] + slack) ** 2) * spreads[k] ** 2)
        for i in range(3):
            for a in range(twists.shape[1]):
                row[a] = jacobians[k, i, a]
            row[scale_column] = -scale * found[k, i]
            for a in range(len(row)):
                if row[a] != 0:
                    gradient[a] += weight * row[a] * (scale * found[k, i] - points[k, i])
                    for b in range(len(row)):
                        hessian[a, b] += weight * row[a] * row[b]

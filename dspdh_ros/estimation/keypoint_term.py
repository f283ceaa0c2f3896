"""The likelihood of the network's keypoints, and its normal equations.

A peak of the height h at the distance r from the state's keypoint scores

    log(floor * (1 - h) + peak * h / (1 + r² / (3.5s)²)²).

So a high peak speaks for the state if it is near and against it if it is not, and a missing one speaks against it.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.estimation.state import BIASES, FOCAL, OFFSET, SCALE
from dspdh_ros.geometry import Array
from dspdh_ros.robot.kinematics import point_jacobians

FLOOR, PEAK = 0.3, 8.0
_OUTLIER = 3.5
_SUREST = 0.95
"""The highest peak is still wrong now and then."""


class Keypoints(NamedTuple):
    """Where a robot's keypoints were found, helpers included, in the camera's optical frame and as it reads depth."""

    points: Array
    spreads: Array
    """The standard deviation along each axis, in metres."""
    heights: Array
    """The network's peaks, from 0 to 1. One of 0 was not found."""


class KeypointTerm(NamedTuple):
    """The residual is the point that was found, corrected for the camera's biases, less the state's."""

    links: Array
    offsets: Array
    """Of each keypoint, in its link's frame."""
    found: Keypoints


@njit(cache=True, fastmath=True)
def locate(term: KeypointTerm, poses: Array) -> Array:
    """The state's keypoints (K, 3)."""
    points = np.empty((len(term.links), 3))
    for k, link in enumerate(term.links):
        for i in range(3):
            points[k, i] = poses[link, i, 3]
            for j in range(3):
                points[k, i] += poses[link, i, j] * term.offsets[k, j]
    return points


@njit(cache=True, inline="always")
def _mixture(
    found: Keypoints, k: int, points: Array, biases: Array, slack: float, residual: Array
) -> tuple[float, float, float]:
    """Write a keypoint's residual, and return its floor, its inlier term, and 1 / (1 + r² / (3.5s)²)."""
    factor = np.exp(biases[SCALE]) + biases[OFFSET] / max(found.points[k, 2], 0.1)
    for i in range(3):
        residual[i] = found.points[k, i] * factor * (np.exp(-biases[FOCAL]) if i < 2 else 1.0) - points[k, i]
    square = residual[0] ** 2 + residual[1] ** 2 + residual[2] ** 2
    closeness, height = 1 / (1 + square / (_OUTLIER * found.spreads[k] + slack) ** 2), _SUREST * found.heights[k]
    return FLOOR * (1 - height), PEAK * height * closeness * closeness, closeness


@njit(cache=True, fastmath=True)
def keypoint_scores(term: KeypointTerm, points: Array, biases: Array) -> Array:
    """Each keypoint's score, if the state has them at `points`."""
    scores, residual = np.empty(len(points)), np.empty(3)
    for k in range(len(points)):
        floor, inlier, _ = _mixture(term.found, k, points, biases, 0.0, residual)
        scores[k] = np.log(floor + inlier)
    return scores


@njit(cache=True, fastmath=True)
def add_keypoints(
    term: KeypointTerm, poses: Array, twists: Array, biases: Array, slack: float, hessian: Array, gradient: Array
) -> None:
    """Add the score's Gauss-Newton terms. With a `slack`, in metres, distant peaks pull too."""
    found = term.found
    if not found.heights.any():
        return
    points, row, residual = locate(term, poses), np.zeros(len(gradient)), np.empty(3)
    jacobians, of_biases = point_jacobians(twists, term.links, points), row[-BIASES:]
    for k in np.flatnonzero(found.heights):
        floor, inlier, closeness = _mixture(found, k, points, biases, slack, residual)
        weight = 4 * closeness / (_OUTLIER * found.spreads[k]) ** 2
        weight *= 1.0 if slack else inlier / (floor + inlier)
        for i in range(3):
            row[:-BIASES] = jacobians[k, i]
            seen = points[k, i] + residual[i]
            of_biases[SCALE], of_biases[OFFSET] = -seen, -seen / max(found.points[k, 2], 0.1)
            of_biases[FOCAL] = seen if i < 2 else 0.0
            for a in range(len(row)):
                if row[a] != 0:
                    gradient[a] += weight * row[a] * residual[i]
                    for b in range(len(row)):
                        hessian[a, b] += weight * row[a] * row[b]


def as_read(points: Array, biases: Array) -> Array:
    """Where a camera with these biases has true points (N, 3), which is where the network finds them."""
    z = points[:, 2:]
    return np.asarray(points * np.exp(biases[FOCAL] * np.array([1, 1, 0]) - biases[SCALE]) * (1 - biases[OFFSET] / z))

"""From a covariance to 95% bounds, and which parts of a state the measurements determine."""

from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.estimation.caution import signs
from dspdh_ros.estimation.error_model import ANGLE_BOUND, POINT_BOUND
from dspdh_ros.estimation.fit import Fit
from dspdh_ros.estimation.solver import inverse
from dspdh_ros.estimation.state import State
from dspdh_ros.geometry import Array

ANGLE_FLOOR, _SLIDE_FLOOR = np.radians(0.3), 0.003
_OBSERVABLE_POINT, _OBSERVABLE_ANGLE = 0.05, np.radians(20)
"""Depth only sharpens what the keypoints give to within these, in metres and radians. By itself it has many false
minima, since links are nearly round."""


class Bounds(NamedTuple):
    """Metres or radians, for each keypoint, link or joint."""

    keypoints: Array
    origins: Array
    orientations: Array
    joints: Array

    def widened(self, other: "Bounds") -> "Bounds":
        """The larger of each pair."""
        return Bounds(*map(np.maximum, self, other))


class Observable(NamedTuple):
    """Masks of the keypoints, of the links' orientations, and of the joints."""

    keypoints: Array
    orientations: Array
    joints: Array


def spread(jacobians: Array, covariance: Array) -> Array:
    """The root of the trace of J P J', for each J."""
    size = jacobians.shape[-1]
    rows = jacobians.reshape(-1, size)
    return _root_traces(rows @ covariance[:size, :size], rows, len(jacobians))


@njit(cache=True, fastmath=True)
def _root_traces(carried: Array, rows: Array, count: int) -> Array:
    traces = np.zeros(count)
    for n in range(len(rows)):
        product = 0.0
        for column in range(rows.shape[1]):
            product += carried[n, column] * rows[n, column]
        traces[n * count // len(rows)] += product
    return np.sqrt(np.maximum(traces, 0.0))


def given_scale(covariance: Array, index: int) -> Array:
    """A covariance for a known depth scale, which has that index."""
    return covariance - covariance[index, :, None] * (covariance[index] / covariance[index, index])


def bounds(fit: Fit, covariance: Array, heights: Array) -> Bounds:
    """The covariance's bounds, with the error model's caution wherever they rest on the image.

    `heights` are the network's latest peaks. The bounds leave out the camera's bias, which shifts the whole robot: see
    `ErrorModel.bias_bound`.
    """
    robot, errors, jacobians, seen = fit.fitter.robot, fit.fitter.errors, fit.jacobians, ~fit.given
    (of_keypoints, of_links), kinematics = signs(fit, heights), robot.kinematics
    keypoints = POINT_BOUND * np.exp(of_keypoints @ errors.point_caution * seen[robot.keypoint_links])
    origins, angles = np.exp(of_links @ errors.point_caution * seen), np.exp(of_links @ errors.angle_caution * seen)
    joints = ANGLE_BOUND * np.sqrt(covariance.diagonal()[fit.fitter.space.joints])
    joints *= np.where(fit.problem.supplied.has_encoder, 1, angles[kinematics.variable_link])
    return Bounds(
        spread(jacobians.keypoints, covariance) * keypoints,
        POINT_BOUND * spread(jacobians.origins, covariance) * origins,
        np.hypot(POINT_BOUND * spread(jacobians.orientations, covariance) * angles, ANGLE_FLOOR),
        np.hypot(joints, np.where(kinematics.revolute, ANGLE_FLOOR, _SLIDE_FLOOR)),
    )


def observable_joints(fit: Fit, variances: Array) -> Array:
    """Which joints are, given the variances that the keypoints and the supplied measurements leave them."""
    kinematics = fit.fitter.robot.kinematics
    return np.sqrt(variances) < np.where(
        kinematics.revolute, _OBSERVABLE_ANGLE, 0.1 * (kinematics.upper - kinematics.lower)
    )


def observable(fit: Fit, skeleton: Array) -> Observable:
    """What the `skeleton`'s information and the supplied measurements give roughly, without the depth image."""
    rough = inverse(skeleton + fit.supplied.information[: len(skeleton), : len(skeleton)])
    # Outside the image only the encoders can vouch for a keypoint.
    vouched = fit.measured[fit.fitter.robot.keypoint_links] | fit.in_view
    return Observable(
        vouched & (spread(fit.jacobians.keypoints, rough) < _OBSERVABLE_POINT),
        spread(fit.jacobians.orientations, rough) < _OBSERVABLE_ANGLE,
        observable_joints(fit, rough.diagonal()[6:]),
    )


def distance(fit: Fit, other: State) -> Bounds:
    """How far another state is from a fit."""
    robot, poses, theirs = fit.fitter.robot, fit.at.poses, fit.fitter.space.poses(other)
    cosines = ((poses[:, :3, :3] * theirs[:, :3, :3]).sum((1, 2)) - 1) / 2
    return Bounds(
        np.linalg.norm(fit.keypoints - robot.locate(theirs), axis=1),
        np.linalg.norm(poses[:, :3, 3] - theirs[:, :3, 3], axis=1),
        np.arccos(cosines.clip(-1, 1)),
        abs(robot.kinematics.wrapped(fit.state.positions - other.positions)),
    )

"""From a covariance to 95% bounds, and which parts of a state the measurements determine."""

from typing import NamedTuple

import numpy as np

from dspdh_ros.estimation.error_model import ANGLE_BOUND, POINT_BOUND
from dspdh_ros.estimation.fit import Fit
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
    carried = (jacobians.reshape(-1, size) @ covariance[:size, :size]).reshape(jacobians.shape)
    return np.sqrt(np.einsum("nij,nij->n", carried, jacobians).clip(0))


def given_scale(covariance: Array, index: int) -> Array:
    """A covariance for a known depth scale, which has that index."""
    return covariance - np.outer(covariance[index], covariance[index]) / covariance[index, index]


def given_links(fit: Fit) -> Array:
    """The links whose pose follows from the encoders and the supplied camera pose alone."""
    supplied = fit.problem.supplied
    return ~(fit.fitter.robot.kinematics.moves @ ~supplied.has_encoder) & (supplied.camera_from_base is not None)


def bounds(fit: Fit, covariance: Array) -> Bounds:
    """The covariance's bounds, with the error model's caution wherever they rest on the image.

    They leave out the camera's bias, which shifts the whole robot: see `ErrorModel.bias_bound`.
    """
    robot, errors, jacobians = fit.fitter.robot, fit.fitter.errors, fit.jacobians
    features, revolute = fit.link_features * ~given_links(fit)[:, None], robot.kinematics.revolute
    points, angles = np.exp(features @ errors.point_caution), np.exp(features @ errors.angle_caution)
    joints = ANGLE_BOUND * np.sqrt(np.diag(covariance)[fit.fitter.space.joints])
    joints *= np.where(fit.problem.supplied.has_encoder, 1, angles[robot.kinematics.variable_link])
    return Bounds(
        POINT_BOUND * spread(jacobians.keypoints, covariance) * points[robot.keypoint_links],
        POINT_BOUND * spread(jacobians.origins, covariance) * points,
        np.hypot(POINT_BOUND * spread(jacobians.orientations, covariance) * angles, ANGLE_FLOOR),
        np.hypot(joints, np.where(revolute, ANGLE_FLOOR, _SLIDE_FLOOR)),
    )


def observable_joints(fit: Fit, variances: Array) -> Array:
    """Which joints are, given the variances that the keypoints and the supplied measurements leave them."""
    kinematics = fit.fitter.robot.kinematics
    return np.sqrt(variances) < np.where(
        kinematics.revolute, _OBSERVABLE_ANGLE, 0.1 * (kinematics.upper - kinematics.lower)
    )


def observable(fit: Fit, skeleton: Array) -> Observable:
    """What the `skeleton`'s information and the supplied measurements give roughly, without the depth image."""
    robot, supplied = fit.fitter.robot, fit.problem.supplied
    rough = np.linalg.inv(skeleton + fit.supplied.information[: len(skeleton), : len(skeleton)])
    # Outside the image only the encoders can vouch for a keypoint.
    measured = ~(robot.kinematics.moves @ (robot.shaping & ~supplied.has_encoder)) & supplied.has_encoder.any()
    vouched = measured[robot.keypoint_links] | fit.in_view
    return Observable(
        vouched & (spread(fit.jacobians.keypoints, rough) < _OBSERVABLE_POINT),
        spread(fit.jacobians.orientations, rough) < _OBSERVABLE_ANGLE,
        observable_joints(fit, np.diag(rough)[6:]),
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

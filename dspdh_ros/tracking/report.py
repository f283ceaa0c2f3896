"""Turning what was found into a `Pose`, with NaN for all that the measurements do not determine."""

from dataclasses import replace

import numpy as np

from dspdh_ros.estimation import uncertainty
from dspdh_ros.estimation.keypoint_term import Keypoints
from dspdh_ros.geometry import Array
from dspdh_ros.pose import Pose, Status
from dspdh_ros.tracking.assessment import MAX_ANGLE_BOUND, MAX_BOUND, MAX_FIT_BOUND, Assessment
from dspdh_ros.tracking.tracker import Result
from dspdh_ros.tracking.verification import is_poor

_LONG_TAILS = 4.0
"""Spreads in the 95% bound of one of the network's own keypoints."""


def _where(known: Array, values: Array) -> Array:
    return np.where(known.reshape(known.shape + (1,) * (values.ndim - 1)), values, np.nan)


def keypoint_pose(blank: Pose, found: Keypoints, min_confidence: float) -> Pose:
    """The network's own output."""
    points, spreads, heights = (values[: len(blank.names)] for values in found)
    known = heights >= min_confidence
    return replace(
        blank,
        status=Status.TRACKING,
        keypoints=_where(known, points),
        confidence=_where(known, heights),
        uncertainty=_where(known, _LONG_TAILS * spreads),
    )


def tracked_pose(blank: Pose, result: Result) -> Pose:
    """The verified state."""
    assessment = result.assessment
    memory, fit, bounds, sound, known = (
        assessment.memory,
        assessment.fit,
        assessment.bounds,
        assessment.sound,
        assessment.keypoints,
    )
    if not known.any():
        return blank
    robot, poses, given = fit.fitter.robot, fit.at.poses, uncertainty.given_links(fit)
    kinematics, published, supplied = robot.kinematics, slice(len(robot.names)), fit.problem.supplied
    placed = assessment.origins
    turned = placed & assessment.observable.orientations & (bounds.orientations < MAX_ANGLE_BOUND)
    limits = np.where(kinematics.revolute, MAX_ANGLE_BOUND, MAX_FIT_BOUND)
    joints = sound[kinematics.variable_link] & assessment.observable.joints & (bounds.joints < limits)
    joints, turned = joints & assessment.anchored, turned & ~(kinematics.moves @ ~assessment.anchored)
    link_poses = _where(placed, poses)
    link_poses[~turned, :3, :3] = np.nan
    # A hand goes with its wrist, so a link can be drawn if the skeleton above it is roughly placed.
    skeleton = kinematics.below[robot.keypoint_links[published]].any(0)
    drawable = sound & ~(kinematics.below @ (skeleton & ~given & (bounds.origins > 1.2 * MAX_BOUND)))
    middle, points, up = fit.fitter.space.neutral.positions, fit.keypoints[published], poses[0, :3, 2]
    scale_index = fit.fitter.space.bias(fit.problem.camera) - fit.fitter.space.biases.start
    return replace(
        blank,
        status=Status.TRACKING,
        keypoints=_where(known, points),
        confidence=_where(known, memory.check.heights[published]),
        uncertainty=_where(known, bounds.keypoints[published]),
        joint_positions=_where(joints, middle + kinematics.wrapped(fit.state.positions - middle)),
        joint_uncertainty=_where(joints, bounds.joints),
        link_poses=link_poses,
        base_covariance=_base_covariance(assessment, bool(turned[0])) if placed[0] else blank.base_covariance,
        fitted_poses=_where(drawable, poses),
        residual=fit.residual,
        poor_fit=is_poor(fit),
        hidden_share=fit.hidden_share,
        quarter_turns=round(np.arctan2(up[0], -up[1]) / (np.pi / 2)) % 4,
        camera_moved=result.knocked if memory.offered.camera_from_base is None else memory.rejected_camera_pose,
        encoders_used=supplied.has_encoder,
        encoders_rejected=memory.rejected_encoders,
        depth_scale=1.0 if supplied.nominal_scale else float(np.exp(fit.state.biases[scale_index])),
    )


def _base_covariance(assessment: Assessment, turn_known: bool) -> Array:
    """In ROS's order and the camera's axes, and widened to agree with the stated bounds.

    A turn that is not determined gets the variance of a uniform angle.
    """
    base, bounds = assessment.fit.state.base, assessment.bounds
    to_ros = np.zeros((6, 6))
    to_ros[:3, 3:] = to_ros[3:, :3] = base[:3, :3]
    covariance = to_ros @ assessment.covariance[:6, :6] @ to_ros.T
    for block, bound in ((np.s_[:3, :3], bounds.origins[0]), (np.s_[3:, 3:], bounds.orientations[0])):
        covariance[block] += np.eye(3) * max((bound / 1.6) ** 2 - np.trace(covariance[block]), 0) / 3
    if not turn_known:
        axis = np.linalg.eigh(covariance[3:, 3:])[1][:, -1]
        covariance[3:, 3:] += np.outer(axis, axis) * np.pi**2 / 3
    return covariance

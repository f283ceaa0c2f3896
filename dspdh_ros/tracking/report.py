"""Turning what was found into a `Pose`, with NaN for all that the measurements do not determine."""

from dataclasses import replace

import numpy as np

from dspdh_ros.estimation.keypoint_term import Keypoints
from dspdh_ros.geometry import Array
from dspdh_ros.pose import Pose, Status
from dspdh_ros.reasons import Reason
from dspdh_ros.robot.tools import find_tools
from dspdh_ros.tracking.assessment import Assessment
from dspdh_ros.tracking.knowledge import KnownParts, why_missing
from dspdh_ros.tracking.track import Track
from dspdh_ros.tracking.verification import is_poor

_MAX_SPEED_SPREAD = 1.0
"""Radians or metres a second. A velocity with a larger standard deviation has not been measured yet."""
_SPREADS_PER_BOUND = 4.0
"""The 95% bound of a keypoint from the network alone, in units of its spread. Those errors have long tails."""


def _nan_unless(known: Array, values: Array) -> Array:
    return np.where(known.reshape(known.shape + (1,) * (values.ndim - 1)), values, np.nan)


def keypoint_pose(blank: Pose, found: Keypoints, min_confidence: float) -> Pose:
    """Fill a blank pose with the network's keypoints, without any fit."""
    points, spreads, heights = (values[: len(blank.names)] for values in found)
    known = heights >= min_confidence
    return replace(
        blank,
        status=Status.TRACKING,
        keypoints=_nan_unless(known, points),
        confidence=_nan_unless(known, heights),
        uncertainty=_nan_unless(known, _SPREADS_PER_BOUND * spreads),
        reason=None,
        missing={name: Reason.FAINT_PEAK for name, shown in zip(blank.names, known, strict=True) if not shown},
    )


def tracked_pose(
    blank: Pose, track: Track, knowledge: KnownParts, assessment: Assessment, frame_from_cell: Array, stamp: float
) -> Pose:
    """Fill a blank pose with the track's state at a stamp. The figures about the image come from `assessment`."""
    belief, bounds = track.belief, knowledge.bounds
    memory, fit = assessment.memory, assessment.fit
    known, placed, turned, joints = map(np.isfinite, bounds)
    missing = why_missing(bounds, assessment, track.rivals)
    if not known.any():
        reasons = [missing[name] for name in blank.names]
        return replace(blank, reason=max(reasons, key=reasons.count))
    robot, space, supplied = fit.fitter.robot, fit.fitter.space, fit.problem.supplied
    kinematics = robot.kinematics
    published = slice(len(robot.names))
    tools = find_tools(robot)
    state = belief.state if stamp == track.stamp else belief.state_after(stamp - track.stamp)
    poses = kinematics.forward(state.positions, frame_from_cell @ state.base)
    link_poses = _nan_unless(placed, poses)
    link_poses[~turned, :3, :3] = np.nan
    aimed = placed[tools.links] & knowledge.aimed
    middle = space.neutral.positions
    up = poses[0, :3, :3] @ robot.network_up
    return replace(
        blank,
        status=Status.TRACKING,
        keypoints=_nan_unless(known, robot.locate(poses)[published]),
        confidence=_nan_unless(known, memory.check.heights[published]),
        uncertainty=bounds.keypoints,
        joint_positions=_nan_unless(joints, middle + kinematics.wrapped(state.positions - middle)),
        joint_uncertainty=bounds.joints,
        joint_velocities=_nan_unless(joints & (belief.velocity_spreads < _MAX_SPEED_SPREAD), belief.velocity),
        link_poses=link_poses,
        base_covariance=_base_covariance(assessment, poses[0], knowledge) if placed[0] else blank.base_covariance,
        fitted_poses=_nan_unless(knowledge.drawable, poses),
        tool_poses=_nan_unless(aimed, poses[tools.parents] @ tools.parent_from_tool),
        residual=fit.residual,
        poor_fit=is_poor(fit),
        hidden_share=fit.hidden_share,
        quarter_turns=round(np.arctan2(up[0], -up[1]) / (np.pi / 2)) % 4,
        encoders_used=supplied.has_encoder,
        encoders_rejected=memory.rejected_encoders,
        depth_scale=memory.depth_scale,
        reason=None,
        missing=missing,
    )


def _base_covariance(assessment: Assessment, base: Array, knowledge: KnownParts) -> Array:
    """The base's 6x6 covariance: position and then rotation, in the camera's axes, widened to the stated bounds.

    A rotation that is not determined gets the variance of a uniformly distributed angle.
    """
    bounds = knowledge.bounds
    turn_known = np.isfinite(bounds.orientations[0])
    turn_bound = bounds.orientations[0] if turn_known else assessment.bounds.orientations[0]
    to_ros = np.zeros((6, 6))
    to_ros[:3, 3:] = to_ros[3:, :3] = base[:3, :3]
    covariance = to_ros @ assessment.covariance[:6, :6] @ to_ros.T
    for block, bound in ((np.s_[:3, :3], bounds.origins[0]), (np.s_[3:, 3:], turn_bound)):
        covariance[block] += np.eye(3) * max((bound / 1.6) ** 2 - np.trace(covariance[block]), 0) / 3
    if not turn_known:
        axis = np.linalg.eigh(covariance[3:, 3:])[1][:, -1]
        covariance[3:, 3:] += np.outer(axis, axis) * np.pi**2 / 3
    return covariance

"""Turning what was found into a `Pose`, with NaN for all that the measurements do not determine."""

from dataclasses import replace

import numpy as np

from dspdh_ros.estimation.keypoint_term import Keypoints
from dspdh_ros.geometry import Array
from dspdh_ros.pose import Pose, Status
from dspdh_ros.reasons import Reason
from dspdh_ros.robot.tools import find_tools
from dspdh_ros.tracking.assessment import Assessment
from dspdh_ros.tracking.knowledge import Knowledge, why_missing
from dspdh_ros.tracking.track import Track
from dspdh_ros.tracking.verification import is_poor

_MAX_SPEED_SPREAD = 1.0
"""Radians or metres a second. A velocity with a larger standard deviation has not been measured yet."""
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
        reason=None,
        missing={name: Reason.FAINT_PEAK for name, shown in zip(blank.names, known, strict=True) if not shown},
    )


def tracked_pose(
    blank: Pose, track: Track, knowledge: Knowledge, assessment: Assessment, frame_from_cell: Array, stamp: float
) -> Pose:
    """The track at a stamp. What is said of the image comes from `assessment`."""
    belief, memory, fit, bounds = track.belief, assessment.memory, assessment.fit, knowledge.bounds
    known, placed, turned, joints = map(np.isfinite, bounds)
    missing = why_missing(bounds, assessment, track.rivals)
    if not known.any():
        reasons = [missing[name] for name in blank.names]
        return replace(blank, reason=max(reasons, key=reasons.count))
    robot, space, supplied = fit.fitter.robot, fit.fitter.space, fit.problem.supplied
    kinematics, published, tools = robot.kinematics, slice(len(robot.names)), find_tools(robot)
    state = belief.state if stamp == track.stamp else belief.state_after(stamp - track.stamp)
    poses = kinematics.forward(state.positions, frame_from_cell @ state.base)
    link_poses = _where(placed, poses)
    link_poses[~turned, :3, :3] = np.nan
    aimed = placed[tools.links] & knowledge.aimed
    middle, up = space.neutral.positions, poses[0, :3, :3] @ robot.network_up
    return replace(
        blank,
        status=Status.TRACKING,
        keypoints=_where(known, robot.locate(poses)[published]),
        confidence=_where(known, memory.check.heights[published]),
        uncertainty=bounds.keypoints,
        joint_positions=_where(joints, middle + kinematics.wrapped(state.positions - middle)),
        joint_uncertainty=bounds.joints,
        joint_velocities=_where(joints & (belief.velocity_spreads < _MAX_SPEED_SPREAD), belief.velocity),
        link_poses=link_poses,
        base_covariance=_base_covariance(assessment, poses[0], knowledge) if placed[0] else blank.base_covariance,
        fitted_poses=_where(knowledge.drawable, poses),
        tool_poses=_where(aimed, poses[tools.parents] @ tools.parent_from_tool),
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


def _base_covariance(assessment: Assessment, base: Array, knowledge: Knowledge) -> Array:
    """In ROS's order and the camera's axes, and widened to agree with the stated bounds.

    A turn that is not determined gets the variance of a uniform angle.
    """
    bounds, turn_known = knowledge.bounds, np.isfinite(knowledge.bounds.orientations[0])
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

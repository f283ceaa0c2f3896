"""Turning what was found into a `Pose`, with NaN for all that the image does not determine."""

from dataclasses import replace

import numpy as np

from dspdh_ros.geometry import Array
from dspdh_ros.inference.detector import Sighting, keypoint_spread
from dspdh_ros.pose import Pose, Status
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.resample import Resampler
from dspdh_ros.tracking.skin import BLANK, HIDDEN
from dspdh_ros.tracking.track import Track
from dspdh_ros.tracking.tracker import MAX_ANGLE_BOUND

MAX_BOUND = 0.028
"""Metres: a point whose 95% bound is larger is not known."""


def _where(known: Array, values: Array) -> Array:
    return np.where(known.reshape(known.shape + (1,) * (values.ndim - 1)), values, np.nan)


def keypoint_pose(blank: Pose, sighting: Sighting, optics: Resampler, min_confidence: float) -> Pose:
    """The network's own output."""
    heights = sighting.heights[: len(blank.names)]
    known = heights >= min_confidence
    return replace(
        blank,
        status=Status.TRACKING,
        keypoints=_where(known, sighting.points[: len(known)] @ optics.camera_from_view[:3, :3].T),
        confidence=_where(known, heights),
        uncertainty=_where(known, 4 * keypoint_spread(heights)),  # its errors have long tails
        quarter_turns=optics.quarter_turns,
    )


def tracked_pose(blank: Pose, robot: Robot, track: Track, optics: Resampler) -> Pose:
    """The verified state."""
    fit, certainty, bounds, kinematics = track.fit, track.certainty, track.bounds, robot.kinematics
    published, moving = slice(len(robot.names)), kinematics.moves.any(1)
    # What hangs from a link that is not where the fit has it cannot be trusted either.
    sound = ~(kinematics.below @ (fit.contradicted & moving))
    points = robot.locate(fit.poses)[published]
    known = (bounds.keypoints < MAX_BOUND)[published] & sound[robot.keypoint_links[published]] & optics.sees(points)
    placed = sound & (bounds.origins < MAX_BOUND)
    unknown = robot.keypoint_links[published][~known]
    placed[unknown[unknown > 0]] = False
    turned = placed & certainty.pinned_links & (bounds.orientations < MAX_ANGLE_BOUND)
    limit = np.where(kinematics.revolute, MAX_ANGLE_BOUND, MAX_BOUND)
    joints = sound[kinematics.variable_link] & certainty.pinned_joints & (bounds.joints < limit)
    if not known.any():
        return blank
    poses = optics.camera_from_view @ fit.poses
    link_poses = _where(placed, poses)
    link_poses[~turned, :3, :3] = np.nan
    low, high = kinematics.span
    middle = (low + high) / 2
    to_ros = np.kron([[0, 1], [1, 0]], optics.camera_from_view[:3, :3])
    return replace(
        blank,
        status=Status.TRACKING,
        keypoints=_where(known, points @ optics.camera_from_view[:3, :3].T),
        confidence=_where(known, fit.targets.heights[published]),
        uncertainty=_where(known, bounds.keypoints[published]),
        joint_positions=_where(joints, middle + kinematics.wrapped(fit.state.positions - middle)),
        joint_uncertainty=_where(joints, bounds.joints),
        link_poses=link_poses,
        base_covariance=to_ros @ _base_covariance(track, bool(turned[0])) @ to_ros.T
        if placed[0]
        else blank.base_covariance,
        fitted_poses=_where(_roughly_placed(robot, sound, bounds.origins), poses),
        residual=fit.residual,
        hidden_share=float((fit.total[HIDDEN] + fit.total[BLANK]) / fit.total[: BLANK + 1].sum()),
        quarter_turns=optics.quarter_turns,
        camera_moved=track.moved,
    )


def _roughly_placed(robot: Robot, sound: Array, bounds: Array) -> Array:
    """The links that are placed well enough to draw; a hand goes with its wrist."""
    below = robot.kinematics.below
    skeleton = below[robot.keypoint_links[: len(robot.names)]].any(0)
    return np.asarray(sound & ~(below @ (skeleton & (bounds > 2 * MAX_BOUND))))


def _base_covariance(track: Track, turn_known: bool) -> Array:
    """Scaled to agree with the stated bounds; an undetermined turn gets the variance of a uniform angle."""
    covariance = track.certainty.covariance[:6, :6].copy()
    bounds = track.bounds
    for block, bound in ((np.s_[:3, :3], bounds.orientations[0]), (np.s_[3:, 3:], bounds.origins[0])):
        covariance[block] += np.eye(3) * max((bound / 1.6) ** 2 - np.trace(covariance[block]), 0) / 3
    if not turn_known:
        axis = np.linalg.eigh(covariance[:3, :3])[1][:, -1]
        covariance[:3, :3] += np.outer(axis, axis) * np.pi**2 / 3
    return covariance

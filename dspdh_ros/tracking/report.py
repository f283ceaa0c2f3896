"""Turning what was found into a `Pose`, with NaN for all that the measurements do not determine."""

from dataclasses import replace
from functools import lru_cache

import numpy as np

from dspdh_ros.estimation.bounds import ANGLE_BOUND
from dspdh_ros.estimation.depth_term import HIDDEN, MATCHED, SCORE
from dspdh_ros.estimation.faults import GROSS, SOUND
from dspdh_ros.estimation.keypoint_term import Keypoints
from dspdh_ros.estimation.posterior import Posterior
from dspdh_ros.estimation.state import FOCAL, OFFSET, SCALE
from dspdh_ros.geometry import Array
from dspdh_ros.pose import Pose, Status
from dspdh_ros.reasons import Reason
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.tools import find_tools
from dspdh_ros.tracking.assessment import Assessment
from dspdh_ros.tracking.track import Track

ENCODER_SLACK = np.radians(2.0), 0.005
"""The offset of a revolute joint's encoder, or of a slide's, that is too small to be worth naming."""
_MAX_SPEED_SPREAD = 1.0
"""Radians or metres a second. A velocity with a larger standard deviation has not been measured yet."""
_SPREADS_PER_BOUND = 4.0
"""The 95% bound of a keypoint from the network alone, in units of its spread. Those errors have long tails."""
_ROUGHLY = 1.2
"""A link is drawn while the bounds on its ends are under this many times the limit."""
_UNOBSERVABLE = 3.0
"""A joint whose own bound is this many times the limit hardly changes the image."""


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


def tracked_pose(track: Track, seen: Assessment, camera: int, stamp: float | None, time: float, now: float) -> Pose:
    """The pose at a `time` of the tracker's clock, in the frame of the camera for which `seen` was assessed.

    What is known is decided at `now`. A forecast beyond that knows the same, with wider bounds.
    """
    posterior, results, fit, bounds = track.posterior, seen.results, seen.fit, seen.bounds
    robot, space, at = fit.fitter.robot, fit.fitter.space, posterior.belief.variables
    if now != track.stamp:
        bounds = np.hypot(bounds, track.drift(seen, now))
    known, roughly = bounds < seen.limits, bounds[results.origins] < _ROUGHLY * seen.limits[0]
    if time != now:
        bounds = np.hypot(seen.bounds, track.drift(seen, time))
    missing = _why_missing(seen, known)
    if not known[results.keypoints].any():
        reasons = [missing[name] for name in robot.names]
        return Pose.unknown(robot, Status.NO_ROBOT, stamp, max(reasons, key=reasons.count))
    (mean, covariance), tools = posterior.best, find_tools(robot)
    positions = seen.state.positions + (time - track.stamp) * mean[at.velocities]
    poses, bounds = robot.kinematics.forward(positions, seen.state.base), np.where(known, bounds, np.nan)
    blank = 0 * bounds  # Adding this makes what is not known NaN.
    link_poses = poses + blank[results.origins, None, None]
    link_poses[:, :3, :3] += blank[results.orientations, None, None]
    speeds = np.where(covariance.diagonal()[at.velocities] < _MAX_SPEED_SPREAD**2, mean[at.velocities], np.nan)
    aimed = blank[results.tools] + blank[results.origins][tools.links]
    up, biases = poses[0, :3, :3] @ robot.network_up, seen.state.biases * (posterior.levels[at.biases[camera]] != SOUND)
    used, rejected = _encoders(posterior)
    return Pose(
        Status.TRACKING,
        stamp,
        names=robot.names,
        keypoints=robot.locate(poses)[results.keypoints] + blank[results.keypoints, None],
        confidence=track.looks[track.camera].heights[results.keypoints] + blank[results.keypoints],
        uncertainty=bounds[results.keypoints],
        joint_names=tuple(robot.kinematics.variables),
        joint_positions=space.wrapped(positions) + blank[results.joints],
        joint_uncertainty=bounds[results.joints],
        joint_velocities=speeds + blank[results.joints],
        link_names=tuple(robot.kinematics.links),
        link_poses=link_poses,
        base_covariance=_base_covariance(seen, poses[0], bounds),
        fitted_poses=_nan_unless(~(_ends(robot) @ ~roughly) & ~seen.lost, poses),
        tool_names=tuple(robot.kinematics.links[link] for link in tools.links),
        tool_poses=poses[tools.parents] @ tools.parent_from_tool + aimed[:, None, None],
        encoders_used=used,
        encoders_rejected=rejected,
        depth_scale=float(np.exp(biases[SCALE])),
        depth_offset=float(biases[OFFSET]),
        focal_scale=float(np.exp(biases[FOCAL])),
        residual=fit.residual,
        poor_fit=fit.is_poor,
        hidden_share=fit.hidden_share,
        quarter_turns=round(np.arctan2(up[0], -up[1]) / (np.pi / 2)) % 4,
        missing=missing,
    )


def _encoders(posterior: Posterior) -> tuple[Array, Array]:
    """Masks of the encoders that are believed, and of those whose offsets are clear."""
    at, has_encoder = posterior.belief.variables, posterior.sources.has_encoder
    levels, (mean, covariance) = posterior.levels[at.offsets], posterior.best
    if not levels.any():
        return has_encoder, levels > 0
    least = np.maximum(
        ANGLE_BOUND * np.sqrt(covariance.diagonal()[at.offsets]), np.where(at.space.kinematics.revolute, *ENCODER_SLACK)
    )
    rejected = (levels != SOUND) & (abs(mean[at.offsets]) > least)
    return has_encoder & ~rejected & (levels != GROSS), rejected


@lru_cache(maxsize=32)
def _ends(robot: Robot) -> Array:
    """(L, L): for each link, the links whose origins are its ends. A hand has its wrist's."""
    kinematics = robot.kinematics
    below, links = kinematics.below, np.arange(len(kinematics.links))
    skeleton = below[robot.keypoint_links[: len(robot.names)]].any(0)
    children = (kinematics.tree.parent == links[:, None]) & skeleton & (kinematics.carrier > 0)[:, None]
    return np.asarray((links == (below * skeleton * links).argmax(1)[:, None]) | children)


def _why_missing(seen: Assessment, known: Array) -> dict[str, Reason]:
    """The reason for each published keypoint and each joint that is not known."""
    fit, results, robot = seen.fit, seen.results, seen.fit.fitter.robot
    keypoints, joints = np.flatnonzero(~known[results.keypoints]), np.flatnonzero(~known[results.joints])
    indices = np.concatenate([keypoints, results.joints.start + joints])
    names = [robot.names[k] for k in keypoints] + [robot.kinematics.variables[joint] for joint in joints]
    links = results.links[indices]
    in_view = fit.problem.image.sees(
        np.concatenate([fit.keypoints[keypoints], fit.poses[links[len(keypoints) :], :3, 3]])
    )
    tallies, ratios = fit.tally[robot.kinematics.carrier[links]].tolist(), (seen.own / seen.limits)[indices].tolist()
    missing = {}
    for number, (name, link, shown, tally, ratio) in enumerate(
        zip(names, links, in_view, tallies, ratios, strict=True)
    ):
        if seen.lost[link] and tally[SCORE] < -1:
            missing[name] = Reason.CONTRADICTED
        elif not shown:
            missing[name] = Reason.OUT_OF_VIEW
        elif tally[HIDDEN] > tally[MATCHED] or (seen.lost[link] and not tally[MATCHED]):
            missing[name] = Reason.HIDDEN
        elif ratio < 1:
            missing[name] = Reason.AMBIGUOUS
        else:
            missing[name] = (
                Reason.NOT_OBSERVABLE if number >= len(keypoints) and ratio > _UNOBSERVABLE else Reason.IMPRECISE
            )
    return missing


def _base_covariance(seen: Assessment, base: Array, bounds: Array) -> Array:
    """The base's 6x6 covariance: position and then rotation, in the camera's axes, widened to the stated bounds.

    A rotation that is not determined gets the variance of a uniformly distributed angle.
    """
    place, turn = bounds[seen.results.origins.start], bounds[seen.results.orientations.start]
    to_ros = np.zeros((6, 6))
    to_ros[:3, 3:] = to_ros[3:, :3] = base[:3, :3]
    covariance = to_ros @ seen.covariance[:6, :6] @ to_ros.T + 0 * place
    variances = covariance.reshape(-1)[::7]
    variances[:3] += max((place / 1.6) ** 2 - variances[:3].sum(), 0) / 3
    if np.isfinite(turn):
        variances[3:] += max((turn / 1.6) ** 2 - variances[3:].sum(), 0) / 3
    elif np.isfinite(place):
        kinematics = seen.fit.fitter.robot.kinematics
        first = kinematics.variable_link[0]
        axis = seen.fit.poses[first, :3, :3] @ kinematics.tree.axis[first]
        axis = base[:3, :3] @ seen.fit.state.base[:3, :3].T @ axis
        covariance[3:, 3:] += np.outer(axis, axis) * np.pi**2 / 3
    return covariance

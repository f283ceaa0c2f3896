"""Which parts of a robot are known, how well, and why the others are not: from one camera or from several."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from dspdh_ros.estimation import uncertainty
from dspdh_ros.estimation.caution import signs
from dspdh_ros.estimation.error_model import ANGLE_BOUND, POINT_BOUND
from dspdh_ros.estimation.fit import Fit
from dspdh_ros.estimation.support import HIDDEN, MATCHED
from dspdh_ros.estimation.uncertainty import Bounds
from dspdh_ros.geometry import Array
from dspdh_ros.reasons import Reason
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.tools import find_tools
from dspdh_ros.tracking.assessment import MAX_ANGLE_BOUND, MAX_BOUND, MAX_FIT_BOUND, Assessment
from dspdh_ros.tracking.hypotheses import Rival

_ROUGHLY_PLACED = 1.2 * MAX_BOUND
"""The largest bound, in metres, at which a link is still drawn."""


class KnownParts(NamedTuple):
    """The bounds, which are NaN for what is not known, and the links that are placed well enough to be drawn."""

    bounds: Bounds
    """Its `keypoints` cover only the published keypoints, and not the helpers."""
    drawable: Array
    """A mask of the links."""
    aimed: Array
    """A mask of the tools whose axis is known."""

    @classmethod
    def of(cls, assessment: Assessment) -> "KnownParts":
        """What one image, and the track that led to it, determine."""
        fit, bounds, sound, placed = assessment.fit, assessment.bounds, assessment.sound, assessment.origins
        robot, observable = fit.fitter.robot, assessment.observable
        kinematics = robot.kinematics
        turned = placed & observable.orientations & (bounds.orientations < MAX_ANGLE_BOUND)
        turned &= ~(kinematics.moves @ ~assessment.anchored)
        joints = sound[kinematics.variable_link] & observable.joints & (bounds.joints < _max_joint_bounds(robot))
        loose = ~fit.given & (bounds.origins > _ROUGHLY_PLACED)
        known = (assessment.keypoints, placed, turned, joints & assessment.anchored)
        stated = Bounds(
            *(np.where(mask, bound[: len(mask)], np.nan) for mask, bound in zip(known, bounds, strict=True))
        )
        return cls(stated, sound & ~loose[_skeleton_above(robot)], _tools_with_known_axis(assessment, turned))

    def widened(self, more: Bounds) -> "KnownParts":
        """Add an independent error to the bounds."""
        return self._replace(bounds=Bounds(*map(np.hypot, self.bounds, more)))

    def where_precise(self, robot: Robot) -> "KnownParts":
        """Mark as unknown whatever has been widened past the limits."""
        limits = MAX_BOUND, MAX_BOUND, MAX_ANGLE_BOUND, _max_joint_bounds(robot)
        bounds = Bounds(*(np.where(b <= limit, b, np.nan) for b, limit in zip(self.bounds, limits, strict=True)))
        loose = (self.bounds.origins > _ROUGHLY_PLACED)[_skeleton_above(robot)]
        return self._replace(bounds=bounds, drawable=self.drawable & ~loose)

    def joined(self, other: "KnownParts") -> "KnownParts":
        """All that either of two cameras knows of the one state that they share."""
        return KnownParts(
            Bounds(*map(np.fmin, self.bounds, other.bounds)), self.drawable | other.drawable, self.aimed | other.aimed
        )

    def only_on(self, robot: Robot, links: Array) -> "KnownParts":
        """Mark as unknown whatever is not on the links of this mask."""
        masks = links[robot.keypoint_links[: len(robot.names)]], links, links, links[robot.kinematics.variable_link]
        bounds = Bounds(*(np.where(mask, bound, np.nan) for mask, bound in zip(masks, self.bounds, strict=True)))
        return self._replace(bounds=bounds, drawable=self.drawable & links)


def _tools_with_known_axis(assessment: Assessment, turned: Array) -> Array:
    """A mask of the tools whose axis is known. `turned` masks the links whose whole orientation is known.

    A straight wrist leaves two roll angles undetermined, but their common axis is known if the camera sees the wrist.
    """
    fit, tools = assessment.fit, find_tools(assessment.fit.fitter.robot)
    aimed = turned[tools.parents] | turned[tools.links]
    for tool in np.flatnonzero(~aimed).tolist():
        link, wrist = tools.links[tool], fit.fitter.before[tools.links[tool]]
        if fit.supported[wrist] and assessment.origins[wrist]:
            axis = fit.at.poses[tools.parents[tool], :3, :3] @ tools.parent_from_tool[tool, :3, 2]
            tilting = (np.eye(3) - np.outer(axis, axis)) @ fit.jacobians.orientations[link]
            caution = np.exp(signs(fit, assessment.memory.check.heights)[1][wrist] @ fit.fitter.errors.angle_caution)
            aimed[tool] = (
                POINT_BOUND * caution * uncertainty.spread(tilting[None], assessment.covariance)[0] < MAX_ANGLE_BOUND
            )
    return aimed


@lru_cache(maxsize=32)
def _skeleton_above(robot: Robot) -> Array:
    """For each link, itself or its nearest ancestor that leads to a published keypoint. A hand gets its wrist."""
    below = robot.kinematics.below
    skeleton = below[robot.keypoint_links[: len(robot.names)]].any(0)
    return np.asarray((below * skeleton * np.arange(len(below))).argmax(1))


def _max_joint_bounds(robot: Robot) -> Array:
    """The largest bound at which each joint is reported, in radians or metres."""
    return np.where(robot.kinematics.revolute, MAX_ANGLE_BOUND, MAX_FIT_BOUND)


def joint_error_bounds(fit: Fit, covariance: Array) -> Bounds:
    """The bounds that follow from a covariance of the joints alone."""
    whole = np.zeros((6 + len(covariance),) * 2)
    whole[6:, 6:] = covariance
    keypoints, origins, orientations = (POINT_BOUND * uncertainty.spread(jacobian, whole) for jacobian in fit.jacobians)
    joints = ANGLE_BOUND * np.sqrt(np.diag(covariance).clip(0))
    return Bounds(keypoints[: len(fit.fitter.robot.names)], origins, orientations, joints)


def why_missing(bounds: Bounds, assessment: Assessment, rivals: tuple[Rival, ...]) -> dict[str, Reason]:
    """The reason for each published keypoint and each joint whose bound is NaN."""
    fit, robot = assessment.fit, assessment.fit.fitter.robot
    hidden = fit.tally[:, HIDDEN] > fit.tally[:, MATCHED]
    missing = {}
    for index in np.flatnonzero(np.isnan(bounds.keypoints)).tolist():
        ambiguous = any(rival.doubt.keypoints[index] > MAX_FIT_BOUND for rival in rivals)
        sound = assessment.sound[robot.keypoint_links[index]]
        seen = fit.seen_keypoints[index] and not assessment.lost[index]
        missing[robot.names[index]] = _cause(sound, fit.in_view[index], ambiguous, seen) or Reason.IMPRECISE
    joints = np.flatnonzero(np.isnan(bounds.joints))
    links = robot.kinematics.variable_link[joints]
    in_view = fit.problem.image.sees(fit.at.poses[links, :3, 3])
    for joint, link, shown in zip(joints.tolist(), links.tolist(), in_view, strict=True):
        ambiguous = any(rival.doubt.joints[joint] > MAX_ANGLE_BOUND for rival in rivals)
        otherwise = Reason.IMPRECISE if assessment.observable.joints[joint] else Reason.NOT_OBSERVABLE
        cause = _cause(assessment.sound[link], shown, ambiguous, not hidden[link])
        missing[robot.kinematics.variables[joint]] = cause or otherwise
    return missing


def _cause(sound: bool, in_view: bool, ambiguous: bool, seen: bool) -> Reason | None:
    if not sound:
        return Reason.CONTRADICTED
    if not in_view:
        return Reason.OUT_OF_VIEW
    if not seen:
        return Reason.HIDDEN
    return Reason.AMBIGUOUS if ambiguous else None

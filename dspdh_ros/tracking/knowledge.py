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
"""The bound up to which a link can be drawn."""


class Knowledge(NamedTuple):
    """The bounds, which are NaN for what is not known, and the links that are placed well enough to be drawn."""

    bounds: Bounds
    """`keypoints` are the published ones."""
    drawable: Array
    aimed: Array
    """The tools whose axis is known."""

    @classmethod
    def of(cls, assessment: Assessment) -> "Knowledge":
        """What one image, and the track that led to it, determine."""
        fit, bounds, sound, placed = assessment.fit, assessment.bounds, assessment.sound, assessment.origins
        robot, observable = fit.fitter.robot, assessment.observable
        kinematics = robot.kinematics
        turned = placed & observable.orientations & (bounds.orientations < MAX_ANGLE_BOUND)
        turned &= ~(kinematics.moves @ ~assessment.anchored)
        joints = sound[kinematics.variable_link] & observable.joints & (bounds.joints < _joint_limits(robot))
        loose = ~fit.given & (bounds.origins > _ROUGHLY_PLACED)
        known = (assessment.keypoints, placed, turned, joints & assessment.anchored)
        stated = Bounds(
            *(np.where(mask, bound[: len(mask)], np.nan) for mask, bound in zip(known, bounds, strict=True))
        )
        return cls(stated, sound & ~loose[_skeleton_above(robot)], _aimed(assessment, turned))

    def widened(self, more: Bounds) -> "Knowledge":
        """With an independent error added."""
        return self._replace(bounds=Bounds(*map(np.hypot, self.bounds, more)))

    def where_precise(self, robot: Robot) -> "Knowledge":
        """Without what has been widened past the limits."""
        limits = MAX_BOUND, MAX_BOUND, MAX_ANGLE_BOUND, _joint_limits(robot)
        bounds = Bounds(*(np.where(b <= limit, b, np.nan) for b, limit in zip(self.bounds, limits, strict=True)))
        loose = (self.bounds.origins > _ROUGHLY_PLACED)[_skeleton_above(robot)]
        return self._replace(bounds=bounds, drawable=self.drawable & ~loose)

    def joined(self, other: "Knowledge") -> "Knowledge":
        """All that either of two cameras knows of the one state that they share."""
        return Knowledge(
            Bounds(*map(np.fmin, self.bounds, other.bounds)), self.drawable | other.drawable, self.aimed | other.aimed
        )

    def only_on(self, robot: Robot, links: Array) -> "Knowledge":
        """Without what lies on any other link."""
        masks = links[robot.keypoint_links[: len(robot.names)]], links, links, links[robot.kinematics.variable_link]
        bounds = Bounds(*(np.where(mask, bound, np.nan) for mask, bound in zip(masks, self.bounds, strict=True)))
        return self._replace(bounds=bounds, drawable=self.drawable & links)


def _aimed(assessment: Assessment, turned: Array) -> Array:
    """A straight wrist leaves two rolls open, but not the axis that they share, if the camera sees the wrist."""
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
    """For each link, the nearest at or above it that leads to a published keypoint. A hand goes with its wrist."""
    below = robot.kinematics.below
    skeleton = below[robot.keypoint_links[: len(robot.names)]].any(0)
    return np.asarray((below * skeleton * np.arange(len(below))).argmax(1))


def _joint_limits(robot: Robot) -> Array:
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
    fit, missing = assessment.fit, {}
    robot, hidden = fit.fitter.robot, fit.tally[:, HIDDEN] > fit.tally[:, MATCHED]
    for index in np.flatnonzero(np.isnan(bounds.keypoints)).tolist():
        ambiguous = any(rival.doubt.keypoints[index] > MAX_FIT_BOUND for rival in rivals)
        sound, seen = (
            assessment.sound[robot.keypoint_links[index]],
            fit.seen_keypoints[index] and not assessment.lost[index],
        )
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
    return Reason.HIDDEN if not seen else Reason.AMBIGUOUS if ambiguous else None

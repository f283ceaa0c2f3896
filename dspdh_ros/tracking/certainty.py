"""How well a fit is determined."""

from typing import NamedTuple

import numpy as np

from dspdh_ros.geometry import Array
from dspdh_ros.robot.kinematics import link_twists, point_jacobians
from dspdh_ros.tracking.fit import Fit
from dspdh_ros.tracking.fitter import Fitter
from dspdh_ros.tracking.skin import MATCH, THROUGH
from dspdh_ros.tracking.solver import State, add_keypoints, add_links

_KEYPOINT_TRUST = 0.3
_DEPTH_TRUST = 0.5
"""Shares of their nominal information that are believed: the errors of neighbours go together."""
_PINNED = np.radians(20)
"""Depth only sharpens an angle that the keypoints give to within this. By itself it has many false minima."""
_FLOOR = 0.003
_ANGLE_FLOOR = np.radians(0.3)


class Bounds(NamedTuple):
    """95% bounds on errors, in metres or radians."""

    keypoints: Array
    origins: Array
    """Of each link."""
    orientations: Array
    joints: Array

    def widened(self, other: "Bounds | None") -> "Bounds":
        """The larger of each pair."""
        return Bounds(*(np.maximum(a, b) for a, b in zip(self, other, strict=True))) if other else self


class Certainty(NamedTuple):
    """A fit's information, and what follows from it."""

    information: Array
    """From this frame alone."""
    gradient: Array
    covariance: Array
    """With what was believed beforehand."""
    bounds: Bounds
    pinned_links: Array
    """The links whose orientation the keypoints give roughly."""
    pinned_joints: Array


def assess(fitter: Fitter, fit: Fit, supplied: Array, remembered: Array) -> Certainty:
    """Weigh a fit, with the information matrices of what the user supplied and of earlier frames."""
    size, links = fitter.size, np.arange(len(fit.poses))
    twists = link_twists(fitter.body.tree, fit.poses, size - 6)
    information, gradient = np.zeros((size, size)), np.zeros(size)
    add_keypoints(fitter.body, fit.poses, twists, fit.targets, 0.0, information, gradient)
    rough = np.linalg.inv(information + supplied + np.eye(size))
    information, gradient = information * _KEYPOINT_TRUST, gradient * _KEYPOINT_TRUST
    trust = fit.confirmed[:, None] * _DEPTH_TRUST
    add_links(twists, fit.link_hessians * trust[:, None], fit.link_gradients * trust, information, gradient)
    # The past only makes up for what this frame lacks: added to it, a steady error would pass for certainty.
    carried, joints = remembered.copy(), np.arange(6, size)
    present = 1 / np.diag(np.linalg.inv(information[6:, 6:] + np.eye(size - 6)))
    carried[joints, joints] = np.maximum(carried[joints, joints] - present, 0)
    covariance = np.linalg.inv(information + supplied + carried + np.eye(size))

    def spread(jacobians: Array, of: Array = covariance) -> Array:
        return np.asarray(
            np.sqrt(((jacobians.reshape(-1, size) @ of).reshape(jacobians.shape) * jacobians).sum((1, 2)))
        )

    turns = twists[:, :, :3].transpose(0, 2, 1).copy()
    keypoints = point_jacobians(twists, fitter.body.links, fitter.robot.locate(fit.poses))
    origins = point_jacobians(twists, links, fit.poses[:, :3, 3].copy())
    floor = _FLOOR + 1.5 * fit.residual
    kinematics, caution, by_link = fitter.robot.kinematics, _caution(fitter, fit), np.ones(len(links))
    by_link[fitter.body.links[fitter.published]] = caution[fitter.published]
    by_limb = (kinematics.below * by_link[:, None]).max(0).clip(1) ** 0.5
    angles = 2.4 * np.sqrt(np.diag(covariance)[6:]) * by_limb[kinematics.variable_link]
    bounds = Bounds(
        np.hypot(1.9 * spread(keypoints), floor) * caution,
        np.hypot(1.9 * spread(origins), floor) * by_link,
        np.hypot(2.2 * spread(turns), _ANGLE_FLOOR) * np.where(kinematics.moves.any(1), by_limb, 1),
        np.hypot(angles, np.where(kinematics.revolute, _ANGLE_FLOOR, floor)),
    )
    # A slide is pinned if the keypoints give it to within a fraction of its travel.
    limit = np.where(kinematics.revolute, _PINNED, 0.1 * (kinematics.upper - kinematics.lower))
    pinned = spread(turns, rough) < _PINNED, np.sqrt(np.diag(rough)[6:]) < limit
    return Certainty(information, gradient, covariance, bounds, *pinned)


def _caution(fitter: Fitter, fit: Fit) -> Array:
    """Each keypoint's factor on its bound: a weak peak, or seeing through the links beside it, foretells error.

    A quantile regression on 27,608 simulated keypoints.
    """
    links = fitter.body.links
    beside = fit.tally[links] + fit.tally[fitter.body.tree.parent[links].clip(0)]
    through = beside[:, THROUGH] / (beside[:, MATCH] + beside[:, THROUGH] + 1e-4)
    return np.asarray(np.exp(0.82 + 3.9 * through - 1.15 * fit.targets.heights))


def disagreement(fitter: Fitter, fit: Fit, rivals: list[State]) -> Bounds | None:
    """How far the furthest of the rivals is from a fit."""
    robot, doubt = fitter.robot, None
    for rival in rivals:
        poses = fitter.poses(rival)
        cosines = ((fit.poses[:, :3, :3] * poses[:, :3, :3]).sum((1, 2)) - 1) / 2
        doubt = Bounds(
            np.linalg.norm(robot.locate(fit.poses) - robot.locate(poses), axis=1),
            np.linalg.norm(fit.poses[:, :3, 3] - poses[:, :3, 3], axis=1),
            np.arccos(cosines.clip(-1, 1)),
            abs(robot.kinematics.wrapped(fit.state.positions - rival.positions)),
        ).widened(doubt)
    return doubt

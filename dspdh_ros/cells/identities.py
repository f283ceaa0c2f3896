"""Deciding which of several robots of one model is which."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import pdist

from dspdh_ros.cells.workspace import workspace_of
from dspdh_ros.estimation.bounds import MAX_ANGLE_BOUND
from dspdh_ros.geometry import Array, align, apply
from dspdh_ros.robot.description import Robot
from dspdh_ros.tracking.assessment import Assessment
from dspdh_ros.tracking.observation import Observation
from dspdh_ros.tracking.track import Phase
from dspdh_ros.tracking.tracker import Tracker

_PERIOD = 0.2
"""Seconds between routine comparisons of the tracks with the joint states."""
_TIME_CONSTANT = 1.0
"""Seconds over which those comparisons are averaged."""
# The costs of giving a robot's name to a track. A `mismatch` adds to them.
_AT_HOME = -1.0
"""The track stands where that robot last did."""
_FITS = -2.0
"""The robot's joint states, supplied pose or workspace fit the track."""
_IMPOSSIBLE = 100.0
"""The track is outside the robot's workspace."""
_ARM_JOINTS = 6
"""The number of joints, from the base, whose distances are compared to decide whether two robots look alike."""
_SAME_SIZE = 0.02
"""Metres within which those distances must agree."""
_MARGIN = 0.5
"""By how much a pairing must be cheaper than every other one of its name or its track to count as certain."""


def group_alike(robots: Sequence[Robot]) -> list[list[int]]:
    """Sort robots into groups that an image cannot tell apart, although their names or their hands may differ."""
    groups: list[list[int]] = []
    for index, robot in enumerate(robots):
        for group in groups:
            ours, theirs = _proportions(robot), _proportions(robots[group[0]])
            if ours.shape == theirs.shape and np.allclose(ours, theirs, atol=_SAME_SIZE):
                group.append(index)
                break
        else:
            groups.append([index])
    return groups


def _proportions(robot: Robot) -> Array:
    """The distances between the first joints, with all joints at zero."""
    kinematics = robot.kinematics
    return pdist(kinematics.forward(np.zeros(len(kinematics.variables)))[kinematics.variable_link[:_ARM_JOINTS], :3, 3])


def mismatch(seen: Assessment, readings: Array) -> float:
    """How far joint states miss a tracked robot's shape and angles: 0 within the 95% bounds, and 1 at twice those.

    It is NaN if a reading is missing or too few keypoints are known.
    """
    fit, known = seen.fit, np.flatnonzero(seen.keypoints)
    robot, bounds = fit.fitter.robot, seen.bounds[known]
    count = len(fit.state.positions)
    readings = np.append(readings, np.full(count, np.nan))[:count]  # They may be of a twin with another gripper.
    if np.isnan(readings[robot.shaping]).any() or len(known) < 3:
        return np.nan
    shape = robot.locate(robot.kinematics.forward(np.nan_to_num(readings)))[known]
    gaps = np.linalg.norm(apply(align(shape, fit.keypoints[known], bounds**-2), shape) - fit.keypoints[known], axis=1)
    joints = robot.shaping & seen.known[seen.results.joints]
    turns = abs(robot.kinematics.wrapped(fit.state.positions - readings)[joints]) / (MAX_ANGLE_BOUND / 2)
    return float(np.clip(max((gaps / bounds).max(), turns.max(initial=0)) - 1, 0, 10))


class IdentityAssignment:
    """Assigns the tracks of a group of like robots to their names.

    A name is given by the workspace, the supplied camera pose and the joint states. Without any of those, the robots
    are named from left to right in the first camera. After that, a name stays with the place of its base.
    """

    def __init__(self, count: int) -> None:
        self.named = np.zeros(count, bool)
        self.homes = np.full((count, 3), np.nan)
        """Where each robot's base last stood, in the cell's frame."""
        self._by_order = np.zeros(count, bool)
        """The names that rest only on the order from left to right."""
        self._mismatches = np.full((count, count), np.nan)
        """A running average, with a row for each name and a column for each track."""
        self._last_comparison = -np.inf

    def forget_places(self) -> None:
        """Forget where the robots stood, so that they are named anew."""
        self.homes[:] = np.nan

    def update(
        self, trackers: Sequence[Tracker], observations: Sequence[Observation], readings: Sequence[Array], left: Array
    ) -> Array:
        """Return, for each name, the index of the tracker that holds its track.

        `left` is the direction of the first camera's left, in the cell's frame.
        """
        stamp = observations[0].stamp
        order = np.arange(len(trackers))
        tracks = [tracker.current(stamp) for tracker in trackers]
        found = np.array([bool(track and track.phase is not Phase.TENTATIVE) for track in tracks])
        places = np.array([track.base[:3, 3] if track else np.full(3, np.nan) for track in tracks])
        at_home = np.linalg.norm(self.homes[:, None] - places, axis=2) < trackers[0].finder.apart
        self.named &= found & np.diag(at_home)
        self._mismatches[:, ~found] = np.nan
        if (found & ~self.named).any() or stamp - self._last_comparison >= _PERIOD:
            self._compare(trackers, observations[0], readings)
            evidence = self._supplied_costs(trackers, observations, places) * found
            at_home[self._by_order & (evidence < 0).any(1)] = False  # A guess gives way to evidence.
            costs = evidence + _AT_HOME * at_home * found
            ranks = np.argsort(np.argsort(-np.nan_to_num(places @ left)))
            order = linear_sum_assignment(costs + 1e-3 * np.square(order[:, None] - ranks))[1]
            self._mismatches, places = self._mismatches[:, order], places[order]
            all_seen = not any(tracker.why_not_confirmed(stamp) for tracker in trackers)
            self._decide(costs[:, order], evidence[:, order], found[order], all_seen)
        self.homes[self.named] = places[self.named]
        return order

    def _decide(self, costs: Array, evidence: Array, found: Array, all_seen: bool) -> None:
        """Accept the pairings on the diagonal that are certain, and also the rest if no evidence favours others."""
        own = np.diag(costs)
        unique = ((costs < own + _MARGIN).sum(0) == 1) & ((costs < own[:, None] + _MARGIN).sum(1) == 1)
        certain = (own < 0) & unique
        undecided = (evidence[~certain][:, ~certain] < 0).sum() > 1
        by_order = ~certain & (own < _IMPOSSIBLE / 2) & (all_seen and not undecided)
        self.named = found & (certain | by_order)
        self._by_order = (self._by_order | by_order) & ~(certain & (np.diag(evidence) < 0))

    def _compare(self, trackers: Sequence[Tracker], observation: Observation, readings: Sequence[Array]) -> None:
        share = 1 - np.exp(-max(observation.stamp - self._last_comparison, 0) / _TIME_CONSTANT)
        self._last_comparison = observation.stamp
        for track, tracker in enumerate(trackers):
            if not (tracker.track and observation.camera in tracker.seeing):
                continue
            for name, positions in enumerate(readings):
                old, new = self._mismatches[name, track], mismatch(tracker.track.assessment, positions)
                self._mismatches[name, track] = new if np.isnan(old) else old + share * np.nan_to_num(new - old)

    def _supplied_costs(self, trackers: Sequence[Tracker], observations: Sequence[Observation], places: Array) -> Array:
        """The costs that follow from each robot's joint states, supplied camera pose and workspace."""
        costs = np.nan_to_num(self._mismatches + _FITS)
        for name, (tracker, observation) in enumerate(zip(trackers, observations, strict=True)):
            seen, supplied = apply(observation.camera_from_cell, places), observation.offered.camera_from_base
            if supplied is not None:
                there = np.linalg.norm(seen - supplied[:3, 3], axis=1) < tracker.finder.apart
                costs[name] += np.where(there, 2 * _FITS, -2 * _FITS)
            if box := workspace_of(tracker.finder):
                costs[name] += [_FITS if box.holds(place) else _IMPOSSIBLE for place in seen]
        return costs

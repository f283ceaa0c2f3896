"""Which of several like robots is which."""

from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment

from dspdh_ros.cells.workspace import workspace_of
from dspdh_ros.geometry import Array, align, apply
from dspdh_ros.tracking.assessment import MAX_ANGLE_BOUND, Assessment
from dspdh_ros.tracking.track import Observation, Phase
from dspdh_ros.tracking.tracker import Tracker

_PERIOD, _SECONDS, _WAIT = 0.2, 1.0, 0.5
"""Seconds between routine comparisons, their time constant, and how long joint states get to tell two robots apart."""
_HOME, _TOLD, _IMPOSSIBLE = -1.0, -2.0, 100.0
"""The costs of a name for the track that stands where that robot last did, for one that its joint states or its
supplied pose fit, and for one outside its workspace. A `mismatch` adds to them."""


def mismatch(seen: Assessment, readings: Array) -> float:
    """By how many 95% bounds joint states miss a robot's shape and angles, less one. NaN if that cannot be told."""
    fit, known = seen.fit, np.flatnonzero(seen.keypoints)
    robot, bounds = fit.fitter.robot, seen.bounds.keypoints[known]
    if np.isnan(readings[robot.shaping]).any() or len(known) < 3:
        return np.nan
    shape = robot.locate(robot.kinematics.forward(np.nan_to_num(readings)))[known]
    gaps = np.linalg.norm(apply(align(shape, fit.keypoints[known], bounds**-2), shape) - fit.keypoints[known], axis=1)
    joints = robot.shaping & seen.observable.joints & (seen.bounds.joints < MAX_ANGLE_BOUND)
    turns = abs(robot.kinematics.wrapped(fit.state.positions - readings)[joints]) / (2 * MAX_ANGLE_BOUND)
    return float(np.clip(max((gaps / bounds).max(), 4 * turns.max(initial=0)) - 1, 0, 10))


class Naming:
    """Keeps the tracks of a group of like robots with the trackers of their names.

    A name goes by the workspace, the supplied camera pose and the joint states. With nothing to tell the robots
    apart, they are named from left to right in the first camera. After that a name stays with its place.
    """

    def __init__(self, count: int) -> None:
        self.named = np.zeros(count, bool)
        self._homes = np.full((count, 3), np.nan)
        self._mismatches = np.full((count, count), np.nan)
        """A running average for each name and each track."""
        self._compared, self._complete_since = -np.inf, np.inf

    def forget_places(self) -> None:
        """Have the robots named anew."""
        self._homes[:] = np.nan

    def update(
        self, trackers: Sequence[Tracker], observations: Sequence[Observation], readings: Sequence[Array], left: Array
    ) -> Array:
        """For each name, the index of the tracker that holds its track. `left` is a direction of the cell's frame."""
        stamp, order = observations[0].stamp, np.arange(len(trackers))
        tracks = [tracker.current(stamp) for tracker in trackers]
        found = np.array([bool(track and track.phase is not Phase.TENTATIVE) for track in tracks])
        places = np.array([track.belief.state.base[:3, 3] if track else np.full(3, np.nan) for track in tracks])
        at_home = np.linalg.norm(self._homes[:, None] - places, axis=2) < trackers[0].finder.apart
        self.named &= found & np.diag(at_home)
        self._mismatches[:, ~found] = np.nan
        complete = not any(tracker.why_not_confirmed(stamp) for tracker in trackers)
        self._complete_since = min(self._complete_since, stamp) if complete else np.inf
        if (found & ~self.named).any() or stamp - self._compared >= _PERIOD:
            self._compare(trackers, observations[0], readings)
            costs = _HOME * at_home + self._told(trackers, observations, places)
            costs[:, ~found] = 0
            ranks = np.argsort(np.argsort(-np.nan_to_num(places @ left)))
            order = linear_sum_assignment(costs + 1e-3 * np.square(order[:, None] - ranks))[1]
            costs, self._mismatches = costs[:, order], self._mismatches[:, order]
            found, places, own = found[order], places[order], np.diag(costs)
            clear = (own < 0) & ((costs < own + 0.5).sum(0) == 1)
            waited = np.isnan(self._mismatches).all() or stamp - self._complete_since >= _WAIT
            self.named = found & (own < _IMPOSSIBLE / 2) & (clear | (complete and waited))
        self._homes[self.named] = places[self.named]
        return order

    def _compare(self, trackers: Sequence[Tracker], observation: Observation, readings: Sequence[Array]) -> None:
        share, self._compared = 1 - np.exp(-max(observation.stamp - self._compared, 0) / _SECONDS), observation.stamp
        for track, tracker in enumerate(trackers):
            if not (seen := tracker.assessments.get(observation.camera)):
                continue
            for name, positions in enumerate(readings):
                old, new = self._mismatches[name, track], mismatch(seen, positions)
                self._mismatches[name, track] = new if np.isnan(old) else old + share * np.nan_to_num(new - old)

    def _told(self, trackers: Sequence[Tracker], observations: Sequence[Observation], places: Array) -> Array:
        """The costs that follow from what is supplied of each name."""
        costs = np.nan_to_num(self._mismatches + _TOLD)
        for name, (tracker, observation) in enumerate(zip(trackers, observations, strict=True)):
            seen, supplied = apply(observation.camera_from_cell, places), observation.offered.camera_from_base
            if supplied is not None:
                there = np.linalg.norm(seen - supplied[:3, 3], axis=1) < tracker.finder.apart
                costs[name] += np.where(there, 2 * _TOLD, -2 * _TOLD)
            if box := workspace_of(tracker.finder):
                costs[name] += [_TOLD if box.holds(place) else _IMPOSSIBLE for place in seen]
        return costs

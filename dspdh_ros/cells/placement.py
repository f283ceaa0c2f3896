"""Finding a camera's pose from robots that it sees together with the cameras that are placed."""

from collections import defaultdict, deque
from collections.abc import Sequence
from copy import copy

import numpy as np

from dspdh_ros.cells.ownership import track_together
from dspdh_ros.geometry import Array, align, apply
from dspdh_ros.tracking.finder import Finder
from dspdh_ros.tracking.track import Observation, Phase
from dspdh_ros.tracking.tracker import Tracker

_IMAGES = 5
"""How many images of both sides are compared."""
_THINNEST = 0.03
"""The least spread, in metres, of the keypoints across their main direction. Along a line they leave a turn open."""
_SAME_POSE = 0.1
"""Metres by which two poses of a camera may move a robot and still count as one."""


class Placer:
    """Tracks the robots in one camera alone, and lays their keypoints on those of the cell's tracks."""

    def __init__(self, finders: Sequence[Finder], live: bool) -> None:
        self._own = [Tracker(copy(finder), live, shares_time=True) for finder in finders]
        for tracker in self._own:  # a workspace is in the first camera's frame
            tracker.finder.in_workspace = lambda camera_from_base: True
        self._pairs: dict[tuple[int, int], deque[Array]] = defaultdict(lambda: deque(maxlen=_IMAGES))
        """For one of these trackers and one of the cell's: rows of a keypoint in both frames, and its bound."""

    def update(self, observations: Sequence[Observation], trackers: Sequence[Tracker]) -> Array | None:
        """`camera_from_cell`, once one pose explains the robots better than any other."""
        observation = observations[0]
        for own, result in enumerate(track_together(self._own, observations)):
            for index, tracker in enumerate(trackers):
                track, witnesses = tracker.track, tracker.witnesses(observation.stamp).values()
                alike = result and tracker.finder.fitter is result.assessment.fit.fitter
                if not (result and alike and track and track.phase is Phase.CONFIRMED and witnesses):
                    self._pairs.pop((own, index), None)
                    continue
                ours, theirs = result.assessment, max(witnesses, key=lambda witness: witness.keypoints.sum())
                state, both = (
                    track.belief.state_after(observation.stamp - track.stamp),
                    ours.keypoints & theirs.keypoints,
                )
                in_cell = ours.fit.fitter.robot.locate(track.belief.space.poses(state))
                rows = [ours.fit.keypoints, in_cell, np.hypot(ours.bounds.keypoints, theirs.bounds.keypoints)]
                self._pairs[own, index].append(np.column_stack(rows)[: len(both)][both])
        found = [pose for pairs in self._pairs.values() if len(pairs) == _IMAGES and (pose := _laid(np.vstack(pairs)))]
        return _agreed(found)


def _laid(rows: Array) -> tuple[Array, Array] | None:
    """The pose that the pairs of keypoints give and their places in the cell, if they fit within their bounds."""
    seen, in_cell, bounds = rows[:, :3], rows[:, 3:6], rows[:, 6]
    if len(rows) < 3 * _IMAGES or np.linalg.eigvalsh(np.cov(in_cell.T))[1] < _THINNEST**2:
        return None
    camera_from_cell = align(in_cell, seen, bounds**-2)
    fitting = np.linalg.norm(apply(camera_from_cell, in_cell) - seen, axis=1) < bounds
    return (camera_from_cell, in_cell) if fitting.mean() > 0.8 else None


def _agreed(found: list[tuple[Array, Array]]) -> Array | None:
    """Like robots in like poses can be matched either way. The true pose is the one that most matches give."""
    if not found:
        return None
    same = np.array([[abs(apply(a - b, points)).max() < _SAME_POSE for b, _ in found] for a, points in found])
    best = same.sum(1).argmax()
    return None if (same.sum(1)[~same[best]] >= same[best].sum()).any() else found[best][0]

"""Finding a camera's pose from robots that it sees together with the cameras that are placed."""

from collections import defaultdict, deque
from collections.abc import Sequence
from copy import copy

import numpy as np

from dspdh_ros.cells.identities import group_alike
from dspdh_ros.cells.ownership import track_together
from dspdh_ros.geometry import Array, align, apply
from dspdh_ros.tracking.finder import Finder
from dspdh_ros.tracking.observation import Observation
from dspdh_ros.tracking.track import Track
from dspdh_ros.tracking.tracker import Tracker

_IMAGES = 5
"""How many of the latest images are compared with the cell's tracks."""
_HISTORY = 90
"""How many images are kept to show a motion."""
_STAMP_ERROR = 0.05
"""Seconds by which a driver's stamps may be off, as when it stamps an image on arrival."""
_MOVED = 0.05
"""Metres by which a keypoint must move for the motion to identify a robot."""
_MIN_SPREAD = 0.03
"""The least spread, in metres, of the keypoints across their main direction. Points on a line do not fix a rotation."""
_SAME_POSE = 0.1
"""Metres by which two poses of a camera may move a robot and still count as one."""


class CameraLocaliser:
    """Tracks the robots in one camera alone, and aligns their keypoints with those of the cell's tracks."""

    def __init__(self, finders: Sequence[Finder], live: bool) -> None:
        self._own = [Tracker(copy(finder), live, shares_time=True) for finder in finders]
        for tracker in self._own:  # A workspace is in the first camera's frame, so it cannot be used yet.
            tracker.finder.in_workspace = lambda camera_from_base: True
        self._groups = group_alike([finder.fitter.robot for finder in finders])
        self._pairs: dict[tuple[int, int], deque[Array]] = defaultdict(lambda: deque(maxlen=_HISTORY))
        """For one of these trackers and one of the cell's, an array per image: see `_paired`."""

    def sees(self, robot: int) -> bool:
        """Whether this camera's latest image showed a robot of that one's model."""
        return bool(self._own[robot].seeing)

    def update(self, observations: Sequence[Observation], trackers: Sequence[Tracker]) -> Array | None:
        """Take in an image, and return `camera_from_cell` once one pose explains the robots better than any other."""
        stamp = observations[0].stamp
        found = []
        tracked = [tracker.why_not_confirmed(stamp) is None for tracker in trackers]
        for own, result in enumerate(track_together(self._own, observations)):
            alike = next(group for group in self._groups if own in group)
            for index in alike:
                pairs = self._pairs[own, index]
                same_model = trackers[index].finder.fitter is self._own[own].finder.fitter
                if not (result and tracked[index] and same_model and (theirs := trackers[index].track)):
                    pairs.clear()
                    continue
                pairs.append(_paired(result.track, theirs, stamp))
                # While a like robot is missing, this camera may be seeing that one, parked in the same pose.
                if pose := _matched(pairs, needs_motion=not all(tracked[i] for i in alike)):
                    found.append(pose)
        return _consensus(found)


def _paired(own: Track, track: Track, stamp: float) -> Array:
    """(K, 7) in metres: each keypoint's place in this camera, its place in the cell, and its bound (NaN if unknown)."""
    ours, theirs, robot = own.assessment, track.assessment, own.fit.fitter.robot
    cell_from_camera, count = track.base @ np.linalg.inv(track.fit.state.base), len(robot.names)
    in_cell, later = (robot.locate(cell_from_camera @ track.poses(track.camera, stamp + s)) for s in (0, _STAMP_ERROR))
    parts = ours.bounds, theirs.bounds, np.linalg.norm(later - in_cell, axis=1), track.drift(theirs, stamp)
    bounds = np.linalg.norm([part[:count] for part in parts], axis=0)
    bounds[~(ours.keypoints & theirs.keypoints)] = np.nan
    return np.column_stack([ours.fit.keypoints[:count], in_cell[:count], bounds])


def _matched(pairs: deque[Array], needs_motion: bool) -> tuple[Array, Array] | None:
    """Compare the latest images and, if the robot must have moved alike on both sides, the oldest as well."""
    if len(pairs) < _IMAGES:
        return None
    latest = list(pairs)[-_IMAGES:]
    if not needs_motion:
        return _aligned(np.vstack(latest))
    first, last = pairs[0], pairs[-1]
    moves = np.linalg.norm((last - first)[:, 3:6], axis=1)
    return (
        _aligned(np.vstack([first] * _IMAGES + latest)) if (moves > _MOVED + first[:, 6] + last[:, 6]).any() else None
    )


def _aligned(rows: Array) -> tuple[Array, Array] | None:
    """`camera_from_cell` and the keypoints' places in the cell, if that pose fits the pairs within their bounds."""
    rows = rows[np.isfinite(rows[:, 6])]
    seen, in_cell, bounds = rows[:, :3], rows[:, 3:6], rows[:, 6]
    if len(rows) < 3 * _IMAGES or np.linalg.eigvalsh(np.cov(in_cell.T))[1] < _MIN_SPREAD**2:
        return None
    camera_from_cell = align(in_cell, seen, bounds**-2)
    fitting = np.linalg.norm(apply(camera_from_cell, in_cell) - seen, axis=1) < bounds
    return (camera_from_cell, in_cell) if fitting.mean() > 0.9 else None


def _consensus(found: list[tuple[Array, Array]]) -> Array | None:
    """Like robots in like poses can be matched either way. The true pose is the one that most matches give."""
    if not found:
        return None
    same = np.array([[abs(apply(a - b, points)).max() < _SAME_POSE for b, _ in found] for a, points in found])
    best = same.sum(1).argmax()
    return None if (same.sum(1)[~same[best]] >= same[best].sum()).any() else found[best][0]

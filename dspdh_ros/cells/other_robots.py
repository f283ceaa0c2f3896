"""Noticing another robot like the one that is followed, and changing to it if the joint states are that one's."""

from collections.abc import Callable

import numpy as np

from dspdh_ros.cells.identities import mismatch
from dspdh_ros.estimation.fit import Fit
from dspdh_ros.geometry import Array, apply
from dspdh_ros.sensing.image import DepthImage, project, reading
from dspdh_ros.tracking.observation import Observation
from dspdh_ros.tracking.search import Finding
from dspdh_ros.tracking.step import start_track
from dspdh_ros.tracking.track import fixed_points
from dspdh_ros.tracking.tracker import Result, Tracker

_PERIOD = 4.9
"""Seconds between routine looks."""
_DOUBTING_PERIOD = 0.95
"""Seconds before the second look, and between looks while the joint states do not fit the followed robot."""
_COMPARING_PERIOD = 0.19
"""Seconds between comparisons with the joint states, and between looks if they may be those of a known other robot."""
_MIN_PEAK_HEIGHT = 0.55
"""The mean peak height that keypoints need to be fitted."""
_MISMATCHED = 1.5
"""The `mismatch` beyond which joint states are not a robot's, and the margin by which another must fit them better."""
_TRIAL = 1.5
"""Seconds for which the joint states must fit a robot in a new place, if the old place is hidden."""
_SEE_THROUGH_DEPTH = 0.1
"""Metres by which a reading must lie behind another robot's place to show that the robot has gone."""
_LOOK_OFFSETS = np.array(
    [(0, 0, 0), (0, 0, 0.5), (-1, 0, 0), (1, 0, 0), (0, 0, -0.6), (0, 0, 1.2), (-1, 0, 1), (1, 0, 1), (0, 0, 2)]
)
"""The places that are looked at in turn, in metres from the followed robot along the camera's axes."""


class OtherRobotSearch:
    """Runs the network once in a while on what the tracked robots leave of an image."""

    def __init__(self) -> None:
        self.other: Array | None = None
        """The `fixed_points` of another robot, in the cell's frame."""
        self._other_camera = 0
        self._other_ruled_out = False
        """Whether the joint states fit that robot no better, which makes a third one worth looking for."""
        self._looks = 0
        self._last_look = -np.inf
        self._last_comparison = -np.inf
        self._doubting = False
        """Whether the joint states did not fit the followed robot at the last comparison."""
        self._home: Array | None = None
        """The followed robot's `fixed_points` when the joint states last fitted it, in the cell's frame."""
        self.on_trial_since: float | None = None
        """The time since which the followed robot stands elsewhere while its old place is hidden. It may be a twin."""

    def check_identity(
        self, tracker: Tracker, result: Result, observation: Observation, readings: Array
    ) -> Result | None:
        """Compare the followed robot with the joint states, and drop it if it has taken the place of a hidden one."""
        fit, stamp = result.track.assessment.fit, observation.stamp
        home = None if self._home is None else apply(observation.camera_from_cell, self._home)
        elsewhere = home is not None and np.linalg.norm(fit.state.base[:3, 3] - home[0]) > tracker.finder.apart
        if not elsewhere and stamp - self._last_comparison < _COMPARING_PERIOD:
            return result
        misfit = mismatch(result.track.assessment, readings)
        self._last_comparison = stamp
        self._doubting = misfit > _MISMATCHED
        if home is not None and elsewhere and not _sees_past(observation.image, home):
            if self._doubting:
                self._remember(fit, observation)
                tracker.take_over(None, set())
                self.on_trial_since = None
                return None
            if self.on_trial_since is None:
                self.on_trial_since = stamp
            if stamp - self.on_trial_since < _TRIAL:
                return result
        self.on_trial_since = None
        if misfit <= _MISMATCHED:
            self._home = apply(np.linalg.inv(observation.camera_from_cell), fixed_points(fit))
        elif elsewhere:
            self._home = None
        return result

    def look(
        self,
        tracker: Tracker,
        result: Result,
        observation: Observation,
        readings: Array,
        rest: Callable[[], DepthImage],
    ) -> Result:
        """Look for another robot if that is due, and return the result for the robot that is to be followed.

        `rest` gives the image without the tracked robots.
        """
        ours = result.track.assessment
        if observation.stamp - self._last_look < self._period or (self._looks and ours.fit.problem.keypoints):
            return result  # The second condition limits an image to one run of the network.
        self._last_look = observation.stamp
        self._looks += 1
        if not self._doubting:
            self._other_ruled_out = False
        unaided = observation._replace(image=rest(), offered=observation.offered.nothing())
        for found in self._robots_at(tracker, ours.fit, self._next_offset(ours.fit, observation), unaided):
            self._remember(found.fit, observation)
            theirs = mismatch(start_track(found, unaided).assessment, readings)
            if theirs < _MISMATCHED and mismatch(ours, readings) > theirs + _MISMATCHED:
                self._remember(ours.fit, observation)
                self._doubting = False
                self._home = None
                return tracker.switch_to(found, unaided)
            self._other_ruled_out = self._doubting
        return result

    @property
    def _period(self) -> float:
        if self._doubting and self.other is not None and not self._other_ruled_out:
            return _COMPARING_PERIOD
        return _DOUBTING_PERIOD if self._doubting or self._looks < 2 else _PERIOD

    def _next_offset(self, ours: Fit, observation: Observation) -> Array:
        """Where to look, in metres from our robot. A known other robot is forgotten if its place is seen empty."""
        exploring = self._other_ruled_out and self._looks % 2
        if self.other is None or self._other_camera != observation.camera or exploring:
            return _LOOK_OFFSETS[(self._looks - 1) % len(_LOOK_OFFSETS)]
        places = apply(observation.camera_from_cell, self.other)
        if _sees_past(observation.image, places):
            self.other = None
        return np.asarray(places[0] - ours.state.base[:3, 3])

    def _remember(self, fit: Fit, observation: Observation) -> None:
        self.other = apply(np.linalg.inv(observation.camera_from_cell), fixed_points(fit))
        self._other_camera = observation.camera

    def _robots_at(self, tracker: Tracker, ours: Fit, offset: Array, observation: Observation) -> list[Finding]:
        """The other robots in a wide view of the place at `offset` from ours, which stand the same way up."""
        finder, judged, base = tracker.finder, tracker.finder.fitter.judged, ours.state.base
        up = base[:3, :3] @ finder.fitter.robot.network_up
        nearest, others = finder.look_at(observation.image, ours.keypoints + offset, up, widely=True)
        sets = [found for found in (nearest, *others) if found.heights[judged].sum() > _MIN_PEAK_HEIGHT * len(judged)]
        verified = finder.verified(found for keypoints in sets for found in finder.find(observation, keypoints))
        return [found for found in verified if np.linalg.norm((found.fit.state.base - base)[:3, 3]) > finder.apart]


def _sees_past(image: DepthImage, points: Array) -> bool:
    """Whether the camera sees through any of these (N, 3) points of the optical frame, which lie inside a robot."""
    u, v = (np.ascontiguousarray(points[:, axis] / points[:, 2].clip(1e-3)) for axis in (0, 1))
    project(image.lens, u, v)
    return any(
        reading(image.pixels, *pixel) * image.unit > z + _SEE_THROUGH_DEPTH
        for *pixel, z in zip(u, v, points[:, 2], strict=True)
    )

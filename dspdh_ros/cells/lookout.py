"""Noticing another robot like the one that is followed, and changing to it if the joint states are that one's."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dspdh_ros.cells.naming import mismatch
from dspdh_ros.estimation.fit import Fit
from dspdh_ros.geometry import Array, apply
from dspdh_ros.sensing.image import DepthImage, project, reading
from dspdh_ros.tracking.assessment import assess
from dspdh_ros.tracking.explain import Explanation
from dspdh_ros.tracking.track import Observation, fixed_points, start_track
from dspdh_ros.tracking.tracker import Result, Tracker

_PERIOD = 4.9
"""Seconds between routine looks."""
_DOUBTING_PERIOD = 0.95
"""Seconds before the second look, and between looks while the joint states do not fit the followed robot."""
_COMPARING_PERIOD = 0.19
"""Seconds between comparisons with the joint states, and between looks if they may be those of a known other robot."""
_PROMISING = 0.55
"""The mean peak height that keypoints need to be fitted."""
_MISMATCHED = 1.5
"""The `mismatch` beyond which joint states are not a robot's, and the margin by which another must fit them better."""
_TRIAL = 1.5
"""Seconds for which the joint states must fit a robot in a new place, if the old place is hidden."""
_PAST = 0.1
"""Metres by which a reading must lie behind another robot's place to show that the robot has gone."""
_AROUND = np.array(
    [(0, 0, 0), (0, 0, 0.5), (-1, 0, 0), (1, 0, 0), (0, 0, -0.6), (0, 0, 1.2), (-1, 0, 1), (1, 0, 1), (0, 0, 2)]
)
"""The places that are looked at in turn, in metres from the followed robot along the camera's axes."""


class Lookout:
    """Runs the network once in a while on what the tracked robots leave of an image."""

    def __init__(self) -> None:
        self.other: Array | None = None
        """The `fixed_points` of another robot, in the cell's frame."""
        self._other_camera = 0
        self._other_is_not_ours = False
        """Whether the joint states fit that robot no better, which makes a third one worth looking for."""
        self._looks, self._looked, self._compared = 0, -np.inf, -np.inf
        self._doubting = False
        self._home: Array | None = None
        """The followed robot's `fixed_points` when the joint states last fitted it, in the cell's frame."""
        self.on_trial_since: float | None = None
        """Set while the followed robot stands elsewhere and its old place is hidden, so that it may be a twin."""

    def vet(self, tracker: Tracker, result: Result, observation: Observation, readings: Array) -> Result | None:
        """Compare the followed robot with the joint states, and drop it if it has taken the place of a hidden one."""
        fit, stamp = result.assessment.fit, observation.stamp
        home = None if self._home is None else apply(observation.camera_from_cell, self._home)
        elsewhere = home is not None and np.linalg.norm(fit.state.base[:3, 3] - home[0]) > tracker.finder.apart
        if not elsewhere and stamp - self._compared < _COMPARING_PERIOD:
            return result
        misfit = mismatch(result.assessment, readings)
        self._compared, self._doubting = stamp, misfit > _MISMATCHED
        if home is not None and elsewhere and not _sees_past(observation.image, home):
            if self._doubting:
                self._remember(fit, observation)
                tracker.drop()
                self.on_trial_since = None
                return None
            self.on_trial_since = stamp if self.on_trial_since is None else self.on_trial_since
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
        """Return the result for the robot that is to be followed. `rest` gives the image without the tracked robots."""
        ours = result.assessment
        if observation.stamp - self._looked < self._period or (self._looks and ours.memory.is_checked):
            return result  # the second condition keeps an image to one run of the network
        self._looked, self._looks = observation.stamp, self._looks + 1
        self._other_is_not_ours &= self._doubting
        bare = replace(observation, image=rest(), offered=observation.offered.nothing())
        for found in self._robots_at(tracker, ours.fit, self._next_offset(ours.fit, observation), bare):
            self._remember(found.fit, observation)
            theirs = mismatch(assess(start_track(found, bare), observation.camera), readings)
            if theirs < _MISMATCHED and mismatch(ours, readings) > theirs + _MISMATCHED:
                self._remember(ours.fit, observation)
                self._doubting, self._home = False, None
                return tracker.switch_to(found, bare)
            self._other_is_not_ours = self._doubting
        return result

    @property
    def _period(self) -> float:
        if self._doubting and self.other is not None and not self._other_is_not_ours:
            return _COMPARING_PERIOD
        return _DOUBTING_PERIOD if self._doubting or self._looks < 2 else _PERIOD

    def _next_offset(self, ours: Fit, observation: Observation) -> Array:
        """Where to look. A known other robot is forgotten if its place is seen to be empty."""
        exploring = self._other_is_not_ours and self._looks % 2
        if self.other is None or self._other_camera != observation.camera or exploring:
            return _AROUND[(self._looks - 1) % len(_AROUND)]
        places = apply(observation.camera_from_cell, self.other)
        if _sees_past(observation.image, places):
            self.other = None
        return np.asarray(places[0] - ours.state.base[:3, 3])

    def _remember(self, fit: Fit, observation: Observation) -> None:
        self.other = apply(np.linalg.inv(observation.camera_from_cell), fixed_points(fit))
        self._other_camera = observation.camera

    def _robots_at(self, tracker: Tracker, ours: Fit, offset: Array, observation: Observation) -> list[Explanation]:
        """The other robots in a wide view of the place at `offset` from ours, which stand the same way up."""
        finder, judged, base = tracker.finder, tracker.finder.fitter.judged, ours.state.base
        up = base[:3, :3] @ finder.fitter.robot.network_up
        nearest, others = finder.look_at(observation.image, ours.keypoints + offset, up, widely=True)
        sets = [found for found in (nearest, *others) if found.heights[judged].sum() > _PROMISING * len(judged)]
        verified = finder.verified(finder.explain(observation, keypoints) for keypoints in sets)
        return [found for found in verified if np.linalg.norm((found.fit.state.base - base)[:3, 3]) > finder.apart]


def _sees_past(image: DepthImage, points: Array) -> bool:
    """Whether any of these points inside a robot lies before the reading in its pixel."""
    u, v = (np.ascontiguousarray(points[:, axis] / points[:, 2].clip(1e-3)) for axis in (0, 1))
    project(image.lens, u, v)
    return any(
        reading(image.pixels, *pixel) * image.unit > z + _PAST for *pixel, z in zip(u, v, points[:, 2], strict=True)
    )

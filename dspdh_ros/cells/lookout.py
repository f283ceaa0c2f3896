"""Noticing another robot like the one that is followed, and changing to it if the joint states are that one's."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from dspdh_ros.cells.naming import mismatch
from dspdh_ros.geometry import Array, apply
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.tracking.assessment import assess
from dspdh_ros.tracking.explain import Explanation
from dspdh_ros.tracking.track import Observation, start_track
from dspdh_ros.tracking.tracker import Result, Tracker

_PERIOD, _DOUBTING_PERIOD, _RIVAL_PERIOD = 4.9, 0.95, 0.19
"""Seconds between looks: as a rule; while the joint states are not those of the robot that is followed; and if
another robot is known."""
_PROMISING = 0.55
"""The mean peak height that keypoints need to be fitted."""
_CLEARER = 1.5
"""By how much the joint states must `mismatch` the followed robot more than another, for that one to be taken."""
_AROUND = np.array([(0, 0, 0), (0, 0, 1), (-1, 0, 0), (1, 0, 0), (0, 0, -0.6), (-1, 0, 1), (1, 0, 1), (0, 0, 2)])
"""The places that are looked at in turn: metres from the followed robot, along the camera's axes."""


class Lookout:
    """Runs the network once in a while on what the tracked robots leave of an image."""

    def __init__(self) -> None:
        self.other: Array | None = None
        """The other robot's base, in the cell's frame."""
        self._seen_by, self._spurned = 0, False
        """The camera that saw it, and whether joint states that fit neither robot make a third one worth a look."""
        self._looked, self._compared, self._count, self._urgent = -np.inf, -np.inf, 0, False

    def update(
        self,
        tracker: Tracker,
        result: Result,
        observation: Observation,
        readings: Array,
        rest: Callable[[], DepthImage],
    ) -> Result:
        """The result for the robot that is to be followed. `rest` gives the image without the tracked robots."""
        stamp, ours = observation.stamp, result.assessment
        if stamp - self._compared >= _RIVAL_PERIOD:
            self._compared, self._urgent = stamp, mismatch(ours, readings) > _CLEARER
        due = stamp - self._looked >= (
            _PERIOD if not self._urgent else _DOUBTING_PERIOD if self.other is None or self._spurned else _RIVAL_PERIOD
        )
        if not due or (self._count and ours.memory.is_checked):  # one image gets one run of the network
            return result
        self._looked, self._count, self._spurned = stamp, self._count + 1, self._spurned and self._urgent
        bare, base = replace(observation, image=rest(), offered=observation.offered.nothing()), ours.fit.state.base
        offset = _AROUND[(self._count - 1) % len(_AROUND)]
        if self.other is not None and self._seen_by == observation.camera and not (self._spurned and self._count % 2):
            offset, self.other = apply(observation.camera_from_cell, self.other) - base[:3, 3], None
        for found in self._robots_at(tracker, ours.fit.keypoints + offset, base, bare):
            self._remember(found.fit.state.base, observation)
            theirs = mismatch(assess(start_track(found, bare), observation.camera), readings)
            if theirs < _CLEARER and mismatch(ours, readings) > theirs + _CLEARER:
                self._remember(base, observation)
                self._urgent = False
                return tracker.switch_to(found, bare)
            self._spurned = self._urgent
        return result

    def _remember(self, camera_from_base: Array, observation: Observation) -> None:
        self.other = np.linalg.solve(observation.camera_from_cell, camera_from_base[:, 3])[:3]
        self._seen_by = observation.camera

    def _robots_at(self, tracker: Tracker, points: Array, ours: Array, observation: Observation) -> list[Explanation]:
        """Those in a wide view of these points, the same way up as the followed one and not in its place."""
        finder, judged = tracker.finder, tracker.finder.fitter.judged
        nearest, others = finder.look_at(
            observation.image, points, ours[:3, :3] @ finder.fitter.robot.network_up, widely=True
        )
        sets = [found for found in (nearest, *others) if found.heights[judged].sum() > _PROMISING * len(judged)]
        verified = finder.verified(finder.explain(observation, keypoints) for keypoints in sets)
        return [e for e in verified if np.linalg.norm((e.fit.state.base - ours)[:3, 3]) > finder.apart]

"""Where a robot may stand, from its encoders and with no network."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from dspdh_ros.detection.point_pairs import Candidate, find_candidates
from dspdh_ros.estimation.fit import Fitter
from dspdh_ros.geometry import Array
from dspdh_ros.tracking.track import Observation

_PERIOD = 0.5
"""Seconds of a stream between votes. One takes about half as long."""
_CANDIDATES = 8


class Voter:
    """Runs point-pair voting now and then. In the `background` no image waits for it, and its result serves a later
    one, since the camera and the base stand still."""

    def __init__(self, fitter: Fitter, background: bool = False) -> None:
        self._fitter, self._thread = fitter, ThreadPoolExecutor(1) if background else None
        self._votes: Future[list[Candidate]] | None = None
        self._voted, self._count = -np.inf, 0

    def bases(self, observation: Observation) -> list[Array]:
        """Candidates for `camera_from_base`, best first; none if no vote has ended, or if an encoder is missing."""
        offered, robot = observation.offered, self._fitter.robot
        if (
            self._votes is None
            and observation.stamp - self._voted >= _PERIOD
            and offered.has_encoder[robot.shaping].all()
        ):
            positions = offered.imposed_on(self._fitter.space.neutral).positions
            arguments = robot, positions, observation.image, _CANDIDATES, self._count
            self._voted, self._count = observation.stamp, self._count + 1
            if self._thread is None:
                return [candidate.camera_from_base for candidate in find_candidates(*arguments)]
            self._votes = self._thread.submit(find_candidates, *arguments)
        if self._votes is None or not self._votes.done():
            return []
        votes, self._votes = self._votes, None
        return [candidate.camera_from_base for candidate in votes.result()]

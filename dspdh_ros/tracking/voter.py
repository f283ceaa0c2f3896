"""Proposing poses of the base by point-pair voting, which needs the encoders and no network."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from dspdh_ros.detection.point_pairs import Candidate, find_candidates
from dspdh_ros.estimation.fit import Fitter
from dspdh_ros.geometry import Array
from dspdh_ros.tracking.observation import Observation

_PERIOD = 0.5
"""Seconds between votes. A vote takes about half as long."""
_CANDIDATES = 20


class Voter:
    """Runs point-pair voting periodically.

    In the `background` no image waits for a vote. Its result serves a later image, as camera and base stand still.
    """

    def __init__(self, fitter: Fitter, background: bool = False) -> None:
        self._fitter = fitter
        self._thread = ThreadPoolExecutor(1) if background else None
        self._votes: Future[list[Candidate]] | None = None
        self._last_vote = -np.inf
        self._count = 0

    @property
    def is_on_first_vote(self) -> bool:
        """Whether a vote has begun, and none has ended."""
        return self._count == 1 and self._votes is not None

    def bases(self, observation: Observation) -> list[Array]:
        """Candidates for `camera_from_base`, best first; none if no vote has ended, or if an encoder is missing."""
        offered, robot = observation.offered, self._fitter.robot
        if (
            self._votes is None
            and observation.stamp - self._last_vote >= _PERIOD
            and offered.has_encoder[robot.shaping].all()
        ):
            positions = offered.imposed_on(self._fitter.space.neutral).positions
            arguments = robot, positions, observation.image.copied(), _CANDIDATES, self._count, observation.earlier
            self._last_vote = observation.stamp
            self._count += 1
            if self._thread is None:
                return [candidate.camera_from_base for candidate in find_candidates(*arguments)]
            self._votes = self._thread.submit(find_candidates, *arguments)
        if self._votes is None or not self._votes.done():
            return []
        votes, self._votes = self._votes, None
        return [candidate.camera_from_base for candidate in votes.result()]

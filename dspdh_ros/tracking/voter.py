"""Proposing poses of the base from the encoders, with no network: by what has moved, and by point-pair voting."""

from concurrent.futures import Future, ThreadPoolExecutor

import numpy as np

from dspdh_ros.detection.motion import Shot, find_by_motion
from dspdh_ros.detection.point_pairs import find_candidates
from dspdh_ros.estimation.fit import Fitter
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.tracking.observation import Observation

_PERIOD = 0.39
"""Seconds between votes. A vote takes about as long."""
_BY_VOTING, _BY_MOTION = 20, 2
"""How many poses each method proposes."""
_SHOTS, _OLDEST = 8, 10.0
"""How many images are kept for their motion, and for how many seconds."""
_MOVED = 0.005
"""The share of the robot's size by which a keypoint must move for another image to be kept."""


class Voter:
    """Proposes periodically, for one camera.

    In the `background` no image waits for that. The result serves a later image, as camera and base stand still.
    """

    def __init__(self, fitter: Fitter, background: bool = False) -> None:
        self._fitter = fitter
        self._thread = ThreadPoolExecutor(1) if background else None
        self._votes: Future[list[list[Array]]] | None = None
        self._kept: list[tuple[float, Array, Shot]] = []
        self._last_vote = -np.inf
        self._count = 0

    @property
    def is_on_first_vote(self) -> bool:
        """Whether a vote has begun, and none has ended."""
        return self._count == 1 and self._votes is not None

    def bases(self, observation: Observation) -> list[list[Array]]:
        """Each method's candidates for `camera_from_base`; none if no vote has ended, or if an encoder is missing."""
        if observation.offered.has_encoder[self._fitter.robot.shaping].all():
            shot = Shot(
                observation.image.copied(), observation.offered.imposed_on(self._fitter.space.neutral).positions
            )
            shots = self._keep(observation, shot)
            if self._votes is None and observation.stamp - self._last_vote >= _PERIOD:
                self._last_vote = observation.stamp
                self._count += 1
                if self._thread is None:
                    return self._propose(shot, shots, self._count - 1)
                self._votes = self._thread.submit(self._propose, shot, shots, self._count - 1)
        if self._votes is None or not self._votes.done():
            return []
        votes, self._votes = self._votes, None
        return votes.result() if observation.stamp - self._last_vote < _OLDEST else []

    def warm_up(self, shot: Shot, camera: Camera) -> None:
        """Run both methods on an image of the robot, so that their kernels are loaded."""
        self._propose(shot, [shot, shot, shot._replace(image=DepthImage.of(0 * shot.image.pixels, camera))], 0)

    def _keep(self, observation: Observation, shot: Shot) -> list[Shot]:
        """Add an image if the robot has moved, and make room by dropping the one that differs least from the next."""
        robot, stamp, kept = self._fitter.robot, observation.stamp, self._kept
        kept[:] = [old for old in kept if 0 < stamp - old[0] < _OLDEST and old[2].image.lens is shot.image.lens]
        points = robot.locate(robot.kinematics.forward(shot.positions))
        if not kept or abs(points - kept[-1][1]).max() > _MOVED * self._fitter.size:
            kept.append((stamp, points, shot))
        if len(kept) > _SHOTS:
            del kept[abs(np.diff([old[1] for old in kept], axis=0)).max((1, 2)).argmin()]
        return [old[2] for old in kept]

    def _propose(self, newest: Shot, shots: list[Shot], seed: int) -> list[list[Array]]:
        robot = self._fitter.robot
        by_motion = find_by_motion(robot, shots, _BY_MOTION, seed) if len(shots) > 2 else []
        by_voting = find_candidates(robot, newest.positions, newest.image, _BY_VOTING, seed)
        return [[candidate.camera_from_base for candidate in found] for found in (by_motion, by_voting)]

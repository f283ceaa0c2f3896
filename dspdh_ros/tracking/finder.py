"""Turning what the detectors propose into findings."""

from collections.abc import Callable, Iterable, Sequence

import numpy as np

from dspdh_ros.detection.detector import Detector
from dspdh_ros.detection.scan import Scan
from dspdh_ros.detection.view import View
from dspdh_ros.estimation.fit import Fitter, Problem
from dspdh_ros.estimation.keypoint_term import Keypoints
from dspdh_ros.estimation.state import State
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.tracking.evidence import CERTAIN, SURE
from dspdh_ros.tracking.observation import Observation
from dspdh_ros.tracking.proposals import Proposer
from dspdh_ros.tracking.search import Finding, Search

_SHARP, _SHARPER = 0.8, 0.03
"""The mean peak height at which a second look, in a view that is aimed at the robot, would add nothing; and the gain
in it for which a place is searched again."""
_MARGIN = 0.25
"""Metres round a robot's keypoints that the network is shown when its place is known, at the network's scale."""
_WIDE_MARGINS = np.inf, 0.45
"""The same, across and down, in a look for other robots. With the whole height, that frame would be the slowest."""


class Finder:
    """Searches from the network's keypoints in a view, and from the poses that voting proposes. It keeps no state."""

    def __init__(
        self, fitter: Fitter, detector: Detector, in_workspace: Callable[[Array], bool] = lambda camera_from_base: True
    ) -> None:
        """`in_workspace` says whether a robot with a given `camera_from_base` may be the one that is wanted."""
        self.fitter, self._detector, self.in_workspace = fitter, detector, in_workspace
        self.scan, self.proposer, self.is_general = Scan(detector.model), Proposer(fitter), detector.model.general
        self.apart = fitter.size / 8
        """Metres. Two bases that are further apart belong to two robots."""

    def search(self, observation: Observation, problem: Problem) -> Search:
        return Search(self.fitter, self.proposer, observation, problem)

    def find(
        self,
        observation: Observation,
        keypoints: Keypoints | None,
        bases: Sequence[Array] = (),
        scan_from: float = SURE,
    ) -> list[Finding]:
        """The result of `Search.find`, if there is one. A poor fit is tried again with two like limbs exchanged."""
        search = self.search(observation, Problem(observation.image, keypoints, earlier=observation.earlier))
        found = search.find(bases, scan_from)
        if found and keypoints and found.fit.is_poor and (exchanged := self.proposer.exchanged(keypoints)):
            again = self.search(observation, Problem(observation.image, exchanged, earlier=observation.earlier))
            if other := again.find(bases, scan_from):
                found = again.against(other, found) if other.presence > found.presence else search.against(found, other)
        return [found] if found else []

    def in_view(
        self, observation: Observation, view: View, known: Sequence[Finding] = (), scan_from: float = SURE
    ) -> list[Finding]:
        """One for each set of keypoints in a view, unless one that is `known` came from as good a set at its place."""
        found = []
        for keypoints in self._detector.detect(observation.image, view):
            if self._detector.strength(keypoints) < _SHARP:
                keypoints = self._second_look(observation, keypoints)
            if not any(self._repeats(keypoints, e.fit.problem.keypoints) for e in known if e.fit.problem.keypoints):
                found += self.find(observation, keypoints, scan_from=scan_from)
        return found

    def verified(self, findings: Iterable[Finding], least: float = SURE) -> list[Finding]:
        """Those in the workspace that have so many log-odds."""
        return [found for found in findings if found.presence > least and self.in_workspace(found.fit.state.base)]

    def look_at(
        self, image: DepthImage, expected: Array, up: Array, widely: bool = False
    ) -> tuple[Keypoints, list[Keypoints]]:
        """The network's keypoints of the robot that is expected at these, and those of any others near it, or
        `widely` round it."""
        view = self.scan.focused(expected, up).around(expected, _WIDE_MARGINS if widely else _MARGIN / self.scan.scale)
        sets = self._detector.detect(image, view)
        ours = max(sets, key=lambda keypoints: self._near(keypoints, expected), default=None)
        if ours is None or not self._near(ours, expected):
            ours = self.fitter.nothing
        return ours, [keypoints for keypoints in sets if keypoints is not ours]

    def is_mirrored(self, observation: Observation, found: Finding) -> bool:
        """Whether a poor fit is of a robot's mirror image, which some drivers send and which looks much like it."""
        if not found.fit.is_poor or not len(self.fitter.judged):
            return False
        image, (expected, up) = observation.image.mirrored(), self.target(found.fit.state)
        keypoints, _ = self.look_at(image, expected * [-1, 1, 1], up * [-1, 1, 1], widely=True)
        others = self.find(observation._replace(image=image, earlier=None), keypoints, scan_from=np.inf)
        return any(not other.fit.is_poor for other in self.verified(others, max(found.presence, 0) + CERTAIN))

    def target(self, state: State) -> tuple[Array, Array]:
        """A state's keypoints, and the direction that the network expects to be up."""
        robot = self.fitter.robot
        return robot.locate(self.fitter.space.poses(state)), state.base[:3, :3] @ robot.network_up

    def _near(self, keypoints: Keypoints, expected: Array) -> float:
        return float(keypoints.heights @ (np.linalg.norm(keypoints.points - expected, axis=1) < self.apart))

    def _repeats(self, keypoints: Keypoints, earlier: Keypoints) -> bool:
        strength = self._detector.strength
        same_place = self._near(keypoints, earlier.points) > keypoints.heights.sum() / 2
        return same_place and strength(keypoints) < strength(earlier) + _SHARPER

    def _second_look(self, observation: Observation, first: Keypoints) -> Keypoints:
        """In a view that is aimed at the keypoints and stands them upright, if they are sharper there."""
        state = self.fitter.to_keypoints(first, self.proposer.placed(self.fitter.space.neutral.positions, first))
        second, _ = self.look_at(observation.image, *self.target(state))
        return max(first, second, key=self._detector.strength)


def best_of(findings: Iterable[Finding]) -> Finding | None:
    return max(findings, key=lambda found: found.rank, default=None)

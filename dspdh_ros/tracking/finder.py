"""Turning what the detectors propose into explanations of an image."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from dspdh_ros.detection.detector import Detector
from dspdh_ros.detection.scan import Scan
from dspdh_ros.detection.view import View
from dspdh_ros.estimation.fit import FROM_AFAR, Fit, Fitter, Problem
from dspdh_ros.estimation.keypoint_term import Keypoints
from dspdh_ros.estimation.state import State
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.tracking.explain import Explainer, Explanation
from dspdh_ros.tracking.hypotheses import are_distinct, lead
from dspdh_ros.tracking.limbs import whole_robot
from dspdh_ros.tracking.track import Observation
from dspdh_ros.tracking.verification import TO_FIND

_SHARP, _SHARPER = 0.8, 0.03
"""The mean peak height at which a second look, in a view that is aimed at the robot, would add nothing; and the gain
in it for which a place is searched again."""
_MARGIN = 0.25
"""Metres round a robot's keypoints that the network is shown when the robot's place is known."""
_WIDE_MARGINS = np.inf, 0.45
"""The same, across and down, in a look for other robots. With the whole height, that frame would be the slowest."""


class Finder:
    """Explains the network's keypoints in a view, and the poses that voting proposes. It keeps no state."""

    def __init__(
        self, fitter: Fitter, detector: Detector, in_workspace: Callable[[Array], bool] = lambda camera_from_base: True
    ) -> None:
        """`in_workspace` says whether a robot with a given `camera_from_base` may be the one that is wanted."""
        self.fitter, self._detector, self.in_workspace = fitter, detector, in_workspace
        self.scan, self.explainer = Scan(detector.model), Explainer(fitter)
        self.limbs, self.is_general = self.explainer.search.limbs, detector.model.general
        self.apart = float(np.ptp(fitter.robot.keypoint_samples.reshape(-1, 3), axis=0).mean()) / 8
        """Metres. Two bases that are further apart belong to two robots."""

    def rounds(self, observation: Observation) -> Iterator[list[Callable[[], View]]]:
        """The scan's views, after the one that a supplied camera pose suggests."""
        if observation.offered.camera_from_base is not None:
            state = observation.offered.imposed_on(self.fitter.space.neutral)
            yield [partial(self.scan.focused, *self.target(state))]
        yield from self.scan.rounds(observation.image)

    def explanations(
        self, observation: Observation, view: View, known: Sequence[Explanation] = ()
    ) -> list[Explanation]:
        """One for each set of keypoints in a view, unless one that is `known` came from as good a set at its place."""
        sets, offered, found = self._detector.detect(observation.image, view), observation.offered, []
        if not sets and offered.camera_from_base is not None and offered.has_encoder.any() and not known:
            return [self.explain(observation, self._detector.nothing())]
        for keypoints in sets:
            if self._detector.strength(keypoints) < _SHARP:
                keypoints = self._second_look(observation, keypoints)
            if not any(self._repeats(keypoints, e.fit.problem.keypoints) for e in known if e.fit.problem.keypoints):
                found.append(self.explain(observation, keypoints))
        return found

    def explain(self, observation: Observation, keypoints: Keypoints, start: Array | None = None) -> Explanation:
        """`start` is a `camera_from_base` to search from if there are no keypoints."""
        problem = Problem(observation.image, observation.camera, observation.offered, keypoints, start=start)
        return self.explainer(problem, observation.stamp)

    def posed_fits(self, observation: Observation, bases: list[Array], positions: Array | None = None) -> list[Fit]:
        """The robot at its encoders' positions, or else at `positions`, fitted from each `camera_from_base`. The
        best comes first."""
        neutral, nothing = self.fitter.space.neutral, self._detector.nothing()
        positions = observation.offered.imposed_on(neutral).positions if positions is None else positions
        problem = Problem(observation.image, observation.camera, observation.offered, nothing)
        fits = [self.fitter.refine_from_afar(problem, State(base, positions, neutral.biases)) for base in bases]
        if fits:
            problem = replace(problem, noise=max(fits, key=Fit.score).noise)
        return sorted((self.fitter.refine(problem, fit.state, fit) for fit in fits), key=Fit.score, reverse=True)

    def posed(self, observation: Observation, bases: list[Array]) -> list[Explanation]:
        """The best of those fits inside the workspace, if any, with the others that it does not rule out."""
        unplaced = replace(observation, offered=observation.offered.without_camera_pose())
        fits = [fit for fit in self.posed_fits(unplaced, bases) if self.in_workspace(fit.state.base)]
        if not fits:
            return []
        best, whole = (
            self.explain(unplaced, self._detector.nothing(), fits[0].state.base),
            whole_robot(self.fitter.robot),
        )
        leads = [
            (whole, fit.state, lead(fits[0], fit))
            for fit in fits
            if are_distinct(self.fitter, fit.state, fits[0].state)
        ]
        rivals = best.finding.rivals + [rival for rival in leads if rival[2] < 1][:2]
        return [self.explainer.judged(best.finding._replace(rivals=rivals), observation.offered, observation.stamp)]

    def verified(self, explanations: Iterable[Explanation]) -> list[Explanation]:
        return [e for e in explanations if e.evidence > TO_FIND and self.in_workspace(e.fit.state.base)]

    def look_at(
        self, image: DepthImage, expected: Array, up: Array, widely: bool = False
    ) -> tuple[Keypoints, list[Keypoints]]:
        """The network's keypoints of the robot that is expected at these, and those of any others near it, or
        `widely` round it."""
        sets = self._detector.detect(
            image, self.scan.focused(expected, up).around(expected, _WIDE_MARGINS if widely else _MARGIN)
        )
        ours = max(sets, key=lambda keypoints: self._near(keypoints, expected), default=None)
        if ours is None or not self._near(ours, expected):
            ours = self._detector.nothing()
        return ours, [keypoints for keypoints in sets if keypoints is not ours]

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
        fitter, neutral = self.fitter, self.fitter.space.neutral
        nothing = observation.offered.nothing()
        start = neutral._replace(base=self.explainer.search.base_for(neutral.positions, first))
        (state,) = fitter.to_keypoints(
            Problem(observation.image, observation.camera, nothing, first), [start], FROM_AFAR
        )
        second, _ = self.look_at(observation.image, *self.target(state))
        return max(first, second, key=self._detector.strength)


def best_of(explanations: list[Explanation]) -> Explanation | None:
    """The one that agrees with the most supplied measurements, and of those the likeliest."""
    return max(explanations, key=lambda e: (e.fit.problem.supplied.count, e.evidence), default=None)

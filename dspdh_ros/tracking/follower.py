"""Carrying a track to the next image: predict, fit, check with the network if need be, and correct."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from dspdh_ros.estimation.depth_term import Noise
from dspdh_ros.estimation.fit import FROM_NEARBY, FROM_PREDICTION, Fit, Problem
from dspdh_ros.estimation.keypoint_term import Keypoints
from dspdh_ros.estimation.priors import Supplied
from dspdh_ros.estimation.scale import ScaleEstimate
from dspdh_ros.geometry import Array
from dspdh_ros.tracking import gating
from dspdh_ros.tracking.explain import MOST_REVISIONS
from dspdh_ros.tracking.finder import Finder
from dspdh_ros.tracking.track import CameraMemory, Observation, Phase, Track, faulty_encoders
from dspdh_ros.tracking.verification import Check, evidence

_EVIDENCE_SECONDS = 1.0
"""The time constant of a track's average evidence."""


class Step:
    """One track and one image. The network runs at most once, when its keypoints are first asked for."""

    def __init__(self, finder: Finder, track: Track, observation: Observation) -> None:
        self._fitter, self._finder, self.track, self.observation = finder.fitter, finder, track, observation
        self.seconds = max(observation.stamp - track.stamp, 0.0)
        self.memory = track.cameras.get(observation.camera)
        self._predicted = track.belief.predicted(min(self.seconds, 1.0))
        self._prior = self._predicted.prior(observation.camera_from_cell)

    @property
    def predicted_base(self) -> Array:
        """`camera_from_base`"""
        return self._prior.mean.base

    @cached_property
    def detections(self) -> tuple[Keypoints, list[Keypoints]]:
        """The network's keypoints of this robot, and those of others in the same view."""
        expected, up = self._finder.target(self._prior.mean)
        return self._finder.look_at(self.observation.image, expected, up, self.track.phase is Phase.COASTING)

    @property
    def encoders_jump(self) -> bool:
        """Whether an encoder that was believed is far from the prediction. The image must then vouch for it again."""
        space, offered = self._fitter.space, self.observation.offered
        if not (self.memory and offered.has_encoder.any()):
            return False
        jumps = abs(space.kinematics.wrapped(self.memory.believed(offered).encoders - self._prior.mean.positions))
        spreads = np.sqrt(np.diag(self._predicted.covariance)[space.joints])
        return bool((jumps > 3 * spreads + np.where(space.kinematics.revolute, *gating.ENCODER_SLACK)).any())

    def follow(self, with_network: bool) -> tuple[Track, float]:
        """The corrected track, and this image's evidence for it."""
        observation, memory, belief = self.observation, self.memory, self._predicted
        supplied = memory.believed(observation.offered) if memory else observation.offered
        keypoints = self.detections[0] if with_network else None
        noise = memory.fit.noise if memory else Noise()
        fit = self._fit(Problem(observation.image, observation.camera, supplied, keypoints, self._prior, noise))
        for remaining in reversed(range(MOST_REVISIONS + 1)):
            check, scale = self._checked(fit) if with_network or not memory else (memory.check, memory.scale)
            revised = gating.revised(fit, observation.offered, check, scale)
            # What the belief holds of the base and the scale rests on what was trusted of them.
            outdated = _moves_base(fit.problem.supplied, revised) if revised else gating.base_has_moved(fit)
            if not remaining or not (revised or (outdated and belief is self._predicted)):
                break
            belief = self._predicted.disturbed() if outdated else belief
            prior = belief.prior(observation.camera_from_cell)
            fit = self._fitter.refine(
                replace(fit.problem, supplied=revised or fit.problem.supplied, prediction=prior), fit.state, fit
            )
        assert fit.problem.prediction
        state = fit.state._replace(base=np.linalg.solve(observation.camera_from_cell, fit.state.base))
        belief = belief.corrected(fit.problem.prediction, state, fit.information, self.seconds)
        searched, tolerated_links = (
            (memory.searched, memory.tolerated_links) if memory else (-np.inf, np.zeros_like(fit.contradicted))
        )
        faulty = faulty_encoders(fit, observation.offered, memory)
        memory = CameraMemory(
            fit, observation.stamp, observation.offered, check, scale, searched, tolerated_links, faulty
        )
        log_odds, share = evidence(fit, check.agreement), 1 - np.exp(-self.seconds / _EVIDENCE_SECONDS)
        track = replace(
            self.track,
            belief=belief,
            stamp=max(observation.stamp, self.track.stamp),
            cameras=self.track.cameras | {observation.camera: memory},
            evidence=self.track.evidence + share * (log_odds - self.track.evidence),
        )
        return track, log_odds

    def is_same(self, fit: Fit) -> bool:
        """Whether a fit stands where this track does, and not in another robot's place."""
        return bool(np.linalg.norm(fit.state.base[:3, 3] - self.predicted_base[:3, 3]) < self._finder.apart)

    def _checked(self, fit: Fit) -> tuple[Check, ScaleEstimate]:
        """What is worked out only when the network has run, since it changes slowly."""
        stamp, memory, scale = self.observation.stamp, self.memory, ScaleEstimate.of(fit)
        return Check.of(fit, stamp), memory.scale.followed_by(scale, stamp - memory.check.stamp) if memory else scale

    def _fit(self, problem: Problem) -> Fit:
        start = problem.supplied.without_camera_pose().imposed_on(self._prior.mean)
        if problem.keypoints:
            (start,) = self._fitter.to_keypoints(problem, [start], FROM_NEARBY[:3])
        return self._fitter.refine(problem, start, self.memory.fit if self.memory else None, FROM_PREDICTION)


def _moves_base(before: Supplied, after: Supplied) -> bool:
    pose_changed = (before.camera_from_base is None) != (after.camera_from_base is None)
    return pose_changed or before.nominal_scale != after.nominal_scale

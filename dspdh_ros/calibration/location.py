"""Finding a robot in many frames from its encoders alone. Each of some frames proposes poses, and all judge them."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dspdh_ros.calibration.bundle import View
from dspdh_ros.errors import DspdhError
from dspdh_ros.estimation.fit import Fit
from dspdh_ros.geometry import Array, align, apply
from dspdh_ros.tracking.assessment import assess
from dspdh_ros.tracking.finder import Finder
from dspdh_ros.tracking.search import Finding
from dspdh_ros.tracking.track import Observation, start_track
from dspdh_ros.tracking.verification import TO_FIND
from dspdh_ros.tracking.voter import Voter

_PROPOSERS, _PROPOSALS, _JUDGES = 6, 2, 12
"""How many frames vote, how many poses each proposes, and how many frames judge them."""
_ROUNDS = 4
"""How often the judges may move a proposal."""
_SAME = 0.05
"""Metres. Two poses are one if no keypoint of any judging frame differs by more."""
_DECISIVE, _MOST_SAY = 2.0, 10.0
"""The mean log-odds by which the best pose must lead the next, and the most log-odds that one frame contributes."""


class PendingFrame(NamedTuple):
    """A frame that waits to be searched with its encoders."""

    observation: Observation
    stamp: float | None
    number: int


class _Verdict(NamedTuple):
    """What the judging frames say of one pose."""

    log_odds: float
    base: Array
    points: Array
    """The keypoints of all of them, in the base's frame."""

    def is_at(self, base: Array) -> bool:
        return bool(abs(apply(base, self.points) - apply(self.base, self.points)).max() < _SAME)


def locate(finder: Finder, frames: list[PendingFrame]) -> list[View]:
    """The frames that show the robot at the pose on which they agree. The list is empty if there is no such pose."""
    observations = [frame.observation for frame in frames]
    proposals = [
        fit.state.base
        for observation in _spread(observations, _PROPOSERS)
        for fit in finder.posed_fits(observation, Voter(finder.fitter).bases(observation))[:_PROPOSALS]
    ]
    verdicts: list[_Verdict] = []
    for base in proposals:
        if not any(verdict.is_at(base) for verdict in verdicts):
            verdicts.append(_judged(finder, _spread(observations, _JUDGES), base))
    best = max(verdicts, key=lambda verdict: verdict.log_odds, default=None)
    if best is None or best.log_odds < TO_FIND:
        return []
    if any(other.log_odds > best.log_odds - _DECISIVE and not best.is_at(other.base) for other in verdicts):
        raise DspdhError("two camera poses fit the frames about equally well: move the arm through more poses")
    return [view for frame in frames if (view := _view(finder, frame, best.base))]


def _judged(finder: Finder, judges: list[Observation], base: Array) -> _Verdict:
    """The judges draw a rough proposal towards the pose that they see, and it is judged where it comes to rest."""
    for _ in range(_ROUNDS):
        fits = [_held_at(finder, observation, base) for observation in judges]
        log_odds = [finder.fitter.errors.log_odds(fit.features(0.0), posed=True) for fit in fits]
        points = np.vstack([apply(np.linalg.inv(fit.state.base), fit.keypoints) for fit in fits])
        drawn = align(points, np.vstack([fit.keypoints for fit in fits]), np.ones(len(points)))
        verdict = _Verdict(np.clip(log_odds, -_MOST_SAY, _MOST_SAY).mean(), drawn, points)
        if verdict.is_at(base) or verdict.log_odds < TO_FIND - _DECISIVE:
            break
        base = drawn
    return verdict


def _spread(observations: list[Observation], count: int) -> list[Observation]:
    return [observations[i] for i in np.unique(np.linspace(0, len(observations) - 1, count).round().astype(int))]


def _held_at(finder: Finder, observation: Observation, base: Array) -> Fit:
    held = replace(observation, offered=replace(observation.offered, camera_from_base=base))
    return finder.posed_fits(held, [base])[0]


def _view(finder: Finder, frame: PendingFrame, base: Array) -> View | None:
    """What one frame shows near that pose once the encoders are let go, so that they can be checked against it."""
    observation = frame.observation
    fit = _held_at(finder, observation, base)
    if finder.fitter.errors.log_odds(fit.features(0.0), posed=True) < -TO_FIND:
        return None
    free = replace(observation, offered=observation.offered.nothing())
    (fit,) = finder.posed_fits(free, [fit.state.base], fit.state.positions)
    alone = assess(start_track(finder.explainer.judged(Finding(fit, []), free.offered, free.stamp), free), 0)
    return View(alone, observation.offered.encoders, frame.stamp, frame.number)

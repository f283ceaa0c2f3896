"""Finding a robot in many frames from its encoders alone. Each of some frames proposes poses, and all judge them."""

from typing import NamedTuple

import numpy as np

from dspdh_ros.calibration.bundle import View
from dspdh_ros.errors import DspdhError
from dspdh_ros.estimation.fit import FROM_AFAR, Problem
from dspdh_ros.estimation.posterior import Mode, Supplied
from dspdh_ros.geometry import Array, align, apply
from dspdh_ros.tracking.evidence import CERTAIN, SURE, noise_cost
from dspdh_ros.tracking.finder import Finder
from dspdh_ros.tracking.observation import Observation
from dspdh_ros.tracking.search import Finding
from dspdh_ros.tracking.step import start_track
from dspdh_ros.tracking.voter import Voter

_PROPOSERS, _PROPOSALS, _JUDGES = 6, 2, 12
"""How many frames vote, how many poses each proposes, and how many frames judge them."""
_ROUNDS = 4
"""How often the judges may move a proposal."""
_SAME = 0.05
"""Metres. Two poses are one if no keypoint of any judging frame differs by more."""
_DECISIVE, _MOST_SAY = 3.0, 30.0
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
    proposals = []
    for observation in _spread(observations, _PROPOSERS):
        modes = [_fitted(finder, observation, base, held=False) for base in Voter(finder.fitter).bases(observation)[-1]]
        proposals += [mode.fit.state.base for mode in sorted(modes, key=_log_odds, reverse=True)[:_PROPOSALS]]
    verdicts: list[_Verdict] = []
    for base in proposals:
        if not any(verdict.is_at(base) for verdict in verdicts):
            verdicts.append(_judged(finder, _spread(observations, _JUDGES), base))
    best = max(verdicts, key=lambda verdict: verdict.log_odds, default=None)
    if best is None or best.log_odds < SURE:
        return []
    if any(other.log_odds > best.log_odds - _DECISIVE and not best.is_at(other.base) for other in verdicts):
        raise DspdhError("two camera poses fit the frames about equally well: move the arm through more poses")
    return [view for frame in frames if (view := _view(finder, frame, best.base))]


def _judged(finder: Finder, judges: list[Observation], base: Array) -> _Verdict:
    """The judges draw a rough proposal towards the pose that they see, and it is judged where it comes to rest."""
    for _ in range(_ROUNDS):
        modes = [_fitted(finder, observation, base, held=True) for observation in judges]
        fits, log_odds = [mode.fit for mode in modes], list(map(_log_odds, modes))
        points = np.vstack([apply(np.linalg.inv(fit.state.base), fit.keypoints) for fit in fits])
        drawn = align(points, np.vstack([fit.keypoints for fit in fits]), np.ones(len(points)))
        verdict = _Verdict(np.clip(log_odds, -_MOST_SAY, _MOST_SAY).mean(), drawn, points)
        if verdict.is_at(base) or verdict.log_odds < 0:
            break
        base = drawn
    return verdict


def _spread(observations: list[Observation], count: int) -> list[Observation]:
    return [observations[i] for i in np.unique(np.linspace(0, len(observations) - 1, count).round().astype(int))]


def _fitted(finder: Finder, observation: Observation, base: Array, held: bool) -> Mode:
    """The robot at its encoders' positions, from a `camera_from_base` that it may be `held` to."""
    offered = Supplied(observation.offered.encoders, base)
    start, observation = (
        offered.imposed_on(finder.fitter.space.neutral),
        observation._replace(offered=offered) if held else observation,
    )
    return finder.search(observation, Problem(observation.image)).trusting(start)


def _log_odds(mode: Mode) -> float:
    """What one frame says for a pose of the base that all frames share."""
    return float(mode.fit.scores.sum() - noise_cost(mode.fit) - SURE)


def _view(finder: Finder, frame: PendingFrame, base: Array) -> View | None:
    """What one frame shows near that pose once the encoders are let go, so that they can be checked against it."""
    held = _fitted(finder, frame.observation, base, held=True)
    if _log_odds(held) < -SURE:
        return None
    free = frame.observation._replace(offered=frame.observation.offered.nothing())
    mode = finder.search(free, held.fit.problem).fitted(held.fit.state, False, FROM_AFAR)
    alone = start_track(Finding(mode, (), CERTAIN, finder.proposer.scanned), free).assessment
    return View(alone, frame.observation.offered.encoders, frame.stamp, frame.number)

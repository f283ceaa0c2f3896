"""A leading mode and its rivals, each with its log-odds against the leader."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from dspdh_ros.estimation.bounds import MAX_ANGLE_BOUND, MAX_BOUND, reach, results_of
from dspdh_ros.estimation.depth_term import SCORE
from dspdh_ros.estimation.fit import Fit, Fitter
from dspdh_ros.estimation.keypoint_term import Keypoints
from dspdh_ros.estimation.posterior import Mode
from dspdh_ros.estimation.state import State
from dspdh_ros.geometry import Array, apply
from dspdh_ros.tracking.evidence import LOOK, SURE, base_cost, joint_costs, limit_costs
from dspdh_ros.tracking.limbs import Limb, whole_robot

ANCHOR = 0.012
"""The spread, in metres, with which a proposal is held to given keypoints."""
_SAME = 0.5
"""Two states are one mode if no result differs by this share of the largest bound at which it is reported."""
_DROPPED, _OVERTAKES = -SURE - 1.5, (0.5, 2.3)
"""The log-odds below which a rival is forgotten, and above which it takes the lead: in a search, and from a track.
Until then the bounds cover it, and the filter is left alone."""
_LOOKS = 2.5
"""The most looks whose evidence adds up. Without a limit, a small steady error would add up to certainty."""
_SCORE_ERROR = 0.25, 0.75
"""The share by which a link's score may differ between two fits that are equally right: if it has another pose in
them, and if not."""
_MOVED = np.array([MAX_ANGLE_BOUND] * 3 + [MAX_BOUND / 2])


def held_to(fitter: Fitter, points: Array, start: State, anchored: Array, held: Array | None = None) -> State:
    """The state near `start` that puts the keypoints of the mask `anchored` at these points."""
    anchors = Keypoints(points, np.full(len(points), ANCHOR), anchored.astype(float))
    unbiased = start._replace(biases=fitter.space.neutral.biases)
    return fitter.to_keypoints(anchors, unbiased, held)._replace(biases=start.biases)


def distances(fitter: Fitter, state: State, other: State) -> Array:
    """How far each result of another state lies from this one's."""
    positions = other.positions.copy()
    positions[fitter.tool_rolls] = state.positions[fitter.tool_rolls]  # Those are never known from the image.
    return results_of(fitter).distances(state, other._replace(positions=positions))


def are_distinct(fitter: Fitter, state: State, other: State, bounds: Array | float = 0.0) -> bool:
    """Whether two states are two modes: a result that the image could show differs much, and by more than `bounds`."""
    results = results_of(fitter)
    return bool((distances(fitter, state, other) > np.maximum(_SAME * results.limits, bounds))[results.shown].any())


def _has_moved(old: Fit, new: Fit) -> Array:
    return np.asarray((abs(new.poses - old.poses)[:, :3] > _MOVED).any((1, 2)))


def gain(old: Fit, new: Fit, limb: Limb) -> float:
    """The log-odds that an image gives one fit of a limb over another.

    Each link's change of score is shrunk as far as it could be the score's own error.
    """
    changes = new.scores - old.scores
    errors = np.where(_has_moved(old, new), *_SCORE_ERROR) * np.minimum(old.scores, new.scores).clip(1e-3)
    return float((changes**3 / (changes**2 + errors**2))[limb.links].sum())


@dataclass(frozen=True, eq=False)
class Rival:
    """Another mode of one limb, as it was at its last comparison with the leader."""

    limb: Limb
    state: State
    leader: State
    distances: Array
    bounds: Array
    """How far each result was from the leader's, and its own bound there, or 0 where that is the leader's."""
    prior: float
    evidence: float
    """Its log-odds against the leader: from the costs of the two, and from the images so far."""
    since: float
    compared: float
    """The stamps of the first comparison and of the last."""
    camera: int
    """That of the last, in whose frame the states are."""
    links: Array
    support: float
    """A mask of the links that it has elsewhere, and what the leader scored for them at the last comparison."""

    @property
    def odds(self) -> float:
        return self.prior + self.evidence

    def is_due(self, leader: Fit, stamp: float) -> bool:
        """Whether to compare them again. If only angles differ, that is rarer the longer they have been undecided,
        unless the view of what differs has become better."""
        moves_keypoints = self.distances[results_of(leader.fitter).keypoints].max() > _SAME * MAX_BOUND
        longest = (1 if moves_keypoints else 12) * LOOK
        waited = stamp - self.compared >= min(max(self.compared - self.since, 0.8 * LOOK), longest)
        return waited or bool(leader.tally[self.links, SCORE].sum() > 1.5 * self.support + SURE)

    def beside(self, fitter: Fitter, leader: State) -> State:
        """Where it would be now that the leader has moved on."""
        if leader is self.leader:
            return self.state
        motion = leader.base @ np.linalg.inv(self.leader.base)
        own, old, new = (fitter.robot.locate(fitter.space.poses(s)) for s in (self.state, self.leader, leader))
        positions = self.state.positions + leader.positions - self.leader.positions
        start = self.limb.grafted(leader, State(motion @ self.state.base, positions, leader.biases))
        return held_to(fitter, new + apply(motion, own) - apply(motion, old), start, fitter.is_landmark, self.limb.held)


def reach_of(rivals: Sequence[Rival]) -> Array:
    """The least bounds that cover some rivals. Each counts together with those that lie further away."""
    distances, bounds = np.array([rival.distances for rival in rivals]), np.array([rival.bounds for rival in rivals])
    odds = np.exp([rival.odds for rival in rivals])
    beyond = odds @ (distances >= distances[:, None])
    return np.asarray(reach(beyond / (1 + beyond), distances, bounds).max(0))


class Past(NamedTuple):
    """What the earlier images have given a track."""

    bounds: Array
    links: Array
    """The log-odds that each link is where the track has it."""


class Modes:
    """The modes in one image. Every proposal, whoever made it, is weighed by `challenge`."""

    def __init__(
        self, leader: Mode, camera: int, stamp: float, rivals: tuple[Rival, ...] = (), past: Past | None = None
    ) -> None:
        """A leader that is a track's has a `past`."""
        self.leader, self.rivals, self.first = leader, rivals, leader
        self.was_upset = False
        """Whether a mode has taken the lead so clearly that what was tried against the old leader says nothing."""
        self._fitter, self._camera, self._stamp, self._past = leader.fit.fitter, camera, stamp, past
        self._overtakes = _OVERTAKES[past is not None]
        self._spread = past.bounds if past else self._bounds(leader, leader.fit.state)
        """States that differ by less than the leader's own bounds are one mode."""

    def is_new(self, state: State) -> bool:
        """Whether a state is neither the leader's nor that of a rival that this image has judged."""
        known = [self.leader.fit.state, *(rival.state for rival in self.rivals if self._is_fresh(rival))]
        return all(self._differ(old, state) for old in known)

    def challenge(self, mode: Mode, limb: Limb, handicap: float = 0.0, known: Rival | None = None) -> None:
        """Weigh a mode that differs from the leader in one limb. It is a `known` rival, or else a new one, which
        starts that many log-odds behind, or as many as the earlier images have given a link that it moves."""
        leader, stamp = self.leader, self._stamp
        self.rivals = tuple(rival for rival in self.rivals if rival is not known)
        prior = self._cost(leader, limb) - self._cost(mode, limb)
        evidence = gain(leader.fit, mode.fit, limb)
        if not self._differ(leader.fit.state, limb.grafted(leader.fit.state, mode.fit.state)):
            if prior + evidence > handicap + SURE:  # It is the same mode, but the leader had not converged.
                self.was_upset |= are_distinct(self._fitter, leader.fit.state, mode.fit.state)
                self.leader, self._spread = mode, np.minimum(self._spread, self._bounds(mode, mode.fit.state))
            return
        if known:
            looks = min((stamp - known.compared) / LOOK, 1.0)
            evidence = (1 - looks / _LOOKS) * known.evidence + looks * evidence
        elif self._past:
            moved = np.linalg.norm((mode.fit.poses - leader.fit.poses)[:, :3, 3], axis=1) > MAX_BOUND
            handicap = self._past.links[moved & limb.links].max(initial=handicap)
        if prior + evidence > 0:  # What fits better is kept, so that its evidence can add up.
            handicap = min(handicap, prior + evidence + (SURE - _DROPPED) / 2)
        if prior + evidence - handicap < _DROPPED:
            return
        rival = self._rival(mode, limb, prior, evidence - handicap, known.since if known else stamp)
        twins = [old for old in self.rivals if not self._differ(self._now(old), rival.state)]
        if any(old.odds > rival.odds for old in twins):
            return
        self.rivals = tuple(old for old in self.rivals if old not in twins)
        if rival.odds > self._overtakes:
            self._overtake(mode, rival)
        else:
            self.rivals += (rival,)

    def reinstate(self) -> None:
        """Give the lead back to the first leader. The mode that took it stays as a rival at even odds."""
        self._overtake(self.first, self._rival(self.first, whole_robot(self._fitter.robot), 0.0, 0.0, self._stamp))

    def _cost(self, mode: Mode, limb: Limb) -> float:
        posterior = mode.posterior
        joints = joint_costs(posterior) + limit_costs(posterior)
        return float(
            joints[limb.joints].sum() + posterior.cost + base_cost(posterior, self._camera, mode.fit.has_moved)
        )

    def _is_fresh(self, rival: Rival) -> bool:
        return (rival.compared, rival.camera) == (self._stamp, self._camera)

    def _now(self, rival: Rival) -> State:
        return rival.state if self._is_fresh(rival) else rival.beside(self._fitter, self.leader.fit.state)

    def _differ(self, state: State, other: State) -> bool:
        return are_distinct(self._fitter, state, other, self._spread)

    def _bounds(self, mode: Mode, state: State) -> Array:
        results, posterior = results_of(self._fitter), mode.posterior
        return results.bounds(results.jacobians(state), posterior.as_seen(self._camera, posterior.best)[1])

    def _rival(self, mode: Mode, limb: Limb, prior: float, evidence: float, since: float) -> Rival:
        leader = self.leader.fit.state
        state = limb.grafted(leader, mode.fit.state)
        apart = distances(self._fitter, leader, state)
        bounds = self._bounds(mode, state) * (apart > np.maximum(_SAME * results_of(self._fitter).limits, self._spread))
        links = _has_moved(self.leader.fit, mode.fit) & limb.links
        support = max(float(self.leader.fit.tally[links, SCORE].sum()), 0.0)
        return Rival(
            limb, state, leader, apart, bounds, prior, evidence, since, self._stamp, self._camera, links, support
        )

    def _overtake(self, mode: Mode, winner: Rival) -> None:
        """The old leader becomes a rival, and the others of that limb are measured from the new one."""
        limb, old, state = winner.limb, self.leader, mode.fit.state
        same = [(rival, self._now(rival)) for rival in self.rivals if (rival.limb.joints & limb.joints).any()]
        others = [rival for rival in self.rivals if not (rival.limb.joints & limb.joints).any()]
        self.leader, self._spread = mode, np.minimum(self._spread, self._bounds(mode, state))
        self.was_upset |= winner.odds > -_DROPPED
        others.append(self._rival(old, limb, -winner.prior, -winner.evidence, winner.since))
        for rival, own in same:
            prior, evidence = rival.prior - winner.prior, rival.evidence - winner.evidence
            apart = distances(self._fitter, state, own)
            others.append(replace(rival, state=own, leader=state, distances=apart, prior=prior, evidence=evidence))
        self.rivals = tuple(rival for rival in others if rival.odds > _DROPPED)

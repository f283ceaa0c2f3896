"""Proposing other modes while a robot is tracked, a few in each image, so that no image is slow."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from enum import Enum

import numpy as np

from dspdh_ros.estimation.depth_term import SCORE
from dspdh_ros.estimation.faults import SOUND
from dspdh_ros.estimation.fit import FROM_NEARBY
from dspdh_ros.geometry import Array
from dspdh_ros.tracking.assessment import Assessment
from dspdh_ros.tracking.evidence import CONTRADICTED, LOOK, SCANNED, SURE, sides_of
from dspdh_ros.tracking.finder import Finder
from dspdh_ros.tracking.limbs import Limb
from dspdh_ros.tracking.modes import Past, Rival
from dspdh_ros.tracking.proposals import STARTS
from dspdh_ros.tracking.search import Search
from dspdh_ros.tracking.step import Step
from dspdh_ros.tracking.track import Look, Track

_REPEAT = 0.99
"""Seconds between searches for a doubt that stays, and between routine tries of a mirror image. It is no whole number
of frames, so that the rounding of a stamp does not decide on which one they fall."""
_FOLLOWED = SURE + 2.0
"""The log-odds that a state has over another for having been followed from the start."""
_FEW_STARTS, _FEW_SHAPES, _FEW_FITS = 5, 2, 4
"""How much fits into one image's time."""


def doubts(look: Look) -> Array:
    """A mask of the bodies that the image speaks against, or that have no support where the network sees one."""
    depth, peaks = look.fit.tally[:, SCORE], look.checked.keypoint_scores
    return np.asarray((depth < CONTRADICTED) | ((peaks < CONTRADICTED) & (depth < SURE)))


def faults(track: Track) -> Array:
    """A mask of the filter's variables: the encoders' offsets and the base's poses whose supplied values are wrong."""
    at, levels = track.posterior.belief.variables, track.posterior.levels
    wrong = levels != SOUND
    wrong[at.lag] = False
    for biases in at.biases:
        wrong[biases] = False
    return np.asarray(wrong)


def _deciding(rivals: Sequence[Rival], seen: Assessment) -> Iterator[Rival]:
    """The rivals that are worth the time: each is the likeliest to dispute some result that is otherwise known."""
    undisputed = seen.own < seen.limits
    for rival in sorted(rivals, key=lambda rival: -rival.odds):
        disputed = rival.distances > seen.limits / 2
        if (disputed & undisputed).any():
            undisputed &= ~disputed
            yield rival


class Job(Enum):
    """The proposals that are repeated at intervals."""

    SUPPLIED, SHAPES, GROWTH, MIRROR = range(4)


class Upkeep:
    """Decides what is proposed in each image of one track. Each job gives the track after it, or None if it is not due.

    `spare` is how many more images a fast camera would have given in the time since the last.
    """

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._mirrors = [(limb, mirror) for limb in finder.proposer.limbs for mirror in limb.mirrors]
        self._last = defaultdict[Job, float](lambda: -np.inf)
        self._turns = Counter[Job]()
        """When each job last ran, and how often it has."""
        self._tolerated = np.zeros(len(finder.fitter.robot.kinematics.links), bool)
        """The bodies that stayed in doubt after a search. A real robot may lack a cover that its description has."""
        self._doubted: list[Limb] = []
        """The limbs whose other shapes are yet to be tried."""
        self._first_start = 0
        self._tried: dict[int, int] = {}
        """For a joint whose scan is under way, how many of its other positions have been tried."""

    def wants_network(self, track: Track, before: Track) -> bool:
        """Whether something has changed since the network last ran that calls for a search."""
        look = track.looks[track.camera]
        faded = look.fit.total[SCORE] < look.checked.total[SCORE] / 2 - 1
        return bool(faded or (doubts(look) & ~self._tolerated).any() or (faults(track) & ~faults(before)).any())

    def run(self, track: Track, step: Step) -> Track:
        """The track after the most urgent job that is due. A slow camera leaves time for all of them."""
        look, spare = track.looks[track.camera], int(abs(step.seconds) / (LOOK / 3))
        now, before = track.posterior.sources, step.track.posterior.sources
        if len(now.poses) > len(before.poses) or (now.has_encoder > before.has_encoder).any():
            track = self._compare(track, step, track.rivals)  # What has just been supplied may settle them all.
        is_checked, doubted = look.checked_at == track.stamp, doubts(look)
        if is_checked:
            self._note(doubted, track.stamp)
        is_urgent = (faults(track) & ~faults(step.track)).any() or (self._doubted and track.assessment.lost.any())
        if is_checked and not spare and not is_urgent:
            return track  # The network has taken this image's time.
        # The scan comes last, because any change of mode may call for another.
        for job in (self._reconsider, self._try_shapes, self._compare_due, self._grow, self._try_mirror, self._scan):
            if after := job(track, step, spare):
                track = after
                if not spare:
                    break
        return track

    def _is_due(self, job: Job, stamp: float, period: float = _REPEAT) -> bool:
        """Whether a job may run again. If so, it counts as having run."""
        if 0 <= stamp - self._last[job] <= period:
            return False
        self._last[job] = stamp
        self._turns[job] += 1
        return True

    def _note(self, doubted: Array, stamp: float) -> None:
        """Queue the limbs that have come into doubt, and now and then those that stay in doubt."""
        if doubted.any():
            repeat = self._is_due(Job.SHAPES, stamp)
            if repeat or (doubted & ~self._tolerated).any():
                self._tolerated = doubted | (self._tolerated & (not repeat))
                self._doubted = [limb for limb in self._finder.proposer.limbs if (limb.links & doubted).any()]

    def _free(self, track: Track) -> Array:
        """A mask of the joints that only the images fix."""
        posterior = track.posterior
        return self._finder.proposer.scanned & ~posterior.trusted_encoders & (posterior.joint_spreads < SCANNED)

    def _compare_due(self, track: Track, step: Step, spare: int) -> Track | None:
        due = [rival for rival in _deciding(track.rivals, track.assessment) if rival.is_due(track.fit, track.stamp)]
        return self._compare(track, step, sorted(due, key=lambda rival: rival.compared)[: spare + 1]) if due else None

    def _compare(self, track: Track, step: Step, rivals: Sequence[Rival]) -> Track:
        search = self._search(track, step)
        for rival in rivals:
            if rival in search.modes.rivals:
                search.compare(rival)
        return self._outcome(search, track, step, rescan=False)

    def _reconsider(self, track: Track, step: Step, spare: int) -> Track | None:
        """A measurement is being rejected, but the fault may be the track's own."""
        wrong = faults(track)
        if not wrong.any() or not (self._is_due(Job.SUPPLIED, track.stamp) or (wrong & ~faults(step.track)).any()):
            return None
        search = self._search(track, step)
        search.try_supplied()
        return self._outcome(search, track, step, rescan=True)

    def _try_shapes(self, track: Track, step: Step, spare: int) -> Track | None:
        """Let the other shapes that the network's latest keypoints suggest challenge a limb that is in doubt."""
        if not self._doubted:
            return None
        search, proposer = self._search(track, step), self._finder.proposer
        found = track.looks[track.camera].checked.problem.keypoints
        limbs, self._doubted = self._doubted[: spare + 1], self._doubted[spare + 1 :]
        self._first_start = (self._first_start + _FEW_STARTS) % STARTS
        for limb in limbs:
            leader = search.modes.leader.fit.state
            search.modes.challenge(search.fitted(leader, trusting=False), limb, SURE / 2)
            if found and found.heights.any():
                starts = slice(self._first_start, self._first_start + _FEW_STARTS)
                shapes = proposer.shapes(found, search.offered, starts, leader)
                search.try_all(proposer.plausible(shapes, leader, limb)[:_FEW_SHAPES], limb, SURE / 2)
        return self._outcome(search, track, step, rescan=True)

    def _scan(self, track: Track, step: Step, spare: int) -> Track | None:
        """A joint that has come back into sight may have come back mirrored."""
        tried, self._tried = self._tried, {}
        if not (joints := np.flatnonzero(self._free(track) & track.support.unscanned).tolist()):
            return None
        search, finished = self._search(track, step), []
        for joint in joints:
            if (count := search.scan(joint, tried.get(joint, 0), _FEW_FITS * (3 * spare + 1))) is not None:
                self._tried = {joint: count}
                break
            finished.append(joint)
        after = self._outcome(search, track, step, rescan=False)
        if search.modes.was_upset and after.fit is not track.fit:
            return after
        unscanned = after.support.unscanned.copy()
        unscanned[finished] = False
        return replace(after, support=after.support._replace(unscanned=unscanned))

    def _grow(self, track: Track, step: Step, spare: int) -> Track | None:
        """A side whose score has not paid for its joints may have slipped."""
        weak = (track.support.sides_now.reshape(2, -1) < 2 * SURE).any(0) & self._free(track)
        limbs = [limb for limb in self._finder.proposer.limbs if (limb.joints & weak).any()] if weak.any() else []
        if not limbs or not self._is_due(Job.GROWTH, track.stamp):
            return None
        search = self._search(track, step)
        search.grow(limbs[self._turns[Job.GROWTH] % len(limbs)], SURE / 2, _FEW_FITS)
        return self._outcome(search, track, step, rescan=True)

    def _try_mirror(self, track: Track, step: Step, spare: int) -> Track | None:
        """Each mirror image in its turn: often at first, and then seldom."""
        if not self._is_due(Job.MIRROR, track.stamp, _REPEAT * min((self._turns[Job.MIRROR] + 1) / 4, 2)):
            return None
        free = [(limb, mirror) for limb, mirror in self._mirrors if not track.posterior.trusted_encoders[mirror.roll]]
        if not free:
            return None
        (limb, mirror), search = free[self._turns[Job.MIRROR] % len(free)], self._search(track, step)
        search.try_all(self._finder.proposer.mirrored(search.modes.leader, track.camera, limb, mirror), limb, _FOLLOWED)
        return self._outcome(search, track, step, rescan=False)

    def _search(self, track: Track, step: Step) -> Search:
        """A search that the followed state leads."""
        fit, posterior = track.fit, track.posterior
        search = self._finder.search(step.observation, fit.problem)
        fit = fit.fitter.refine(
            fit.problem, fit.prior, fit.state, FROM_NEARBY[:0]
        )  # Drawn anew, as its challengers are.
        within = sides_of(fit.fitter.robot.kinematics).links
        past = Past(track.assessment.own, np.where(within, track.support.sides[:, None], 2 * SURE).min(0))
        search.lead_with(search.weighed(fit, posterior.levels), track.rivals, past)
        return search

    def _outcome(self, search: Search, track: Track, step: Step, rescan: bool) -> Track:
        modes = search.modes
        if modes.leader is not modes.first:
            adopted, seen = step.adopt(modes.leader.fit, rescan or modes.was_upset)
            if seen:
                track = adopted
                if modes.was_upset:
                    self._tried = {}
            else:
                modes.reinstate()
        return replace(track, rivals=modes.rivals)

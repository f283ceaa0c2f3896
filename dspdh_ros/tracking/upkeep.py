"""Proposing other modes while a robot is tracked, a few in each image, so that no image is slow."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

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


class Upkeep:
    """Decides what is proposed in each image of one track."""

    def __init__(self, finder: Finder) -> None:
        self._finder = finder
        self._mirrors = [(limb, mirror) for limb in finder.proposer.limbs for mirror in limb.mirrors]
        self._searched = self._mirrored = self._reconsidered = self._grown = -np.inf
        self._turn = 0
        self._tolerated = np.zeros(len(finder.fitter.robot.kinematics.links), bool)
        """The bodies that stayed in doubt after a search. A real robot may lack a cover that its description has."""
        self._doubted: list[Limb] = []
        """The limbs whose other shapes are yet to be tried."""
        self._tried: dict[int, int] = {}
        """For a joint whose scan is under way, how many of its other positions have been tried."""

    def wants_network(self, track: Track, before: Track) -> bool:
        """Whether something has changed since the network last ran that calls for a search."""
        look = track.looks[track.camera]
        faded = look.fit.total[SCORE] < look.checked.total[SCORE] / 2 - 1
        return bool(faded or (doubts(look) & ~self._tolerated).any() or (faults(track) & ~faults(before)).any())

    def run(self, track: Track, step: Step) -> Track:
        """The track after the most urgent of the proposals that are due."""
        look, stamp = track.looks[track.camera], track.stamp
        is_checked, doubted = look.checked_at == stamp, doubts(look)
        repeat = is_checked and stamp - self._searched > _REPEAT
        spare = int(abs(step.seconds) / (LOOK / 3))  # A slow camera leaves time for more.
        wrong = faults(track)
        if (wrong & ~faults(step.track)).any() or (wrong.any() and stamp - self._reconsidered > _REPEAT):
            return self._reconsider(track, step)
        now, before = track.posterior.sources, step.track.posterior.sources
        if len(now.poses) > len(before.poses) or (now.has_encoder > before.has_encoder).any():
            track = self._compare(track, step, track.rivals)  # What has just been supplied may settle them all.
        if (is_checked and (doubted & ~self._tolerated).any()) or (repeat and doubted.any()):
            self._searched, self._tolerated = stamp, doubted | (self._tolerated & ~np.bool_(repeat))
            self._doubted = [limb for limb in self._finder.proposer.limbs if (limb.links & doubted).any()]
        if is_checked and not spare and not (self._doubted and track.assessment.lost[doubted].any()):
            return track  # The network has taken this image's time, and nothing is urgent.
        while self._doubted:
            track = self._try_shapes(track, step, self._doubted.pop())
            if not spare:
                return track
        due = [rival for rival in _deciding(track.rivals, track.assessment) if rival.is_due(look.fit, stamp)]
        if due:
            return self._compare(track, step, sorted(due, key=lambda rival: rival.compared)[: spare + 1])
        free = self._finder.proposer.scanned & ~track.posterior.trusted_encoders
        free &= track.posterior.joint_spreads < SCANNED
        if (regained := free & track.support.unscanned).any():
            return self._scan(track, step, np.flatnonzero(regained), _FEW_FITS * (3 * spare + 1))
        # A side whose score has not paid for its joints may have slipped.
        weak = (track.support.sides_now.reshape(2, -1) < 2 * SURE).any(0) & free
        if weak.any() and stamp - self._grown > _REPEAT:
            return self._grow(track, step, weak)
        is_due = stamp - self._mirrored > _REPEAT * min((self._turn + 1) / 4, 2)
        return self._try_mirror(track, step) if is_due else track

    def _compare(self, track: Track, step: Step, rivals: Sequence[Rival]) -> Track:
        search = self._search(track, step)
        for rival in rivals:
            if rival in search.modes.rivals:
                search.compare(rival)
        return self._outcome(search, track, step, rescan=False)

    def _reconsider(self, track: Track, step: Step) -> Track:
        """A measurement is being rejected, but the fault may be the track's own."""
        self._reconsidered = track.stamp
        search = self._search(track, step)
        search.try_supplied()
        return self._outcome(search, track, step, rescan=True)

    def _try_shapes(self, track: Track, step: Step, limb: Limb) -> Track:
        """Let the other shapes that the network's latest keypoints suggest challenge a limb that is in doubt."""
        search, proposer = self._search(track, step), self._finder.proposer
        found, leader = track.looks[track.camera].checked.problem.keypoints, search.modes.leader.fit.state
        self._turn += 1
        search.modes.challenge(search.fitted(leader, trusting=False), limb, SURE / 2)
        if found and found.heights.any():
            first = self._turn * _FEW_STARTS % STARTS
            shapes = proposer.shapes(found, search.offered, slice(first, first + _FEW_STARTS), leader)
            search.try_all(proposer.plausible(shapes, leader, limb)[:_FEW_SHAPES], limb, SURE / 2)
        return self._outcome(search, track, step, rescan=True)

    def _scan(self, track: Track, step: Step, joints: Array, most_fits: int) -> Track:
        """A joint that has come back into sight may have come back mirrored."""
        search, finished = self._search(track, step), []
        for joint in joints.tolist():
            if (tried := search.scan(joint, self._tried.pop(joint, 0), most_fits)) is not None:
                self._tried = {joint: tried}
                break
            finished.append(joint)
        after = self._outcome(search, track, step, rescan=False)
        if search.modes.was_upset and after.fit is not track.fit:
            self._tried = {}
            return after
        unscanned = after.support.unscanned.copy()
        unscanned[finished] = False
        return replace(after, support=after.support._replace(unscanned=unscanned))

    def _grow(self, track: Track, step: Step, joints: Array) -> Track:
        self._grown, self._turn = track.stamp, self._turn + 1
        limbs = [limb for limb in self._finder.proposer.limbs if (limb.joints & joints).any()]
        search = self._search(track, step)
        for limb in limbs[self._turn % max(len(limbs), 1) :][:1]:
            search.grow(limb, SURE / 2, _FEW_FITS)
        return self._outcome(search, track, step, rescan=True)

    def _try_mirror(self, track: Track, step: Step) -> Track:
        self._mirrored, self._turn = track.stamp, self._turn + 1
        free = [(limb, mirror) for limb, mirror in self._mirrors if not track.posterior.trusted_encoders[mirror.roll]]
        if not free:
            return track
        (limb, mirror), search = free[self._turn % len(free)], self._search(track, step)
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
            else:
                modes.reinstate()
        return replace(track, rivals=modes.rivals)

"""Following one robot from frame to frame."""

from copy import copy
from dataclasses import replace

import numpy as np

from dspdh_ros.geometry import Array
from dspdh_ros.inference.detector import Sighting
from dspdh_ros.tracking.belief import base_information, base_pull, combined, given_base, strain
from dspdh_ros.tracking.certainty import Bounds, assess, disagreement
from dspdh_ros.tracking.fit import TO_FIND, Fit
from dspdh_ros.tracking.fitter import Fitter, targets_of
from dspdh_ros.tracking.search import Search, margin
from dspdh_ros.tracking.skin import MATCH, THROUGH, Depth, compare
from dspdh_ros.tracking.solver import Prior, advance
from dspdh_ros.tracking.track import Track

_WANDER = 0.5
"""rad/s (or m/s) by which a joint may stray from its predicted path."""
_SETTLE = 15
"""Frames over which a resting base is averaged."""
_MOVED = 20.0
"""Chi-squared, of six degrees of freedom, past which the base is not where it was thought to be."""
_RECENT = 1.0
"""Seconds for which a state is worth starting from."""
_RECHECK = 20
"""Frames between routine checks for a mirrored limb."""
_PATIENCE = 2.0
"""Seconds for which a hidden robot is waited for before another one is taken."""
MAX_ANGLE_BOUND = np.radians(12)


class Tracker:
    """Works in the frame of one view."""

    def __init__(self, fitter: Fitter) -> None:
        self._fitter, self._solver = fitter, Search(fitter)
        self.track: Track | None = None
        """The last that was verified."""
        self._since = 0.0
        """Seconds since then."""
        self._weak_finds = 0
        self._apart = float(np.ptp(fitter.robot.keypoint_paths.reshape(-1, 3), axis=0).mean()) / 8
        """Two bases further apart than this belong to two robots."""

    @property
    def hopeful(self) -> bool:
        """Whether it has found something that the next frames may confirm."""
        return self._weak_finds > 0

    def forget(self) -> None:
        """Start afresh."""
        self.track, self._weak_finds = None, 0

    def fresh(self) -> "Tracker":
        """Another tracker of the same robot, with no past."""
        other = copy(self)
        other.forget()
        return other

    def update(
        self, depth: Depth, sightings: list[Sighting], seconds: float, supplied: Prior | None, workspace: Array | None
    ) -> Track | None:
        """The robot in the next frame, `seconds` later, if it can be verified there."""
        self._since += seconds
        if self._since > _PATIENCE:
            self.track = None
        last = self.track
        track = (
            self._follow(last, depth, sightings, supplied) if last and sightings and self._since <= _RECENT else None
        )
        if track is None or self._needs_search(track, supplied):
            found = self._search(depth, sightings, supplied, workspace, track or last)
            track = self._better(track, found) if track else found
            if track:
                track.refuted = supplied is not None and not track.calibrated
        else:
            track = self._rechecked(track, depth, supplied)
        if track and workspace is not None and not _inside(track.fit, workspace):
            track = None
        # A long stream gives a look-alike many chances, so a weak first find must repeat itself.
        weak = bool(track and not last and seconds and track.fit.evidence < TO_FIND + 2)
        self._weak_finds = self._weak_finds + 1 if weak else 0
        if 0 < self._weak_finds < 3:
            return None
        if track:
            if supplied and supplied.information[0, 0]:
                track.moved = track.refuted
            self.track, self._since = track, 0.0
        return track

    def _better(self, followed: Track, found: Track | None) -> Track:
        """The followed state, unless the search beats it: it has the past on its side."""
        if found:
            gain, close = found.fit.score() - followed.fit.score(), margin(followed.fit) / 3
            if gain > close or found.calibrated > followed.calibrated:
                shift = np.linalg.norm(found.fit.state.base[:3, 3] - followed.fit.state.base[:3, 3])
                return replace(
                    found, settled=followed.settled if shift < 0.005 else 1, moved=found.moved or followed.moved
                )
            if followed.doubt or followed.regained:  # else it was followed here from a state that was certain
                tie = gain > -close and self._solver.differ(found.fit.state, followed.fit.state)
                followed.rivals = [found.fit.state] * tie + found.rivals
                followed.doubt = disagreement(self._fitter, followed.fit, followed.rivals)
        fit = followed.fit
        return replace(
            followed, searched=0, excused=followed.excused | fit.contradicted, seen=fit.total[MATCH], plain=fit.plain
        )

    def _follow(self, last: Track, depth: Depth, sightings: list[Sighting], supplied: Prior | None) -> Track | None:
        fitter, seconds = self._fitter, self._since
        known = supplied if supplied and last.calibrated else fitter.nothing
        predicted = advance(fitter.body, last.fit.state, np.append(np.zeros(6), last.velocity * min(seconds, 0.15)))
        expected = fitter.robot.locate(fitter.poses(predicted))
        sighting = max(sightings, key=lambda s: s.heights @ (np.linalg.norm(s.points - expected, axis=1) < self._apart))
        targets = targets_of(sighting)
        spreads = np.sqrt(given_base(last.certainty.covariance)) + (_WANDER + 0.5 * abs(last.velocity)) * seconds
        remembered = np.diag(np.append(np.zeros(6), spreads**-2))
        for settled in (last.settled, 0):
            believed = remembered.copy()
            remembered[:6, :6] = last.anchor * 0.95 * (settled > 0)
            believed[:6, :6] = remembered[:6, :6] * min(settled, _SETTLE)
            prior = combined(fitter, Prior(predicted, believed), known)
            start = fitter.to_keypoints(predicted, targets, prior, depth, far=False)[0]
            fit = fitter.refine(start, targets, prior, depth, last.fit.residual, last.fit)
            certainty = assess(fitter, fit, known.information, remembered)
            remembered[:6, :6] = 0
            if base_pull(certainty, remembered) < _MOVED:
                break
        if fit.evidence < last.to_keep or self._is_another(fit, last) or strain(fit.state, known) > _MOVED:
            return None
        bounds = certainty.bounds
        # What was pinned stays so for as long as it is followed closely.
        links = certainty.pinned_links | (last.certainty.pinned_links & (bounds.orientations < MAX_ANGLE_BOUND / 2))
        joints = certainty.pinned_joints | (last.certainty.pinned_joints & (bounds.joints < MAX_ANGLE_BOUND / 2))
        measured = (fit.state.positions - last.fit.state.positions) / seconds
        sharp = given_base(certainty.covariance) < np.radians(2.5) ** 2
        anchor = base_information(certainty)
        if settled and np.linalg.slogdet(last.anchor * 0.95)[1] > np.linalg.slogdet(anchor)[1]:
            anchor = last.anchor * 0.95
        return replace(
            last,
            fit=fit,
            certainty=certainty._replace(pinned_links=links, pinned_joints=joints),
            velocity=np.where(sharp, 0.6 * last.velocity + 0.4 * measured, 0.7 * last.velocity),
            anchor=anchor,
            trust=0.97 * last.trust + 0.03 * fit.evidence,
            settled=settled + 1,
            searched=last.searched + 1,
            regained=bool((joints & ~last.certainty.pinned_joints).any()),
            moved=_was_knocked(fit, bounds, last),
        )

    def _needs_search(self, track: Track, supplied: Prior | None) -> bool:
        """Whether the followed state looks wrong, or a supplied pose is due to be tried."""
        if supplied and not track.calibrated and (not track.refuted or track.searched >= 30):
            return True
        unexplained = self._elsewhere(track.fit) & ~track.fit.plain[self._fitter.body.links[self._fitter.published]]
        return bool(track.searched >= 2 and (unexplained.any() or (track.fit.contradicted & ~track.excused).any()))

    def _elsewhere(self, fit: Fit) -> Array:
        """The published keypoints that the network is sure of in another place."""
        return np.asarray((fit.losses > 1.6) & (fit.targets.heights > 0.6))[self._fitter.published]

    def _rechecked(self, track: Track, depth: Depth, supplied: Prior | None) -> Track:
        """Try the state against its rivals and mirror images: when more of the robot shows, and now and then."""
        fit, fitter = track.fit, self._fitter
        clearer = fit.total[MATCH] > 1.03 * track.seen or (fit.plain & ~track.plain).any()
        period = 3 if track.rivals or self._elsewhere(fit).any() else _RECHECK
        if not (track.regained or (track.rivals and clearer) or track.searched % period == 0):
            return track
        known = supplied if supplied and track.calibrated else fitter.nothing
        turn = None if track.regained else track.searched // period
        best, rivals = self._solver.contest(fit, track.rivals, known, depth, turn)
        if best is not fit:
            certainty = assess(fitter, best, known.information, fitter.nothing.information)
            track = replace(track, fit=best, certainty=certainty, velocity=0 * track.velocity)
        elif not (track.rivals or track.regained):  # it was followed here from a state that was certain
            return track
        doubt = disagreement(fitter, best, rivals)
        return replace(track, rivals=rivals, doubt=doubt, seen=best.total[MATCH], plain=best.plain)

    def _search(
        self, depth: Depth, sightings: list[Sighting], supplied: Prior | None, box: Array | None, last: Track | None
    ) -> Track | None:
        """Of the robots that can be verified, the one that was followed, or else the best."""
        found = [track for s in sightings if (track := self._find(depth, s, supplied, last))]
        found = [track for track in found if box is None or _inside(track.fit, box)]
        if last and (same := [track for track in found if not self._is_another(track.fit, last)]):
            found = same
        elif last and found:
            tally = compare(last.fit.skin, last.fit.poses, depth, 0.03)[0]
            if tally[:, THROUGH].sum() < 0.3 * last.fit.total[MATCH]:
                return None  # ours may only be hidden; had the camera moved, its place would be empty
        track = max(found, key=lambda track: (track.calibrated, track.fit.score()), default=None)
        if track and last:
            track.moved = _was_knocked(track.fit, track.bounds, last)
        return track

    def _find(self, depth: Depth, sighting: Sighting, supplied: Prior | None, last: Track | None) -> Track | None:
        """From the supplied camera pose first; if the image does not bear that out, without it."""
        fitter, targets = self._fitter, targets_of(sighting)
        for known in (supplied, fitter.nothing) if supplied else (fitter.nothing,):
            fit, rivals = self._solver(targets, known, depth)
            familiar = last and self._since <= _RECENT and not self._is_another(fit, last)
            needed = last.to_keep + 1 if last and familiar else TO_FIND
            if known.information[6:].any():  # held to its encoders a fit is less tight, and seldom so by chance
                needed -= 3
            if fit.evidence > needed and strain(fit.state, known) < _MOVED:
                certainty = assess(fitter, fit, known.information, fitter.nothing.information)
                trust = last.trust if last and familiar else fit.evidence
                doubt, still = disagreement(fitter, fit, rivals), np.zeros(fitter.size - 6)
                return Track(
                    fit,
                    certainty,
                    rivals,
                    doubt,
                    still,
                    base_information(certainty),
                    fit.contradicted,
                    known is supplied,
                    trust,
                    fit.total[MATCH],
                    fit.plain,
                )
        return None

    def _is_another(self, fit: Fit, last: Track) -> bool:
        return bool(np.linalg.norm(fit.state.base[:3, 3] - last.fit.state.base[:3, 3]) > self._apart)


def _was_knocked(fit: Fit, bounds: Bounds, last: Track) -> bool:
    shift = np.linalg.norm(fit.state.base[:3, 3] - last.fit.state.base[:3, 3])
    return bool(last.settled >= _SETTLE and shift > bounds.origins[0] + last.bounds.origins[0])


def _inside(fit: Fit, box: Array) -> bool:
    return bool(((box.min(0) <= fit.state.base[:3, 3]) & (fit.state.base[:3, 3] <= box.max(0))).all())

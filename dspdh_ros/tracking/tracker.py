"""Following one robot through the images of a cell's cameras: a track's start, its life and its end."""

import math
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from dspdh_ros.estimation.depth_term import MATCHED, SCORE, SEEN_THROUGH
from dspdh_ros.estimation.fit import Fit
from dspdh_ros.estimation.keypoint_term import Keypoints
from dspdh_ros.geometry import Array, apply
from dspdh_ros.reasons import Reason
from dspdh_ros.tracking.acquisition import Acquisition
from dspdh_ros.tracking.evidence import CERTAIN, PRIOR, SURE
from dspdh_ros.tracking.finder import Finder, best_of
from dspdh_ros.tracking.observation import Observation
from dspdh_ros.tracking.search import Finding
from dspdh_ros.tracking.step import Step, start_track
from dspdh_ros.tracking.track import Look, Phase, Track, fixed_points
from dspdh_ros.tracking.upkeep import Upkeep

CHECK_PERIOD, _AMPLE = 1.49, 80.0
"""The most seconds between the network's routine checks of a track, and the depth's score that earns as many."""
MAX_COAST_SECONDS = 2.0
"""Seconds for which a hidden robot is waited for before another one is taken."""
WITNESS_SECONDS = 0.35
"""Seconds for which a camera's latest image counts as support for a track. Such a camera is called a witness."""
_RETRY_PERIOD = 0.19
"""Seconds between the attempts of a camera that does not see the robot, when there is no hurry to find it."""
_URGENT_PERIOD = 0.5
"""Seconds for which a missing robot is looked for in every image, in a cell with several cameras or robots."""
_MANY_CHANCES = 3.0
"""The log-odds against a robot that is found in a stream, because each image has given a look-alike another chance."""
_SETTLED = 0.45
"""Seconds of rest after which a shift of the base counts as a knock."""
_VACATED = 0.3
"""The share of the last matched surface that the camera must see through for a robot's place to count as empty."""


class Result(NamedTuple):
    """A confirmed track at one image."""

    track: Track
    knocked: bool
    """The base has just left the place where it had settled."""


class Tracker:
    """Tracks a robot by depth alone. The network runs to find it, when a link loses support, and as a routine check.

    While one camera is a witness of the track, another can refine the track, but cannot end it or move its base.
    """

    def __init__(self, finder: Finder, live: bool = False, shares_time: bool = False) -> None:
        """`live` is for a camera whose images cannot wait: see `Acquisition`. A tracker that `shares_time` with other
        cameras or robots does not spend every image on a robot that stays missing."""
        self.finder = finder
        self.acquisition, self._upkeep = Acquisition(finder, live), Upkeep(finder)
        self._shares_time = shares_time
        self._missing_since = np.inf
        self.track: Track | None = None
        self.seeing: set[int] = set()
        """The cameras whose latest image showed the track."""
        self.displaced: set[int] = set()
        """The cameras that show the robot's place empty, although another camera sees the robot there."""
        self.missed_move: set[int] = set()
        """The cameras that have not seen the robot since another saw its base move, or was itself knocked."""
        self.look_alikes: list[Array] = []
        """The `fixed_points` of other robots that look like ours, in the cell's frame. They are never taken for it."""
        self._last_attempt: dict[int, float] = {}
        """The stamp of the last image of each camera that was not skipped."""
        self._last_search = -np.inf

    def current(self, stamp: float) -> Track | None:
        """The track, unless it has been waited for too long."""
        return self.track if self.track and stamp - self.track.stamp <= MAX_COAST_SECONDS else None

    def witnesses(self, stamp: float) -> list[int]:
        """The cameras whose latest images are recent enough to support the track, if that is confirmed."""
        if not self.track or self.track.phase is not Phase.CONFIRMED:
            return []
        return [camera for camera in self.seeing if stamp - self.track.looks[camera].stamp <= WITNESS_SECONDS]

    def update(self, observation: Observation) -> Result | None:
        """Take in the next image. Return a result if the robot is confirmed in it."""
        stamp, camera = observation.stamp, observation.camera
        saw_it, last = camera in self.seeing, self.current(stamp)
        self.seeing.discard(camera)
        witnesses = self.witnesses(stamp)
        if self._can_skip(observation, only_others_see_it=bool(witnesses) and not saw_it):
            return None
        self._last_attempt[camera] = stamp
        self.displaced.discard(camera)

        step = Step(last, observation, witnesses) if last else None
        track = self._follow(step, saw_it, witnesses) if step else None
        if not witnesses and (not last or (track and self._may_be_wrong(track))):
            track = self._acquire(observation, step, track)
        if track is None or not self._is_clear_of_look_alikes(track.fit, observation):
            if not witnesses:
                self._missing_since = min(self._missing_since, stamp)
                self.track = replace(last, phase=Phase.COASTING) if last and last.phase is not Phase.TENTATIVE else None
                self.seeing &= set(self.track.looks if self.track else ())
            return None
        moved = bool(last and camera in last.looks and _base_has_moved(last, track))
        if witnesses and moved:
            self.displaced.add(camera)
            return None
        return self._accept(track, observation, moved)

    def why_not_confirmed(self, stamp: float) -> Reason | None:
        """Why there is no pose, or None if the track is confirmed and has a witness."""
        if not (track := self.current(stamp)):
            return Reason.LOST if self.look_alikes else self.acquisition.why_nothing
        if track.phase is Phase.TENTATIVE:
            is_likely = track.support.presence > 0 and not track.fit.is_poor
            return Reason.CONFIRMING if is_likely else self.acquisition.why_nothing
        return None if self.witnesses(stamp) else Reason.LOST

    def take_over(self, track: Track | None, seeing: set[int]) -> None:
        """Follow another track from now on, or none."""
        self.track, self.seeing = track, seeing

    def switch_to(self, found: Finding, observation: Observation) -> Result:
        """Follow another robot from this image on."""
        track = replace(start_track(found, observation), phase=Phase.CONFIRMED)
        self.take_over(track, {observation.camera})
        return Result(track, False)

    def forget_camera(self, camera: int) -> None:
        """Drop what a camera showed, because its pose no longer holds."""
        self.seeing.discard(camera)
        self.displaced.discard(camera)
        self.missed_move.clear()
        self.track = self.track and self.track.without(camera)

    def _can_skip(self, observation: Observation, only_others_see_it: bool) -> bool:
        """Whether this camera has recently failed to see the robot, and there is no hurry to try again."""
        long_missing = self._shares_time and observation.stamp - self._missing_since > _URGENT_PERIOD
        tried_recently = observation.stamp - self._last_attempt.get(observation.camera, -np.inf) < _RETRY_PERIOD
        return (only_others_see_it or long_missing) and tried_recently

    def _may_be_wrong(self, track: Track) -> bool:
        """Whether the images have said so little for a track that the search for a better one goes on."""
        is_due = track.phase is Phase.TENTATIVE or track.stamp - self._last_search > _RETRY_PERIOD
        return track.support.presence < PRIOR + 1 and is_due

    def _acquire(self, observation: Observation, step: Step | None, followed: Track | None) -> Track | None:
        """Search the whole image, and start a track if that finds a likelier robot than the one that is followed."""
        handicap = _MANY_CHANCES if np.isfinite(self._last_search) else 0.0
        self._last_search = observation.stamp
        found = self.acquisition.find(observation, lambda found: self._is_clear_of_look_alikes(found.fit, observation))
        if not found:
            return followed
        if step and followed and self._is_same(found.fit, followed.fit):  # Its evidence so far stands.
            track = followed
            if found.fit.scores.sum() > followed.looks[followed.camera].scores.sum() + SURE / 2:
                adopted, seen = step.adopt(found.fit, rescan=True)
                if not seen:
                    return followed
                track = replace(adopted, rivals=found.rivals)
            presence = max(track.support.presence, min(found.presence - handicap, CERTAIN))
            return replace(track, support=track.support._replace(presence=presence))
        if followed and found.rank - handicap < followed.support.presence:
            return followed
        needs_no_image = found.presence <= PRIOR and observation.offered.camera_from_base is not None
        self.seeing.clear()
        self._upkeep = Upkeep(self.finder)
        return start_track(found, observation, found.presence - (0 if needs_no_image else handicap))

    def _is_same(self, fit: Fit, other: Fit) -> bool:
        """Whether two fits of one image stand where one robot does. The base may be out of view."""
        seen = fit.problem.image.sees(fit.keypoints)
        gaps = np.linalg.norm(fit.keypoints - other.keypoints, axis=1)[seen if seen.any() else slice(1)]
        return bool(np.median(gaps) < self.finder.apart / 2)

    def _accept(self, track: Track, observation: Observation, moved: bool) -> Result | None:
        """Keep a track that this image shows, and confirm it if the evidence is enough."""
        stamp, camera = observation.stamp, observation.camera
        self.seeing.add(camera)
        self._missing_since = np.inf
        phase = Phase.CONFIRMED if track.support.presence > SURE else Phase.TENTATIVE
        knocked = moved and stamp - track.at_rest_since >= _SETTLED
        if knocked:
            self.missed_move = set(range(observation.cameras))
        self.missed_move.discard(camera)
        if moved or phase is not track.phase:
            track = replace(track, phase=phase, at_rest_since=stamp if moved else track.at_rest_since)
        self.track = track
        return Result(track, knocked) if phase is Phase.CONFIRMED else None

    def _is_clear_of_look_alikes(self, fit: Fit, observation: Observation) -> bool:
        if not self.look_alikes:
            return True
        places = apply(observation.camera_from_cell, np.array(self.look_alikes))
        return bool(cdist(fixed_points(fit), places).min() > self.finder.apart)

    def _follow(self, step: Step, saw_it: bool, witnesses: list[int]) -> Track | None:
        """The track after this image, or None if the image does not show the robot."""
        finder, last, observation = self.finder, step.track, step.observation

        @cache
        def detect() -> tuple[Keypoints, list[Keypoints]]:
            return finder.look_at(observation.image, *finder.target(step.predicted), last.phase is Phase.COASTING)

        has_network = len(finder.fitter.judged) > 0
        is_due = not (saw_it and step.look) or _check_is_due(step.look, observation.stamp, 1 + len(witnesses))
        track, seen = step.follow(detect()[0] if is_due else None)
        if not is_due and (not seen or self._upkeep.wants_network(track, last)):
            track, seen = step.follow(detect()[0] if has_network else finder.fitter.nothing)
        if seen and finder.in_workspace(track.fit.state.base):
            return self._upkeep.run(track, step)
        if not witnesses:
            return self._find_again(step, *detect())
        if track.fit.total[SCORE] < -SURE:
            self.displaced.add(observation.camera)
        return None

    def _find_again(self, step: Step, ours: Keypoints, others: list[Keypoints]) -> Track | None:
        """Search near the track's place. Another robot is taken only if that place is seen to be empty."""
        finder, observation, last = self.finder, self.acquisition.with_earlier(step.observation), step.track
        has_shape, base = observation.offered.has_encoders, step.predicted.base
        findings = finder.find(observation, ours, [base] * has_shape, scan_from=np.inf)
        for keypoints in others:
            findings += finder.find(observation, keypoints, scan_from=np.inf)
        is_vacated = step.look is not None and _is_vacated(step.look.fit, observation)
        if not finder.verified(findings):
            findings += self.acquisition.voted(observation)
        if is_vacated and not finder.verified(findings):  # It is not just hidden, so the track may have gone astray.
            findings += self.acquisition.in_one_view(observation)
        # Clutter is unlikely just where the robot has been. A person may well be there.
        still = finder.verified((f for f in findings if not f.fit.has_moved), SURE - last.support.presence / 3)
        place = apply(base @ np.linalg.inv(last.fit.state.base), fixed_points(last.fit))
        near = [f for f in finder.verified(findings) + still if cdist(fixed_points(f.fit), place).min() < finder.apart]
        if not near and is_vacated:
            near = [f for f in finder.verified(findings) if self._is_clear_of_look_alikes(f.fit, observation)]
        if not (best := best_of(near)):
            return None
        track, seen = step.adopt(best.fit, rescan=True)
        return replace(track, rivals=best.rivals) if seen else None


def _check_is_due(look: Look, stamp: float, cameras: int) -> bool:
    """The less the depth alone says, the more often the network is asked. The cameras that see a track take turns."""
    share = min(max(look.fit.total[SCORE] / _AMPLE, 0.1), 1.0)
    return bool(stamp - look.checked_at >= CHECK_PERIOD * share * cameras)


def _base_has_moved(before: Track, now: Track) -> bool:
    """Whether an image shows the base further from where it was than the bounds of both places explain."""
    shift = math.dist(now.fit.state.base[:3, 3], before.looks[now.camera].fit.state.base[:3, 3])
    if not now.was_pulled and shift < 2 * now.fit.noise.patch:
        return False
    origin = now.assessment.results.origins.start
    return bool(shift > now.assessment.own[origin] + before.assessment.own[origin])


def _is_vacated(fit: Fit, observation: Observation) -> bool:
    """Whether this image shows empty space where an earlier fit matched the robot."""
    return bool(fit.in_image(observation.image).total[SEEN_THROUGH] > _VACATED * fit.total[MATCHED])

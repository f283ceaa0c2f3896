"""Following one robot through the images of a cell's cameras."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from dspdh_ros.estimation.fit import Fit
from dspdh_ros.estimation.state import BIASES, State
from dspdh_ros.estimation.support import MATCHED, SEEN_THROUGH
from dspdh_ros.geometry import Array, apply
from dspdh_ros.reasons import Reason
from dspdh_ros.tracking.acquisition import Acquisition
from dspdh_ros.tracking.assessment import Assessment, assess
from dspdh_ros.tracking.blame import beats, doubts_encoders
from dspdh_ros.tracking.contest import OVERTAKEN, challenged, contested
from dspdh_ros.tracking.explain import Explanation
from dspdh_ros.tracking.finder import Finder, best_of
from dspdh_ros.tracking.follower import Step
from dspdh_ros.tracking.hypotheses import lead
from dspdh_ros.tracking.track import (
    CameraMemory,
    Observation,
    Phase,
    Track,
    first_belief,
    fixed_points,
    start_track,
    with_views_refined,
)
from dspdh_ros.tracking.verification import CERTAIN, TO_FIND, misplaced_links

CHECK_PERIOD = 0.39
"""Seconds between the network's routine checks of a track. The cameras that see it take turns."""
PATIENCE = 2.0
"""Seconds for which a hidden robot is waited for before another one is taken."""
VOUCHES = 0.35
"""Seconds for which a camera's latest image vouches for a track."""
_RETRY_PERIOD, _EAGER = 0.19, 0.5
"""Seconds between the tries of a camera that does not see a robot, if another camera vouches for it or, in a cell,
if it has been missing for the second number of seconds."""
_SEARCH_PERIOD = 1.0
"""Seconds between searches for a doubt that the last one did not resolve."""
_PROBATION = 0.06
"""Seconds for which a weak find must repeat itself: a long stream gives a look-alike many chances."""
_HISTORY = 5.0
"""The most log-odds that its past adds to a track's evidence. Only a robot that was clearly seen may be half hidden."""
_SETTLED = 0.45
"""Seconds of rest after which a shift of the base counts as a knock."""
_VACATED = 0.3
"""The share of what was matched that the camera must see through for a robot's place to count as empty."""


class Result(NamedTuple):
    """A confirmed track at one image."""

    assessment: Assessment
    knocked: bool
    """The base has just left the place where it had settled."""


class Tracker:
    """Depth alone carries a track. The network runs to find the robot, when a link loses support, and as a check.

    While one camera vouches for the track, another can refine it or fail to, but cannot end it or move its base.
    """

    def __init__(self, finder: Finder, live: bool = False, shares_time: bool = False) -> None:
        """`live` is for a camera whose images cannot wait: see `Acquisition`. A tracker that `shares_time` with other
        cameras or robots does not spend every image on a robot that stays missing."""
        self.finder, self.acquisition, self._is_first = finder, Acquisition(finder, live), True
        self._shares_time, self._missing_since = shares_time, np.inf
        self.track: Track | None = None
        self.assessments: dict[int, Assessment] = {}
        """Of each camera's latest image, if the track was verified in it."""
        self.displaced: set[int] = set()
        """The cameras that show the robot's place empty, although another one vouches for it."""
        self.missed_move: set[int] = set()
        """The cameras that have not seen the robot since another saw its base move. That one may have been knocked."""
        self.strangers: list[Array] = []
        """Fixed points of other such robots, in the cell's frame. They are not taken while ours is hidden."""
        self._tried: dict[int, float] = {}
        self._pulled: dict[int, float] = {}
        """The stamps of each camera's last try, and of the last image with which it pulled the base loose."""

    def current(self, stamp: float) -> Track | None:
        """The track, unless it has been waited for too long."""
        return self.track if self.track and stamp - self.track.stamp <= PATIENCE else None

    def witnesses(self, stamp: float) -> dict[int, Assessment]:
        """The assessments that are recent enough to vouch for the track."""
        return {camera: a for camera, a in self.assessments.items() if stamp - a.memory.stamp <= VOUCHES}

    def update(self, observation: Observation) -> Result | None:
        """The robot in the next image, if it is confirmed there."""
        stamp, camera = observation.stamp, observation.camera
        earlier, last = self.assessments.pop(camera, None), self.current(stamp)
        first, self._is_first = self._is_first, False
        witnesses = self.witnesses(stamp) if last and last.phase is Phase.CONFIRMED else {}
        unhurried = (witnesses and not earlier) or (self._shares_time and stamp - self._missing_since > _EAGER)
        if unhurried and stamp - self._tried.get(camera, -np.inf) < _RETRY_PERIOD:
            return None
        self._tried[camera] = stamp
        self.displaced.discard(camera)
        if last:
            belief = replace(last.belief, camera=camera, lag=max(last.stamp - stamp, 0.0))
            shown = last if belief.camera == last.belief.camera and belief.lag == last.belief.lag else None
            track, assessment = self._continued(shown or replace(last, belief=belief), observation, earlier, witnesses)
        else:
            found = self.acquisition.find(observation, lambda found: self._is_no_stranger(found.fit, observation))
            track, assessment = found and start_track(found, observation), None
        if track and not self._is_no_stranger(track.cameras[camera].fit, observation):
            track = None
        if track is None:
            if not witnesses:
                self._missing_since = min(self._missing_since, stamp)
                self.track = replace(last, phase=Phase.COASTING) if last and last.phase is not Phase.TENTATIVE else None
            return None
        if track.belief.camera_errors is None:
            track = self._restarted(track, last, observation)
        assessment = assessment or assess(track, camera)
        place = observation.camera_from_cell[:3] @ (last or track).belief.state.base[:, 3]
        shift = np.linalg.norm(assessment.fit.state.base[:3, 3] - place)
        moved = bool(shift > assessment.bounds.origins[0] + (earlier or assessment).bounds.origins[0])
        moved &= camera in (last or track).views  # before that, the camera's own pose is only roughly known
        if witnesses and (moved or _contradicts(assessment, witnesses) or self._keeps_pulling(track, observation)):
            self.displaced.add(camera)
            return None
        if track.belief.camera_errors is None:
            self.assessments.clear()
        self.assessments[camera], self._missing_since = assessment, np.inf
        proven = track.phase is not Phase.TENTATIVE or stamp - track.first_seen >= _PROBATION
        phase = Phase.CONFIRMED if proven or first or track.evidence > CERTAIN else Phase.TENTATIVE
        knocked = moved and stamp - track.at_rest_since >= _SETTLED
        cameras = set(range(len(track.belief.state.biases) // BIASES))
        self.missed_move = (cameras if knocked else self.missed_move) - {camera}
        track = replace(track, phase=phase, at_rest_since=stamp if moved else track.at_rest_since)
        self.track = with_views_refined(track, observation)
        return Result(assessment, knocked) if phase is Phase.CONFIRMED else None

    def why_not_confirmed(self, stamp: float) -> Reason | None:
        """None if a camera vouches for a confirmed track."""
        if not (track := self.current(stamp)):
            return Reason.LOST if self.strangers else self.acquisition.why_nothing
        if track.phase is Phase.TENTATIVE:
            return Reason.CONFIRMING
        return None if track.phase is Phase.CONFIRMED and self.witnesses(stamp) else Reason.LOST

    def drop(self) -> None:
        """Forget the track."""
        self.track, self.assessments = None, {}

    def switch_to(self, found: Explanation, observation: Observation) -> Result:
        """Follow another robot from this image on."""
        track = self._restarted(start_track(found, observation), None, observation)
        self.track = with_views_refined(replace(track, phase=Phase.CONFIRMED), observation)
        self.assessments = {observation.camera: assess(track, observation.camera)}
        return Result(self.assessments[observation.camera], False)

    def forget_camera(self, camera: int) -> None:
        """Drop what a camera showed, because its pose no longer holds."""
        self.assessments.pop(camera, None)
        self.displaced.discard(camera)
        self.missed_move.clear()
        if track := self.track:
            cameras = {index: memory for index, memory in track.cameras.items() if index != camera}
            views = {index: view for index, view in track.views.items() if index != camera}
            self.track = replace(track, belief=track.belief.with_camera_replaced(camera), cameras=cameras, views=views)

    def _is_no_stranger(self, fit: Fit, observation: Observation) -> bool:
        if not self.strangers:
            return True
        places = apply(observation.camera_from_cell, np.array(self.strangers))
        return bool(cdist(fixed_points(fit), places).min() > self.finder.apart)

    def _keeps_pulling(self, track: Track, observation: Observation) -> bool:
        """Whether a camera has pulled the base loose twice in a short time. Small steps would else move it anywhere."""
        if not track.belief.was_disturbed:
            return False
        if observation.stamp - self._pulled.get(observation.camera, -np.inf) < _SEARCH_PERIOD:
            return True
        self._pulled[observation.camera] = observation.stamp
        return False

    def _restarted(self, track: Track, last: Track | None, observation: Observation) -> Track:
        """A belief that was made from this image alone gets back what is known of the cameras' poses."""
        if len(track.belief.state.biases) == BIASES or track.belief.delays is not None:
            return track
        belief = track.belief.among_cameras(observation.camera, last.belief if last else None)
        return replace(track, belief=belief, stamp=observation.stamp)

    def _continued(
        self, last: Track, observation: Observation, earlier: Assessment | None, witnesses: dict[int, Assessment]
    ) -> tuple[Track | None, Assessment | None]:
        """The track after this image, and its assessment if that is at hand."""
        step, camera = Step(self.finder, last, observation), observation.camera
        tentative = last.phase is Phase.TENTATIVE
        needed = TO_FIND if tentative else TO_FIND - np.clip(last.evidence - TO_FIND, 1, _HISTORY)
        routine = not earlier or observation.stamp - earlier.memory.check.stamp >= CHECK_PERIOD * (1 + len(witnesses))
        for with_network in (True,) if routine or tentative or step.encoders_jump else (False, True):
            track, log_odds = step.follow(with_network)
            now = assess(track, camera, earlier)
            kept = log_odds > needed and step.is_same(now.fit) and self.finder.in_workspace(now.fit.state.base)
            if kept and earlier and not _needs_check(now, earlier):
                break
        if not kept and witnesses:
            self.displaced |= {camera} if now.fit.refuted or _contradicts(now, witnesses) else set()
            return None, None
        if not kept:
            return self._found_again(step, min(needed + 1, TO_FIND)), None
        if now.memory.is_checked and _needs_search(now.memory, step.memory):
            after = self._searched(track, step)
        else:
            after = contested(track, self.finder.limbs, observation, now, earlier) if earlier else track
        if after.belief is track.belief:
            return after, now if after.rivals == track.rivals else assess(after, camera, earlier)
        if track.belief.delays is not None:  # this image has also refined the cameras' poses, and that stands
            views = with_views_refined(track, observation).views
            belief = first_belief(after.cameras[camera].fit, replace(observation, camera_from_cell=views[camera]))
            after = self._restarted(replace(after, belief=belief, views=views), track, observation)
        if not any(_objects(witness.fit, track.belief.state, after.belief.state) for witness in witnesses.values()):
            return after, None
        return _with_search_done(track, observation), now

    def _searched(self, track: Track, step: Step) -> Track:
        """The followed state stays unless a search beats it, since it has the past on its side."""
        observation, fit = step.observation, track.cameras[step.observation.camera].fit
        if not observation.offered.count:  # there is no supplied measurement to blame, so a search nearby will do
            return _with_search_done(challenged(track, self.finder.explainer.search, observation), observation)
        found = self.finder.explain(observation, step.detections[0], fit.state.base)
        if found.evidence > TO_FIND - _HISTORY and step.is_same(found.fit):
            more_believed = found.fit.problem.supplied.count - fit.problem.supplied.count
            ahead = lead(fit.under(noise=found.fit.problem.noise), found.fit)
            if beats(found.fit, fit) if more_believed < 0 else ahead < (1 if more_believed else OVERTAKEN / 2):
                return start_track(found, observation, track)
        return _with_search_done(track, observation)

    def _found_again(self, step: Step, needed: float) -> Track | None:
        """Search near the track's place. Another robot is taken only if that place is seen to be empty."""
        observation, (ours, others) = step.observation, step.detections
        found = [self.finder.explain(observation, keypoints) for keypoints in others]
        if ours.heights.any() or observation.offered.count:
            found.append(self.finder.explain(observation, ours, step.predicted_base))
        found = [explanation for explanation in found if self.finder.in_workspace(explanation.fit.state.base)]
        found += [] if self.finder.verified(found) else self.acquisition.voted(observation)
        best = best_of([e for e in found if e.evidence > needed and step.is_same(e.fit)])
        if best is None and step.memory and _is_vacated(step.memory.fit, observation):
            best = best_of([e for e in found if e.evidence > TO_FIND and self._is_no_stranger(e.fit, observation)])
        return best and start_track(best, observation, step.track)


def _with_search_done(track: Track, observation: Observation) -> Track:
    """A track that a search has left as it was."""
    memory = track.cameras[observation.camera]
    memory = replace(memory, searched=observation.stamp, excused=memory.excused | misplaced_links(memory.fit))
    return replace(track, cameras=track.cameras | {observation.camera: memory})


def _contradicts(seen: Assessment, witnesses: dict[int, Assessment]) -> bool:
    """Whether a camera sees through most of a robot in which another camera finds no fault."""
    links = seen.fit.fitter.robot.keypoint_links
    return bool(seen.sound[links].mean() < 0.5 and any(witness.sound[links].all() for witness in witnesses.values()))


def _objects(witness: Fit, followed: State, proposed: State) -> bool:
    """Whether another camera's latest image rules out the state that is proposed in place of the followed one."""
    start = proposed._replace(base=witness.state.base @ np.linalg.solve(followed.base, proposed.base))
    return lead(witness, witness.fitter.refine(replace(witness.problem, prediction=None), start)) > 1


def _needs_check(now: Assessment, earlier: Assessment) -> bool:
    """Whether a link has lost its support, a keypoint is about to be lost, or a measurement has been rejected."""
    memory, lost = now.memory, earlier.keypoints & ~now.keypoints
    return memory.check.is_outdated_by(now.fit) or bool(lost.any()) or memory.rejects_more_than(earlier.memory)


def _needs_search(memory: CameraMemory, before: CameraMemory | None) -> bool:
    """At once for a new doubt, since the track's own error could explain it, and now and then for an old one."""
    misplaced = misplaced_links(memory.fit)
    doubtful = misplaced.any() or memory.rejected_encoders.any() or memory.rejected_camera_pose
    new = (misplaced & ~memory.excused).any() or memory.rejects_more_than(before)
    return bool(new or (doubtful and memory.stamp - memory.searched >= _SEARCH_PERIOD) or doubts_encoders(memory.fit))


def _is_vacated(fit: Fit, observation: Observation) -> bool:
    return bool(fit.under(image=observation.image).total[SEEN_THROUGH] > _VACATED * fit.total[MATCHED])

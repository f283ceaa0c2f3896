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
from dspdh_ros.tracking.alternatives import OVERTAKEN, compare_rivals, search_nearby
from dspdh_ros.tracking.assessment import Assessment, assess
from dspdh_ros.tracking.blame import beats, doubts_encoders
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
MAX_COAST_SECONDS = 2.0
"""Seconds for which a hidden robot is waited for before another one is taken."""
WITNESS_SECONDS = 0.35
"""Seconds for which a camera's latest image counts as support for a track. Such a camera is called a witness."""
_RETRY_PERIOD = 0.19
"""Seconds between the attempts of a camera that does not see the robot, when there is no hurry to find it."""
_URGENT_PERIOD = 0.5
"""Seconds for which a missing robot is looked for in every image, in a cell with several cameras or robots."""
_SEARCH_PERIOD = 1.0
"""Seconds between searches for a doubt that the last search did not resolve."""
_PROBATION = 0.06
"""Seconds for which a weak detection must be repeated, because a long stream gives a look-alike many chances."""
_MAX_HISTORY_ODDS = 5.0
"""The most log-odds that a track's past adds to its evidence. A robot that was clearly seen may then be half hidden."""
_SETTLED = 0.45
"""Seconds of rest after which a shift of the base counts as a knock."""
_VACATED = 0.3
"""The share of the last matched surface that the camera must see through for a robot's place to count as empty."""


class Result(NamedTuple):
    """A confirmed track at one image."""

    assessment: Assessment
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
        self.acquisition = Acquisition(finder, live)
        self._shares_time = shares_time
        self._awaits_first_image = True
        self._missing_since = np.inf
        self.track: Track | None = None
        self.assessments: dict[int, Assessment] = {}
        """The assessment of each camera's latest image, if the track was verified in it."""
        self.displaced: set[int] = set()
        """The cameras that show the robot's place empty, although another camera sees the robot there."""
        self.missed_move: set[int] = set()
        """The cameras that have not seen the robot since another saw its base move, or was itself knocked."""
        self.look_alikes: list[Array] = []
        """The `fixed_points` of other robots that look like ours, in the cell's frame. They are never taken for it."""
        self._last_attempt: dict[int, float] = {}
        """The stamp of the last image of each camera that was not skipped."""
        self._last_pull: dict[int, float] = {}
        """The stamp of the last image of each camera that pulled the base away from its prediction."""

    def current(self, stamp: float) -> Track | None:
        """The track, unless it has been waited for too long."""
        return self.track if self.track and stamp - self.track.stamp <= MAX_COAST_SECONDS else None

    def witnesses(self, stamp: float) -> dict[int, Assessment]:
        """The assessments, by camera, that are recent enough to support the track."""
        return {camera: a for camera, a in self.assessments.items() if stamp - a.memory.stamp <= WITNESS_SECONDS}

    def update(self, observation: Observation) -> Result | None:
        """Take in the next image. Return a result if the robot is confirmed in it."""
        stamp, camera = observation.stamp, observation.camera
        earlier = self.assessments.pop(camera, None)
        last = self.current(stamp)
        is_first_image = self._awaits_first_image
        self._awaits_first_image = False
        witnesses = self.witnesses(stamp) if last and last.phase is Phase.CONFIRMED else {}
        if self._can_skip(observation, only_others_see_it=bool(witnesses) and not earlier):
            return None
        self._last_attempt[camera] = stamp
        self.displaced.discard(camera)

        if last:
            track, assessment = self._follow(_aimed_at(last, observation), observation, earlier, witnesses)
        else:
            track, assessment = self._acquire(observation), None
        if track is None or not self._is_clear_of_look_alikes(track.cameras[camera].fit, observation):
            if not witnesses:
                self._mark_missing(last, stamp)
            return None
        if track.belief.camera_errors is None:
            track = self._with_camera_errors(track, last, observation)
        assessment = assessment or assess(track, camera)

        moved = _base_has_moved(last or track, observation, assessment, earlier)
        if witnesses and (moved or _contradicts(assessment, witnesses) or self._keeps_pulling(track, observation)):
            self.displaced.add(camera)
            return None
        return self._accept(track, observation, assessment, moved, is_first_image)

    def why_not_confirmed(self, stamp: float) -> Reason | None:
        """Why there is no pose, or None if the track is confirmed and has a witness."""
        if not (track := self.current(stamp)):
            return Reason.LOST if self.look_alikes else self.acquisition.why_nothing
        if track.phase is Phase.TENTATIVE:
            return Reason.CONFIRMING
        return None if track.phase is Phase.CONFIRMED and self.witnesses(stamp) else Reason.LOST

    def drop(self) -> None:
        """Forget the track."""
        self.track, self.assessments = None, {}

    def switch_to(self, found: Explanation, observation: Observation) -> Result:
        """Follow another robot from this image on."""
        track = self._with_camera_errors(start_track(found, observation), None, observation)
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

    def _can_skip(self, observation: Observation, only_others_see_it: bool) -> bool:
        """Whether this camera has recently failed to see the robot, and there is no hurry to try again."""
        long_missing = self._shares_time and observation.stamp - self._missing_since > _URGENT_PERIOD
        tried_recently = observation.stamp - self._last_attempt.get(observation.camera, -np.inf) < _RETRY_PERIOD
        return (only_others_see_it or long_missing) and tried_recently

    def _acquire(self, observation: Observation) -> Track | None:
        """Search the whole image, and start a tentative track if the robot is found."""
        found = self.acquisition.find(observation, lambda found: self._is_clear_of_look_alikes(found.fit, observation))
        return start_track(found, observation) if found else None

    def _mark_missing(self, last: Track | None, stamp: float) -> None:
        """Let a confirmed track coast, and drop a tentative one."""
        self._missing_since = min(self._missing_since, stamp)
        self.track = replace(last, phase=Phase.COASTING) if last and last.phase is not Phase.TENTATIVE else None

    def _accept(
        self, track: Track, observation: Observation, assessment: Assessment, moved: bool, is_first_image: bool
    ) -> Result | None:
        """Keep a track that this image has verified, and confirm it if the evidence is enough."""
        stamp, camera = observation.stamp, observation.camera
        if track.belief.camera_errors is None:  # A search has replaced the state that the other cameras assessed.
            self.assessments.clear()
        self.assessments[camera] = assessment
        self._missing_since = np.inf
        proven = track.phase is not Phase.TENTATIVE or stamp - track.first_seen >= _PROBATION
        phase = Phase.CONFIRMED if proven or is_first_image or track.evidence > CERTAIN else Phase.TENTATIVE
        knocked = moved and stamp - track.at_rest_since >= _SETTLED
        if knocked:
            self.missed_move = set(range(len(track.belief.state.biases) // BIASES))
        self.missed_move.discard(camera)
        track = replace(track, phase=phase, at_rest_since=stamp if moved else track.at_rest_since)
        self.track = with_views_refined(track, observation)
        return Result(assessment, knocked) if phase is Phase.CONFIRMED else None

    def _is_clear_of_look_alikes(self, fit: Fit, observation: Observation) -> bool:
        if not self.look_alikes:
            return True
        places = apply(observation.camera_from_cell, np.array(self.look_alikes))
        return bool(cdist(fixed_points(fit), places).min() > self.finder.apart)

    def _keeps_pulling(self, track: Track, observation: Observation) -> bool:
        """Whether a camera has pulled at the base twice in a short time. Small steps could move the base anywhere."""
        if not track.belief.was_disturbed:
            return False
        if observation.stamp - self._last_pull.get(observation.camera, -np.inf) < _SEARCH_PERIOD:
            return True
        self._last_pull[observation.camera] = observation.stamp
        return False

    def _with_camera_errors(self, track: Track, last: Track | None, observation: Observation) -> Track:
        """Add the errors of the cameras' poses, as `last` knew them, to a belief that came from this image alone."""
        if len(track.belief.state.biases) == BIASES or track.belief.delays is not None:
            return track
        belief = track.belief.among_cameras(observation.camera, last.belief if last else None)
        return replace(track, belief=belief, stamp=observation.stamp)

    def _follow(
        self, last: Track, observation: Observation, earlier: Assessment | None, witnesses: dict[int, Assessment]
    ) -> tuple[Track | None, Assessment | None]:
        """The track after this image, and its assessment if that has already been made."""
        step, camera = Step(self.finder, last, _unwrapped(observation, last)), observation.camera
        tentative = last.phase is Phase.TENTATIVE
        needed = TO_FIND if tentative else TO_FIND - np.clip(last.evidence - TO_FIND, 1, _MAX_HISTORY_ODDS)
        check_period = CHECK_PERIOD * (1 + len(witnesses))
        check_due = not earlier or observation.stamp - earlier.memory.check.stamp >= check_period
        for with_network in (True,) if check_due or tentative or step.encoders_jump else (False, True):
            track, log_odds = step.follow(with_network)
            now = assess(track, camera, earlier)
            kept = log_odds > needed and step.is_same(now.fit) and self.finder.in_workspace(now.fit.state.base)
            if kept and earlier and not _needs_check(now, earlier):
                break
        if kept:
            return self._resolve_doubts(track, step, now, earlier, witnesses)
        if not witnesses:
            return self._find_again(step, min(needed + 1, TO_FIND)), None
        if now.fit.refuted or _contradicts(now, witnesses):
            self.displaced.add(camera)
        return None, None

    def _resolve_doubts(
        self, track: Track, step: Step, now: Assessment, earlier: Assessment | None, witnesses: dict[int, Assessment]
    ) -> tuple[Track, Assessment | None]:
        """Let a search or a rival hypothesis replace the followed state, unless another camera rules the new one out.

        Returns the track, and its assessment if that has already been made.
        """
        observation, camera = step.observation, step.observation.camera
        if now.memory.is_checked and _needs_search(now.memory, step.memory):
            after = self._search(track, step)
        elif earlier:
            after = compare_rivals(track, self.finder.limbs, observation, now, earlier)
        else:
            after = track
        if after.belief is track.belief:
            return after, now if after.rivals == track.rivals else assess(after, camera, earlier)
        if track.belief.delays is not None:  # This image has also refined the cameras' poses, and that is kept.
            views = with_views_refined(track, observation).views
            belief = first_belief(after.cameras[camera].fit, replace(observation, camera_from_cell=views[camera]))
            after = self._with_camera_errors(replace(after, belief=belief, views=views), track, observation)
        if any(_rules_out(witness.fit, track.belief.state, after.belief.state) for witness in witnesses.values()):
            return _with_search_done(track, observation), now
        return after, None

    def _search(self, track: Track, step: Step) -> Track:
        """Search for a better state. The followed one stays unless it is beaten, since earlier images support it."""
        observation, fit = step.observation, track.cameras[step.observation.camera].fit
        if not observation.offered.count:  # There is no supplied measurement to blame, so a search nearby will do.
            return _with_search_done(search_nearby(track, self.finder.explainer.search, observation), observation)
        # One image may not show why a measurement was rejected earlier, so only the gates can take that one back.
        offered = step.memory.without_faulty(observation.offered) if step.memory else observation.offered
        found = self.finder.explain(replace(observation, offered=offered), step.detections[0], fit.state.base)
        if found.evidence > TO_FIND - _MAX_HISTORY_ODDS and step.is_same(found.fit) and _should_replace(fit, found.fit):
            return start_track(found, observation, track)
        return _with_search_done(track, observation)

    def _find_again(self, step: Step, needed: float) -> Track | None:
        """Search near the track's place. Another robot is taken only if that place is seen to be empty."""
        observation, (ours, others) = step.observation, step.detections
        found = [self.finder.explain(observation, keypoints) for keypoints in others]
        if ours.heights.any() or observation.offered.count:
            found.append(self.finder.explain(observation, ours, step.predicted_base))
        found = [explanation for explanation in found if self.finder.in_workspace(explanation.fit.state.base)]
        if not self.finder.verified(found):
            found += self.acquisition.voted(observation)
        best = best_of([e for e in found if e.evidence > needed and step.is_same(e.fit)])
        if best is None and step.memory and _is_vacated(step.memory.fit, observation):
            best = best_of(
                [e for e in found if e.evidence > TO_FIND and self._is_clear_of_look_alikes(e.fit, observation)]
            )
        return start_track(best, observation, step.track) if best else None


def _aimed_at(track: Track, observation: Observation) -> Track:
    """The track with its belief set up for this image's camera, and for the seconds by which the image is older."""
    lag = max(track.stamp - observation.stamp, 0.0)
    if observation.camera == track.belief.camera and lag == track.belief.lag:
        return track  # This keeps the matrices that the belief has cached.
    return replace(track, belief=replace(track.belief, camera=observation.camera, lag=lag))


def _unwrapped(observation: Observation, track: Track) -> Observation:
    """The observation with the encoders of endless joints moved by whole turns to lie beside the track's positions."""
    offered, space, positions = observation.offered, track.belief.space, track.belief.state.positions
    if not offered.has_encoder.any():
        return observation
    nearest = positions + space.kinematics.wrapped(offered.encoders - positions)
    encoders = np.where(np.isinf(space.limits[0]), nearest, offered.encoders)
    return replace(observation, offered=replace(offered, encoders=encoders))


def _base_has_moved(before: Track, observation: Observation, now: Assessment, earlier: Assessment | None) -> bool:
    """Whether this image shows the base further from where it was than the bounds of both places explain."""
    if observation.camera not in before.views:  # The camera's own pose is only roughly known so far.
        return False
    place = observation.camera_from_cell[:3] @ before.belief.state.base[:, 3]
    shift = np.linalg.norm(now.fit.state.base[:3, 3] - place)
    return bool(shift > now.bounds.origins[0] + (earlier or now).bounds.origins[0])


def _should_replace(followed: Fit, found: Fit) -> bool:
    """Whether a search's fit wins. The fewer supplied measurements it accepts, the better it must match the image."""
    # The camera pose has six numbers, so it counts for more than an encoder.
    now, then = (
        s.count + (s.camera_from_base is not None) for s in (found.problem.supplied, followed.problem.supplied)
    )
    more_accepted = now - then
    if more_accepted < 0:
        return bool(beats(found, followed))
    followed_lead = lead(followed.under(noise=found.problem.noise), found)
    return bool(followed_lead < (1 if more_accepted else OVERTAKEN / 2))


def _with_search_done(track: Track, observation: Observation) -> Track:
    """Record that a search found nothing better, so that the same doubt does not start another at once."""
    memory = track.cameras[observation.camera]
    memory = replace(
        memory, searched=observation.stamp, tolerated_links=memory.tolerated_links | misplaced_links(memory.fit)
    )
    return replace(track, cameras=track.cameras | {observation.camera: memory})


def _contradicts(seen: Assessment, witnesses: dict[int, Assessment]) -> bool:
    """Whether a camera sees through most of a robot in which another camera finds no fault."""
    links = seen.fit.fitter.robot.keypoint_links
    return bool(seen.sound[links].mean() < 0.5 and any(witness.sound[links].all() for witness in witnesses.values()))


def _rules_out(witness: Fit, followed: State, proposed: State) -> bool:
    """Whether another camera's latest image rules out the state that is proposed in place of the followed one."""
    start = proposed._replace(base=witness.state.base @ np.linalg.solve(followed.base, proposed.base))
    return lead(witness, witness.fitter.refine(replace(witness.problem, prediction=None), start)) > 1


def _needs_check(now: Assessment, earlier: Assessment) -> bool:
    """Whether a link has lost its support, a keypoint is about to be lost, or a measurement has been rejected."""
    memory, lost = now.memory, earlier.keypoints & ~now.keypoints
    return memory.check.is_outdated_by(now.fit) or bool(lost.any()) or memory.rejects_more_than(earlier.memory)


def _needs_search(memory: CameraMemory, before: CameraMemory | None) -> bool:
    """Search at once for a new doubt, since the track's own error could explain it, and periodically for an old one."""
    misplaced = misplaced_links(memory.fit)
    doubtful = misplaced.any() or memory.rejected_encoders.any() or memory.rejected_camera_pose
    new = (misplaced & ~memory.tolerated_links).any() or memory.rejects_more_than(before)
    return bool(new or (doubtful and memory.stamp - memory.searched >= _SEARCH_PERIOD) or doubts_encoders(memory.fit))


def _is_vacated(fit: Fit, observation: Observation) -> bool:
    """Whether this image shows empty space where an earlier fit matched the robot."""
    return bool(fit.under(image=observation.image).total[SEEN_THROUGH] > _VACATED * fit.total[MATCHED])

"""Following one robot through the images of a cell's cameras."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dspdh_ros.estimation.fit import Fit
from dspdh_ros.estimation.support import MATCHED, SEEN_THROUGH
from dspdh_ros.tracking.acquisition import Acquisition
from dspdh_ros.tracking.assessment import Assessment, assess
from dspdh_ros.tracking.blame import beats, doubts_encoders
from dspdh_ros.tracking.contest import OVERTAKEN, contested
from dspdh_ros.tracking.finder import Finder, best_of
from dspdh_ros.tracking.follower import Step
from dspdh_ros.tracking.hypotheses import lead
from dspdh_ros.tracking.track import CameraMemory, Observation, Phase, Track, start_track
from dspdh_ros.tracking.verification import CERTAIN, TO_FIND, misplaced_links

CHECK_PERIOD = 0.39
"""Seconds between the network's routine checks of a track."""
PATIENCE = 2.0
"""Seconds for which a hidden robot is waited for before another one is taken."""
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
    """Depth alone carries a track. The network runs to find the robot, when a link loses support, and as a check."""

    def __init__(self, finder: Finder, live: bool = False) -> None:
        """`live` is for a camera whose images cannot wait: see `Acquisition`."""
        self._finder, self.acquisition, self._is_first = finder, Acquisition(finder, live), True
        self.track: Track | None = None
        self._assessments: dict[int, Assessment] = {}
        """Of each camera's latest image, if the track was verified in it."""

    def update(self, observation: Observation) -> Result | None:
        """The robot in the next image, if it is confirmed there."""
        stamp, earlier = observation.stamp, self._assessments.pop(observation.camera, None)
        last = self.track if self.track and stamp - self.track.stamp <= PATIENCE else None
        first, self._is_first = self._is_first, False
        if last:
            track, assessment = self._continued(last, observation, earlier)
        else:
            found = self.acquisition.find(observation)
            track, assessment = found and start_track(found, observation), None
        if track is None:
            self.track = replace(last, phase=Phase.COASTING) if last and last.phase is not Phase.TENTATIVE else None
            return None
        assessment = self._assessments[observation.camera] = assessment or assess(track, observation.camera)
        proven = track.phase is not Phase.TENTATIVE or stamp - track.first_seen >= _PROBATION
        phase = Phase.CONFIRMED if proven or first or track.evidence > CERTAIN else Phase.TENTATIVE
        shift = np.linalg.norm(track.belief.state.base[:3, 3] - (last or track).belief.state.base[:3, 3])
        moved = bool(shift > assessment.bounds.origins[0] + (earlier or assessment).bounds.origins[0])
        knocked = moved and stamp - track.at_rest_since >= _SETTLED
        self.track = replace(track, phase=phase, at_rest_since=stamp if moved else track.at_rest_since)
        return Result(assessment, knocked) if phase is Phase.CONFIRMED else None

    def _continued(
        self, last: Track, observation: Observation, earlier: Assessment | None
    ) -> tuple[Track | None, Assessment | None]:
        """The track after this image, and its assessment if that is at hand."""
        step, camera = Step(self._finder, last, observation), observation.camera
        tentative = last.phase is Phase.TENTATIVE
        needed = TO_FIND if tentative else TO_FIND - np.clip(last.evidence - TO_FIND, 1, _HISTORY)
        routine = not earlier or observation.stamp - earlier.memory.check.stamp >= CHECK_PERIOD
        for with_network in (True,) if routine or tentative or step.encoders_jump else (False, True):
            track, log_odds = step.follow(with_network)
            now = assess(track, camera, earlier)
            kept = log_odds > needed and step.is_same(now.fit) and self._finder.in_workspace(now.fit.state.base)
            if kept and earlier and not _needs_check(now, earlier):
                break
        if not kept:
            return self._found_again(step, min(needed + 1, TO_FIND)), None
        if now.memory.is_checked and _needs_search(now.memory, step.memory):
            after = self._searched(track, step)
        else:
            after = contested(track, self._finder.limbs, observation, now, earlier) if earlier else track
        if after.belief is not track.belief:
            return after, None
        return after, now if after.rivals == track.rivals else assess(after, camera, earlier)

    def _searched(self, track: Track, step: Step) -> Track:
        """The followed state stays unless a search beats it, since it has the past on its side."""
        observation, memory = step.observation, track.cameras[step.observation.camera]
        fit = memory.fit
        found = self._finder.explain(observation, step.detections[0], fit.state.base)
        if found.evidence > TO_FIND - _HISTORY and step.is_same(found.fit):
            more_believed = found.fit.problem.supplied.count - fit.problem.supplied.count
            ahead = lead(fit.under(noise=found.fit.problem.noise), found.fit)
            if beats(found.fit, fit) if more_believed < 0 else ahead < (1 if more_believed else OVERTAKEN / 2):
                return start_track(found, observation, track)
        memory = replace(memory, searched=observation.stamp, excused=memory.excused | misplaced_links(fit))
        return replace(track, cameras=track.cameras | {observation.camera: memory})

    def _found_again(self, step: Step, needed: float) -> Track | None:
        """Search near the track's place. Another robot is taken only if that place is seen to be empty."""
        observation, (ours, others) = step.observation, step.detections
        found = [self._finder.explain(observation, keypoints) for keypoints in others]
        if ours.heights.any() or observation.offered.count:
            found.append(self._finder.explain(observation, ours, step.predicted_base))
        found = [explanation for explanation in found if self._finder.in_workspace(explanation.fit.state.base)]
        found += [] if self._finder.verified(found) else self.acquisition.voted(observation)
        best = best_of([e for e in found if e.evidence > needed and step.is_same(e.fit)])
        if best is None and step.memory and _is_vacated(step.memory.fit, observation):
            best = best_of([e for e in found if e.evidence > TO_FIND])
        return best and start_track(best, observation, step.track)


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

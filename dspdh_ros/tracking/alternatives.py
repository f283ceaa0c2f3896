"""Comparing a followed state with its rivals and its mirror images."""

from dataclasses import replace

from dspdh_ros.estimation.state import State
from dspdh_ros.tracking.assessment import Assessment
from dspdh_ros.tracking.hypotheses import Rival, are_distinct, lead, mirrored
from dspdh_ros.tracking.limbs import Limb
from dspdh_ros.tracking.search import Search
from dspdh_ros.tracking.track import Observation, Track, first_belief
from dspdh_ros.tracking.verification import misplaced_links

OVERTAKEN = -0.5
"""The lead, in margins, below which a rival takes the followed state's place. The state that it overtakes stays as a
rival unless the camera sees through it, so that one noisy image cannot overturn the past for good."""
_MIRROR_PERIOD = 0.49
"""Seconds between routine comparisons with a mirror image. It is no whole number of frames, so that the rounding of a
stamp does not decide on which one they fall."""
_CHALLENGERS = 2
"""How many other shapes of a limb are tried against one image."""
_FOLLOWED = 1.5
"""The head start of a state over its mirror image, if it has been followed all the way from a certain one."""


def compare_rivals(
    track: Track, limbs: list[Limb], observation: Observation, now: Assessment, earlier: Assessment
) -> Track:
    """A joint that has just come back into sight may have come back mirrored, so that is tested at once.

    Other comparisons wait for an image on which the network has not run, and take one image each: the rivals when
    they are due, and now and then the mirror image whose turn it is.
    """
    fit, stamp, regained = now.fit, observation.stamp, now.observable.joints & ~earlier.observable.joints
    free = now.observable.joints & ~fit.problem.supplied.has_encoder
    mirrors = [(limb, mirror) for limb in limbs for mirror in limb.mirrors if free[mirror.bend]]
    if urgent := [(limb, mirror) for limb, mirror in mirrors if regained[mirror.roll] or regained[mirror.bend]]:
        for limb, mirror in urgent:
            fit = track.cameras[observation.camera].fit
            track = _compared(track, observation, limb, mirrored(fit.fitter, fit.problem, fit.state, [(limb, mirror)]))
        return track
    if now.memory.is_checked:
        return track
    if due := [rival for rival in track.rivals if rival.is_due(stamp)]:
        rival = min(due, key=lambda rival: rival.compared)
        return _compared(track, observation, rival.limb, rival.state_beside(fit), rival)
    if mirrors and (turn := int(stamp / _MIRROR_PERIOD)) > track.mirror_turn:
        (limb, mirror), track = mirrors[turn % len(mirrors)], replace(track, mirror_turn=turn)
        start = mirrored(fit.fitter, fit.problem, fit.state, [(limb, mirror)])
        return _compared(track, observation, limb, start, head_start=_FOLLOWED)
    return track


def search_nearby(track: Track, search: Search, observation: Observation) -> Track:
    """A search that fits into one image's time: each limb with a misplaced link meets the likeliest other shapes that
    the network's keypoints suggest. The mirror images of a shape that wins, or of one that is still contradicted, are
    compared in the next images."""
    fit, stamp = track.cameras[observation.camera].fit, observation.stamp
    misplaced = misplaced_links(fit)
    for limb in (limb for limb in search.limbs if (limb.links & misplaced).any()):
        before = track.belief
        for start in search.alternatives(fit, limb, int(stamp / _MIRROR_PERIOD))[:_CHALLENGERS]:
            track = _compared(track, observation, limb, limb.grafted(fit.state, start))
            fit = track.cameras[observation.camera].fit
        if track.belief is not before or fit.contradicted[limb.links].any():
            images = (mirrored(fit.fitter, fit.problem, fit.state, [(limb, mirror)]) for mirror in limb.mirrors)
            rivals = [Rival.untried(fit, limb, state, stamp) for state in images if state is not fit.state]
            track = replace(track, rivals=(*track.rivals, *rivals))
    return track


def _compared(
    track: Track, observation: Observation, limb: Limb, start: State, rival: Rival | None = None, head_start: float = 0
) -> Track:
    """The track after one comparison with the state near `start`, which is a known `rival` or a new one."""
    memory, stamp = track.cameras[observation.camera], observation.stamp
    fit, fitter, rivals = memory.fit, memory.fit.fitter, tuple(other for other in track.rivals if other is not rival)
    if not are_distinct(fitter, start, fit.state, limb.links):
        return replace(track, rivals=rivals)
    challenger = fitter.refine(replace(fit.problem, prediction=None), start)
    if not are_distinct(fitter, challenger.state, fit.state, limb.links):
        return replace(track, rivals=rivals)
    ahead = lead(fit, challenger, limb)
    ahead = rival.lead_after(ahead, stamp) if rival else ahead + head_start
    if ahead < OVERTAKEN:
        refuted = (fit.contradicted & ~challenger.contradicted)[limb.links].any()
        fit, challenger, ahead = challenger, fit, -ahead if refuted else min(-ahead, -OVERTAKEN)
        cameras = track.cameras | {observation.camera: replace(memory, fit=fit)}
        track = replace(track, belief=first_belief(fit, observation), cameras=cameras)
    if ahead < 1:
        rivals += (Rival.of(fit, limb, challenger.state, ahead, stamp, rival.since if rival else None),)
    return replace(track, rivals=rivals)

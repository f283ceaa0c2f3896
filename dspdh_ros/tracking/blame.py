"""Which supplied measurements are at fault, when a fit that was given none of them explains the image better."""

from dataclasses import replace

import numpy as np

from dspdh_ros.estimation.fit import FROM_AFAR, OUT_OF_FREE_SPACE, Fit, Problem
from dspdh_ros.estimation.priors import Supplied
from dspdh_ros.estimation.uncertainty import distance
from dspdh_ros.geometry import align
from dspdh_ros.tracking.hypotheses import ANCHOR, keypoints_as_read, lead, problem_from_keypoints
from dspdh_ros.tracking.search import Search

_MOST_FAULTS = 3
"""With more, the encoders are taken to be wrong altogether."""
_SWEEP = 16
"""How many positions of a joint are tried."""
_TURNED = np.radians(12)
"""A link or a joint that two fits have this far apart is no longer the same within the bound of a reported angle."""
_ROLL_MOVES = 0.05
"""Metres. A fault that moves a keypoint further must show in the keypoints, or a hidden limb could go anywhere."""
_FITS, _HELPS = 1.0, 0.5
"""The keypoint loss below which measurements fit the image, and that which leaving one out must save. The camera pose
has six numbers that can take the blame, so leaving it out must save twice that."""


def beats(free: Fit, trusting: Fit) -> bool:
    """Whether a fit has a keypoint elsewhere, or a link turned another way, than one that trusts more measurements,
    and is clearly the better one."""
    robot, apart = free.fitter.robot, distance(trusting, free.state)
    moved = apart.keypoints[: len(robot.names)].max() > 2 * ANCHOR
    turned = (apart.orientations[robot.kinematics.variable_link[free.fitter.moves_landmark]] > _TURNED).any()
    return bool((moved or turned) and lead(free, trusting.under(noise=free.problem.noise)) > 1)


def doubts_encoders(fit: Fit) -> bool:
    """Whether the image is explained better nearby without the encoders. The network must have run on it."""
    fitter, supplied = fit.fitter, fit.problem.supplied
    if not supplied.has_encoder.any():
        return False
    problem = replace(fit.problem, supplied=supplied.without_encoders(supplied.has_encoder), prediction=None)
    (start,) = fitter.to_keypoints(problem, [fit.state], FROM_AFAR[-8:])
    return beats(fitter.refine(problem, start, fit), fit)


def sweep_suspect_joints(fit: Fit) -> Fit | None:
    """With no keypoints to go by: a clearly better fit without the encoder of one joint above a link that the camera
    sees through, found by moving that joint through its range."""
    fitter, supplied = fit.fitter, fit.problem.supplied
    kinematics, best = fitter.robot.kinematics, fit
    if not fit.contradicted.any() or not fit.supported.any():
        return None
    above = kinematics.moves[fit.contradicted.argmax()] & supplied.has_encoder & fitter.robot.shaping
    for joint in np.flatnonzero(above)[-_MOST_FAULTS:]:
        problem, own = replace(fit.problem, supplied=supplied.without_encoders(joint)), np.arange(len(above)) == joint
        values = np.linspace(kinematics.span[0][joint], kinematics.span[1][joint], _SWEEP)
        starts = [fit.state._replace(positions=np.where(own, value, fit.state.positions)) for value in values]
        start = max((fitter.refine(problem, s, slacks=OUT_OF_FREE_SPACE[:2]) for s in starts), key=Fit.score).state
        best = max(best, fitter.refine_from_afar(problem, start), key=Fit.score)
    return best if beats(best, fit) and not best.contradicted.any() else None


def without_worst_roll(free: Fit, trusting: Fit) -> Fit | None:
    """The best fit that lacks only one of the encoders which the `free` fit disagrees with, if it beats `trusting`.

    A joint that rolls a link about its length hardly moves a keypoint, so only the surface shows that it is wrong.
    """
    fitter, supplied = free.fitter, trusting.problem.supplied
    off = abs(fitter.robot.kinematics.wrapped(supplied.encoders - free.state.positions))
    fits = []
    for joint in np.flatnonzero((off > _TURNED) & fitter.moves_landmark).tolist():
        rest = supplied.without_encoders(joint)
        start = rest.without_camera_pose().imposed_on(free.state)
        # The base must make up for a first joint that the free fit had at another angle.
        keypoints = fitter.robot.locate(fitter.robot.kinematics.forward(start.positions))
        base = align(keypoints, free.keypoints, np.ones(len(keypoints)))
        problem = replace(free.problem, supplied=rest)
        fits.append(fitter.refine_from_afar(problem, rest.imposed_on(start._replace(base=base))))
    published = slice(len(fitter.robot.names))
    rolled = [fit for fit in fits if distance(trusting, fit.state).keypoints[published].max() < _ROLL_MOVES]
    best = max(rolled, key=Fit.score, default=None)
    return best if best and beats(best, trusting) else None


def without_first_encoder(fit: Fit, offered: Supplied) -> Fit | None:
    """In place of a fit that rejects the camera pose: one that rejects the first joint's encoder, if that does as well.

    Over a round base the two faults look the same. But a knocked camera hardly ever moves round that very axis.
    """
    fitter, used = fit.fitter, fit.problem.supplied
    rejects_pose = offered.camera_from_base is not None and used.camera_from_base is None
    if not (rejects_pose and fitter.space.turns_with_base and used.has_encoder[0]):
        return None
    supplied = replace(used.without_encoders(0), camera_from_base=offered.camera_from_base)
    held = replace(_keypoints_of(fit), supplied=supplied)
    (start,) = fitter.to_keypoints(held, [supplied.imposed_on(fit.state)], FROM_AFAR)
    instead = fitter.refine(replace(fit.problem, supplied=supplied), start)
    return instead if lead(fit, instead) < 1 else None


def without_outliers(search: Search, free: Fit, offered: Supplied) -> Supplied:
    """Leave out one measurement after another, always the one that helps most, until the rest fit the keypoints of
    the `free` fit."""
    fitter, held = free.fitter, _keypoints_of(free)
    assert held.keypoints

    def loss(supplied: Supplied) -> float:
        assert held.keypoints
        problem, start = replace(held, supplied=supplied), supplied.imposed_on(free.state)
        starts = [start, offered.without_camera_pose().imposed_on(start)]
        if supplied.camera_from_base is None:
            starts = [s._replace(base=search.base_for(s.positions, held.keypoints)) for s in starts]
        least = min(fitter.keypoint_losses(problem, s).sum() for s in fitter.to_keypoints(problem, starts, FROM_AFAR))
        return float(least + _HELPS * (supplied.camera_from_base is None and offered.camera_from_base is not None))

    believed, remaining = offered, loss(offered)
    for _ in range(_MOST_FAULTS):
        suspects = np.flatnonzero(believed.has_encoder & fitter.robot.shaping)
        options = [believed.without_encoders(int(joint)) for joint in suspects]
        options += [believed.without_camera_pose()] * (believed.camera_from_base is not None)
        if remaining < _FITS or not options:
            return believed
        losses = [loss(option) for option in options]
        if min(losses) > remaining - _HELPS:
            break
        believed, remaining = options[int(np.argmin(losses))], min(losses)
    if remaining < 2 * _FITS:
        return believed
    believed = offered.without_encoders(offered.has_encoder)
    return min(believed, believed.without_camera_pose(), key=loss)


def _keypoints_of(free: Fit) -> Problem:
    """A fit's keypoints as measurements: sharp ones where the image shows them, and else as sharp as the network's."""
    held = problem_from_keypoints(free.fitter, free.problem, keypoints_as_read(free))
    assert held.keypoints and free.problem.keypoints
    spreads = np.maximum(held.keypoints.spreads, free.problem.keypoints.spreads * 2 * ~free.seen_keypoints)
    return replace(held, keypoints=held.keypoints._replace(spreads=spreads))

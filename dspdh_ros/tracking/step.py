"""Carrying a track to the next image: predict, fit and correct, and add up the evidence."""

import numpy as np

from dspdh_ros.estimation.belief import DISTURBED, Belief
from dspdh_ros.estimation.bounds import MAX_BOUND
from dspdh_ros.estimation.depth_term import SCORE
from dspdh_ros.estimation.encoders import Encoders
from dspdh_ros.estimation.faults import GROSS, MILD
from dspdh_ros.estimation.fit import FROM_AFAR, FROM_NEARBY, FROM_PREDICTION, Fit, Problem
from dspdh_ros.estimation.keypoint_term import Keypoints
from dspdh_ros.estimation.noise import Noise
from dspdh_ros.estimation.posterior import FIXED, Conditional, Mode, Posterior, Sources, assimilate
from dspdh_ros.estimation.solver import gain_of_release
from dspdh_ros.estimation.state import Prior, State, pose_difference
from dspdh_ros.geometry import Array, relative
from dspdh_ros.tracking.evidence import (
    CERTAIN,
    LOOK,
    PRIOR,
    SCANNED,
    SURE,
    base_cost,
    joint_costs,
    look_alike_cost,
    noise_cost,
    side_priors,
    sides_of,
)
from dspdh_ros.tracking.observation import Observation
from dspdh_ros.tracking.search import WEAK, Finding
from dspdh_ros.tracking.track import Look, Phase, Support, Track

_RESTLESS = np.repeat([np.radians(0.15), 0.001], 3)
"""How far a resting base seems to shift as arms and people change what is seen of it: radians and metres."""
_MOVED = 30.0
"""The chi-squared that a base must gain by leaving its place."""
_UNKNOWN = 3 * FIXED
"""The standard deviation beyond which a joint is no longer being followed, so that its past counts for nothing."""
_SIDE_RANGE = 1.0, 2 * SURE
"""The log-odds that a side of a joint can carry over to the next image."""
_STAYS = PRIOR - SURE / 2
"""The log-odds that a look gives a fitted robot for being where it was predicted."""
_MOSTLY = 0.8
"""The share of a robot's surface beyond which it is hidden, unless the rest pays for its fit."""
_CHANGED = np.radians(3)
"""By how much another mode must differ in a joint for the filter to forget that joint."""


def start_track(found: Finding, observation: Observation, presence: float | None = None) -> Track:
    """A tentative track from what a search found."""
    (fit, posterior), (image, stamp, offered, camera, camera_from_cell, *_) = found.mode, observation
    looks = {camera: Look(fit, stamp, fit, stamp, fit.noise)}
    sides = side_priors(found.mode) + _side_evidence(posterior, fit.scores, True)
    support = Support(
        min(found.presence if presence is None else presence, CERTAIN),
        sides.clip(*_SIDE_RANGE),
        sides,
        ~found.scanned,
        fit.has_moved,
        (camera, image.copied()),
    )
    base, encoders = np.linalg.solve(camera_from_cell, fit.state.base), Encoders.first(stamp, offered.encoders)
    return Track(posterior, stamp, camera, base, looks, found.rivals, support, encoders, Phase.TENTATIVE, stamp)


def _side_evidence(posterior: Posterior, scores: Array, is_fitted: Array | bool) -> Array:
    """What one look says of each side of each joint. Its sound encoder speaks for both, and a sound camera pose vouches
    for the one that holds the base. That side pays for its joints only if it `is_fitted`, and not while
    it rests where it is known to be."""
    sides = sides_of(posterior.belief.variables.space.kinematics)
    costs = (sides.joints @ joint_costs(posterior)).reshape(2, -1)
    costs[1] *= is_fitted
    evidence = (sides.links @ scores).reshape(2, -1) - costs + posterior.trusted_encoders * SURE
    if any(posterior.trusts_pose(camera) for camera in posterior.sources.poses):
        evidence[1] = CERTAIN
    return np.asarray(evidence.ravel())


class Step:
    """One track and one image. Each method gives the track after it, and whether the image shows the robot."""

    def __init__(self, track: Track, observation: Observation, witnesses: list[int]) -> None:
        """`witnesses` are the other cameras that have just seen the robot."""
        self.track, self.observation, self._witnesses = track, observation, witnesses
        self._fitter, self._at = track.fit.fitter, track.posterior.belief.variables
        self.look = track.looks.get(observation.camera)
        self.seconds = min(max(observation.stamp - track.stamp, -1.0), 1.0)
        self._belief, self._levels = track.posterior.belief.predicted(self.seconds), track.posterior.doubts
        self._sources = self._with_camera(track.posterior.sources)
        self._encoders = self._with_encoders(track.encoders)

    def _with_camera(self, before: Sources) -> Sources:
        """Add a camera that is new to the track, and move the base as far as its supplied pose has moved."""
        track, (_, _, offered, camera, camera_from_cell, *_) = self.track, self.observation
        poses = {other: pose for other, pose in before.poses.items() if other != camera}
        if camera not in self._belief.bases:
            self._belief = self._belief.with_camera(camera, track.camera, camera_from_cell @ track.base)
        if offered.camera_from_base is not None:
            poses[camera] = offered.camera_from_base
            if camera not in before.poses:
                self._levels = self._doubting(self._at.bases[camera])
            elif track.posterior.trusts_pose(camera) and not np.array_equal(poses[camera], before.poses[camera]):
                motion = np.linalg.solve(before.poses[camera], poses[camera])
                self._belief = self._belief.moved(motion, abs(pose_difference(np.eye(4), motion)) / 2, [camera])
        return Sources(offered.has_encoder, poses, before.noises)

    def _with_encoders(self, before: Encoders) -> Encoders:
        """An encoder that jumps has slipped, so the filter forgets its offset."""
        (_, stamp, offered, *_), space = self.observation, self._fitter.space
        if not offered.has_encoders:
            return before
        self._levels = self._levels.copy()
        self._levels[self._at.offsets] = np.maximum(self._levels[self._at.offsets], MILD)
        slipped = self._belief.slipped(offered.encoders, before)
        if slipped.any():
            self._levels = self._doubting(self._at.offsets.start + np.flatnonzero(slipped))
        # Without a rate, the last image could not tell an offset from a lag.
        if (unexplained := slipped | (offered.has_encoder & np.isnan(before.rates) & (not before.step))).any():
            self._belief = self._belief.forgetting(self._at.offsets.start + np.flatnonzero(unexplained))
        changes = space.kinematics.wrapped(offered.encoders - before.readings)
        return before.followed_by(stamp, np.where(slipped, np.nan, changes), offered.encoders)

    def _doubting(self, variables: Array | slice) -> Array:
        levels = self._levels.copy()
        levels[variables] = GROSS
        return levels

    @property
    def predicted(self) -> State:
        """Where the robot should be in this image."""
        mean, _ = Conditional(self._belief, self._sources).given(self.track.posterior.levels)
        return self._belief.state(self.observation.camera, mean)

    def follow(self, keypoints: Keypoints | None = None) -> tuple[Track, bool]:
        """Fit from the prediction, and again with the base let go if the image pulls it away."""
        noise = (self.look or self.track.looks[self.track.camera]).noise
        problem, earlier = Problem(self.observation.image, keypoints, noise), self.look.fit if self.look else None
        slacks = (
            FROM_AFAR if self.seconds > LOOK / 2 else FROM_NEARBY if keypoints or not self.look else FROM_PREDICTION
        )
        mode = self._assimilated(self._belief, problem, self._levels, slacks, None, earlier)
        fit = mode.fit
        pulled = gain_of_release(fit.state, fit.hessian, fit.gradient, fit.prior, _RESTLESS, DISTURBED) > _MOVED
        if pulled:
            # While other cameras see the base in its place, it is this camera that has moved.
            cameras = [self.observation.camera] if self._witnesses else list(self._belief.bases)
            belief = self._belief.moved(np.eye(4), DISTURBED, cameras)
            levels = self._doubting(self._at.bases[self.observation.camera])
            mode = self._assimilated(belief, problem, levels, FROM_NEARBY, fit.state, fit)
        return self._after(mode, self.track.support, self.track.looks, pulled)

    def adopt(self, fit: Fit, rescan: bool) -> tuple[Track, bool]:
        """Change to another mode, which the witnesses must not contradict. The filter forgets what differs, and with
        `rescan`, or if a link has jumped, those joints are to be scanned."""
        at, camera, old, new = self._at, self.observation.camera, self.predicted, fit.state
        moves = at.space.kinematics.wrapped(new.positions - old.positions)
        changed, positions = abs(moves) > _CHANGED * at.space.units, old.positions + moves
        joints, turned = np.flatnonzero(changed), abs(moves) > SCANNED * at.space.units
        belief = self._belief.forgetting(np.r_[at.velocities.start + joints, at.offsets.start + joints])
        belief = belief.forgetting(joints, positions[joints])
        motion = np.linalg.solve(old.base, new.base)
        if (abs(pose_difference(old.base, new.base)) > 3 * _RESTLESS).any():
            belief = belief.moved(motion, 3 * DISTURBED, list(belief.bases))
        levels = self._doubting(np.r_[at.offsets, at.bases[camera]])
        mode = self._assimilated(belief, fit.problem, levels, FROM_NEARBY, new._replace(positions=positions), fit)
        support, looks = self.track.support, dict(self.track.looks)
        jumped = np.linalg.norm((mode.fit.poses - at.space.poses(old))[:, :3, 3], axis=1) > MAX_BOUND
        sides = np.where(sides_of(at.space.kinematics).links @ jumped, _SIDE_RANGE[0], support.sides)
        rescan |= bool(jumped.any())
        support = support._replace(sides=sides, unscanned=support.unscanned | (turned & rescan))
        if self.look:  # What the network said of the old mode does not hold for this one.
            looks[camera] = self.look._replace(checked_at=-np.inf)
        lost = 0.0
        for other in self._witnesses:
            seen = looks[other].fit
            start = State(seen.state.base @ motion, seen.state.positions + moves, seen.state.biases)
            again = self._fitter.refine(seen.problem, Prior(start, seen.prior.information), start)
            looks[other], lost = looks[other]._replace(fit=again), lost + (seen.scores - again.scores).sum()
        track, shown = self._after(mode, support, looks, False)
        return track, shown and lost < SURE

    def _assimilated(
        self, belief: Belief, problem: Problem, levels: Array, slacks: Array, start: State | None, earlier: Fit | None
    ) -> Mode:
        offered, belief = self.observation.offered, belief.opened(self.seconds)
        if offered.has_encoders:
            belief = belief.with_encoders(self._encoders)
        before = Conditional(belief, self._sources)
        return assimilate(self._fitter, problem, self.observation.camera, before, levels, slacks, start, earlier)

    def _after(self, mode: Mode, support: Support, looks: dict[int, Look], pulled: bool) -> tuple[Track, bool]:
        """The track whose leading mode is this one. `support` and `looks` are from before this image."""
        (fit, posterior), track, camera = mode, self.track, self.observation.camera
        share = min(abs(self.seconds) / LOOK, 1.0)  # Images that follow closely repeat their errors.
        look = _next_look(looks.get(camera), fit, self.observation.stamp, share)
        support, seen = self._presence(mode, look, support, share)

        scores = look.scores + sum(looks[other].scores for other in self._witnesses)
        evidence, unknown = (
            _side_evidence(posterior, scores, pulled | (support.sides.reshape(2, -1)[1] < SURE)),
            posterior.joint_spreads > _UNKNOWN,
        )
        unforeseen = self._belief.covariance.diagonal()[self._at.positions] > (SCANNED * self._at.space.units) ** 2
        # A joint that is not followed contradicts nothing, but once it is found again it has all to prove.
        afresh = np.concatenate([unknown, unknown])
        now = np.where(afresh, PRIOR, support.sides) + evidence
        later = (np.where(afresh, 0.0, support.sides) + share * evidence).clip(*_SIDE_RANGE)
        support = support._replace(sides=later, sides_now=now, unscanned=support.unscanned | unknown | unforeseen)

        base = relative(self.observation.camera_from_cell, fit.state.base)
        rest = track.rivals, support, self._encoders, track.phase, track.at_rest_since, pulled
        return Track(posterior, self.observation.stamp, camera, base, looks | {camera: look}, *rest), seen

    def _presence(self, mode: Mode, look: Look, support: Support, share: float) -> tuple[Support, bool]:
        """The support with this image's word on the robot's presence, and whether this image shows what is followed.

        Two questions are asked. Is the fit still on the thing that it followed? The score must pay for the joints
        alone. Is that thing our robot? Over time, the score must pay for the base and for the noise too.
        """
        (fit, posterior), camera, tentative = mode, self.observation.camera, self.track.phase is Phase.TENTATIVE
        charged = base_cost(posterior, camera, support.has_moved, support.first_seen is None)
        first = support.first_seen if tentative or fit.problem.keypoints else None
        if first and first[0] == camera and fit.has_moved_since(first[1]):
            support = support._replace(has_moved=True, first_seen=None)
        cost, joints = (
            base_cost(posterior, camera, support.has_moved, support.first_seen is None),
            joint_costs(posterior).sum(),
        )
        presence = support.presence + charged - cost  # Motion shows that the first image was charged too much.
        is_given = posterior.trusts_pose(camera) and posterior.trusted_encoders[self._fitter.robot.shaping].all()
        evidence = float(look.scores.sum() - joints) + (0 if is_given else _STAYS)
        if tentative:
            owed = cost + look_alike_cost(look.checked, posterior, camera)
        else:
            owed = 0.0 if self._witnesses else (cost + noise_cost(look.checked)) * (1 - fit.hidden_share)
        later = min(presence + share * (evidence - owed), CERTAIN)
        in_sight = is_given or fit.total[SCORE] > joints + SURE / 2 or fit.hidden_share < _MOSTLY
        seen = in_sight and presence + evidence > (WEAK if tentative else 0) and later > WEAK
        return support._replace(presence=later), bool(seen)


def _next_look(last: Look | None, fit: Fit, stamp: float, share: float) -> Look:
    """A camera's look after a fit. The noise rises slowly, so that a fit that is going wrong does not excuse itself."""
    if last is None:
        return Look(fit, stamp, fit, stamp, fit.noise)
    pairs = zip(last.noise, fit.noise, strict=True)
    noise = Noise(*(old + (new - old) * (share / 2 if new > old else max(share, 0.5)) for old, new in pairs))
    checked, checked_at = (fit, stamp) if fit.problem.keypoints else (last.checked, last.checked_at)
    return Look(fit, stamp, checked, checked_at, noise)

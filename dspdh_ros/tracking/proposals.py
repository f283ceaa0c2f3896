"""States that are worth fitting: those that explain the network's keypoints, and those that a fit could be mistaken
for. They only propose, and `Modes` decides."""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from dspdh_ros.detection.growth import grower_of
from dspdh_ros.detection.oriented_points import reduced
from dspdh_ros.estimation.bounds import MAX_BOUND
from dspdh_ros.estimation.depth_term import MATCHED, SCORE
from dspdh_ros.estimation.fit import Fit, Fitter
from dspdh_ros.estimation.keypoint_term import Keypoints
from dspdh_ros.estimation.posterior import Mode, Supplied
from dspdh_ros.estimation.state import State, pose_difference
from dspdh_ros.geometry import Array, align
from dspdh_ros.tracking.evidence import CERTAIN, CONTRADICTED
from dspdh_ros.tracking.limbs import Limb, Mirror, find_limbs
from dspdh_ros.tracking.modes import ANCHOR, are_distinct, held_to

STARTS = 14
"""How many shapes, spread over the joints' ranges, are fitted to the keypoints."""
_PLAUSIBLE = 4.0
"""How much less than the best a shape may score on the keypoints, and still be tried against the depth image."""
_TURNS = np.radians([180, 90, -90, 35, -35])
_GROWN = 3
"""How many places are proposed for one end of a limb."""
_WELL_SEEN = 0.7
"""A side of a joint is well seen if the image matches this much of it, relative to the robot as a whole."""
_IN_PLACE = 3 * ANCHOR
"""Metres by which a proposal may move a keypoint that the image supports."""


class Proposer:
    """It keeps no state."""

    def __init__(self, fitter: Fitter) -> None:
        self._fitter, robot = fitter, fitter.robot
        kinematics = robot.kinematics
        self.limbs = find_limbs(robot, fitter.landmarks)
        self.scanned = kinematics.moves[fitter.sampler.drawn].any(0)
        """A mask of the joints that the depth image can show."""
        self.scanned[fitter.tool_rolls] = False
        low, high = kinematics.span
        # Joints that move no keypoint, such as fingers, start half-way; the others are spread over their range.
        shares = np.random.default_rng(0).permuted(np.tile(np.linspace(0.1, 0.9, STARTS), (len(low), 1)), axis=1).T
        shares[0], shares[:, ~kinematics.moves[robot.keypoint_links].any(0)] = 0.5, 0.5
        self._starts = low + (high - low) * shares
        first = kinematics.variable_link[0]
        self._axis = kinematics.forward(low)[first, :3, :3] @ kinematics.tree.axis[first]
        self._steadiness = 1 / (robot.keypoint_samples.var(0).sum(1) + 0.03**2)

    def placed(self, positions: Array, found: Keypoints) -> State:
        """The state whose base best lays the keypoints, above all those that move little, on those that were found."""
        robot, weights = self._fitter.robot, self._steadiness / found.spreads**2 * (found.heights > 0)
        base = align(robot.locate(robot.kinematics.forward(positions)), found.points, weights + 1e-12)
        return State(base, positions, self._fitter.space.neutral.biases)

    def shapes(
        self, found: Keypoints, supplied: Supplied, starts: slice = slice(None), followed: State | None = None
    ) -> list[tuple[Array, State]]:
        """States that explain the keypoints, each with their scores. The supplied values are where they start."""
        fitter, states = self._fitter, [self.placed(positions, found) for positions in self._starts[starts]]
        if followed:
            states.insert(0, followed)
        elif supplied.has_encoders:
            states.insert(0, self.placed(supplied.imposed_on(fitter.space.neutral).positions, found))
        states = [self.aligned(fitter.to_keypoints(found, state), supplied) for state in states]
        shapes = [(fitter.keypoint_scores(found, state), state) for state in states]
        unlimited = fitter.to_keypoints(found, self.best(shapes), limited=False)  # The limits may be wrong.
        return [*shapes, (fitter.keypoint_scores(found, unlimited) - 1e-3, unlimited)]

    def aligned(self, state: State, supplied: Supplied) -> State:
        """Keypoints do not show how a turn is shared between the base and the first joint. What is supplied does."""
        space = self._fitter.space
        if space.turns_with_base and supplied.camera_from_base is not None:
            return space.turned_above(
                state, 0, -pose_difference(state.base, supplied.camera_from_base)[:3] @ self._axis
            )
        if space.turns_with_base and supplied.has_encoder[0]:
            return space.turned_above(state, 0, supplied.encoders[0] - state.positions[0])
        return state

    def best(self, shapes: list[tuple[Array, State]]) -> State:
        """The best of them, with each limb taken from the one that has it best."""
        state = max(shapes, key=lambda shape: shape[0].sum())[1]
        for limb in self.limbs:
            state = limb.grafted(state, max(shapes, key=lambda shape: shape[0][limb.keypoints].sum())[1])
        return state

    def plausible(self, shapes: list[tuple[Array, State]], leader: State, limb: Limb) -> list[State]:
        """The leader with each distinct shape of one limb that comes near the best, best first."""
        ranked = sorted(((scores[limb.keypoints].sum(), state) for scores, state in shapes), key=lambda r: -r[0])
        states = [leader]
        for score, shape in ranked:
            state = limb.grafted(leader, shape)
            if self._fitter.space.turns_with_base:
                state = self.aligned(state, Supplied(np.full_like(state.positions, np.nan), leader.base))
            if score > ranked[0][0] - _PLAUSIBLE and all(are_distinct(self._fitter, old, state) for old in states):
                states.append(state)
        return states[1:]

    def one_encoder_off(self, found: Keypoints, start: State, supplied: Supplied) -> list[State]:
        """The states that explain the keypoints clearly better than `start` if one encoder is let go, best first."""
        fitter, held = self._fitter, np.r_[[supplied.camera_from_base is not None] * 6, supplied.has_encoder]
        least = fitter.keypoint_scores(found, fitter.to_keypoints(found, start, held)).sum() + _PLAUSIBLE / 2
        joints = np.flatnonzero(supplied.has_encoder & self.scanned)
        states = [fitter.to_keypoints(found, start, held & (np.arange(len(held)) != 6 + joint)) for joint in joints]
        scored = sorted(((fitter.keypoint_scores(found, state).sum(), state) for state in states), key=lambda r: -r[0])
        return [state for score, state in scored if score > least]

    def round_best_link(self, fit: Fit, supplied: Supplied) -> Iterator[State]:
        """The encoders' shape, with the link that the image supports best kept in place or rolled about its axis."""
        kinematics, shaped = self._fitter.robot.kinematics, supplied.imposed_on(fit.state)
        joint = int(fit.tally[kinematics.variable_link, SCORE].argmax())
        link = kinematics.variable_link[joint]
        for amount in (0.0, *_TURNS * self._fitter.space.units[joint]):
            rolled = shaped.positions + amount * (np.arange(len(shaped.positions)) == joint)
            own, turned = (kinematics.forward(positions)[link] for positions in (shaped.positions, rolled))
            yield shaped._replace(base=fit.poses[link] @ np.linalg.inv(own) @ turned @ np.linalg.inv(own))

    def mirrored(self, mode: Mode, camera: int, limb: Limb, mirror: Mirror) -> list[State]:
        """A mode's mirror image, unless the joint limits or offsets keep that from reaching the keypoints."""
        state = mode.fit.state
        start = state._replace(positions=mirror.of(state.positions, self._fitter.space.neutral.positions))
        return self._in_place(mode, camera, limb, start, [], 2 * _IN_PLACE)

    def turned(self, mode: Mode, camera: int, limb: Limb, joint: int) -> Iterator[list[State]]:
        """A mode with one joint at other positions, and the mirror images that begin at that joint: one list for each,
        in a fixed order, which is empty if that one cannot be.

        The side of the joint that the image supports less gives way. If even that is well seen, only a change
        that leaves it in place can compete.
        """
        fit, space = mode.fit, self._fitter.space
        below = float(fit.scores @ space.kinematics.moves[:, joint])
        above = np.inf if mode.posterior.trusts_pose(camera) or not limb.links[0] else fit.scores.sum() - below
        side, matched = space.kinematics.moves[:, joint] == (below < above), fit.tally[:, MATCHED]
        areas = self._fitter.sampler.areas
        well_seen = matched @ side * areas.sum() > _WELL_SEEN * matched.sum() * (areas @ side)
        for mirror in limb.mirrors:
            if joint in (mirror.roll, mirror.bend):
                yield [] if mode.posterior.trusted_encoders[mirror.roll] else self.mirrored(mode, camera, limb, mirror)
        for amount in _TURNS * space.units[joint]:
            start = space.turned_above(fit.state, joint, amount)
            start = start._replace(base=fit.state.base) if below < above else start
            if abs(space.beyond_limits(start.positions)[joint]) > abs(amount) / 2:
                yield []
            elif min(below, above) < CERTAIN or not well_seen:
                yield [start]
            else:
                yield self._in_place(mode, camera, limb, start, [joint], _IN_PLACE)

    def grown(self, mode: Mode, camera: int, limb: Limb) -> Iterator[State]:
        """A few places for each end of a limb that the image gives little support, grown from the rest."""
        fit, fitter = mode.fit, self._fitter
        moves, scores = fitter.robot.kinematics.moves, fit.tally[:, SCORE]
        chain = np.flatnonzero(limb.joints & self.scanned & moves[fitter.robot.keypoint_links[limb.keypoints][-1]])
        below, links = scores @ moves[:, chain], fitter.robot.kinematics.variable_link[chain]
        # One more joint gives way, because a round link that is well seen may still be rolled.
        firsts = {*np.flatnonzero(below < CERTAIN)[:1], *np.flatnonzero(scores[links] < CONTRADICTED)[:1]}
        ends = [(chain[max(n - 1, 0) :], False) for n in sorted(firsts)]
        if limb.links[0] and not mode.posterior.trusts_pose(camera):
            ends += [(chain[: n + 2], True) for n in np.flatnonzero(scores.sum() - below < CERTAIN)[-1:]]
        for joints, to_base in ends:
            if not mode.posterior.trusted_encoders[joints].all():
                states = grower_of(fitter.robot).grow(fit.state, joints, to_base, *reduced(fit.problem.image))
                yield from self._apart(fit.keypoints, states)

    def _apart(self, keypoints: Array, states: list[State]) -> Iterator[State]:
        """The first few states that each have a keypoint far from where these, and the states before it, have it."""
        seen = [keypoints]
        for state in states:
            points = self._fitter.robot.locate(self._fitter.space.poses(state))
            if np.linalg.norm(points - seen, axis=2).max(1).min() > MAX_BOUND and len(seen) <= _GROWN:
                seen.append(points)
                yield state

    def exchanged(self, found: Keypoints) -> Keypoints | None:
        """For a robot with two like limbs, the keypoints as a network has them that confuses left and right."""
        masks, order = [limb.keypoints for limb in self.limbs], np.arange(len(found.heights))
        pairs = [(one, other) for one, other in combinations(masks, 2) if one.sum() == other.sum()]
        if len(pairs) != 1:
            return None
        one, other = map(np.flatnonzero, pairs[0])
        order[one], order[other] = other, one
        return Keypoints(*(values[order] for values in found))

    def _in_place(
        self, mode: Mode, camera: int, limb: Limb, start: State, pinned: list[int], reach: float
    ) -> list[State]:
        """The state near `start` that leaves the supported landmarks where the mode has them, if there is one."""
        fitter, fit, held = self._fitter, mode.fit, limb.held.copy()
        held[:6] |= mode.posterior.trusts_pose(camera)
        held[6:] |= mode.posterior.trusted_encoders
        held[6:][pinned] = True
        anchored = fitter.is_landmark & (fitter.robot.tied @ fit.scores.clip(0) > 1)
        state = held_to(fitter, fit.keypoints, start, anchored, held)
        moves = np.linalg.norm(fitter.robot.locate(fitter.space.poses(state)) - fit.keypoints, axis=1)
        return [state] if (moves[anchored] < reach).all() else []

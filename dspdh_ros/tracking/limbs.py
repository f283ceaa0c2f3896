"""The parts of a robot that can be searched apart, and the mirror poses that leave its keypoints in place."""

from typing import NamedTuple

import numpy as np

from dspdh_ros.estimation.state import State
from dspdh_ros.geometry import Array, apply
from dspdh_ros.robot.description import Robot

_IN_PLACE = 0.07
"""Metres. The keypoints themselves tell a mirror pose apart if it moves one of them further than this."""


class Mirror(NamedTuple):
    """Half a turn of a roll joint, with the next joint bent the other way, puts the limb beyond it where it was."""

    roll: int
    bend: int
    straight: float
    """The position of `bend` at which the limb continues the axis of `roll`."""
    next_roll: int | None
    """A roll of that limb, which turns back."""

    def of(self, positions: Array, middle: Array) -> Array:
        """The mirrored joint positions. Each half turn goes towards `middle`, where the limits leave most room."""
        mirrored = positions.copy()
        mirrored[self.bend] = 2 * self.straight - positions[self.bend]
        for roll in (self.roll, self.next_roll):
            if roll is not None:
                mirrored[roll] += np.pi if positions[roll] < middle[roll] else -np.pi
        return mirrored


class Limb(NamedTuple):
    """A branch that moves independently of the others, as masks."""

    joints: Array
    links: Array
    keypoints: Array
    mirrors: tuple[Mirror, ...]

    @property
    def held(self) -> Array:
        """A mask of the coordinates of the base and the joints that are not this limb's."""
        return np.append([not self.links[0]] * 6, ~self.joints)

    def grafted(self, state: State, source: State) -> State:
        """A state with this limb taken from another."""
        return (
            source
            if self.links[0]
            else state._replace(positions=np.where(self.joints, source.positions, state.positions))
        )


def whole_robot(robot: Robot) -> Limb:
    """All of a robot as one limb."""
    sizes = len(robot.kinematics.variables), len(robot.kinematics.links), len(robot.keypoints)
    joints, links, keypoints = (np.ones(size, bool) for size in sizes)
    return Limb(joints, links, keypoints, ())


def find_limbs(robot: Robot, landmarks: Array) -> list[Limb]:
    """A robot with one branch is one limb, base included, since its first joint can trade places with the base.

    `landmarks` are as for `find_mirrors`.
    """
    kinematics = robot.kinematics
    moved, roots = kinematics.moves[robot.keypoint_links], kinematics.moves[kinematics.variable_link].argmax(1)
    masks = [(roots == root, kinematics.moves[:, root], moved[:, root]) for root in np.unique(roots[moved.any(0)])]
    if len(masks) < 2:
        masks = [whole_robot(robot)[:3]]
    mirrors = find_mirrors(robot, landmarks)
    return [Limb(*mask, tuple(mirror for mirror in mirrors if mask[0][mirror.roll])) for mask in masks]


def find_mirrors(robot: Robot, landmarks: Array) -> list[Mirror]:
    """The pairs of successive revolute joints whose mirror pose leaves the keypoints of these indices nearly in place.

    They must be those that the network finds. A published keypoint beside a joint's axis may move far in a mirror
    pose that the general network, whose keypoints lie on the axes, cannot tell from the true one.
    """
    kinematics, rng, mirrors = robot.kinematics, np.random.default_rng(0), []
    middle, links = np.mean(kinematics.span, axis=0), kinematics.variable_link
    poses = kinematics.forward(middle)
    axes, points = apply(poses[links] * (1, 1, 1, 0), kinematics.tree.axis[links]), robot.locate(poses)[landmarks]
    before = kinematics.tree.variable[kinematics.parent_body[links]]
    trials = [kinematics.random_positions(rng) for _ in range(9)]

    def shift(mirror: Mirror) -> float:
        places = [[robot.locate(kinematics.forward(q)) for q in (trial, mirror.of(trial, middle))] for trial in trials]
        return float(np.median(np.linalg.norm(np.diff(places, axis=1)[:, 0, landmarks], axis=2).max(1)))

    for bend in np.flatnonzero(
        kinematics.revolute & robot.shaping & (before >= 0) & kinematics.revolute[before]
    ).tolist():
        roll, axis = int(before[bend]), axes[bend]
        levers = points[kinematics.moves[robot.keypoint_links[landmarks], bend]] - poses[links[bend], :3, 3]
        # The bend is straight where it lays one of the keypoints beyond it along the roll's axis, either way round.
        turns = np.arctan2(np.cross(levers, axes[roll]) @ axis, levers @ axes[roll])
        turns = (turns + np.pi / 2) % np.pi - np.pi / 2
        rolls = [*np.flatnonzero((before == bend) & kinematics.revolute).tolist(), None]
        options = [Mirror(roll, bend, float(middle[bend] + turn), after) for turn in turns for after in rolls]
        mirror = min(options, key=lambda option: round(shift(option), 3))
        mirrors += [mirror] * (shift(mirror) < _IN_PLACE)
    return mirrors

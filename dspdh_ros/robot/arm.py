"""The five points that all serial arms share, worked out from the joint axes.

Link origins will not do, since a URDF may put them anywhere along an axis.

| Point | Lies on | Where |
|---|---|---|
| base | the first axis | at the underside of the base |
| shoulder | the second axis | nearest to the first axis |
| elbow | the axis between the two long bones | nearest to the shoulder |
| wrist | the last axis but one | nearest to the axis before it or, if they are parallel, to the elbow |
| flange | the last axis | at the far end of the last link, without what is bolted to it |
"""

import re
from typing import NamedTuple

import numpy as np

from dspdh_ros.errors import RobotError
from dspdh_ros.geometry import Array, apply
from dspdh_ros.robot.description import Keypoint
from dspdh_ros.robot.kinematics import REVOLUTE, Kinematics
from dspdh_ros.robot.mesh import Mesh

ARM_POINTS = ("base", "shoulder", "elbow", "wrist", "flange")
STANDARD_LENGTH = 1.04
"""The length in metres, that of an xArm7, to which the general network expects every arm to be scaled."""
STANDARD_DISTANCES = (0.9, 2.3)
"""Metres from the camera to the arm's middle, after that scaling, at which the network expects it."""
_AXIS_COUNTS = range(5, 8)
_FINGER_JOINTS = 2
"""The most joints in a row that a branch may have to pass for a finger, whatever their names."""
_PARALLEL = 0.95
"""The cosine above which two axes count as parallel."""
_SHORTEST_BONE = 0.1
"""The least share of an arm's length that its upper arm and its forearm each have."""
GRIPPER_NAME = re.compile("finger|gripper|jaw|knuckle|claw", re.IGNORECASE)


class NotAnArmError(RobotError):
    """The robot is no serial arm; the message says why."""


class SerialArm(NamedTuple):
    """A serial arm, described by the five points that the general network finds."""

    keypoints: tuple[Keypoint, ...]
    """Helper keypoints, in the order of `ARM_POINTS`."""
    length: float
    """The sum of the four bones between them, in metres. It hardly changes with the pose."""
    axis: tuple[float, ...]
    """The first axis in the base's frame, pointing from the base to the shoulder. The network expects it upright."""

    @property
    def scale(self) -> float:
        """The factor that brings this arm to the standard length."""
        return STANDARD_LENGTH / self.length


class _Axis(NamedTuple):
    """A joint's axis in the base's frame, and the link that the joint turns."""

    link: int
    origin: Array
    direction: Array

    def nearest_to(self, point: Array) -> Array:
        return np.asarray(self.origin + self.direction * ((point - self.origin) @ self.direction))

    def distance_to(self, point: Array) -> float:
        return float(np.linalg.norm(self.nearest_to(point) - point))

    def is_parallel_to(self, other: "_Axis") -> bool:
        return bool(abs(self.direction @ other.direction) > _PARALLEL)

    def nearest_to_axis(self, other: "_Axis") -> Array:
        """The point of this axis that is nearest to another axis, which must not be parallel."""
        across = self.direction - other.direction * (self.direction @ other.direction)
        return np.asarray(self.origin + self.direction * ((other.origin - self.origin) @ across) / (across @ across))

    def end_of(self, vertices: Array, inner: Array) -> Array:
        """The point of the axis that is level with whichever end of `vertices` is further from the point `inner`."""
        along = (vertices - inner) @ self.direction
        return self.nearest_to(vertices[along.argmax() if along.max() + along.min() > 0 else along.argmin()])


def find_arm(kinematics: Kinematics, surface: Mesh) -> SerialArm:
    """The robot's arm points. Raises `NotAnArmError` unless it is one chain of five to seven revolute joints."""
    poses = kinematics.forward(np.zeros(len(kinematics.variables)))
    axes = [
        _Axis(link, poses[link, :3, 3], poses[link, :3, :3] @ kinematics.tree.axis[link]) for link in _chain(kinematics)
    ]
    first, second, last = axes[0], axes[1], axes[-1]
    if second.is_parallel_to(first):
        raise NotAnArmError("its first two axes are parallel, so it has no shoulder")
    shoulder = second.nearest_to_axis(first)
    elbow_axis = max(axes[2:-2], key=lambda axis: min(axis.distance_to(shoulder), axis.distance_to(axes[-2].origin)))
    elbow = elbow_axis.nearest_to(shoulder)
    wrist = axes[-2].nearest_to(elbow) if axes[-2].is_parallel_to(axes[-3]) else axes[-2].nearest_to_axis(axes[-3])

    vertices = [apply(pose, piece) for pose, (piece, _) in zip(poses, surface.pieces(), strict=True)]
    mounts = [link for link in np.flatnonzero(kinematics.below[first.link])[:-1] if len(vertices[link])]
    base = first.end_of(vertices[mounts[-1]], shoulder) if mounts else first.origin
    flange = last.end_of(vertices[last.link], wrist) if len(vertices[last.link]) else last.origin

    points = np.array([base, shoulder, elbow, wrist, flange])
    bones = np.linalg.norm(np.diff(points, axis=0), axis=1)
    if not bones[1:3].min() > _SHORTEST_BONE * bones.sum():
        raise NotAnArmError("it has no elbow between an upper arm and a forearm")
    links = [kinematics.tree.parent[first.link], second.link, elbow_axis.link, axes[-2].link, last.link]
    offsets = apply(np.linalg.inv(poses[links]), points).round(5) + 0.0  # Adding zero turns -0.0 into 0.0.
    keypoints = tuple(
        Keypoint(f"arm_{name}", kinematics.links[link], tuple(offset.tolist()), helper=True)
        for name, link, offset in zip(ARM_POINTS, links, offsets, strict=True)
    )
    outward = shoulder if abs((shoulder - base) @ first.direction) > 1e-3 else base + (0, 0, 1)
    axis = first.direction * np.copysign(1, (outward - base) @ first.direction)
    return SerialArm(keypoints, float(bones.sum()), tuple((axis.round(6) + 0.0).tolist()))


def _chain(kinematics: Kinematics) -> list[int]:
    """The child links of the arm's own joints, from the base outwards. A rail and a gripper are left out."""
    tree = kinematics.tree
    moving = np.flatnonzero(tree.variable >= 0)
    # Mimic joints count, except on side branches that hold nothing else, such as the rods of a parallel linkage.
    bodies = kinematics.parent_body[moving]
    forks = (bodies[:, None] == bodies).sum(1) > 1
    rods = moving[forks & ~kinematics.below[kinematics.variable_link][:, moving].any(0)]
    moving = moving[~kinematics.below[moving][:, rods].any(1)]
    nested = kinematics.below[moving][:, moving]
    chain = [int(link) for link in moving[(nested | nested.T).all(1)]]
    trunk = tuple(chain)
    # Fingers may branch off the end of the chain, but a second arm may not.
    side = [link for link in moving if link not in chain and not GRIPPER_NAME.search(kinematics.joints[link - 1].name)]
    longest_branch = kinematics.below[side][:, side].sum(1).max(initial=0)
    if side and len(chain) < _AXIS_COUNTS[0] and (longest_branch > _FINGER_JOINTS or len(chain) < 2):
        raise NotAnArmError("its joints branch into several limbs")

    def belongs_to_gripper(link: int) -> bool:
        joint = kinematics.joints[link - 1]
        coupled = np.flatnonzero(tree.variable == tree.variable[link])
        leader = kinematics.variable_link[tree.variable[link]]
        outermost = kinematics.below[kinematics.variable_link, leader].sum() == 1
        # Coupled outermost joints belong to a gripper if they lie side by side, or if they come after six axes.
        mimicked = len(coupled) > 1 and outermost and (not set(coupled) <= set(trunk) or leader not in trunk[:6])
        return bool(tree.kind[link] != REVOLUTE or mimicked or GRIPPER_NAME.search(joint.name))

    while chain and belongs_to_gripper(chain[-1]):
        chain.pop()
    while chain and tree.kind[chain[0]] != REVOLUTE:
        chain.pop(0)
    if (tree.kind[chain] != REVOLUTE).any():
        raise NotAnArmError("it has a sliding joint between its revolute ones")
    if len(chain) not in _AXIS_COUNTS:
        raise NotAnArmError(
            f"it has a chain of {len(chain)} revolute joints, not of {_AXIS_COUNTS[0]} to {_AXIS_COUNTS[-1]}"
        )
    return chain

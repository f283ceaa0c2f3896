"""How a robot at work differs from its description: hoses, a gripper with a load, and joints off their places."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dspdh_ros.geometry import Array, apply, rigid
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.kinematics import Kinematics
from dspdh_ros.robot.mesh import BALL, BOX, CYLINDER
from dspdh_ros.simulation.motion import Arm, Motion
from dspdh_ros.simulation.props import Props, between, direction

_TILT_PER_SHIFT = 2.5
"""Radians by which a joint is tilted for each metre by which it is shifted: 0.3 degrees with 2 mm."""
_CATMULL_ROM = np.vander(np.arange(4) / 4, 4, increasing=True) @ (
    np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]]) / 2
)
"""(4, 4): the weights of four successive ties, for four points between the middle two."""


class Hose(NamedTuple):
    """A hose that is tied to each link of an arm, and bends smoothly between the ties."""

    links: Array
    """(N,): the link of each tie."""
    ties: Array
    """(N, 3): each tie, in its link's frame."""
    radius: float

    def props(self, link_poses: Array) -> Props:
        """The hose's shapes, in the frame that the links' poses (L, 4, 4) are given in."""
        ties = apply(link_poses[self.links], self.ties)
        spans = (np.arange(len(ties) - 1)[:, None] + np.arange(-1, 3)).clip(0, len(ties) - 1)
        props = Props()
        props.limb([*(_CATMULL_ROM @ ties[spans]).reshape(-1, 3).tolist(), ties[-1]], self.radius)
        return props


def random_hose(rng: np.random.Generator, motion: Motion, arm: Arm, positions: Array) -> Hose:
    """A hose from the base to the tool. In the given pose it keeps to one side of the arm."""
    poses = motion.link_poses(positions)
    surface = apply(poses[motion.links], motion.points)
    links = np.array([link for link in np.unique(motion.links) if motion.kinematics.below[arm.tip, link]], int)
    clouds = [surface[motion.links == link] for link in links]
    centres = np.array([*(cloud.mean(0) for cloud in clouds), apply(poses[arm.tip], arm.tool_point)])
    radius, slack = arm.reach * between(rng, 0.006, 0.028), arm.reach * between(rng, 0.01, 0.09)
    side, ties = direction(rng, (0, 0, 0.7)), []
    for cloud, centre, along in zip(clouds, centres, np.diff(centres, axis=0), strict=False):
        side = side - along * (side @ along) / max(along @ along, 1e-9)
        side = direction(rng, side / max(np.linalg.norm(side), 1e-9), 0.15)
        ties.append(centre + side * (((cloud - centre) @ side).max() + radius + slack * rng.random()))
    links = np.append(links, arm.tip)
    ties.append(centres[-1] + side * 0.04 * arm.reach)
    return Hose(links, apply(np.linalg.inv(poses[links]), np.array(ties)), radius)


def random_gripper(rng: np.random.Generator, arm: Arm, fingers: bool, load: bool) -> Props:
    """A gripper with two `fingers`, the `load` between them, or both, in the frame of the arm's last link."""
    props = Props()
    size = between(rng, 0.7, 1.3) * min(arm.reach, arm.reach**0.5)
    axis, tip, spin = arm.tool_axis, arm.tool_point, between(rng, 0, np.pi)
    grip = size * between(rng, 0.01, 0.05)
    if fingers:
        neck = tip + axis * size * between(rng, 0.01, 0.08)
        palm = neck + axis * size * between(rng, 0.03, 0.08)
        props.rod(CYLINDER, tip, neck, size * between(rng, 0.025, 0.045))
        shape = BOX if rng.random() < 0.7 else CYLINDER
        props.rod(shape, neck, palm, size * between(rng, 0.035, 0.08), size * between(rng, 0.02, 0.042), spin)
        wide = props.placed()[1][-1, :3, 0]
        tip = palm + axis * size * between(rng, 0.04, 0.11)
        for side in (wide, -wide):
            out = side / np.linalg.norm(side) * (grip + 0.008 * size)
            props.rod(BOX, palm + out * between(rng, 0.6, 1.2), tip + out, 0.008 * size, 0.013 * size, spin)
    if load:
        start, end = tip - axis * size * 0.025, tip + axis * size * between(rng, 0.01, 0.1)
        props.rod((BOX, BOX, CYLINDER, BALL)[rng.integers(4)], start, end, grip, size * between(rng, 0.015, 0.08), spin)
    return props


def as_built(robot: Robot, error: float, rng: np.random.Generator) -> Robot:
    """The robot with each moving joint `error` metres from its described place, and tilted in proportion."""
    joints = []
    for joint in robot.kinematics.joints:
        fault = rigid(direction(rng) * error * _TILT_PER_SHIFT, direction(rng) * error)
        origin = joint.parent_from_child if joint.kind == "fixed" else (joint.parent_from_child @ fault).tolist()
        joints.append(replace(joint, parent_from_child=origin))
    return replace(robot, kinematics=Kinematics(joints))

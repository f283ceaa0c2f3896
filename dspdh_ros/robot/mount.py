"""Separating a robot from the world that its description mounts it in."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from dspdh_ros.errors import RobotError
from dspdh_ros.robot.kinematics import Joint, Kinematics

_LOOSE = ("floating", "planar")


class Mounted(NamedTuple):
    """The robot's own part of a description."""

    kinematics: Kinematics
    up: tuple[float, ...]
    """The z axis of the description's root, in the frame of the robot's base."""


def without_world(joints: Sequence[Joint]) -> Mounted:
    """Drop the root link if it is named `world` or the robot floats in it, and drop objects outside the robot."""
    loose = {joint.child: joint for joint in joints if joint.kind in _LOOSE}
    full = Kinematics([replace(joint, kind="fixed") if joint.kind in _LOOSE else joint for joint in joints])
    if unreached := [joint.name for joint in joints if joint.child not in full.links]:
        raise RobotError(f"the joints must form one tree, but these form a loop: {', '.join(unreached)}")
    moving = full.tree.variable >= 0
    if not moving.any():
        raise RobotError("the description has no revolute, continuous or prismatic joint")
    # The fixed links that carry all the moving ones form a path from the root.
    carriers = np.flatnonzero(full.below[moving].all(0) & ~full.moves.any(1))
    anchored = [link for link in carriers[1:2] if full.links[0] == "world"]
    base = max([0, *anchored, *(link for link in carriers if full.links[link] in loose)])
    kept = full.below[:, base].copy()
    for name, joint in loose.items():
        link = full.link(name)
        if link != base and full.below[link, base]:
            if (full.below[:, link] & moving).any() or full.moves[link].any():
                raise RobotError(
                    f"joint {joint.name} is {joint.kind}, which is supported only between the world and the whole "
                    "robot: make it fixed, or describe it with revolute and prismatic joints"
                )
            kept &= ~full.below[:, link]
    up = full.forward(np.zeros(len(full.variables)))[base, 2, :3].round(6) + 0.0
    own = [joint for link, joint in enumerate(full.joints, 1) if kept[link] and link != base]
    return Mounted(Kinematics(own), tuple(up.tolist()))

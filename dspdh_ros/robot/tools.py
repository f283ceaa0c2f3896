"""The axes about which a robot's tools roll."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from dspdh_ros.geometry import Array, apply
from dspdh_ros.robot.description import Robot


class Tools(NamedTuple):
    """Arrays with a row for each arm whose last joint is a roll."""

    links: Array
    """(T,): the index of the link that rolls."""
    parents: Array
    """(T,): the index of its parent."""
    parent_from_tool: Array
    """(T, 4, 4): a frame at that link's origin, fixed to its parent, with z along the axis and away from the arm."""


@lru_cache(maxsize=32)
def find_tools(robot: Robot) -> Tools:
    """Find each arm's last joint that carries a keypoint. It is a tool's roll if it turns and moves no keypoint."""
    kinematics, tree = robot.kinematics, robot.kinematics.tree
    links = np.intersect1d(kinematics.variable_link, kinematics.carrier[robot.keypoint_links])
    links = links[kinematics.below[links][:, links].sum(0) == 1]
    joints = tree.variable[links]
    links = links[kinematics.revolute[joints] & ~robot.shaping[joints] & (kinematics.moves[links] @ robot.shaping)]
    poses = kinematics.forward(np.mean(kinematics.span, axis=0))
    frames = tree.origin[links].copy()
    for link, frame in zip(links, frames, strict=True):
        arm = poses[kinematics.variable_link[kinematics.moves[link]][-3:], :3, 3].mean(0)
        axis = tree.axis[link] * (-1 if apply(np.linalg.inv(poses[link]), arm) @ tree.axis[link] > 0 else 1)
        across = np.eye(3)[abs(axis).argmin()]
        frame[:3, :3] = (
            frame[:3, :3] @ Rotation.align_vectors([axis, across], np.eye(3)[[2, 0]], [1e6, 1])[0].as_matrix()
        )
    return Tools(links, tree.parent[links], frames)

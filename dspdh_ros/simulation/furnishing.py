"""The random props of a scene: the room, the robot's workplace, the clutter, and what is attached to the robot.

Lengths are metres in the room's frame. `floor` is the floor's height, `eye` (3,) is the camera's position, and
`surface` (N, 3) holds `Motion.points` in the robot's current pose.
"""

import math

import numpy as np

from dspdh_ros.geometry import Array, apply, rigid
from dspdh_ros.robot.mesh import BALL, BOX, CYLINDER
from dspdh_ros.simulation.motion import Motion
from dspdh_ros.simulation.props import (
    Props,
    add_cable,
    add_foreign_arm,
    add_object,
    add_person,
    add_table,
    between,
    direction,
)


def add_room(props: Props, rng: np.random.Generator, motion: Motion, floor: float, eye: Array) -> None:
    """Add the floor and up to four walls, which leave the robot and the camera inside."""
    props.upright(BOX, (0, 0, floor - 0.1), 0.1, 9)
    yaw = between(rng, 0, np.pi)
    clear = 0.45 * motion.size
    for side in range(4):
        if rng.random() < 0.8:
            cos, sin = math.cos(yaw + side * np.pi / 2), math.sin(yaw + side * np.pi / 2)
            out = max(clear + 4 * rng.random() ** 2, eye[0] * cos + eye[1] * sin + 0.3) + 0.05
            height = 4 if rng.random() < 0.85 else between(rng, 1, 2)
            props.upright(BOX, (out * cos, out * sin, floor), height, 0.05, 9, yaw + side * np.pi / 2)


def add_workplace(props: Props, rng: np.random.Generator, motion: Motion, floor: float, surface: Array) -> None:
    """Add the robot's stand, its table, and the objects on the table."""
    yaw = between(rng, -0.3, 0.3) if motion.on_floor else between(rng, 0, np.pi)
    size = between(rng, 0.25, 0.6), between(rng, 0.35, 1.0)
    if motion.on_floor:
        if rng.random() < 0.3:
            return
        top = np.array([0.17 * motion.size + size[0], between(rng, -0.3, 0.3), motion.table - between(rng, 0, 0.2)])
    else:
        plate = 0.0 if rng.random() < 0.45 else between(rng, 0.01, 0.04 if rng.random() < 0.6 else 0.25)
        shape = BOX if rng.random() < 0.7 else CYLINDER
        if rng.random() < 0.15:  # a stand of its own
            props.upright(shape, (0, 0, floor), motion.foot - floor, between(rng, 0.06, 0.25), 0, yaw)
            return
        width = motion.size * between(rng, 0.07, 0.2)
        props.upright(shape, (0, 0, motion.foot - plate), plate, width, width * between(rng, 1, 1.8), yaw)
        shift = between(rng, -1, 1) * (size[0] - 0.1), between(rng, -1, 1) * (size[1] - 0.1)
        top = apply(rigid((0, 0, yaw)), np.array([*shift, motion.foot - plate]))
    add_table(props, rng, top, floor, size, yaw)
    for _ in range(int(rng.integers(0, 9))):
        foot = top + (between(rng, -1, 1) * size[0], between(rng, -1, 1) * size[0], 0)
        extent = between(rng, 0.04, 0.3)
        if np.linalg.norm(surface - foot, axis=1).min() > 0.6 * extent:
            add_object(props, rng, foot, extent)


def add_surroundings(
    props: Props,
    rng: np.random.Generator,
    motion: Motion,
    floor: float,
    eye: Array,
    surface: Array,
    hard: bool,
    other_arms: bool,
) -> None:
    """Add furniture, clutter, people and, optionally, other arms. They stand in front only if `hard`."""
    size = motion.size
    facing = math.atan2(-eye[1], -eye[0])
    keep_clear = np.vstack([surface[::4, :2], eye[:2]])

    def free_place(radius: float, height: float = floor) -> Array | None:
        """A random place for a prop, or None if it would touch the robot or the camera."""
        in_front = hard and rng.random() < 0.25
        angle = facing + between(rng, -1, 1) * (np.pi if in_front else 1.5)
        out = radius + 0.25 * size + (1 + size) * rng.random() ** 1.5
        place = np.array([out * math.cos(angle), out * math.sin(angle), height])
        return place if ((keep_clear - place[:2]) ** 2).sum(1).min() > (radius + 0.05) ** 2 else None

    for _ in range(int(rng.integers(0, 3))):
        if (top := free_place(0.5, floor + between(rng, 0.5, 1.1))) is not None:
            add_table(props, rng, top, floor, (0.35, between(rng, 0.3, 0.8)), between(rng, 0, np.pi))
            for _ in range(int(rng.integers(0, 5))):
                add_object(props, rng, top + direction(rng) * (0.35, 0.35, 0), between(rng, 0.1, 0.6))
    for _ in range(int(rng.integers(0, 16))):
        extent = between(rng, 0.15, 1.3)
        lifted = between(rng, 0, 1.8) if extent < 0.7 and rng.random() < 0.6 else 0
        if (foot := free_place(0.55 * extent, floor + lifted)) is not None:
            add_object(props, rng, foot, extent)
    for _ in range(int(rng.integers(0, 4))):  # poles, frames and tripods
        if (foot := free_place(0.05)) is not None:
            top = foot + direction(rng, (0, 0, 1), 0.2 * rng.random() ** 2) * between(rng, 1, 2.4)
            props.limb([foot, top, top + direction(rng) * (0.6, 0.6, 0.2)], between(rng, 0.008, 0.04))
    for _ in range(int(rng.choice(3, p=(0.5, 0.35, 0.15)))):
        if (foot := free_place(0.22)) is not None:
            add_person(props, rng, foot, between(rng, -np.pi, np.pi), between(rng, 0, 0.25))
    for _ in range(int(rng.choice(3, p=(0.5, 0.35, 0.15))) if other_arms else 0):
        if (foot := free_place(0.2, motion.table + between(rng, -0.2, 0.15))) is not None:
            props.rod(BOX, (foot[0], foot[1], floor), foot, between(rng, 0.05, 0.2))
            add_foreign_arm(props, rng, foot, between(rng, 0.6, 1.3))


def random_attachments(
    rng: np.random.Generator, motion: Motion, poses: Array, surface: Array, hard: bool
) -> list[tuple[int, Props]]:
    """Tools, cables and panels that are not in the URDF, each with the index of the link that carries it."""
    attached = []
    for arm in motion.arms:
        if rng.random() < (0.6 if hard else 0.3):
            tool = Props()
            start = arm.tool_point
            for _ in range(int(rng.integers(1, 4))):
                end = start + direction(rng, arm.tool_axis, 0.25 * rng.random()) * between(rng, 0.02, 0.11)
                width, depth = between(rng, 0.01, 0.045), between(rng, 0.01, 0.07)
                tool.rod((BOX, CYLINDER, BALL)[rng.integers(3)], start, end, width, depth, between(rng, 0, np.pi))
                start = end
            if rng.random() < 0.3:  # a wrist camera
                add_object(tool, rng, arm.tool_point + direction(rng) * 0.06, 0.09)
            attached.append((arm.tip, tool))
    for _ in range(int(rng.choice(4, p=(0.45, 0.25, 0.2, 0.1))) if hard else 0):
        extra = Props()
        index = int(rng.integers(len(surface)))
        link, start = int(motion.links[index]), motion.points[index]
        if rng.random() < 0.65:
            nearby = np.flatnonzero(np.linalg.norm(surface - surface[index], axis=1) < 0.5)
            add_cable(extra, rng, start, apply(np.linalg.inv(poses[link]), surface[rng.choice(nearby)]))
        else:
            add_object(extra, rng, start, motion.size * between(rng, 0.03, 0.09))
        attached.append((link, extra))
    return attached

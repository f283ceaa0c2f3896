"""The kinematic tree: joint positions in, link poses out."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.errors import RobotError
from dspdh_ros.geometry import Array

FIXED, REVOLUTE, PRISMATIC = range(3)
_KINDS = {"fixed": FIXED, "revolute": REVOLUTE, "continuous": REVOLUTE, "prismatic": PRISMATIC}


@dataclass(frozen=True)
class Joint:
    """One URDF joint. Limits are in radians or metres, and None for a continuous joint."""

    name: str
    kind: str
    parent: str
    child: str
    parent_from_child: list[list[float]]
    axis: list[float]
    limits: list[float] | None = None
    mimics: str | None = None
    multiplier: float = 1.0
    offset: float = 0.0


class Tree(NamedTuple):
    """The tree as arrays for compiled code: a row per link, parents first."""

    parent: Array
    origin: Array
    axis: Array
    kind: Array
    variable: Array
    """Index of the position that drives the link's joint, or -1."""
    multiplier: Array
    offset: Array


class Kinematics:
    """Links, and the independent joints ("variables") that move them. Link 0 is the base."""

    def __init__(self, joints: Sequence[Joint]) -> None:
        children = [joint.child for joint in joints]
        roots = sorted({joint.parent for joint in joints} - set(children))
        if len(roots) != 1 or len(set(children)) != len(children):
            raise RobotError(f"the joints must form one tree, but its roots are: {', '.join(roots) or 'none'}")
        self.joints: list[Joint] = []
        pending = [joint for joint in reversed(joints) if joint.parent == roots[0]]
        while pending:
            self.joints.append(pending.pop())
            pending += [joint for joint in reversed(joints) if joint.parent == self.joints[-1].child]
        for joint in joints:
            if joint.kind not in _KINDS:
                raise RobotError(f"joint {joint.name} is {joint.kind}; supported are {', '.join(_KINDS)}")
        self.links = [roots[0], *(joint.child for joint in self.joints)]
        free = [joint for joint in self.joints if joint.kind != "fixed" and not joint.mimics]
        self.variables = [joint.name for joint in free]
        self.variable_link = np.array([self.links.index(joint.child) for joint in free], np.int64)
        limits = np.array([joint.limits or (-np.inf, np.inf) for joint in free], float).reshape(-1, 2)
        self.lower, self.upper = limits[:, 0].copy(), limits[:, 1].copy()
        drives = [(-1, 0.0, 0.0), *(self._drive(joint) for joint in self.joints)]
        self.tree = Tree(
            np.array([-1, *(self.links.index(joint.parent) for joint in self.joints)]),
            np.array([np.eye(4), *(joint.parent_from_child for joint in self.joints)], float),
            np.array([[0, 0, 1], *(joint.axis for joint in self.joints)], float),
            np.array([FIXED, *(_KINDS[joint.kind] for joint in self.joints)]),
            *map(np.array, zip(*drives, strict=True)),
        )
        self.revolute = self.tree.kind[self.variable_link] == REVOLUTE
        self.below = np.eye(len(self.links), dtype=bool)
        """below[a, b]: link a is link b or hangs from it."""
        for link, parent in enumerate(self.tree.parent[1:], 1):
            self.below[link] |= self.below[parent]
        self.moves = self.below @ (self.tree.variable[:, None] == np.arange(len(free)))
        """moves[link, variable]"""
        self.carrier = (self.below * np.arange(len(self.links)) * (self.tree.variable >= 0)).max(1)
        """For each link, the nearest one at or above it that has a moving joint, or else the base."""
        self.parent_body = self.carrier[self.tree.parent.clip(0)]
        """For each link, the carrier of its parent. The base has itself."""

    def _drive(self, joint: Joint) -> tuple[int, float, float]:
        """The variable that a joint follows, through any chain of mimics, with its gain and offset."""
        if joint.kind == "fixed":
            return -1, 0.0, 0.0
        movable = {other.name: other for other in self.joints if other.kind != "fixed"}
        gain, offset = 1.0, 0.0
        while joint.mimics:
            if joint.mimics not in movable:
                raise RobotError(f"joint {joint.name} mimics {joint.mimics}, which is no independent joint")
            gain, offset = gain * joint.multiplier, offset + gain * joint.offset
            joint = movable.pop(joint.mimics)
        return self.variables.index(joint.name), gain, offset

    def link(self, name: str) -> int:
        """The index of a link."""
        if name not in self.links:
            raise RobotError(f"unknown link {name!r}; the links are {', '.join(self.links)}")
        return self.links.index(name)

    def forward(self, positions: Array, frame_from_base: Array | None = None) -> Array:
        """Every link's pose (L, 4, 4), in the base's frame or in the one given."""
        base = np.eye(4) if frame_from_base is None else np.ascontiguousarray(frame_from_base, float)
        return link_poses(self.tree, np.ascontiguousarray(positions, float), base)

    @cached_property
    def span(self) -> tuple[Array, Array]:
        """The limits, cut to one turn for joints that can do more."""
        wide = self.revolute & (self.upper - self.lower > 2 * np.pi)
        start = np.clip(-np.pi, self.lower, self.upper - 2 * np.pi)
        return np.where(wide, start, self.lower), np.where(wide, start + 2 * np.pi, self.upper)

    def wrapped(self, differences: Array) -> Array:
        """Differences of joint positions, with whole turns taken out."""
        return np.where(self.revolute, (differences + np.pi) % (2 * np.pi) - np.pi, differences)

    def positions_of(self, named: Mapping[str, float] | None) -> Array:
        """The variables' positions, NaN for those that are not named or not finite. Other names are passed over."""
        positions = np.array([(named or {}).get(name, np.nan) for name in self.variables], float)
        return np.where(np.isfinite(positions), positions, np.nan)

    def amount(self, variable: int, difference: float) -> str:
        """A difference of one joint's positions, with its unit."""
        return f"{np.degrees(difference):+.1f} deg" if self.revolute[variable] else f"{difference:+.3f} m"

    def random_positions(self, rng: np.random.Generator) -> Array:
        """Joint positions drawn evenly within the limits."""
        return np.asarray(rng.uniform(*self.span))


@njit(cache=True, inline="always")
def compose(a: Array, b: Array, out: Array) -> None:
    """out = a @ b for transforms, without a call into BLAS."""
    for i in range(3):
        for j in range(4):
            out[i, j] = a[i, 0] * b[0, j] + a[i, 1] * b[1, j] + a[i, 2] * b[2, j]
        out[i, 3] += a[i, 3]
    out[3, 0], out[3, 1], out[3, 2], out[3, 3] = 0.0, 0.0, 0.0, 1.0


@njit(cache=True)
def set_turn(x: float, y: float, z: float, angle: float, out: Array) -> None:
    """Write the rotation about the unit axis (x, y, z) into the top left of `out`."""
    s, c = np.sin(angle), np.cos(angle)
    t = 1 - c
    out[0, 0], out[0, 1], out[0, 2] = c + x * x * t, x * y * t - z * s, x * z * t + y * s
    out[1, 0], out[1, 1], out[1, 2] = y * x * t + z * s, c + y * y * t, y * z * t - x * s
    out[2, 0], out[2, 1], out[2, 2] = z * x * t - y * s, z * y * t + x * s, c + z * z * t


@njit(cache=True)
def link_poses(tree: Tree, positions: Array, base: Array) -> Array:
    """Forward kinematics: (L, 4, 4) in the frame that `base` is given in."""
    poses = np.empty((len(tree.parent), 4, 4))
    motion, local = np.zeros((4, 4)), np.empty((4, 4))
    compose(base, tree.origin[0], poses[0])
    for link in range(1, len(poses)):
        if tree.kind[link] == FIXED:
            compose(poses[tree.parent[link]], tree.origin[link], poses[link])
            continue
        value = positions[tree.variable[link]] * tree.multiplier[link] + tree.offset[link]
        angle, slide = (value, 0.0) if tree.kind[link] == REVOLUTE else (0.0, value)
        x, y, z = tree.axis[link]
        set_turn(x, y, z, angle, motion)
        motion[0, 3], motion[1, 3], motion[2, 3] = x * slide, y * slide, z * slide
        compose(tree.origin[link], motion, local)
        compose(poses[tree.parent[link]], local, poses[link])
    return poses


@njit(cache=True)
def link_twists(tree: Tree, poses: Array, variables: int) -> Array:
    """How each link moves per unit of each state: (L, 6 + variables, 6), as (turn, velocity at the origin).

    The first six states turn the robot about its base and move it, along the base's own axes.
    A point p on a link moves by `velocity + turn x p`.
    """
    twists = np.zeros((len(poses), 6 + variables, 6))
    for state in range(3):
        for i in range(3):
            j, k = (i + 1) % 3, (i + 2) % 3
            twists[0, state, i] = twists[0, 3 + state, 3 + i] = poses[0, i, state]
            twists[0, state, 3 + i] = poses[0, j, 3] * poses[0, k, state] - poses[0, k, 3] * poses[0, j, state]
    axis = np.empty(3)
    for link in range(1, len(poses)):
        for state in range(6 + variables):
            for i in range(6):
                twists[link, state, i] = twists[tree.parent[link], state, i]
        if tree.kind[link] == FIXED:
            continue
        pose, twist = poses[link], twists[link, 6 + tree.variable[link]]
        x, y, z = tree.axis[link]
        for i in range(3):
            axis[i] = (pose[i, 0] * x + pose[i, 1] * y + pose[i, 2] * z) * tree.multiplier[link]
        for i in range(3):
            j, k = (i + 1) % 3, (i + 2) % 3
            if tree.kind[link] == REVOLUTE:
                twist[i] += axis[i]
                twist[3 + i] += pose[j, 3] * axis[k] - pose[k, 3] * axis[j]
            else:
                twist[3 + i] += axis[i]
    return twists


@njit(cache=True)
def point_jacobians(twists: Array, links: Array, points: Array) -> Array:
    """d point / d state, (N, 3, states), for points (N, 3) that ride on `links`."""
    out = np.empty((len(points), 3, twists.shape[1]))
    for n in range(len(points)):
        for state in range(twists.shape[1]):
            twist = twists[links[n], state]
            for i in range(3):
                j, k = (i + 1) % 3, (i + 2) % 3
                out[n, i, state] = twist[3 + i] + twist[j] * points[n, k] - twist[k] * points[n, j]
    return out

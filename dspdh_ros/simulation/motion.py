"""Poses and motions that a robot at work would make, for any kinematic tree."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
from numba import njit
from scipy.spatial.distance import pdist

from dspdh_ros.geometry import Array, apply
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.keypoints import Survey
from dspdh_ros.robot.kinematics import Tree, link_poses, link_twists, point_jacobians
from dspdh_ros.simulation.props import between, direction

_FLOOR_STANDING = 0.8
"""A robot whose fixed part is taller than this, in metres, stands on the floor and not on a table."""
_POINT_STEP = 140
"""One in this many of the survey's surface points is used to test for collisions."""


class Arm(NamedTuple):
    """A chain of joints that ends in a tool."""

    tip: int
    """The index of the last link."""
    tool_axis: Array
    """(3,): the unit vector that points away from the arm, in the last link's frame."""
    tool_point: Array
    """(3,): the far end of the last link, in that link's frame."""
    variables: Array
    """The indices of the joints that move the last link."""
    shoulder: Array
    """(3,): the origin of the chain's first joint, in the room's frame."""
    reach: float
    """The greatest distance from the shoulder to the tool point, in metres."""


class Motion:
    """Samples joint positions and paths. It works in the room's frame: the base's frame, turned so that z is up."""

    def __init__(self, robot: Robot) -> None:
        self.kinematics = kinematics = robot.kinematics
        self._room_from_base = robot.room_from_base
        survey = Survey(kinematics, robot.surface, robot.room_from_base)
        self.size = survey.size
        self._low, self._high = kinematics.span
        self._middle = (self._low + self._high) / 2
        fixed = ~kinematics.moves[survey.links].any(1)
        heights = apply(survey.poses[0, survey.links], survey.points)[fixed, 2] if fixed.any() else np.zeros(1)
        self.foot = float(heights.min())
        """The height of the surface that the robot must stay above, in metres."""
        self.on_floor = bool(np.ptp(heights) > _FLOOR_STANDING)
        """Whether the robot stands on the floor, and not on a table."""
        lowest = np.array([apply(poses[survey.links[::20]], survey.points[::20])[:, 2].min() for poses in survey.poses])
        if (lowest < self.foot - 0.05 * self.size).mean() > 0.95:  # a gantry, or an arm that hangs
            self.foot = float(np.percentile(lowest, 10))
            self.on_floor = False
        major = survey.major_links()
        tips = [link for link in major if kinematics.below[major, link].sum() == 1]
        longest = max((kinematics.moves[tip].sum() for tip in tips), default=0)
        self.arms = [self._arm(survey, tip) for tip in tips if 2 * kinematics.moves[tip].sum() > longest]
        self.table = self.foot
        """The height of the surface that the robot works on, in metres."""
        if self.on_floor and self.arms:
            self.table = float(self.arms[0].shoulder[2] - 0.28 * self.arms[0].reach)
        self.points = survey.points[::_POINT_STEP]
        """(N, 3): a few points of the surface, each in its link's frame."""
        self.links = survey.links[::_POINT_STEP]
        """(N,): the link of each of those points."""
        self._moving = ~fixed[::_POINT_STEP]
        gaps = np.array([pdist(apply(poses[self.links], self.points)) for poses in survey.poses])
        self._usually_apart = np.percentile(gaps, 30, axis=0) > 0.12 * self.size

    def _arm(self, survey: Survey, tip: int) -> Arm:
        kinematics = self.kinematics
        variables = np.flatnonzero(kinematics.moves[tip])
        chain = np.flatnonzero(kinematics.below[tip] & (kinematics.tree.variable >= 0))
        shoulder = survey.poses[0, chain[0], :3, 3]
        cloud = survey.carried(tip)
        axis = kinematics.tree.axis[tip]
        wrist = chain[max(len(chain) - 3, 0)]
        behind = apply(np.linalg.inv(survey.poses[:, tip]), survey.poses[:, wrist, :3, 3]).mean(0)
        axis = axis if (cloud.mean(0) - behind) @ axis >= 0 else -axis
        point = axis * (cloud @ axis).max()
        reach = np.linalg.norm(apply(survey.poses[:, tip], point) - shoulder, axis=1).max()
        return Arm(tip, axis, point, variables, shoulder, float(reach))

    def link_poses(self, positions: Array) -> Array:
        """Every link's pose (L, 4, 4) in the room."""
        return self.kinematics.forward(positions, self._room_from_base)

    def is_free(self, positions: Array) -> bool:
        """Whether the robot stays above its support and, by a rough test, does not collide with itself."""
        points = apply(self.link_poses(positions)[self.links], self.points)
        if (points[self._moving, 2] < self.foot).any():
            return False
        return not (pdist(points)[self._usually_apart] < 0.025 * self.size).any()

    def any_pose(self, rng: np.random.Generator) -> Array:
        """Random joint positions anywhere within the limits."""
        return self._first_free(lambda: self.kinematics.random_positions(rng))

    def working_pose(self, rng: np.random.Generator) -> Array:
        """Random joint positions that put each tool over the work surface, mostly pointing down."""

        def draw() -> Array:
            positions = self._middle + (self._high - self._low) * rng.uniform(-0.2, 0.2, len(self._low))
            for arm in self.arms:
                first = arm.variables[0]
                spread = 0.5 if len(self.arms) == 1 else 0.3
                positions[first] = self._middle[first] + between(rng, -spread, spread) * (self._high - self._low)[first]
                goal = self._random_goal(rng, arm, positions, between(rng, 0.03, 0.7))
                positions = self._reach(arm, positions, goal, direction(rng, (0, 0, -1), between(rng, 0, 0.8)))
            return positions

        return self._first_free(draw)

    def pick_and_place(self, rng: np.random.Generator, arms: Sequence[Arm], seconds: float) -> Callable[[float], Array]:
        """A smooth, looping pick-and-place path of at least `seconds`, as a function from time to joint positions."""
        path = [self.working_pose(rng)]

        def next_waypoint() -> Array:
            positions = path[-1]
            for arm in arms:
                goal = self._random_goal(rng, arm, path[0], (0.35, 0.08, 0.35)[len(path) % 3], turn=0.6)
                if len(path) % 3:  # straight down to the object, and up again
                    goal[:2] = apply(self.link_poses(positions)[arm.tip], arm.tool_point)[:2]
                positions = self._reach(arm, positions, goal, direction(rng, (0, 0, -1), 0.15))
            return positions

        def duration(a: Array, b: Array) -> float:
            return max(0.8, float(abs(b - a).max()) / 0.8)

        times = [0.0]
        while times[-1] < seconds:
            path.append(self._first_free(next_waypoint))
            times.append(times[-1] + duration(path[-2], path[-1]))
        times.append(times[-1] + duration(path[-1], path[0]))
        path.append(path[0])

        def at(time: float) -> Array:
            segment, fraction = divmod(float(np.interp(time % times[-1], times, range(len(times)))), 1)
            start, end = path[int(segment)], path[(int(segment) + 1) % len(path)]
            return np.asarray(start + (end - start) * fraction**2 * (3 - 2 * fraction))  # smoothstep

        return at

    def _first_free(self, draw: Callable[[], Array]) -> Array:
        """The first of up to 30 draws that is free of collisions, or else the last one."""
        for _ in range(30):
            positions = draw()
            if self.is_free(positions):
                break
        return positions

    def _random_goal(
        self, rng: np.random.Generator, arm: Arm, positions: Array, height: float, turn: float = 0.3
    ) -> Array:
        """A random goal for the tool, within `turn` radians of the way that the arm faces.

        `height` is the goal's height above the table, as a share of the arm's reach.
        """
        x, y, _ = self.link_poses(positions)[arm.tip, :3, 3] - arm.shoulder
        angle = np.arctan2(y, x) + between(rng, -turn, turn)
        radius = arm.reach * between(rng, 0.35, 0.8)
        offset = radius * np.array([np.cos(angle), np.sin(angle)])
        return np.append(arm.shoulder[:2] + offset, self.table + height * arm.reach)

    def _reach(self, arm: Arm, positions: Array, goal: Array, heading: Array) -> Array:
        """Joint positions near `positions` that bring the tool towards `goal`, pointing along `heading`."""
        tool = np.array([arm.tool_point, arm.tool_point - 0.15 * arm.tool_axis])
        goals = np.array([goal, goal - 0.15 * heading]) @ self._room_from_base[:3, :3]  # in the base's frame
        return _inverse_kinematics(self.kinematics.tree, positions.copy(), self._low, self._high, arm.tip, tool, goals)


@njit(cache=True)
def _inverse_kinematics(
    tree: Tree, positions: Array, low: Array, high: Array, tip: int, tool: Array, goals: Array
) -> Array:
    """Damped least-squares inverse kinematics for two points on the tip."""
    points = np.empty((2, 3))
    for _ in range(15):
        poses = link_poses(tree, positions, np.eye(4))
        for n in range(2):
            for i in range(3):
                row = poses[tip, i]
                points[n, i] = row[0] * tool[n, 0] + row[1] * tool[n, 1] + row[2] * tool[n, 2] + row[3]
        twists = link_twists(tree, poses, len(positions))
        jacobian = point_jacobians(twists, np.full(2, tip), points).reshape(6, -1)[:, 6:].copy()
        step = jacobian.T @ np.linalg.solve(jacobian @ jacobian.T + 0.003 * np.eye(6), (goals - points).ravel())
        positions = np.minimum(np.maximum(positions + step / max(1.0, 2.5 * np.abs(step).max()), low), high)
    return positions

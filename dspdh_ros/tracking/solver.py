"""Robust Gauss-Newton over the base's pose and the joint positions.

A state's increment is (turn about the base, move, joints), along the axes of the view.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.geometry import Array
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.kinematics import Tree, link_poses, link_twists, point_jacobians, set_turn
from dspdh_ros.tracking.skin import Depth, Skin, pull

_OUTLIER = 2.5
"""A keypoint's weight halves at this many times its spread."""


class State(NamedTuple):
    """Where the robot is."""

    base: Array
    """view_from_base"""
    positions: Array


class Prior(NamedTuple):
    """What is believed beforehand: a state, and its information matrix (zero for nothing)."""

    state: State
    information: Array


class Body(NamedTuple):
    """A robot for compiled code."""

    tree: Tree
    lower: Array
    upper: Array
    """The limits; none for a joint that can make a whole turn."""
    links: Array
    offsets: Array

    @classmethod
    def of(cls, robot: Robot) -> "Body":
        kinematics = robot.kinematics
        endless = kinematics.revolute & (kinematics.upper - kinematics.lower >= 2 * np.pi)
        lower, upper = np.where(endless, -np.inf, kinematics.lower), np.where(endless, np.inf, kinematics.upper)
        return cls(kinematics.tree, lower, upper, robot.keypoint_links, robot.keypoint_offsets)


class Targets(NamedTuple):
    """The network's keypoints."""

    points: Array
    spreads: Array
    """Metres per axis; huge for one that was not found."""
    heights: Array


@njit(cache=True)
def difference(a: State, b: State) -> Array:
    """The increment that leads from state `a` to `b`."""
    step, turn = np.empty(6 + len(a.positions)), np.zeros((3, 3))
    for i in range(3):
        step[3 + i] = b.base[i, 3] - a.base[i, 3]
        for j in range(3):
            for k in range(3):
                turn[i, j] += b.base[i, k] * a.base[j, k]
    x, y, z = turn[2, 1] - turn[1, 2], turn[0, 2] - turn[2, 0], turn[1, 0] - turn[0, 1]
    sine = max(np.sqrt(x * x + y * y + z * z), 1e-12)
    scale = np.arctan2(sine, turn[0, 0] + turn[1, 1] + turn[2, 2] - 1) / sine
    step[0], step[1], step[2] = x * scale, y * scale, z * scale
    for i in range(len(a.positions)):
        step[6 + i] = b.positions[i] - a.positions[i]
    return step


@njit(cache=True)
def advance(body: Body, state: State, step: Array) -> State:
    """A state plus an increment, within the joint limits."""
    angle, turn, base = np.sqrt(step[0] ** 2 + step[1] ** 2 + step[2] ** 2) + 1e-15, np.empty((3, 3)), np.eye(4)
    set_turn(step[0] / angle, step[1] / angle, step[2] / angle, angle, turn)
    for i in range(3):
        base[i, 3] = state.base[i, 3] + step[3 + i]
        for j in range(3):
            base[i, j] = turn[i, 0] * state.base[0, j] + turn[i, 1] * state.base[1, j] + turn[i, 2] * state.base[2, j]
    positions = np.empty(len(state.positions))
    for i in range(len(positions)):
        positions[i] = min(max(state.positions[i] + step[6 + i], body.lower[i]), body.upper[i])
    return State(base, positions)


@njit(cache=True, fastmath=True)
def add_keypoints(
    body: Body, poses: Array, twists: Array, targets: Targets, slack: float, hessian: Array, gradient: Array
) -> Array:
    """Add the keypoints' normal equations, under a Cauchy loss widened by `slack` metres; return their losses."""
    points, losses = np.empty((len(body.links), 3)), np.empty(len(body.links))
    for k in range(len(points)):
        for i in range(3):
            row, offset = poses[body.links[k], i], body.offsets[k]
            points[k, i] = row[0] * offset[0] + row[1] * offset[1] + row[2] * offset[2] + row[3]
    jacobians = point_jacobians(twists, body.links, points)
    for k in range(len(points)):
        square = 0.0
        for i in range(3):
            square += (targets.points[k, i] - points[k, i]) ** 2
        ratio = square / (_OUTLIER * targets.spreads[k] + slack) ** 2
        losses[k], weight = np.log1p(ratio), 1 / ((1 + ratio) * targets.spreads[k] ** 2)
        for i in range(3):
            for a in range(len(gradient)):
                weighted = weight * jacobians[k, i, a]
                if weighted != 0:
                    gradient[a] += weighted * (targets.points[k, i] - points[k, i])
                    for b in range(len(gradient)):
                        hessian[a, b] += weighted * jacobians[k, i, b]
    return losses


@njit(cache=True, fastmath=True)
def add_links(twists: Array, link_hessians: Array, link_gradients: Array, hessian: Array, gradient: Array) -> None:
    """Add normal equations that are given for each link's own twist."""
    for link in range(len(twists)):
        if link_hessians[link, 5, 5] > 0:
            twist = twists[link]
            for a in range(len(gradient)):
                for i in range(6):
                    carried = 0.0
                    for j in range(6):
                        carried += twist[a, j] * link_hessians[link, j, i]
                    gradient[a] += twist[a, i] * link_gradients[link, i]
                    if carried != 0:
                        for b in range(len(gradient)):
                            hessian[a, b] += carried * twist[b, i]


@njit(cache=True, nogil=True)
def solve(
    body: Body, state: State, targets: Targets, prior: Prior, skin: Skin, depth: Depth, noise: float, slacks: Array
) -> tuple[State, Array]:
    """One step for each of `slacks`, the metres by which the losses are widened; and each keypoint's loss."""
    size, losses = 6 + len(state.positions), np.zeros(len(body.links))
    for slack in slacks:
        poses = link_poses(body.tree, state.positions, state.base)
        twists = link_twists(body.tree, poses, size - 6)
        hessian, gradient, towards = prior.information.copy(), np.zeros(size), difference(state, prior.state)
        for a in range(size):
            for b in range(size):
                gradient[a] += hessian[a, b] * towards[b]
        losses = add_keypoints(body, poses, twists, targets, slack, hessian, gradient)
        if len(skin.links):
            link_hessians, link_gradients, _ = pull(skin, poses, depth, noise, 2.5 * noise + slack)
            add_links(twists, link_hessians, link_gradients, hessian, gradient)
        for a in range(size):
            hessian[a, a] += 5.0 + 1000 * slack  # what nothing determines stays where it is
        for a in range(size - 6):
            at = state.positions[a]
            if (at <= body.lower[a] and gradient[6 + a] < 0) or (at >= body.upper[a] and gradient[6 + a] > 0):
                hessian[6 + a, 6 + a] += 1e9
        step = _solve_positive(hessian, gradient)
        largest = 0.7
        for value in step:
            largest = max(largest, abs(value))
        state = advance(body, state, step * (0.7 / largest))
        if slack == 0 and (step * step).sum() < 1e-6:
            break
    return state, losses


@njit(cache=True, fastmath=True)
def _solve_positive(matrix: Array, x: Array) -> Array:
    """Cholesky, in place. At this size LAPACK's call costs more than the work, and much more to compile."""
    size = len(x)
    for i in range(size):
        for j in range(i + 1):
            rest = matrix[i, j]
            for k in range(j):
                rest -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = rest / matrix[j, j] if j < i else np.sqrt(max(rest, 1e-9))
        for k in range(i):
            x[i] -= matrix[i, k] * x[k]
        x[i] /= matrix[i, i]
    for i in range(size - 1, -1, -1):
        for k in range(i + 1, size):
            x[i] -= matrix[k, i] * x[k]
        x[i] /= matrix[i, i]
    return x

"""The output rule: from the modes of a posterior to a 95% bound on each result."""

from functools import lru_cache

import numpy as np
from numba import njit

from dspdh_ros.estimation.fit import Fitter
from dspdh_ros.estimation.state import State, difference
from dspdh_ros.geometry import Array
from dspdh_ros.robot.kinematics import Tree, link_poses, link_twists, point_jacobians
from dspdh_ros.robot.tools import find_tools

POINT_BOUND, ANGLE_BOUND = 1.9, 2.2
"""Standard deviations in a 95% bound: of a position or an orientation (the root of its covariance's trace), and of
one joint. For a point the factor lies between 1.6 and 2, depending on the shape of its covariance."""
NEGLIGIBLE = 0.025
"""The probability below which a mode may lie outside a bound. The rest of the 5% is for the leading mode's tail."""
MAX_BOUND, MAX_ANGLE_BOUND = 0.05, np.radians(12)
"""A position or an angle whose bound is larger, in metres or radians, is not known."""


def reach(probability: Array | float, distance: Array | float, bound: Array | float) -> Array:
    """The least bound that covers a mode of this probability, which lies at a distance and has a bound of its own.

    All of it must be covered but a negligible part of its tail, which is taken to be a Gaussian's.
    """
    share = np.maximum(1 - np.log(probability) / np.log(NEGLIGIBLE), 0)
    covering = np.maximum(np.sqrt(np.square(distance) + share * np.square(bound)), distance + share * bound)
    return np.asarray(covering * (share > 0))


class Results:
    """All that is reported of a robot, as one vector: the places of the published keypoints and of the links' origins,
    the links' orientations, the joints, and the directions of the tools' axes."""

    def __init__(self, fitter: Fitter) -> None:
        robot, tools = fitter.robot, find_tools(fitter.robot)
        self._kinematics, self._space = kinematics, space = robot.kinematics, fitter.space
        count, links, joints = len(robot.names), np.arange(len(kinematics.links)), kinematics.variable_link
        ends = np.cumsum([0, count, len(links), len(links), len(joints), len(tools.links)])
        self.keypoints, self.origins, self.orientations, self.joints, self.tools = map(slice, ends, ends[1:])
        self.places, self.size = slice(ends[2]), int(ends[-1])
        self.links = np.concatenate([robot.keypoint_links[:count], links, links, joints, tools.parents])
        """The link that each result is about."""
        self._offsets = np.vstack([robot.keypoint_offsets[:count], np.zeros((len(links), 3))])
        self._axes = tools.parent_from_tool[:, :3, 2].copy()
        self.limits = np.full(self.size, MAX_ANGLE_BOUND)
        """The largest bound at which each is reported."""
        self.limits[self.places], self.limits[self.joints] = MAX_BOUND, MAX_ANGLE_BOUND * space.units
        self.shown = robot.essential[self.links] & kinematics.below[fitter.sampler.drawn][:, self.links].any(0)
        """Those that move a drawn surface, and so can tell two modes apart."""
        self.shown[self.keypoints] = True
        self._factors = np.full(self.size, POINT_BOUND)
        self._factors[self.joints] = ANGLE_BOUND

    def jacobians(self, state: State) -> Array:
        """(size, 3, 6 + J): how the results change with the base and the joints."""
        return _jacobians(self._kinematics.tree, state, self.links, self._offsets, self._axes)

    def bounds(self, jacobians: Array, covariance: Array) -> Array:
        """The bounds of one Gaussian mode."""
        return np.asarray(self._factors * _root_traces(jacobians, covariance))

    def shifts(self, jacobians: Array, state: State, other: State) -> Array:
        """How far each result lies from its value in a state that is near."""
        moves = jacobians.reshape(-1, jacobians.shape[2]) @ difference(state, other)[: jacobians.shape[2]]
        return np.sqrt(np.square(moves).reshape(-1, 3).sum(1))

    def distances(self, state: State, other: State) -> Array:
        """The same for any two states."""
        distances = _distances(self._kinematics.tree, state, other, self.links, self._offsets, self._axes)
        distances[self.joints] = abs(self._kinematics.wrapped(state.positions - other.positions))
        return distances


results_of = lru_cache(maxsize=32)(Results)


@njit(cache=True)
def _carried(poses: Array, links: Array, vectors: Array, weight: float) -> Array:
    """Points (`weight` 1) or directions (0) that are given in their links' frames, in the camera's."""
    out = np.empty((len(vectors), 3))
    for n, (x, y, z) in enumerate(vectors):
        for i in range(3):
            row = poses[links[n], i]
            out[n, i] = row[0] * x + row[1] * y + row[2] * z + row[3] * weight
    return out


@njit(cache=True)
def _jacobians(tree: Tree, state: State, links: Array, offsets: Array, axes: Array) -> Array:
    poses, joints, places = link_poses(tree, state.positions, state.base), len(state.positions), len(offsets)
    twists, first_tool = link_twists(tree, poses, joints), len(links) - len(axes)
    out = np.zeros((len(links), 3, 6 + joints))
    out[:places] = point_jacobians(twists, links, _carried(poses, links, offsets, 1.0))
    directions = _carried(poses, links[first_tool:], axes, 0.0)
    for a in range(6 + joints):
        for i in range(3):
            for link in range(len(poses)):
                out[places + link, i, a] = twists[link, a, i]
            for tool, axis in enumerate(directions):
                turn, j, k = twists[links[first_tool + tool], a], (i + 1) % 3, (i + 2) % 3
                out[first_tool + tool, i, a] = turn[j] * axis[k] - turn[k] * axis[j]
    for joint in range(joints):
        out[first_tool - joints + joint, 0, 6 + joint] = 1.0
    return out


@njit(cache=True)
def _distances(tree: Tree, a: State, b: State, links: Array, offsets: Array, axes: Array) -> Array:
    ours, theirs = link_poses(tree, a.positions, a.base), link_poses(tree, b.positions, b.base)
    out, places, tools = np.zeros(len(links)), len(offsets), links[len(links) - len(axes) :]
    out[:places] = np.sqrt(((_carried(ours, links, offsets, 1.0) - _carried(theirs, links, offsets, 1.0)) ** 2).sum(1))
    for link in range(len(ours)):
        out[places + link] = np.arccos(min(max(((ours[link, :3, :3] * theirs[link, :3, :3]).sum() - 1) / 2, -1), 1))
    cosines = (_carried(ours, tools, axes, 0.0) * _carried(theirs, tools, axes, 0.0)).sum(1)
    out[len(links) - len(axes) :] = np.arccos(np.minimum(np.maximum(cosines, -1), 1))
    return out


@njit(cache=True, fastmath=True)
def _root_traces(jacobians: Array, covariance: Array) -> Array:
    """The root of the trace of J P J', for each J."""
    size = jacobians.shape[2]
    rows = jacobians.reshape(-1, size)
    carried, traces = rows @ np.ascontiguousarray(covariance[:size, :size]), np.zeros(len(jacobians))
    for n in range(len(rows)):
        product = 0.0
        for column in range(size):
            product += carried[n, column] * rows[n, column]
        traces[n // 3] += product
    return np.sqrt(np.maximum(traces, 0.0))

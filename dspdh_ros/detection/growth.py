"""Where the rest of a robot may be, once a part of it is known: its chain is grown over the readings that are left.

It is a particle filter along the chain. Each joint in turn is drawn at random, the body behind it gets a rough score,
and the particles are resampled.
"""

from functools import lru_cache

import numpy as np

from dspdh_ros.detection.oriented_points import OrientedPoints, skin_of
from dspdh_ros.detection.rough_score import rough_scores
from dspdh_ros.estimation.state import State
from dspdh_ros.geometry import Array
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.raster import render
from dspdh_ros.sensing.camera import Camera

_PARTICLES, _POSITIONS = 1200, 48
"""How many chains are grown, and how many positions over its range each joint is drawn from."""
_TEMPERATURE = 2.5
"""The rough score by which a particle is e times as likely to be drawn again."""
_EXPLAINED = 1.5
"""Readings within this many spacings of the known part belong to it."""


class Grower:
    """It keeps no state."""

    def __init__(self, robot: Robot) -> None:
        self._robot, kinematics = robot, robot.kinematics
        middle, self._children = np.mean(kinematics.span, axis=0), kinematics.variable_link
        self._parents = kinematics.parent_body[self._children]
        skin, rest = skin_of(robot), kinematics.forward(middle)
        points, normals = skin.posed(np.linalg.solve(rest[kinematics.carrier], rest))
        bodies, self._spacing = kinematics.carrier[skin.links] == np.arange(len(rest))[:, None], skin.spacing
        self._shapes = [OrientedPoints(points[body], normals[body]) for body in bodies]
        self._positions = np.linspace(*kinematics.span, _POSITIONS)
        poses = np.array([kinematics.forward(positions) for positions in self._positions])
        self._parent_from_child = np.linalg.solve(poses[:, self._parents], poses[:, self._children])

    def grow(self, state: State, joints: Array, to_base: bool, depth: Array, camera: Camera) -> list[State]:
        """States that differ from this one in some successive joints, best first. `depth` is in metres.

        What those joints carry gives way or, with `to_base`, all the rest does. They then begin at the first joint.
        """
        kinematics, rng = self._robot.kinematics, np.random.default_rng(0)
        poses = kinematics.forward(state.positions, state.base)
        stays = kinematics.moves[:, joints[-1]] if to_base else ~kinematics.moves[:, joints[0]]
        links = np.flatnonzero(stays & self._robot.essential)
        known = render(self._robot.surface, poses[links], camera, links).depth
        depth = np.where((known > 0) & (abs(depth - known) < _EXPLAINED * self._spacing), np.float32(0), depth)
        placed = np.tile(poses[self._children[joints[-1]] if to_base else self._parents[joints[0]]], (_PARTICLES, 1, 1))
        positions, totals = np.tile(state.positions, (_PARTICLES, 1)), np.zeros(_PARTICLES)
        scores = np.zeros(_PARTICLES)
        for joint in joints[:: -1 if to_base else 1]:
            weights = np.exp((scores - scores.max()) / _TEMPERATURE)
            kept, drawn = (
                rng.choice(_PARTICLES, _PARTICLES, p=weights / weights.sum()),
                rng.integers(_POSITIONS, size=_PARTICLES),
            )
            steps, body = self._parent_from_child[:, joint], (self._parents if to_base else self._children)[joint]
            placed, positions = placed[kept] @ (np.linalg.inv(steps) if to_base else steps)[drawn], positions[kept]
            positions[:, joint] = self._positions[drawn, joint]
            scores = rough_scores(placed, self._shapes[body], depth, camera, self._spacing, 0.0)[0]
            totals = totals[kept] + scores
        best = np.argsort(-totals)[: _PARTICLES // 30]
        return [State(placed[n] if to_base else state.base, positions[n], state.biases) for n in best]


grower_of = lru_cache(maxsize=32)(Grower)

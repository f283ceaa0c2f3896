"""A simulated cell: robots at work in a row, before cameras that are not synchronised."""

import heapq
from collections.abc import Iterator, Sequence
from itertools import count, islice
from typing import NamedTuple

import numpy as np

from dspdh_ros.geometry import Array, apply, look_at, rigid
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.mesh import BOX, SHAPES, Mesh
from dspdh_ros.robot.raster import render
from dspdh_ros.simulation.motion import Motion
from dspdh_ros.simulation.props import Props, add_object, add_person, between
from dspdh_ros.simulation.sensor import random_sensor, sense
from dspdh_ros.simulation.simulator import CAMERAS

_AZIMUTHS = (0.6, -0.7, 0.1, -0.3, 0.9, -1.0, 0.35, -0.5)
"""Radians by which each camera stands aside. From there the robots hide each other."""
_GAP = 0.1
"""Metres between the spaces that two robots sweep."""
_TABLE = 0.75
"""Metres from the floor to the top of a table."""
_LOOP = 12.0
"""The least number of seconds after which a robot repeats its motion."""
_STAGGER = 0.013
"""Seconds by which each camera takes its images after the one before."""


class SimulatedCellFrame(NamedTuple):
    """One camera's image."""

    seconds: float
    camera: int
    depth: Array
    """uint16 millimetres."""
    positions: list[Array]
    """Each robot's joints."""


class CellSimulator:
    """Films robots that stand from left to right before the first camera. The same arguments give the same frames.

    The room's floor is at z = 0. `devices` are the cameras' kinds, and `rates` their frames a second.
    """

    def __init__(self, robots: Sequence[Robot], devices: Sequence[str], rates: Sequence[float], seed: int = 0) -> None:
        self.robots, self._rates = robots, rates
        self._rng = np.random.default_rng([seed, 2**42])
        self.cameras = [CAMERAS[device][0] for device in devices]
        self._sensors = [random_sensor(self._rng, CAMERAS[device][1], False) for device in devices]
        self._mesh = Mesh.of([*(piece for robot in robots for piece in robot.surface.pieces()), *SHAPES])
        motions = [Motion(robot) for robot in robots]
        self.paths = [motion.pick_and_place(self._rng, motion.arms, _LOOP) for motion in motions]
        """Each robot's joint positions as a function of the time."""
        self.room_from_base: list[Array] = []
        self._room = Props()
        swept = self._line_up(motions)
        self._middle = (swept.min(0) + swept.max(0)) / 2
        size = np.ptp(swept, axis=0)
        self._furnish(swept)
        self.camera_from_room = []
        for camera, azimuth in zip(self.cameras, _AZIMUTHS, strict=False):
            azimuth, tilt = azimuth + between(self._rng, -0.05, 0.05), between(self._rng, 0.3, 0.5)
            fitting = size[1] * (np.cos(azimuth) * camera.fx / camera.width + abs(np.sin(azimuth)) / 2)
            distance = max(fitting, *(np.mean(robot.camera_distance) for robot in robots))
            direction = np.array([np.cos(azimuth), np.sin(azimuth), np.tan(tilt)]) * np.cos(tilt)
            self.camera_from_room.append(look_at(self._middle + distance * direction, self._middle))

    def _line_up(self, motions: list[Motion]) -> Array:
        """Stand the robots along y as closely as their motions allow. Returns points of all that they sweep."""
        swept = []
        end = 0.0
        for robot, motion, path in zip(self.robots, motions, self.paths, strict=True):
            surfaces = [
                apply(motion.link_poses(path(t))[motion.links], motion.points) for t in np.arange(0, 2 * _LOOP, 0.2)
            ]
            points = np.vstack(surfaces)
            place = np.array([0, end - points[:, 1].min(), (0 if motion.on_floor else _TABLE) - motion.foot])
            self.room_from_base.append(rigid(translation=place) @ robot.room_from_base)
            if not motion.on_floor:
                self._room.upright(BOX, (0, place[1], 0), _TABLE, 0.3, 0.4)
            swept.append(points + place)
            end = swept[-1][:, 1].max() + _GAP
        return np.vstack(swept)

    def _furnish(self, swept: Array) -> None:
        """Add the floor, a wall behind the robots, and some objects along that wall."""
        rng = self._rng
        back = swept[:, 0].min() - between(rng, 0.8, 1.5)
        self._room.upright(BOX, (0, 0, -0.1), 0.1, 12)
        self._room.upright(BOX, (back, 0, 0), 4, 0.05, 12)
        for _ in range(6):
            add_object(self._room, rng, (back + 0.3, self._middle[1] + between(rng, -3, 3), 0), between(rng, 0.3, 0.8))

    def camera_from_base(self, camera: int, robot: int) -> Array:
        """The true (4, 4) pose of a robot's base in a camera's optical frame."""
        return np.asarray(self.camera_from_room[camera] @ self.room_from_base[robot])

    def positions(self, seconds: float) -> list[Array]:
        """Each robot's joints at any time."""
        return [path(seconds) for path in self.paths]

    def keypoints(self, seconds: float, camera: int = 0) -> list[Array]:
        """Each robot's published keypoints in a camera's optical frame."""
        return [
            robot.locate(robot.kinematics.forward(positions, self.camera_from_base(camera, index)))[: len(robot.names)]
            for index, (robot, positions) in enumerate(zip(self.robots, self.positions(seconds), strict=True))
        ]

    def counts(self, frames: int) -> list[int]:
        """How many images each camera takes while the first takes that many."""
        return [int(np.ceil(frames * rate / self._rates[0])) for rate in self._rates]

    def film(self, frames: int | None, person: bool = False) -> Iterator[SimulatedCellFrame]:
        """That many frames of the first camera, or no end of them, with those of the others in the order of time."""

        def times(camera: int) -> Iterator[tuple[float, int]]:
            number = None if frames is None else self.counts(frames)[camera]
            return islice(((n / self._rates[camera] + _STAGGER * camera, camera) for n in count()), number)

        return (self.shoot(*when, person) for when in heapq.merge(*map(times, range(len(self.cameras)))))

    def shoot(self, seconds: float, camera: int, person: bool = False) -> SimulatedCellFrame:
        """One image. The `person` walks to and fro before the first camera."""
        positions, view = self.positions(seconds), self.camera_from_room[camera]
        links = [
            robot.kinematics.forward(own, view @ base)
            for robot, own, base in zip(self.robots, positions, self.room_from_base, strict=True)
        ]
        scenery = [self._room, self._walker(seconds)] if person else [self._room]
        shapes, placements = zip(*(props.placed() for props in scenery), strict=True)
        link_count = sum(map(len, links))
        pieces = np.concatenate([np.arange(link_count), np.concatenate(shapes) + link_count])
        clean = render(self._mesh, np.vstack([*links, view @ np.vstack(placements)]), self.cameras[camera], pieces)
        depth = sense(clean.depth, clean.instance, self.cameras[camera].fx, self._sensors[camera], self._rng)
        return SimulatedCellFrame(seconds, camera, (depth * 1000 + 0.5).astype(np.uint16), positions)

    def _walker(self, seconds: float) -> Props:
        eye = np.linalg.inv(self.camera_from_room[0])[:2, 3]
        walker = Props()
        x, y = (eye - self._middle[:2]) / np.linalg.norm(eye - self._middle[:2])
        foot = 0.65 * eye + 0.35 * self._middle[:2] + np.array([-y, x]) * (abs((0.6 * seconds + 3) % 6 - 3) - 1.5)
        add_person(walker, np.random.default_rng(0), (*foot, 0), np.arctan2(x, -y), 0.25 * np.sin(6 * seconds))
        return walker

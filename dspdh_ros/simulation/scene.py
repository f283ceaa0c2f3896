"""Random scenes around a robot, and their clean depth images."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from dspdh_ros.geometry import Array, apply, look_at, rigid
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.mesh import BALL, BOX, CYLINDER, SHAPES, Mesh
from dspdh_ros.robot.raster import Rendering, render
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.settings import FARTHEST
from dspdh_ros.simulation import props as things
from dspdh_ros.simulation.motion import Motion
from dspdh_ros.simulation.props import Props, between, direction

ELEVATIONS = (-11.0, 63.0)
"""Degrees by which the camera is below or above the robot's middle."""


@dataclass(frozen=True)
class Scene:
    """One instant. The room's frame is that of the robot's base, turned so that its z axis is up."""

    positions: Array
    camera_from_base: Array
    links: Array
    """The links that are drawn; none in a scene without the robot."""
    shapes: Array
    placements: Array
    """(N, 4, 4): each prop in the frame of its carrier."""
    carriers: Array
    """(N,): the link that each prop rides on; 0 for the room."""
    floor: float
    room_from_base: Array = field(default_factory=lambda: np.eye(4))

    @property
    def eye(self) -> Array:
        """The camera's position in the room."""
        return np.asarray((self.room_from_base @ np.linalg.inv(self.camera_from_base))[:3, 3])

    def with_props(self, props: Props) -> "Scene":
        """The same with more things in the room."""
        shapes, placements = props.placed()
        return replace(
            self,
            shapes=np.append(self.shapes, shapes),
            placements=np.concatenate([self.placements, self.room_from_base.T @ placements]),
            carriers=np.append(self.carriers, np.zeros(len(shapes), int)),
        )


class World:
    """Makes and draws the scenes of one robot."""

    def __init__(self, robot: Robot, other_arms: bool = True) -> None:
        """With `other_arms`, jointed chains that could be other robots stand about."""
        self.robot, self.motion, self._other_arms = robot, Motion(robot), other_arms
        self._mesh = Mesh.of([*robot.surface.pieces(), *SHAPES])

    def render(self, scene: Scene, camera: Camera, parallel: bool = False) -> Rendering:
        """Clean depth. Instances below `len(scene.links)` are the robot."""
        poses = self.link_poses(scene)
        pieces = np.append(scene.links, scene.shapes + len(poses))
        placed = np.concatenate([poses[scene.links], poses[scene.carriers] @ scene.placements])
        return render(self._mesh, placed, camera, pieces, parallel)

    def link_poses(self, scene: Scene) -> Array:
        """(L, 4, 4) in the optical frame."""
        return self.robot.kinematics.forward(scene.positions, scene.camera_from_base)

    def keypoints(self, scene: Scene) -> Array:
        """(K, 3) in the optical frame, helpers included; NaN in a scene without the robot."""
        return self.robot.locate(self.link_poses(scene)) * (1 if len(scene.links) else np.nan)

    def middle(self, positions: Array) -> Array:
        """The middle of the keypoints' bounding box."""
        points = self.robot.locate(self.motion.link_poses(positions))
        return np.asarray((points.min(0) + points.max(0)) / 2)

    def view(self, rng: np.random.Generator, positions: Array, hard: bool) -> Array:
        """A random `camera_from_room`: anywhere in the working range if `hard`, else as a user would aim."""
        near, far = self.robot.camera_distance
        if hard:
            distance = between(rng, near, far)
            elevation = ELEVATIONS[0] + (ELEVATIONS[1] - ELEVATIONS[0]) * rng.beta(1.3, 2)
        else:
            distance, elevation = near + (far - near) * between(rng, 0.25, 0.65), between(rng, 0, 40)
        from_front = self.motion.on_floor and (not hard or rng.random() < 0.55)
        azimuth = between(rng, -1, 1) * (1.0 if from_front else np.pi)
        middle, tilt = self.middle(positions), math.radians(elevation)
        eye = middle + distance * np.array([math.cos(azimuth), math.sin(azimuth), math.tan(tilt)]) * math.cos(tilt)
        aim = middle + rng.standard_normal(3) * distance * (between(rng, 0.03, 0.22) if hard else 0.04)
        return look_at(eye, aim, rng.standard_normal() * (0.15 if hard and rng.random() < 0.2 else 0.03))

    def random_scene(self, rng: np.random.Generator, hard: bool = True) -> Scene:
        """The training mix if `hard`: odd poses and views, occlusion, no robot in 7%. Else a robot at work."""
        working = not hard or rng.random() < 0.6
        positions = self.motion.working_pose(rng) if working else self.motion.any_pose(rng)
        return self.furnish(rng, positions, self.view(rng, positions, hard), hard, not hard or rng.random() > 0.07)

    def scene_from_anywhere(self, rng: np.random.Generator) -> Scene:
        """A robot at work, seen from up to 4.5 m, from level to overhead, and with the camera at any roll."""
        positions = self.motion.working_pose(rng)
        middle, distance = self.middle(positions), between(rng, 0.8 * self.robot.camera_distance[0], FARTHEST)
        azimuth, tilt = between(rng, -np.pi, np.pi), math.asin(between(rng, 0, 0.999))
        eye = middle + distance * np.array([math.cos(azimuth), math.sin(azimuth), math.tan(tilt)]) * math.cos(tilt)
        view = look_at(eye, middle + rng.standard_normal(3) * 0.08 * distance, between(rng, -np.pi, np.pi))
        return self.furnish(rng, positions, view, hard=False)

    def with_backdrop(self, rng: np.random.Generator, scene: Scene) -> Scene:
        """The same with a wall or a curtain just behind the robot."""
        eye, props = scene.eye, Props()
        yaw = math.atan2(-eye[1], -eye[0]) + between(rng, -0.6, 0.6)
        away = np.array([math.cos(yaw), math.sin(yaw), 0])
        skin = apply(self.motion.link_poses(scene.positions)[self.motion.links], self.motion.points)
        foot = away * ((skin @ away).max() + between(rng, 0.04, 0.2)) + (0, 0, scene.floor)
        props.upright(BOX, foot, 3, 0.01, 2, yaw)
        return scene.with_props(props)

    def furnish(
        self, rng: np.random.Generator, positions: Array, camera_from_room: Array, hard: bool, present: bool = True
    ) -> Scene:
        """A room around a given pose and view. Unless `hard`, nothing large stands before the robot."""
        kinematics, motion = self.robot.kinematics, self.motion
        poses, eye = motion.link_poses(positions), np.linalg.inv(camera_from_room)[:3, 3]
        floor = min(motion.foot - (0 if motion.on_floor else between(rng, 0.3, 1.0)), eye[2] - 0.1)
        props, skin = Props(), apply(poses[motion.links], motion.points)
        self._add_room(props, rng, floor, eye)
        self._add_workplace(props, rng, floor, skin)
        self._add_surroundings(props, rng, floor, eye, skin, hard)
        (shapes, placements), room_from_base = props.placed(), self.robot.room_from_base
        placements, camera_from_base = room_from_base.T @ placements, camera_from_room @ room_from_base
        drawn, carriers = np.full(len(poses), present), np.zeros(len(shapes), int)
        for name in self.robot.optional_links if hard else ():
            if rng.random() < 0.2:
                drawn &= ~kinematics.below[:, kinematics.link(name)]
        for link, worn in self._attachments(rng, poses, skin, hard) if present else ():
            more, placed = worn.placed()
            shapes, placements = np.append(shapes, more), np.concatenate([placements, placed])
            carriers = np.append(carriers, np.full(len(more), link))
        links = np.flatnonzero(drawn)
        return Scene(positions, camera_from_base, links, shapes, placements, carriers, floor, room_from_base)

    def _add_room(self, props: Props, rng: np.random.Generator, floor: float, eye: Array) -> None:
        props.upright(BOX, (0, 0, floor - 0.1), 0.1, 9)
        yaw, clear = between(rng, 0, np.pi), 0.45 * self.motion.size
        for side in range(4):
            if rng.random() < 0.8:
                cos, sin = math.cos(yaw + side * np.pi / 2), math.sin(yaw + side * np.pi / 2)
                out = max(clear + 4 * rng.random() ** 2, eye[0] * cos + eye[1] * sin + 0.3) + 0.05
                height = 4 if rng.random() < 0.85 else between(rng, 1, 2)
                props.upright(BOX, (out * cos, out * sin, floor), height, 0.05, 9, yaw + side * np.pi / 2)

    def _add_workplace(self, props: Props, rng: np.random.Generator, floor: float, skin: Array) -> None:
        """What the robot stands on, its table, and the things on that."""
        motion, yaw = self.motion, between(rng, -0.3, 0.3) if self.motion.on_floor else between(rng, 0, np.pi)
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
        things.add_table(props, rng, top, floor, size, yaw)
        for _ in range(int(rng.integers(0, 9))):
            foot = top + (between(rng, -1, 1) * size[0], between(rng, -1, 1) * size[0], 0)
            extent = between(rng, 0.04, 0.3)
            if np.linalg.norm(skin - foot, axis=1).min() > 0.6 * extent:
                things.add_object(props, rng, foot, extent)

    def _add_surroundings(
        self, props: Props, rng: np.random.Generator, floor: float, eye: Array, skin: Array, hard: bool
    ) -> None:
        """Furniture, clutter, people and other arms."""
        size, facing = self.motion.size, math.atan2(-eye[1], -eye[0])
        keep_clear = np.vstack([skin[::4, :2], eye[:2]])

        def spot(radius: float, height: float = floor) -> Array | None:
            in_front = hard and rng.random() < 0.25
            angle = facing + between(rng, -1, 1) * (np.pi if in_front else 1.5)
            out = radius + 0.25 * size + (1 + size) * rng.random() ** 1.5
            place = np.array([out * math.cos(angle), out * math.sin(angle), height])
            return place if ((keep_clear - place[:2]) ** 2).sum(1).min() > (radius + 0.05) ** 2 else None

        for _ in range(int(rng.integers(0, 3))):
            if (top := spot(0.5, floor + between(rng, 0.5, 1.1))) is not None:
                things.add_table(props, rng, top, floor, (0.35, between(rng, 0.3, 0.8)), between(rng, 0, np.pi))
                for _ in range(int(rng.integers(0, 5))):
                    things.add_object(props, rng, top + direction(rng) * (0.35, 0.35, 0), between(rng, 0.1, 0.6))
        for _ in range(int(rng.integers(0, 16))):
            extent = between(rng, 0.15, 1.3)
            lifted = between(rng, 0, 1.8) if extent < 0.7 and rng.random() < 0.6 else 0
            if (foot := spot(0.55 * extent, floor + lifted)) is not None:
                things.add_object(props, rng, foot, extent)
        for _ in range(int(rng.integers(0, 4))):  # poles, frames and tripods
            if (foot := spot(0.05)) is not None:
                top = foot + direction(rng, (0, 0, 1), 0.2 * rng.random() ** 2) * between(rng, 1, 2.4)
                props.limb([foot, top, top + direction(rng) * (0.6, 0.6, 0.2)], between(rng, 0.008, 0.04))
        for _ in range(int(rng.choice(3, p=(0.5, 0.35, 0.15)))):
            if (foot := spot(0.22)) is not None:
                things.add_person(props, rng, foot, between(rng, -np.pi, np.pi), between(rng, 0, 0.25))
        for _ in range(int(rng.choice(3, p=(0.5, 0.35, 0.15))) if self._other_arms else 0):
            if (foot := spot(0.2, self.motion.table + between(rng, -0.2, 0.15))) is not None:
                props.rod(BOX, (foot[0], foot[1], floor), foot, between(rng, 0.05, 0.2))
                things.add_foreign_arm(props, rng, foot, between(rng, 0.6, 1.3))

    def _attachments(self, rng: np.random.Generator, poses: Array, skin: Array, hard: bool) -> list[tuple[int, Props]]:
        """Tools, cables and panels that the URDF does not know, by the link that carries them."""
        motion, worn = self.motion, []
        for arm in motion.arms:
            if rng.random() < (0.6 if hard else 0.3):
                tool, start = Props(), arm.tool_point
                for _ in range(int(rng.integers(1, 4))):
                    end = start + direction(rng, arm.tool_axis, 0.25 * rng.random()) * between(rng, 0.02, 0.11)
                    width, depth = between(rng, 0.01, 0.045), between(rng, 0.01, 0.07)
                    tool.rod((BOX, CYLINDER, BALL)[rng.integers(3)], start, end, width, depth, between(rng, 0, np.pi))
                    start = end
                if rng.random() < 0.3:  # a wrist camera
                    things.add_object(tool, rng, arm.tool_point + direction(rng) * 0.06, 0.09)
                worn.append((arm.tip, tool))
        for _ in range(int(rng.choice(4, p=(0.45, 0.25, 0.2, 0.1))) if hard else 0):
            extra, index = Props(), int(rng.integers(len(skin)))
            link, start = int(motion.links[index]), motion.points[index]
            if rng.random() < 0.65:
                nearby = np.flatnonzero(np.linalg.norm(skin - skin[index], axis=1) < 0.5)
                things.add_cable(extra, rng, start, apply(np.linalg.inv(poses[link]), skin[rng.choice(nearby)]))
            else:
                things.add_object(extra, rng, start, motion.size * between(rng, 0.03, 0.09))
            worn.append((link, extra))
        return worn

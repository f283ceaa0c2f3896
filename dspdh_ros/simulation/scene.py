"""Random scenes around a robot, and their clean depth images."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dspdh_ros.errors import RobotError
from dspdh_ros.geometry import Array, apply, look_at
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.mesh import BOX, SHAPES, Mesh
from dspdh_ros.robot.raster import Rendering, render
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.settings import FARTHEST
from dspdh_ros.simulation import furnishing
from dspdh_ros.simulation.dressing import Hose
from dspdh_ros.simulation.motion import Motion
from dspdh_ros.simulation.props import Props, between

ELEVATIONS = (-11.0, 63.0)
"""The range of the camera's elevation above the robot's middle, in degrees."""
_PARTIAL_VIEWS = 150
"""A partial view is the best of this many."""


@dataclass(frozen=True)
class Scene:
    """The robot, the camera and the props at one instant.

    The room's frame is that of the robot's base, turned so that its z axis is up.
    """

    positions: Array
    """(J,): the joint positions."""
    camera_from_base: Array
    links: Array
    """The indices of the links that are drawn. It is empty in a scene without the robot."""
    shapes: Array
    """(N,): each prop's shape, which is `BOX`, `CYLINDER` or `BALL`."""
    placements: Array
    """(N, 4, 4): each prop's pose and size, in the frame of the link that carries it."""
    carriers: Array
    """(N,): the link that carries each prop, or 0 for a prop that is fixed in the room."""
    floor: float
    """The height of the floor in the room's frame, in metres."""
    room_from_base: Array = field(default_factory=lambda: np.eye(4))
    hoses: tuple[Hose, ...] = ()
    """They follow the joint positions, and are drawn only with the robot."""

    @property
    def eye(self) -> Array:
        """The camera's position in the room."""
        return np.asarray((self.room_from_base @ np.linalg.inv(self.camera_from_base))[:3, 3])

    def with_props(self, props: Props) -> "Scene":
        """A copy of the scene with more props, which are fixed in the room."""
        shapes, placements = props.placed()
        return self._with_shapes(0, shapes, self.room_from_base.T @ placements)

    def with_attached(self, link: int, props: Props) -> "Scene":
        """A copy of the scene with more props, which are given in a link's frame and move with it."""
        return self._with_shapes(link, *props.placed())

    def _with_shapes(self, link: int, shapes: Array, placements: Array) -> "Scene":
        return replace(
            self,
            shapes=np.append(self.shapes, shapes),
            placements=np.concatenate([self.placements, placements]),
            carriers=np.append(self.carriers, np.full(len(shapes), link)),
        )

    def without_attached(self) -> "Scene":
        """A copy of the scene without the props that the robot's moving links carry."""
        room = self.carriers == 0
        return replace(self, shapes=self.shapes[room], placements=self.placements[room], carriers=self.carriers[room])


class World:
    """Generates and renders the scenes of one robot."""

    def __init__(self, robot: Robot, other_arms: bool = True, built: Robot | None = None) -> None:
        """If `other_arms` is true, the clutter includes jointed chains that look like other robots.

        The motions are planned for `robot`. If the robot as it was `built` differs, that one carries them out.
        """
        self.robot = built or robot
        self.motion = Motion(robot)
        self._other_arms = other_arms
        self._mesh = Mesh.of([*robot.surface.pieces(), *SHAPES])

    def render(self, scene: Scene, camera: Camera, parallel: bool = False) -> Rendering:
        """Render depth without noise. Pixels whose instance is below `len(scene.links)` show the robot."""
        poses = self.link_poses(scene)
        pieces = np.append(scene.links, scene.shapes + len(poses))
        placed = np.concatenate([poses[scene.links], poses[scene.carriers] @ scene.placements])
        for hose in scene.hoses if len(scene.links) else ():
            shapes, placements = hose.props(poses).placed()
            pieces, placed = np.append(pieces, shapes + len(poses)), np.concatenate([placed, placements])
        return render(self._mesh, placed, camera, pieces, parallel)

    def link_poses(self, scene: Scene) -> Array:
        """(L, 4, 4): each link's `camera_from_link`."""
        return self.robot.kinematics.forward(scene.positions, scene.camera_from_base)

    def keypoints(self, scene: Scene) -> Array:
        """(K, 3) in the optical frame, helpers included; NaN in a scene without the robot."""
        points = self.robot.locate(self.link_poses(scene))
        return points if len(scene.links) else np.full_like(points, np.nan)

    def middle(self, positions: Array) -> Array:
        """The middle of the keypoints' bounding box, in the room's frame."""
        points = self.robot.locate(self.motion.link_poses(positions))
        return np.asarray((points.min(0) + points.max(0)) / 2)

    def view(self, rng: np.random.Generator, positions: Array, hard: bool) -> Array:
        """A random `camera_from_room`: anywhere in the working range if `hard`, else as a user would aim."""
        near, far = self.robot.camera_distance
        if hard:
            distance = between(rng, near, far)
            elevation = ELEVATIONS[0] + (ELEVATIONS[1] - ELEVATIONS[0]) * rng.beta(1.3, 2)
        else:
            distance = near + (far - near) * between(rng, 0.25, 0.65)
            elevation = between(rng, 0, 40)
        from_front = self.motion.on_floor and (not hard or rng.random() < 0.55)
        azimuth = between(rng, -1, 1) * (1.0 if from_front else np.pi)
        middle = self.middle(positions)
        eye = _orbit(middle, distance, azimuth, math.radians(elevation))
        aim = middle + rng.standard_normal(3) * distance * (between(rng, 0.03, 0.22) if hard else 0.04)
        return look_at(eye, aim, rng.standard_normal() * (0.15 if hard and rng.random() < 0.2 else 0.03))

    def partial_view(self, rng: np.random.Generator, path: Sequence[Array], camera: Camera) -> Array:
        """A `camera_from_room` that keeps the base out of view, and the first arm's tool in view along a path."""
        motion = self.motion
        if not motion.arms:
            raise RobotError(f"{self.robot.name} has no arm for a partial view to show")
        arm = motion.arms[0]
        poses = np.array([motion.link_poses(positions) for positions in path])
        tool = apply(poses[:, arm.tip], arm.tool_point)
        surface = apply(poses[:, motion.links], motion.points)
        fixed = ~motion.kinematics.moves[motion.links].any(1)
        base = np.vstack([surface[0, fixed], arm.shoulder, poses[0, 0, :3, 3]])
        moving, middle = surface[:, ~fixed].reshape(-1, 3), tool.mean(0)

        def candidate() -> Array:
            distance = arm.reach * between(rng, 0.7, 1.3)
            eye = _orbit(middle, distance, between(rng, -np.pi, np.pi), between(rng, 0.1, 0.7))
            return look_at(eye, middle + (middle - base.mean(0)) * between(rng, 0, 1.2))

        def merit(view: Array) -> float:
            """No base comes first, then room before the lens, then the tool, and then as much of the arm as can be."""
            base_seen, tool_seen, arm_seen = (camera.sees(apply(view, x)).mean() for x in (base, tool, moving))
            crowded = np.linalg.norm(apply(view, moving), axis=1).min() < 0.45 * arm.reach
            return float(arm_seen + 2 * tool_seen - 4 * crowded - 8 * (base_seen > 0) - base_seen)

        return max((candidate() for _ in range(_PARTIAL_VIEWS)), key=merit)

    def random_scene(self, rng: np.random.Generator, hard: bool = True) -> Scene:
        """A robot at work or, if `hard`, the training mix: unusual poses and views, occlusion, and no robot in 7%."""
        working = not hard or rng.random() < 0.6
        positions = self.motion.working_pose(rng) if working else self.motion.any_pose(rng)
        view = self.view(rng, positions, hard)
        present = not hard or rng.random() > 0.07
        return self.furnish(rng, positions, view, hard, present)

    def scene_from_any_view(self, rng: np.random.Generator) -> Scene:
        """A robot at work, seen from up to 4.5 m, from level to overhead, and with the camera at any roll."""
        positions = self.motion.working_pose(rng)
        middle = self.middle(positions)
        distance = between(rng, 0.8 * self.robot.camera_distance[0], FARTHEST)
        azimuth = between(rng, -np.pi, np.pi)
        eye = _orbit(middle, distance, azimuth, math.asin(between(rng, 0, 0.999)))
        view = look_at(eye, middle + rng.standard_normal(3) * 0.08 * distance, between(rng, -np.pi, np.pi))
        return self.furnish(rng, positions, view, hard=False)

    def with_backdrop(self, rng: np.random.Generator, scene: Scene) -> Scene:
        """A copy of the scene with a wall just behind the robot."""
        eye = scene.eye
        props = Props()
        yaw = math.atan2(-eye[1], -eye[0]) + between(rng, -0.6, 0.6)
        away = np.array([math.cos(yaw), math.sin(yaw), 0])
        surface = apply(self.motion.link_poses(scene.positions)[self.motion.links], self.motion.points)
        foot = away * ((surface @ away).max() + between(rng, 0.04, 0.2)) + (0, 0, scene.floor)
        props.upright(BOX, foot, 3, 0.01, 2, yaw)
        return scene.with_props(props)

    def furnish(
        self, rng: np.random.Generator, positions: Array, camera_from_room: Array, hard: bool, present: bool = True
    ) -> Scene:
        """Generate a room around a given pose and view. Large props may stand before the robot only if `hard`."""
        kinematics, motion = self.robot.kinematics, self.motion
        poses = motion.link_poses(positions)
        eye = np.linalg.inv(camera_from_room)[:3, 3]
        floor = min(motion.foot - (0 if motion.on_floor else between(rng, 0.3, 1.0)), eye[2] - 0.1)
        surface = apply(poses[motion.links], motion.points)
        props = Props()
        furnishing.add_room(props, rng, motion, floor, eye)
        furnishing.add_workplace(props, rng, motion, floor, surface)
        furnishing.add_surroundings(props, rng, motion, floor, eye, surface, hard, self._other_arms)
        shapes, placements = props.placed()
        room_from_base = self.robot.room_from_base
        placements = room_from_base.T @ placements
        camera_from_base = camera_from_room @ room_from_base
        drawn = np.full(len(poses), present)
        carriers = np.zeros(len(shapes), int)
        for name in self.robot.optional_links if hard else ():
            if rng.random() < 0.2:
                drawn &= ~kinematics.below[:, kinematics.link(name)]
        for link, attached in furnishing.random_attachments(rng, motion, poses, surface, hard) if present else ():
            more, placed = attached.placed()
            shapes = np.append(shapes, more)
            placements = np.concatenate([placements, placed])
            carriers = np.append(carriers, np.full(len(more), link))
        links = np.flatnonzero(drawn)
        return Scene(positions, camera_from_base, links, shapes, placements, carriers, floor, room_from_base)


def _orbit(middle: Array, distance: float, azimuth: float, elevation: float) -> Array:
    """The point at `distance` from `middle`, in the direction of two angles in radians."""
    heading = np.array([math.cos(azimuth), math.sin(azimuth), math.tan(elevation)])
    return middle + distance * heading * math.cos(elevation)

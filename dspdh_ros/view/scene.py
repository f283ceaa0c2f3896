"""The 3D part of the page. Its nodes are named by indices, since a name from a URDF could hold a slash."""

import math
from functools import lru_cache
from typing import Any

import cv2
import numpy as np

from dspdh_ros.cell import Cell
from dspdh_ros.cells.rig import CameraState
from dspdh_ros.geometry import BODY_FROM_OPTICAL, Array, apply, quaternions, rigid
from dspdh_ros.outputs.captions import ALARM, OUTLINES, TEXT, distance_label, robot_colour
from dspdh_ros.pose import Pose
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.mesh import BALL, SHAPES
from dspdh_ros.safety.clearance import Clearance
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.view.snapshots import Cloud, Snapshot

LAYERS = {
    "points": "Point clouds",
    "robot_points": "Points on the robots",
    "meshes": "Fitted robots",
    "uncertainty": "Keypoints and 95% bounds",
    "clearance": "Clearance, attachments, zones",
    "cameras": "Cameras",
    "learnt": "Learnt scene",
}
"""The parts that can be hidden, and their names in the panel."""
_FARTHEST = 6000
"""Millimetres beyond which readings are not shown."""
_CLOUD_TINTS = ((205, 220, 240), (185, 230, 215), (235, 205, 185), (215, 195, 240))
_BACKGROUND, _LEARNT, _BOUND = (20, 24, 31), (120, 255, 140), (255, 255, 255)
_NEARBY, _FADE = 0.5, 0.9
"""Metres round the robots in which points are brightest, and those over which they then fade."""
_LABEL_BELOW = 0.08
"""Metres from a robot's base to its name."""
_MOVED = 0.3
"""Metres, or radians of tilt, by which the robots must move before the world is placed round them anew."""


class Scene:
    """The world has z up, the robots' bases round its origin, and the first camera on the side of +x."""

    def __init__(self, server: Any, cell: Cell) -> None:
        scene, self._robots = server.scene, cell.robots
        scene.configure_default_lights(cast_shadow=False)
        scene.set_background_image(np.full((2, 2, 3), _BACKGROUND, np.uint8), format="png")
        self._root = scene.add_frame("/cell", show_axes=False)
        self.layers = {name: scene.add_frame(f"/cell/{name}", show_axes=False) for name in LAYERS}
        self.layers["learnt"].visible = self.layers["robot_points"].visible = False
        self._cameras = [_CameraNodes(scene, index, name) for index, name in enumerate(cell.camera_names)]
        self._bodies = [
            _RobotNodes(scene, index, cell.robot_names[index], robot) for index, robot in enumerate(cell.robots)
        ]
        self._outlines = {kind: _lines(scene, f"/cell/clearance/{kind}", rgb, 1.5) for kind, rgb in OUTLINES.items()}
        self._world_from_first = rigid((0, 0, np.pi), (2, 0, 0.5)) @ BODY_FROM_OPTICAL
        self._focus: Array | None = None
        """A sphere round the robots, in the first camera's frame, once they have been found."""
        _place(self._root, self._world_from_first)
        distance = max(robot.camera_distance[1] for robot in cell.robots)
        server.initial_camera.position = distance * np.array([1.05, -0.7, 0.8])
        server.initial_camera.look_at, server.initial_camera.fov = (0.2, 0, 0.1), 0.8

    def show(self, snapshot: Snapshot | None) -> None:
        """Draw it in place of what was shown."""
        self._root.visible = snapshot is not None
        if snapshot is None:
            return
        self._anchor(snapshot.poses)
        cameras = zip(self._cameras, snapshot.clouds, snapshot.camera_poses, snapshot.camera_states, strict=True)
        for nodes, cloud, first_from_camera, state in cameras:
            nodes.show(cloud, first_from_camera, state, self._focus)
        for index, (body, pose) in enumerate(zip(self._bodies, snapshot.poses, strict=True)):
            body.show(pose, snapshot.clearances[index] if snapshot.clearances else None)
        for kind, node in self._outlines.items():
            _set_lines(node, np.vstack([np.empty((0, 2, 3)), *(own for k, own in snapshot.outlines if k == kind)]))

    def _anchor(self, poses: list[Pose]) -> None:
        """Stand the robots upright at the origin. The world then stays still, unless they move far."""
        placed = [(robot, pose.fitted_poses[0]) for robot, pose in zip(self._robots, poses, strict=True)]
        placed = [(robot, base) for robot, base in placed if np.isfinite(base).all()]
        anchored = self._focus is not None
        if not placed or (anchored and len(placed) < len(poses)):
            return
        origin, up = np.mean([base[:3, 3] for _, base in placed], axis=0), placed[0][1][:3, :3] @ placed[0][0].up
        world = self._world_from_first
        if anchored and max(map(np.linalg.norm, (apply(world, origin), world[2, :3] - up))) < _MOVED:
            return
        side = np.cross(up, (1e-6, 0, 0) - origin)
        side /= np.linalg.norm(side)
        first_from_world = np.vstack([np.column_stack([np.cross(side, up), side, up, origin]), (0, 0, 0, 1)])
        self._world_from_first = np.linalg.inv(first_from_world)
        points = np.vstack([pose.keypoints[pose.known] for pose in poses] + [origin])
        middle = (points.min(0) + points.max(0)) / 2
        self._focus = np.append(middle, np.linalg.norm(points - middle, axis=1).max() + _NEARBY)
        _place(self._root, self._world_from_first)


class _CameraNodes:
    """One camera's frustum, name, cloud and learnt points."""

    def __init__(self, scene: Any, index: int, name: str) -> None:
        self._name, self._tint = f"camera: {name}" if name else "camera", _CLOUD_TINTS[index % len(_CLOUD_TINTS)]
        self._frustum = scene.add_camera_frustum(
            f"/cell/cameras/{index}", 1.0, 1.3, scale=0.1, thickness=1.5, thickness_units="screen", color=self._tint
        )
        self._label = scene.add_label(f"/cell/cameras/{index}/name", self._name, anchor="bottom-center")
        nothing, style = np.zeros((0, 3)), {"point_shape": "circle", "point_shading": "flat"}
        self._points = scene.add_point_cloud(f"/cell/points/{index}", nothing, self._tint, point_size=0.009, **style)
        self._on_robots = scene.add_point_cloud(f"/cell/robot_points/{index}", nothing, self._tint, **style)
        self._learnt = scene.add_point_cloud(f"/cell/learnt/{index}", nothing, _LEARNT, point_size=0.014, **style)
        self._shown: Cloud | None = None

    def show(
        self, cloud: Cloud | None, first_from_camera: Array | None, state: CameraState, focus: Array | None
    ) -> None:
        self._label.text = self._name + f" ({state})" * (state is not CameraState.OK)
        _place(self._frustum, first_from_camera)
        for node in (self._points, self._on_robots, self._learnt):
            _place(node, first_from_camera if cloud else None)
        if cloud and first_from_camera is not None and cloud is not self._shown:
            camera = cloud.camera
            if focus is not None:
                focus = np.append(apply(np.linalg.inv(first_from_camera), focus[:3]), focus[3])
            self._frustum.fov = 2 * math.atan(camera.height / camera.fy / 2)
            self._frustum.aspect = camera.width / camera.fx / (camera.height / camera.fy)
            points, colours = _shaded_points(cloud, self._tint, focus)
            on_robots = np.flatnonzero(np.unpackbits(cloud.on_robots))
            self._on_robots.points = points[on_robots]
            points[on_robots] = 0  # they would hide the meshes
            self._points.points, self._points.colors = points, colours
            self._points.point_size = self._on_robots.point_size = 1.2 * cloud.step / camera.fx
            self._learnt.points, self._shown = cloud.learnt, cloud


class _RobotNodes:
    """One robot's name, meshes, skeleton, bounds and clearance."""

    def __init__(self, scene: Any, index: int, name: str, robot: Robot) -> None:
        self._robot, colour = robot, robot_colour(index)
        self._links = {
            link: scene.add_mesh_simple(
                f"/cell/meshes/{index}_{link}", *piece, color=colour, opacity=0.85, flat_shading=True, visible=False
            )
            for link, piece in enumerate(robot.surface.pieces())
            if len(piece[1]) and robot.essential[link]
        }
        self._label = scene.add_label(
            f"/cell/meshes/name{index}", name or robot.name, anchor="top-center", font_screen_scale=1.3, visible=False
        )
        self._bones = _lines(scene, f"/cell/uncertainty/bones{index}", TEXT, 2)
        self._bounds = _balls(scene, f"/cell/uncertainty/bounds{index}", _BOUND)
        self._gap = _lines(scene, f"/cell/clearance/gap{index}", ALARM, 4)
        self._nearest = _balls(scene, f"/cell/clearance/nearest{index}", ALARM)
        self._distance = scene.add_label(
            f"/cell/clearance/distance{index}", "", anchor="bottom-center", font_screen_scale=1.3, visible=False
        )

    def show(self, pose: Pose, clearance: Clearance | None) -> None:
        placed = np.asarray(np.isfinite(pose.fitted_poses).all((1, 2)))
        turns = np.roll(quaternions(np.where(placed[:, None, None], pose.fitted_poses, np.eye(4))), 1, axis=1)
        for link, node in self._links.items():
            node.visible = bool(placed[link])
            if placed[link]:
                node.wxyz, node.position = turns[link], pose.fitted_poses[link, :3, 3]
        self._label.visible = bool(placed.any())
        if placed.any():  # under the base or, if that is hidden, by the first link that is placed
            self._label.position = apply(pose.fitted_poses[placed][0], np.multiply(self._robot.up, -_LABEL_BELOW))
        _set_lines(self._bones, pose.keypoints[self._robot.bone_ends])
        _set_balls(self._bounds, pose.keypoints[pose.known], pose.uncertainty[pose.known])
        ends = np.empty((0, 2, 3))
        if clearance and clearance.point is not None:
            ends = np.array([[clearance.robot_point, clearance.point]])
            self._distance.text, self._distance.position = distance_label(clearance), ends[0].mean(0)
        self._distance.visible = bool(len(ends))
        _set_lines(self._gap, ends)
        _set_balls(self._nearest, ends[:, 1], np.full(len(ends), 0.018))


def _place(node: Any, pose: Array | None) -> None:
    node.visible = pose is not None
    if pose is not None:
        node.wxyz, node.position = np.roll(quaternions(pose), 1), pose[:3, 3]


def _lines(scene: Any, name: str, colour: tuple[int, int, int], pixels: float) -> Any:
    nothing = np.zeros((1, 2, 3))
    return scene.add_line_segments(name, nothing, colour, thickness=pixels, thickness_units="screen", visible=False)


def _set_lines(node: Any, segments: Array) -> None:
    segments = segments[np.isfinite(segments).all((1, 2))]
    node.visible = bool(len(segments))
    if len(segments):
        node.points = segments.astype(np.float32)


def _balls(scene: Any, name: str, colour: tuple[int, int, int]) -> Any:
    return scene.add_batched_meshes_simple(
        name, *SHAPES[BALL], np.eye(1, 4), np.zeros((1, 3)), batched_colors=colour, lod="off", visible=False
    )


def _set_balls(node: Any, centres: Array, radii: Array) -> None:
    node.visible = bool(len(centres))
    if len(centres):
        node.batched_wxyzs = np.tile(np.eye(1, 4, dtype=np.float32), (len(centres), 1))
        node.batched_positions, node.batched_scales = centres.astype(np.float32), radii.astype(np.float32)


@lru_cache(maxsize=16)
def _rays(camera: Camera, step: int) -> Array:
    """(N, 3): for each pixel of a thinned image, its point at a reading of one millimetre."""
    pixels = np.mgrid[: camera.height : step, : camera.width : step][::-1].reshape(2, -1).T
    return (np.column_stack([camera.rays(pixels), np.ones(len(pixels))]) / 1000).astype(np.float32)


def _shaded_points(cloud: Cloud, tint: tuple[int, int, int], focus: Array | None) -> tuple[Array, Array]:
    """A point and a colour for every pixel, so that the browser's buffers keep their size.

    Pixels without a reading lie at the camera. A surface is brighter if it faces up in the image, and fades outside
    the sphere `focus` (x, y, z, radius), so that the robots stand out.
    """
    depth = np.multiply(cloud.depth, cloud.depth < _FARTHEST, dtype=np.float32)
    points = _rays(cloud.camera, cloud.step) * (depth.reshape(-1, 1) * np.float32(cloud.scale))
    slope = cv2.Sobel(cv2.blur(cv2.medianBlur(depth, 3), (3, 3)), cv2.CV_32F, 0, 1) / (depth + 1)
    light = 185 + np.clip(slope.ravel() * (-6 * cloud.camera.fy / cloud.step), -40, 50)
    if focus is not None:
        squared = np.einsum("ij,ij->i", points, points) - points @ (2 * focus[:3]).astype(np.float32)
        beyond = np.sqrt(abs(squared + np.float32(focus[:3] @ focus[:3]))) - np.float32(focus[3])
        light *= np.clip(1 - beyond / _FADE, 0.12, 1)
    palette = np.linspace(_BACKGROUND, tint, 256).astype(np.uint8)
    return points, palette.take(light.astype(np.uint8), 0)

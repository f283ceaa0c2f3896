"""What was found, drawn over the depth image. The pictures are RGB, and at most 960 pixels wide for each camera."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path

import cv2
import numpy as np

from dspdh_ros.atomic import atomic_path
from dspdh_ros.cell import Cell
from dspdh_ros.cells.rig import CameraState
from dspdh_ros.errors import DspdhError
from dspdh_ros.geometry import Array
from dspdh_ros.outputs.canvas import Canvas
from dspdh_ros.outputs.captions import ALARM, OUTLINES, TEXT, WARNING, Caption, captions, distance_label, robot_colour
from dspdh_ros.pipeline import Outcome
from dspdh_ros.pose import Pose
from dspdh_ros.robot.description import Robot
from dspdh_ros.safety.clearance import Clearance
from dspdh_ros.safety.monitor import MonitorResult
from dspdh_ros.sensing.camera import Camera

BONE, JOINT, TRUTH = robot_colour(0), (255, 255, 255), (60, 230, 120)
_MOST_NAMES = 3
"""Of the parts that are not known for one reason. More would cover the robot."""


def draw(robot: Robot, depth: Array, camera: Camera, pose: Pose | None, truth: Array | None = None) -> Array:
    """One robot's pose, its true keypoints, or both."""
    canvas = Canvas(depth, pose.corrected_camera(camera) if pose else camera)
    if pose:
        _draw_robot(canvas, robot, pose, 0)
    if truth is not None:
        canvas.lines(truth[robot.bone_ends], TRUTH)
        canvas.dots(truth, TRUTH, 4, filled=False)
    if pose:
        canvas.captions(captions(0, robot.name, pose, None, _MOST_NAMES))
    return canvas.picture


def draw_result(
    robots: Sequence[Robot], look: MonitorResult, clearances: Sequence[Clearance] | None, names: Sequence[str] = ()
) -> Array:
    """One camera's image with all that was found in it. A robot without a name in the cell goes by its model's."""
    canvas, lines = Canvas(look.depth, look.corrected_camera), list[Caption]()
    for kind, segments in look.outlines():
        canvas.lines(segments, OUTLINES[kind])
    for index, (robot, pose) in enumerate(zip(robots, look.poses, strict=True)):
        _draw_robot(canvas, robot, pose, index)
        name = (names[index] if names else "") or robot.name
        lines += captions(index, name, pose, clearances[index] if clearances else None, _MOST_NAMES)
    canvas.captions(lines)
    for clearance in clearances or ():
        if clearance.point is not None and clearance.robot_point is not None:
            ends = np.array([clearance.robot_point, clearance.point])
            canvas.lines(ends[None], ALARM, 2)
            canvas.dots(ends[1:], ALARM, 4)
            canvas.label(ends[1], distance_label(clearance), ALARM)
    return canvas.picture


def draw_calibration(
    robot: Robot, depth: Array, camera: Camera, camera_from_base: Array, joint_positions: Mapping[str, float]
) -> Array:
    """The robot where a calibration and these joint positions put it. Nothing is fitted to this image.

    A joint without a position leaves out the links beyond it.
    """
    canvas, kinematics = Canvas(depth, camera), robot.kinematics
    positions = kinematics.positions_of(joint_positions)
    link_poses = kinematics.forward(np.nan_to_num(positions), camera_from_base)
    link_poses[kinematics.moves[:, np.isnan(positions)].any(1)] = np.nan
    canvas.outline(robot, link_poses, BONE)
    for axis, colour in zip(camera_from_base[:3, :3].T, (ALARM, TRUTH, robot_colour(1)), strict=True):
        canvas.lines(camera_from_base[:3, 3] + np.outer([0, 0.2], axis)[None], colour, 2)
    canvas.captions([Caption(f"{robot.name} at the calibrated pose, with its base's axes", BONE)])
    return canvas.picture


def _draw_robot(canvas: Canvas, robot: Robot, pose: Pose, index: int) -> None:
    canvas.outline(robot, pose.fitted_poses, robot_colour(index))
    canvas.lines(pose.keypoints[robot.bone_ends], JOINT)
    canvas.dots(pose.keypoints, JOINT, 2.2)


class Mosaic:
    """The latest overlay of each camera, in a grid of tiles that have the size of the first overlay."""

    def __init__(self, cell: Cell) -> None:
        self._cell, self._tiles = cell, list[Array]()
        self._pacing: int | None = None
        """The camera whose images set the video's rate, for as long as it sends any."""

    def add(self, outcome: Outcome, clearances: Sequence[Clearance] | None) -> Array | None:
        """Take in one image. Returns a picture if it is time for the video's next one."""
        cell, look, camera = self._cell, outcome.look, outcome.camera
        if look:
            picture = draw_result(cell.robots, look, clearances, cell.robot_names)
            self._tiles = self._tiles or [np.zeros_like(picture)] * len(cell.camera_names)
            self._tiles[camera] = _letterboxed(picture, *self._tiles[0].shape[:2])
        elif self._tiles:
            self._tiles[camera] = self._notice(f"no pose ({outcome.poses[0].reason})")
        states = list(cell.camera_states.values())
        if look and (self._pacing is None or states[self._pacing] is CameraState.SILENT):
            self._pacing = camera
        if camera != self._pacing:
            return None
        if len(states) == 1:
            return self._tiles[0]
        tiles = [
            _titled(self._notice("no images") if state is CameraState.SILENT else tile.copy(), name, state)
            for tile, name, state in zip(self._tiles, cell.camera_names, states, strict=True)
        ]
        return _grid(tiles, math.ceil(len(tiles) ** 0.5))

    def _notice(self, text: str) -> Array:
        height, width = self._tiles[0].shape[:2]
        canvas = Canvas(np.zeros((height, width), np.uint16), Camera(width, height, width, width, 0, 0))
        canvas.captions([Caption(text, WARNING)])
        return _letterboxed(canvas.picture, height, width)


def _titled(tile: Array, name: str, state: CameraState) -> Array:
    text, colour = (name, TEXT) if state is CameraState.OK else (f"{name}: {state}", WARNING)
    tile[-20:] //= 4
    cv2.putText(tile, text, (5, len(tile) - 6), cv2.FONT_HERSHEY_SIMPLEX, 0.45, colour, 1, cv2.LINE_AA)
    return tile


def _letterboxed(picture: Array, height: int, width: int) -> Array:
    if picture.shape[:2] == (height, width):
        return picture
    scale = min(height / picture.shape[0], width / picture.shape[1])
    rows, columns = (max(int(side * scale), 1) for side in picture.shape[:2])
    tile = np.zeros((height, width, 3), np.uint8)
    tile[:rows, :columns] = cv2.resize(picture, (columns, rows), interpolation=cv2.INTER_AREA)
    return tile


def _grid(tiles: list[Array], columns: int) -> Array:
    tiles = tiles + [np.zeros_like(tiles[0])] * (-len(tiles) % columns)
    return np.vstack([np.hstack(tiles[start : start + columns]) for start in range(0, len(tiles), columns)])


def contact_sheet(pictures: list[Array], columns: int = 4, width: int = 384) -> Array:
    """Pictures in a grid, each in the shape of the first."""
    height = pictures[0].shape[0] * width // pictures[0].shape[1]
    return _grid([_letterboxed(picture, height, width) for picture in pictures], columns)


def check_picture_name(path: Path) -> None:
    """Refuse a name that `save` would refuse, before any work is done."""
    if path.suffix.lower() not in (".png", ".jpg", ".jpeg"):
        raise DspdhError(f"a picture's name must end in .png or .jpg, not {path.name}")


def save(picture: Array, path: Path) -> None:
    """Write a picture whole or not at all."""
    check_picture_name(path)
    with atomic_path(path) as draft:
        draft.write_bytes(cv2.imencode(path.suffix, picture[..., ::-1])[1].tobytes())

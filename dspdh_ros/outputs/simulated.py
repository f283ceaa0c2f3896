"""A simulated frame as the messages that a camera driver and a robot would send."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from dspdh_ros.cell_file import CameraEntry, CellFile, RobotEntry
from dspdh_ros.geometry import Array
from dspdh_ros.outputs.builder import Builder
from dspdh_ros.robot.kinematics import Kinematics
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.frames import image_topic, info_beside
from dspdh_ros.simulation.cell import CellSimulator, SimulatedCellFrame
from dspdh_ros.simulation.simulator import SimulatedFrame, Simulator

DEPTH, INFO, FRAME = "/camera/depth/image_rect_raw", "/camera/depth/camera_info", "camera_depth_optical_frame"
Edge = tuple[str, str, Array]
"""The parent, the child and `parent_from_child`."""


def fixed_joints(build: Builder, simulator: Simulator, nanoseconds: int) -> Any:
    """The robot's `/tf_static`."""
    return _transforms(build, nanoseconds, _fixed_edges(simulator.robot.kinematics, ""))


def frame_messages(
    build: Builder, simulator: Simulator, moment: SimulatedFrame, nanoseconds: int, compress: bool
) -> Iterator[tuple[str, Any]]:
    """Topic and message: the truth, if the robot is there, then the camera's."""
    kinematics, scene = simulator.world.robot.kinematics, moment.scene
    if len(scene.links):
        camera = kinematics.links[0], FRAME, np.linalg.inv(scene.camera_from_base)
        yield "/tf", _transforms(build, nanoseconds, [*_moving_edges(kinematics, scene.positions, ""), camera])
        yield "/joint_states", build.joint_state(nanoseconds, kinematics.variables, scene.positions)
    yield from camera_messages(build, CameraEntry(), simulator.camera, moment.depth, nanoseconds, compress)


def camera_messages(
    build: Builder, entry: CameraEntry, camera: Camera, depth: Array, nanoseconds: int, compress: bool
) -> Iterator[tuple[str, Any]]:
    """The camera_info and the image, on the topics of a cell file's entry."""
    header = build.header(nanoseconds - round(entry.time_offset * 1e9), _frame(entry))
    topic = "/" + image_topic(entry.depth_topic or DEPTH).lstrip("/")
    yield "/" + (entry.info_topic or info_beside(topic)).lstrip("/"), build.camera_info(header, camera)
    if compress:
        yield f"{topic}/compressedDepth", build.compressed_depth(header, depth)
    else:
        yield topic, build.image(header, depth)


def cell_layout(build: Builder, simulator: CellSimulator, file: CellFile, nanoseconds: int) -> Any:
    """A cell's `/tf_static`: the cameras and the robots in the frame `world`."""
    views = zip(file.cameras, simulator.camera_from_room, strict=True)
    edges: list[Edge] = [("world", _frame(entry), np.linalg.inv(view)) for entry, view in views]
    for entry, robot, base in zip(file.robots, simulator.robots, simulator.room_from_base, strict=True):
        prefix = entry.prefix or _namespace(entry)
        edges += [("world", prefix + robot.kinematics.links[0], base), *_fixed_edges(robot.kinematics, prefix)]
    return _transforms(build, nanoseconds, [edge for edge in edges if edge[0] != edge[1]])


def cell_messages(
    build: Builder,
    simulator: CellSimulator,
    file: CellFile,
    moment: SimulatedCellFrame,
    nanoseconds: int,
    compress: bool,
) -> Iterator[tuple[str, Any]]:
    """Topic and message: each robot's truth, then the camera's."""
    for entry, robot, positions in zip(file.robots, simulator.robots, moment.positions, strict=True):
        own = _namespace(entry)
        yield "/tf", _transforms(build, nanoseconds, _moving_edges(robot.kinematics, positions, entry.prefix or own))
        topic = "/" + (entry.joint_states_topic or f"{own}joint_states").lstrip("/")
        yield topic, build.joint_state(nanoseconds, robot.kinematics.variables, positions)
    camera_entry, camera = file.cameras[moment.camera], simulator.cameras[moment.camera]
    yield from camera_messages(build, camera_entry, camera, moment.depth, nanoseconds, compress)


def _namespace(robot: RobotEntry) -> str:
    return f"{robot.name}/" if robot.name else ""


def _frame(camera: CameraEntry) -> str:
    return FRAME.replace("camera", camera.name or "camera")


def _fixed_edges(kinematics: Kinematics, prefix: str) -> list[Edge]:
    joints = [joint for joint in kinematics.joints if joint.kind == "fixed"]
    return [(prefix + joint.parent, prefix + joint.child, np.array(joint.parent_from_child)) for joint in joints]


def _moving_edges(kinematics: Kinematics, positions: Array, prefix: str) -> list[Edge]:
    poses, moving = kinematics.forward(positions), np.flatnonzero(kinematics.tree.variable >= 0)
    parents, links = kinematics.tree.parent[moving], kinematics.links
    edges = zip(parents, moving, np.linalg.inv(poses[parents]) @ poses[moving], strict=True)
    return [(prefix + links[parent], prefix + links[child], pose) for parent, child, pose in edges]


def _transforms(build: Builder, nanoseconds: int, edges: list[Edge]) -> Any:
    poses = np.array([pose for _, _, pose in edges])
    return build.transforms(nanoseconds, [edge[0] for edge in edges], [edge[1] for edge in edges], poses)

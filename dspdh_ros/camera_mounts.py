"""From a calibration, which may be given between other frames, to the camera's pose in the robot's root link."""

import re
from dataclasses import replace

import numpy as np

from dspdh_ros.calibration_file import Calibration, load_calibration
from dspdh_ros.cell_file import CellFile
from dspdh_ros.errors import DspdhError
from dspdh_ros.geometry import BODY_FROM_OPTICAL, Array
from dspdh_ros.sensing.frames import Origin, has_optical_name
from dspdh_ros.sensing.joint_states import Mechanism
from dspdh_ros.sensing.names import listed
from dspdh_ros.sensing.robot_state import RobotState
from dspdh_ros.sensing.timeline import Timeline


def load_calibrations(file: CellFile) -> list[Calibration | None]:
    """Each camera's calibration against the cell's first robot, if a file gives it."""
    paths = [camera.calibration for camera in file.cameras]
    return [
        load_calibration(path, camera.name, paths.count(path) > 1) if path else None
        for path, camera in zip(paths, file.cameras, strict=True)
    ]


class CameraMounts:
    """A cell's calibrations. If any needs TF or the joint states, all are worked out for each image."""

    def __init__(self, file: CellFile) -> None:
        self.calibrations = load_calibrations(file)
        needs_messages = any(found and (found.link or found.tracking_frame) for found in self.calibrations)
        self.per_image = [found if needs_messages else None for found in self.calibrations]
        """The calibrations to give to `root_from_camera` for each image. They stand in for the pose on TF."""
        cameras = [
            camera if found and not needs_messages else replace(camera, calibration="")
            for camera, found in zip(file.cameras, self.calibrations, strict=True)
        ]
        self.file = replace(file, cameras=tuple(cameras))
        """The cell without those calibrations."""
        self._first_from_root: Array | None = None

    def first_from_camera(self, camera: int, camera_from_root: Array | None) -> Array | None:
        """Take in what a calibration gave for an image. Return that camera's pose in the first, if both stand still."""
        found = self.per_image[camera]
        if not found or found.link or camera_from_root is None or np.isnan(camera_from_root).any():
            return None
        if camera == 0:
            self._first_from_root = camera_from_root
        elif self._first_from_root is not None:
            return self._first_from_root @ np.linalg.inv(camera_from_root)
        return None


def fixed_pose(calibration: Calibration, mechanism: Mechanism) -> Array:
    """The camera's pose in the root link, where there is no TF. Raises `DspdhError` if the calibration needs more."""
    if calibration.link:
        raise DspdhError(
            f"the calibration is of a camera on {calibration.link}, whose pose changes with the joint states: use it "
            "with the node or the command line"
        )
    return root_from_camera(calibration, RobotState.without_messages(mechanism), Origin(0))


def root_from_camera(
    calibration: Calibration, state: RobotState, origin: Origin, positions: Array | None = None, arrival: float = 0.0
) -> Array:
    """The pose of an image's optical frame in the root link, at these joint positions.

    It is NaN while the link that carries the camera has no known pose. Raises `DspdhError` for a frame that is unknown.
    """
    frames, parent = state.frames, parent_frame(calibration, state)
    pose = parent_from_camera(calibration, state.timeline, origin)
    if calibration.base_from_root is not None:
        return np.linalg.solve(calibration.base_from_root, pose)
    if (link := frames.carrier(parent)) is not None:
        if not calibration.link:
            raise DspdhError(f"the calibration's base frame {parent} moves with the robot's joints")
        carrier = parent if frames.link(parent) == link else frames.names[link]
        return state.root_from_link(link, origin, positions, arrival) @ state.timeline.lasting(carrier, parent) @ pose
    root_from_parent = frames.root_from(parent, origin.nanoseconds)
    if np.isfinite(root_from_parent).all():
        return root_from_parent @ pose
    if not calibration.link and parent.endswith(state.mechanism.links[0]):  # It is the root link, with a prefix.
        return pose
    raise DspdhError(
        f"the calibration is given in {parent}, which TF does not join to {frames.names[0]}, and which is none of the "
        f"model's links: {listed(state.mechanism.links)}"
    )


def parent_frame(calibration: Calibration, state: RobotState) -> str:
    """The TF frame in which a calibration is given.

    easy_handeye's files have TF's names. This package's own have the description's, without any prefix, and may name
    the root link of another description of the same robot.
    """
    name, links = calibration.link or calibration.base_frame, state.mechanism.links
    if calibration.tracking_frame:
        return name
    if name in links:
        return state.frames.names[links.index(name)]
    return calibration.link or state.frames.names[0]


def parent_from_camera(calibration: Calibration, timeline: Timeline, origin: Origin) -> Array:
    """The pose of an image's optical frame in the calibration's link or, without one, in its base frame."""
    pose = calibration.base_from_camera if calibration.link_from_camera is None else calibration.link_from_camera
    if not (tracking := calibration.tracking_frame):
        return pose
    if not origin.frame_id and (has_optical_name(tracking) or not re.search("(link|base|frame)$", tracking)):
        return pose
    tracking_from_image = timeline.lasting(tracking, origin.frame_id, origin.nanoseconds)
    if np.isnan(tracking_from_image).any():
        raise DspdhError(
            f"the calibration gives the pose of {tracking}, and there is no TF from there to the depth image's frame "
            f"{origin.frame_id or '(which has no name)'}: provide the camera driver's /tf_static and /tf"
        )
    return pose @ tracking_from_image @ (BODY_FROM_OPTICAL if origin.x_forward else np.eye(4))


def in_base_frame(calibration: Calibration, state: RobotState | None) -> Calibration:
    """A calibration against the root link, given instead in the `base_frame` that the user has chosen."""
    if state is None or state.base_frame == state.frames.names[0]:
        return calibration
    base_from_root = np.linalg.inv(state.frames.root_from(state.base_frame))
    return replace(
        calibration,
        base_from_camera=base_from_root @ calibration.base_from_camera,
        base_frame=state.base_frame,
        base_from_root=base_from_root,
    )

"""Publishing the cameras' calibrations on `/tf_static`."""

import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from dspdh_ros.calibration.description import mount
from dspdh_ros.calibration_file import Calibration
from dspdh_ros.camera_mounts import CameraMounts, in_base_frame, parent_frame, parent_from_camera, root_from_camera
from dspdh_ros.errors import DspdhError
from dspdh_ros.geometry import Array
from dspdh_ros.ros.conversion import BUILD, LATCHED, message_type
from dspdh_ros.sensing.frames import Origin
from dspdh_ros.sensing.robot_state import RobotState

_LISTENING = 2.0
"""Seconds for which TF is listened to first, to learn the camera's tree and whether it has a parent already."""


class CalibrationPublisher:
    """Attaches the root of each camera's TF tree to the robot, unless TF would then be no tree."""

    def __init__(self, node: Any) -> None:
        self._node = node
        self._publisher: Any = None
        self._mounts: CameraMounts | None = None
        self._waiting: dict[int, Calibration] = {}
        """The calibrations of the cameras that are yet to be published."""
        self._first_image: dict[int, float] = {}
        self._edges: dict[int, tuple[str, str, Array]] = {}
        """The parent, the child and the transform that have been published for each camera."""

    @property
    def is_listening(self) -> bool:
        """Whether a camera is waiting for TF to be read."""
        return bool(self._first_image)

    def replace(self, mounts: CameraMounts, calibrations: Mapping[str, Calibration]) -> None:
        """Take new calibrations, by the camera's name, in place of the file's."""
        self._use(mounts)
        names = [camera.name for camera in mounts.file.cameras]
        self._waiting |= {names.index(name): calibration for name, calibration in calibrations.items()}

    def _use(self, mounts: CameraMounts) -> None:
        if mounts is not self._mounts:
            self._mounts, self._first_image = mounts, {}
            self._waiting = {camera: found for camera, found in enumerate(mounts.calibrations) if found}

    def update(self, mounts: CameraMounts, camera: int, origin: Origin, state: RobotState) -> None:
        """Call it for each image. `state` is that of the cell's first robot."""
        self._use(mounts)
        now = time.monotonic()
        if camera not in self._waiting or now - self._first_image.setdefault(camera, now) < _LISTENING:
            return
        del self._first_image[camera]
        try:
            base, pose = _parent_and_pose(self._waiting.pop(camera), state, origin)
            root, transform = mount(pose, state.timeline, origin, base, *state.frames.names)
            obstacle = self._obstacle(camera, base, root, state)
        except DspdhError as error:
            obstacle = str(error)
        if obstacle:
            self._node.get_logger().warning(f"The calibration is not published: {obstacle}")
            return
        self._edges[camera] = base, root, transform
        self._publisher = self._publisher or self._node.create_publisher(
            message_type("tf2_msgs/TFMessage"), "/tf_static", LATCHED
        )
        parents, children, poses = zip(*self._edges.values(), strict=True)
        self._publisher.publish(BUILD.transforms(max(origin.nanoseconds, 0), parents, children, np.array(poses)))
        self._node.get_logger().info(f"The calibration is on /tf_static, from {base} to {root}")

    def _obstacle(self, camera: int, base: str, root: str, state: RobotState) -> str:
        timeline = state.timeline
        if not root:
            return "the images have no frame id"
        if any(child == root for other, (_, child, _) in self._edges.items() if other != camera):
            return f"another camera's calibration already places {root}"
        if root in timeline.ancestry(base):
            return f"{base} hangs from {root} in TF, so it would close a loop"
        is_ours = camera in self._edges and self._edges[camera][:2] == (timeline.parents.get(root), root)
        if root in timeline.parents and not is_ours:
            return f"{root} has the parent {timeline.parents[root]} already; stop whatever publishes that transform"
        return state.wrong_name


def _parent_and_pose(calibration: Calibration, state: RobotState, origin: Origin) -> tuple[str, Array]:
    """The TF frame to which a camera is fixed, and the pose of the image's optical frame in it."""
    if calibration.link:
        return parent_frame(calibration, state), parent_from_camera(calibration, state.timeline, origin)
    against_root = Calibration(root_from_camera(calibration, state, origin))
    return state.base_frame, in_base_frame(against_root, state).base_from_camera

"""The one step that the node, the command line and the evaluation take for each image."""

import time
from collections import deque
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from dspdh_ros.cell import Cell
from dspdh_ros.cells.rig import CameraState
from dspdh_ros.errors import FrameError
from dspdh_ros.geometry import Array
from dspdh_ros.pose import Pose, Status, scale_warning
from dspdh_ros.reasons import Reason
from dspdh_ros.robot.description import Robot
from dspdh_ros.safety.encoders import EncoderCheck
from dspdh_ros.safety.monitor import Look, Monitor
from dspdh_ros.sensing.frames import BadFrame, Frame
from dspdh_ros.sensing.freeze import FreezeCheck

DEPTH_SCALE, POOR_FIT, OTHER_ROBOT = "depth_scale", "poor_fit", "other_robot"
"""The keys of the warnings that the depth is being corrected, that the robot differs from its model, and that another
one like it is in view."""
_RECENT, _MOSTLY = 30, 0.6
"""The warning of a poor fit needs this share of so many poses, since one poor fit may be a passing error."""
_CAMERA_FAULTS = {
    CameraState.SILENT: "sends no usable images",
    CameraState.COVERED: "is covered",
    CameraState.KNOCKED: "has been knocked, and is left out until the robot shows its new pose",
    CameraState.NOT_PLACED: "is left out until it sees a robot together with a camera whose pose is known",
}
_SETTLING = 1.0
"""Seconds at the start in which a camera that is not placed yet is no fault."""


class Reported(NamedTuple):
    """What a robot says of itself at an image's stamp."""

    positions: Array
    """NaN where there are none."""
    camera_from_base: Array | None = None
    """From TF, if that is to be used. NaN counts as None."""


class Outcome(NamedTuple):
    """All that follows from one image. The lists are by robot."""

    camera: int
    frame: Frame | BadFrame
    """A `BadFrame` if the image could not be used."""
    poses: list[Pose]
    """In the first camera's optical frame."""
    look: Look | None
    """The self-filter and the clearances, in this camera's frame, worked out on request. None for a bad frame."""
    warnings: list[dict[str, str]]
    """By joint name, `encoders.CAMERA`, `DEPTH_SCALE`, `POOR_FIT` or `OTHER_ROBOT`."""
    seconds: float = 0.0
    """That the estimate took."""


class Pipeline:
    """Estimates the poses, and checks the robots' own accounts of themselves against them."""

    def __init__(self, cell: Cell, monitor: Monitor | None = None, check_encoders: bool = True) -> None:
        self.cell, self.monitor = cell, monitor or make_monitor(cell)
        self._checks = [_RobotCheck(robot, check_encoders or cell.settings.encoders) for robot in cell.robots]
        self._freezes = [FreezeCheck() for _ in cell.camera_names]
        cell.reset()

    def step(
        self, frame: Frame | BadFrame, reports: Sequence[Reported] = (), camera: int = 0, tracked: bool = True
    ) -> Outcome:
        """The joint states tell like robots apart, are checked, and with the setting `encoders` are also used.

        Unless `tracked`, the image stands alone.
        """
        cell, began, stamp = self.cell, time.perf_counter(), frame.origin.seconds if tracked else None
        reports = reports or [Reported(np.full(len(robot.kinematics.variables), np.nan)) for robot in cell.robots]
        if isinstance(frame, Frame):
            try:
                poses = self._estimate(frame, reports, camera, stamp)
            except FrameError as error:
                frame = BadFrame(frame.origin, error)
        if isinstance(frame, BadFrame):
            reason = Reason.FROZEN if frame.error.kind == Reason.FROZEN else Reason.BAD_FRAME
            return self.nothing(frame, camera, Status.BAD_FRAME, reason)
        seconds, tracker = time.perf_counter() - began, cell.tracker
        own = poses if camera == 0 else cell.poses(tracker.clock.time(stamp or 0.0), stamp, camera)
        look = self.monitor.look_at_cell(
            frame.depth, frame.camera, own, camera, self.camera_from_first(camera), frame.origin.seconds
        )
        checks = zip(self._checks, poses, reports, strict=True)
        warnings = [check.update(pose, report.positions) for check, pose, report in checks]
        return Outcome(camera, frame, poses, look, warnings, seconds)

    def nothing(self, frame: Frame | BadFrame, camera: int, status: Status, reason: Reason) -> Outcome:
        """The outcome in which nothing is known."""
        poses = [Pose.unknown(robot, status, frame.origin.seconds, reason) for robot in self.cell.robots]
        return Outcome(camera, frame, poses, None, [{} for _ in poses])

    def camera_from_first(self, camera: int) -> Array | None:
        """None while either camera's pose is not known."""
        if camera == 0:
            return np.eye(4)
        pose = self.cell.camera_poses[self.cell.camera_names[camera]]
        return None if pose is None else np.linalg.inv(pose)

    def camera_faults(self) -> dict[str, str]:
        """A sentence on each camera of several that is left out, by its name."""
        cell = self.cell
        if len(cell.camera_names) == 1 or cell.tracker.clock.now < _SETTLING:
            return {}
        states = cell.camera_states.items()
        return {name: f"camera {name} {_CAMERA_FAULTS[state]}" for name, state in states if state in _CAMERA_FAULTS}

    def _estimate(self, frame: Frame, reports: Sequence[Reported], camera: int, stamp: float | None) -> list[Pose]:
        cell, freeze = self.cell, self._freezes[camera]
        if stamp is not None and freeze.update(frame.depth, stamp):
            raise FrameError(Reason.FROZEN.value, "the driver repeats one image: restart it")
        if stamp is not None and freeze.age and len(self._freezes) > 1:  # a copy would hold the other cameras back
            return cell.poses(cell.tracker.clock.time(stamp), stamp)
        bases = [None if base is None or np.isnan(base).any() else np.array(base, order="C") for _, base in reports]
        return cell.step(camera, frame.depth, frame.camera, stamp, [report.positions for report in reports], bases)


def make_monitor(cell: Cell, **settings: Any) -> Monitor:
    """The monitor of a cell. `settings` are the fields of `SafetySettings`."""
    common = settings.pop("attachments", "")
    attachments = [robot.attachments or common for robot in cell.file.robots]
    return Monitor.of_cell(cell.robots, attachments, len(cell.camera_names), **settings)


class _RobotCheck:
    """Gathers the warnings about one robot."""

    def __init__(self, robot: Robot, check_encoders: bool) -> None:
        self._name, self._encoders, self._check_encoders = robot.name, EncoderCheck(robot), check_encoders
        self._poor: deque[bool] = deque([False], _RECENT)

    def update(self, pose: Pose, readings: Array) -> dict[str, str]:
        warnings = self._encoders.update(pose, readings if self._check_encoders else np.full_like(readings, np.nan))
        if pose.depth_scale != 1:
            warnings[DEPTH_SCALE] = scale_warning(pose.depth_scale)
        if pose.status == Status.TRACKING:
            self._poor.append(pose.poor_fit)
            if sum(self._poor) > _MOSTLY * len(self._poor):
                warnings[POOR_FIT] = (
                    f"the image fits {self._name} poorly, so the pose may be off by more than its bounds: "
                    "if the robot is only like it, give the robot's own URDF as the model"
                )
        if pose.other_robot is not None:
            place = ", ".join(f"{metres:.1f}" for metres in pose.other_robot)
            warnings[OTHER_ROBOT] = (
                f"a second robot like {self._name} is in view, at ({place}) m, and is not followed: list both in a "
                "cell file, or choose one by its joint states or a workspace"
            )
        return warnings

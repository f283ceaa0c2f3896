"""The one step that the node, the command line and the evaluation take for each image."""

import time
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspdh_ros.cell import Cell
from dspdh_ros.cells.rig import CameraState
from dspdh_ros.errors import FrameError
from dspdh_ros.geometry import Array
from dspdh_ros.pose import Pose, Status
from dspdh_ros.reasons import Reason
from dspdh_ros.robot_check import RobotCheck
from dspdh_ros.safety.monitor import Monitor, MonitorResult
from dspdh_ros.sensing.frames import BadFrame, Frame

_CAMERA_FAULTS = {
    CameraState.SILENT: "sends no usable images",
    CameraState.COVERED: "is covered",
    CameraState.KNOCKED: "has been knocked, and is left out until the robot shows its new pose",
    CameraState.NOT_PLACED: "is left out until it sees a robot together with a camera whose pose is known",
}
_MISPLACED = 0.04
"""Metres by which a supplied camera pose must misplace the robots for that to be a fault."""
_MAX_BRIDGED_GAP = 0.1
"""Seconds from the newest good image within which a bad frame still gets the other cameras' poses."""
_SETTLING = 1.0
"""Seconds at the start in which a camera that is not placed yet is no fault."""


class Reported(NamedTuple):
    """What a robot says of itself at an image's stamp."""

    positions: Array
    """The joint positions, in radians or metres. A joint that is not reported is NaN."""
    camera_from_base: Array | None = None
    """The 4x4 pose of the base from TF, if that is to be used. NaN counts as None."""


class Outcome(NamedTuple):
    """All that follows from one image. The lists are by robot."""

    camera: int
    frame: Frame | BadFrame
    """A `BadFrame` if the image could not be used."""
    poses: list[Pose]
    """The poses are in the first camera's optical frame."""
    look: MonitorResult | None
    """The self-filter and the clearances, in this camera's frame, worked out on request. None for a bad frame."""
    warnings: list[dict[str, str]]
    """Each robot's warnings, by joint name or by a key of `RobotCheck`. The first robot also has the monitor's."""
    seconds: float = 0.0
    """The time that the estimate took."""


class Pipeline:
    """Estimates the poses, and checks the robots' own accounts of themselves against them."""

    def __init__(self, cell: Cell, monitor: Monitor | None = None, check_encoders: bool = True) -> None:
        self.cell = cell
        self.monitor = monitor or Monitor(cell)
        self._checks = [RobotCheck(robot, check_encoders or cell.settings.encoders) for robot in cell.robots]
        self._image_faults = [""] * len(cell.camera_names)
        """What was wrong with each camera's latest image."""
        cell.reset()

    def step(
        self, frame: Frame | BadFrame, reports: Sequence[Reported] = (), camera: int = 0, tracked: bool = True
    ) -> Outcome:
        """Process one image of the camera with this index. Unless `tracked`, earlier images are not used.

        The joint states in `reports` tell like robots apart and are checked against the poses. With the setting
        `encoders` they are also measurements.
        """
        began = time.perf_counter()
        cell = self.cell
        stamp = frame.origin.seconds if tracked else None
        reports = reports or [Reported(np.full(len(robot.kinematics.variables), np.nan)) for robot in cell.robots]
        if isinstance(frame, Frame):
            try:
                poses = self._estimate(frame, reports, camera, stamp)
            except FrameError as error:
                frame = BadFrame(frame.origin, error)
        if isinstance(frame, BadFrame):
            reason = Reason.FROZEN if frame.error.kind == Reason.FROZEN else Reason.BAD_FRAME
            self._image_faults[camera] = str(frame.error)
            return self._bridged(self.nothing(frame, camera, Status.BAD_FRAME, reason))
        self._image_faults[camera] = cell.tracker.emptiness(camera)
        seconds = time.perf_counter() - began
        own, camera_from_first = cell.seen_by(camera, stamp, poses)
        look = self.monitor.look_at_cell(
            frame.depth, frame.camera, own, camera, camera_from_first, frame.origin.seconds
        )
        checks = zip(self._checks, poses, reports, cell.tracker.results, strict=True)
        warnings = [
            check.update(pose, report.positions, result and result.track) for check, pose, report, result in checks
        ]
        warnings[0] |= look.warnings
        return Outcome(camera, frame, poses, look, warnings, seconds)

    def nothing(self, frame: Frame | BadFrame, camera: int, status: Status, reason: Reason) -> Outcome:
        """The outcome in which nothing is known."""
        poses = [Pose.unknown(robot, status, frame.origin.seconds, reason) for robot in self.cell.robots]
        return Outcome(camera, frame, poses, None, [{} for _ in poses])

    def camera_faults(self) -> dict[str, str]:
        """A sentence, by name, on each camera that is left out or has a wrong supplied pose. One camera has none."""
        cell = self.cell
        if len(cell.camera_names) == 1 or cell.tracker.clock.now < _SETTLING:
            return {}
        faults = {}
        for index, (name, state) in enumerate(cell.camera_states.items()):
            if state in _CAMERA_FAULTS:
                faults[name] = f"camera {name} {_CAMERA_FAULTS[state]}"
                if self._image_faults[index]:
                    faults[name] += f" ({self._image_faults[index]})"
            elif cell.tracker.rig.suggestion_error(index) > _MISPLACED:
                faults[name] = (
                    f"the robots contradict the pose that TF or the calibration gives camera {name}, and theirs is "
                    "used: calibrate again"
                )
        return faults

    def _bridged(self, bad: Outcome) -> Outcome:
        """At a bad frame's stamp, the other cameras may still give the poses."""
        clock, stamp = self.cell.tracker.clock, bad.frame.origin.seconds
        if len(self._image_faults) == 1 or clock.newest is None or abs(stamp - clock.newest) > _MAX_BRIDGED_GAP:
            return bad
        pairs = zip(self.cell.poses(clock.time(stamp), stamp), bad.poses, strict=True)
        return bad._replace(poses=[pose if pose.status is Status.TRACKING else unknown for pose, unknown in pairs])

    def _estimate(self, frame: Frame, reports: Sequence[Reported], camera: int, stamp: float | None) -> list[Pose]:
        bases = [None if base is None or np.isnan(base).any() else np.array(base, order="C") for _, base in reports]
        return self.cell.step(camera, frame.depth, frame.camera, stamp, [report.positions for report in reports], bases)

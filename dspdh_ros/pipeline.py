"""The one step that the node, the command line and the evaluation take for each frame."""

from collections import deque
from typing import NamedTuple

import numpy as np

from dspdh_ros.errors import FrameError
from dspdh_ros.estimator import Estimator
from dspdh_ros.geometry import Array
from dspdh_ros.pose import Pose, Status, scale_warning
from dspdh_ros.safety.encoders import EncoderCheck
from dspdh_ros.safety.monitor import Look, Monitor
from dspdh_ros.sensing.frames import BadFrame, Frame

DEPTH_SCALE, POOR_FIT = "depth_scale", "poor_fit"
"""The keys of the warnings that the depth is being corrected, and that the robot differs from its model."""
_RECENT, _MOSTLY = 30, 0.6
"""The warning of a poor fit needs this share of so many poses, since one poor fit may be a passing error."""


class Outcome(NamedTuple):
    """All that follows from one frame."""

    frame: Frame | BadFrame
    """A `BadFrame` if the image could not be used."""
    pose: Pose
    look: Look | None
    """The self-filter and the clearance, worked out on request. None for a bad frame."""
    warnings: dict[str, str]
    """By joint name, `encoders.CAMERA`, `DEPTH_SCALE` or `POOR_FIT`."""


class Pipeline:
    """Estimates the pose, and checks the robot's own account of itself against it."""

    def __init__(self, estimator: Estimator, monitor: Monitor | None = None) -> None:
        self.estimator, self.monitor = estimator, monitor or Monitor(estimator)
        self._check = EncoderCheck(estimator.robot)
        if not estimator.settings.encoders:
            estimator.require_network()
        self._poor: deque[bool] = deque([False], _RECENT)
        estimator.reset()

    def step(
        self,
        frame: Frame | BadFrame,
        encoders: Array | None = None,
        camera_from_base: Array | None = None,
        tracked: bool = True,
    ) -> Outcome:
        """`encoders` and `camera_from_base` are those at the frame's stamp, and NaN where they are missing.

        The encoders are checked, and with the setting `encoders` also used. Unless `tracked`, the frame stands alone.
        """
        estimator, names = self.estimator, self.estimator.robot.kinematics.variables
        readings = np.full(len(names), np.nan) if encoders is None else encoders
        if camera_from_base is not None:
            estimator.take_camera_pose(camera_from_base)
        if isinstance(frame, Frame):
            used = dict(zip(names, readings, strict=True)) if estimator.settings.encoders else None
            try:
                pose = estimator.estimate(frame.depth, frame.camera, frame.origin.seconds if tracked else None, used)
            except FrameError as error:
                frame = BadFrame(frame.origin, error)
        if isinstance(frame, BadFrame):
            return Outcome(frame, Pose.unknown(estimator.robot, Status.BAD_FRAME, frame.origin.seconds), None, {})
        warnings = self._check.update(pose, readings)
        if pose.depth_scale != 1:
            warnings[DEPTH_SCALE] = scale_warning(pose.depth_scale)
        if pose.status == Status.TRACKING:
            self._poor.append(pose.poor_fit)
            if sum(self._poor) > _MOSTLY * len(self._poor):
                warnings[POOR_FIT] = (
                    f"the image fits {estimator.robot.name} poorly, so the pose may be off by more than its bounds: "
                    "if the robot is only like it, give the robot's own URDF as the model"
                )
        return Outcome(frame, pose, self.monitor.look(frame.depth, frame.camera, pose), warnings)

"""Comparing what the camera sees with what the encoders report."""

import numpy as np

from dspdh_ros.geometry import Array
from dspdh_ros.pose import Pose
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.frames import elapsed
from dspdh_ros.tracking.report import ENCODER_SLACK

_PERSIST = 0.25
"""Seconds of disagreement before a warning."""
_KNOCK_SHOWN = 5.0
"""Seconds for which a knock is reported; with a supplied camera pose, it is for as long as that is wrong."""
CAMERA = "camera"


class EncoderCheck:
    """Give it every pose in turn."""

    def __init__(self, robot: Robot) -> None:
        self._kinematics = robot.kinematics
        self._slack = np.where(self._kinematics.revolute, *ENCODER_SLACK)
        self._wrong = np.zeros(len(self._slack))
        self._knocked, self._stamp = 0.0, 0.0

    def update(self, pose: Pose, encoders: Array) -> dict[str, str]:
        """The current warnings, by joint name or `CAMERA`. `encoders` follow `pose.joint_names`; NaN for none."""
        seconds, self._stamp = min(elapsed(self._stamp, pose.stamp or 0.0), _PERSIST / 2), pose.stamp or 0.0
        # An encoder that the pose rests on proves nothing here. The estimator has weighed it against the image.
        off = np.where(pose.encoders_used, np.nan, self._kinematics.wrapped(pose.joint_positions - encoders))
        # One frame proves nothing, and one in which the joint is not known changes nothing much.
        change = np.where(np.isnan(off), -0.2, np.where(abs(off) > pose.joint_uncertainty + self._slack, 1, -1))
        self._wrong = np.clip(self._wrong + change * seconds, 0, 2 * _PERSIST) * ~pose.encoders_used
        self._knocked = _KNOCK_SHOWN if pose.camera_moved else self._knocked - seconds
        warnings = {CAMERA: "the camera or the robot's base has moved"} if self._knocked > 0 else {}
        for joint in np.flatnonzero((self._wrong >= _PERSIST) | pose.encoders_rejected).tolist():
            name, amount = pose.joint_names[joint], self._kinematics.amount(joint, off[joint])
            warnings[name] = f"{name} is seen {amount if np.isfinite(off[joint]) else 'away'} from its encoder"
            warnings[name] += ", which is corrected" * bool(pose.encoders_rejected[joint])
        return warnings

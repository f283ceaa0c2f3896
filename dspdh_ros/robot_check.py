"""The warnings about one robot: its encoders, its fit, and what they say of the cameras."""

from collections import Counter, deque

import numpy as np

from dspdh_ros.calibration.intrinsics import wrong_intrinsics
from dspdh_ros.geometry import Array
from dspdh_ros.pose import Pose, Status, scale_warning
from dspdh_ros.robot.description import Robot
from dspdh_ros.safety.encoders import EncoderCheck
from dspdh_ros.tracking.tracker import Result

DEPTH_SCALE, POOR_FIT, INTRINSICS, OTHER_ROBOT = "depth_scale", "poor_fit", "intrinsics", "other_robot"
"""The keys of the warnings that the depth is being corrected, that the robot differs from its model, that its shape
contradicts a camera's intrinsics, and that another robot like it is in view."""
_FEWEST, _RECENT, _MOSTLY = 4, 30, 0.6
"""The warning of a poor fit needs this share of the recent poses, since one poor fit may be a passing error. The count
starts with a few good ones."""
_FIRST_TEST, _TEST_EVERY = 3, 150
"""A camera's intrinsics are tested on its third pose, and again after so many while the fit looks wrong."""


class RobotCheck:
    """Give it every pose in turn."""

    def __init__(self, robot: Robot, check_encoders: bool) -> None:
        self._name, self._encoders, self._check_encoders = robot.name, EncoderCheck(robot), check_encoders
        self._poor: deque[bool] = deque([False] * _FEWEST, _RECENT)
        self._poses, self._intrinsics = Counter[int](), dict[int, str]()
        """By camera."""

    def update(self, pose: Pose, readings: Array, result: Result | None) -> dict[str, str]:
        """The current warnings, by joint name, by `encoders.CAMERA` or by one of this module's keys."""
        warnings = self._encoders.update(pose, readings if self._check_encoders else np.full_like(readings, np.nan))
        of_fit = {DEPTH_SCALE: scale_warning(pose.depth_scale)} if pose.depth_scale != 1 else {}
        if pose.status == Status.TRACKING:
            self._poor.append(pose.poor_fit)
            if sum(self._poor) > _MOSTLY * len(self._poor):
                of_fit[POOR_FIT] = (
                    f"the image fits {self._name} poorly, so the pose may be off by more than its bounds: "
                    "if the robot is only like it, give the robot's own URDF as the model"
                )
        if result:
            self._test_intrinsics(result, bool(of_fit))
        contradiction = next(filter(None, self._intrinsics.values()), None)
        warnings |= {INTRINSICS: contradiction} if contradiction else of_fit
        if pose.other_robot is not None:
            place = ", ".join(f"{metres:.1f}" for metres in pose.other_robot)
            warnings[OTHER_ROBOT] = (
                f"a second robot like {self._name} is in view, at ({place}) m, and is not followed: list both in a "
                "cell file, or choose one by its joint states or a workspace"
            )
        return warnings

    def _test_intrinsics(self, result: Result, suspect: bool) -> None:
        fit = result.assessment.fit
        camera = fit.problem.camera
        self._poses[camera] += 1
        again = (suspect or self._intrinsics.get(camera)) and self._poses[camera] % _TEST_EVERY == _RECENT
        if self._poses[camera] == _FIRST_TEST or again:
            self._intrinsics[camera] = wrong_intrinsics([fit])

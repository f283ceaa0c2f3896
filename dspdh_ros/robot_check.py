"""The warnings about one robot: its encoders, its fit, and what they say of the cameras."""

from collections import Counter, deque

import numpy as np

from dspdh_ros.calibration.intrinsics import wrong_intrinsics
from dspdh_ros.geometry import Array
from dspdh_ros.pose import Pose, Status, scale_warning
from dspdh_ros.robot.description import Robot
from dspdh_ros.safety.encoders import EncoderCheck
from dspdh_ros.tracking.track import CameraMemory
from dspdh_ros.tracking.tracker import Result

DEPTH_SCALE = "depth_scale"
"""The key of the warning that the depth is being corrected, or that a doubt about its scale widens the bounds."""
POOR_FIT = "poor_fit"
"""The key of the warning that the robot differs from its model."""
INTRINSICS = "intrinsics"
"""The key of the warning that the robot's shape contradicts a camera's intrinsics."""
OTHER_ROBOT = "other_robot"
"""The key of the warning that another robot like this one is in view."""
_RECENT = 30
"""How many of the latest poses are counted for the warning of a poor fit, or of a doubtful scale."""
_POOR_SHARE = 0.6
"""The share of those that must fit poorly, since one poor fit may be a passing error."""
_GOOD_AT_START = 4
"""The count starts with this many good fits, so that the first poses alone raise no warning."""
_FIRST_TEST = 3
"""The number of the pose on which a camera's intrinsics are first tested."""
_TEST_EVERY = 150
"""Poses between further tests, which are made while the fit looks wrong."""


class RobotCheck:
    """Keeps one robot's warnings up to date. Give it every pose in turn."""

    def __init__(self, robot: Robot, check_encoders: bool) -> None:
        self._name = robot.name
        self._encoders = EncoderCheck(robot)
        self._check_encoders = check_encoders
        self._poor: deque[bool] = deque([False] * _GOOD_AT_START, _RECENT)
        self._scale_doubts = self._poor.copy()
        self._pose_counts: Counter[int] = Counter()
        self._intrinsics: dict[int, str] = {}
        """What the last test found wrong with each camera's intrinsics, if anything."""

    def update(self, pose: Pose, readings: Array, result: Result | None) -> dict[str, str]:
        """The current warnings, by joint name, by `encoders.CAMERA` or by one of this module's keys."""
        warnings = self._encoders.update(pose, readings if self._check_encoders else np.full_like(readings, np.nan))
        fit_warnings = {DEPTH_SCALE: scale_warning(pose.depth_scale)} if pose.depth_scale != 1 else {}
        if pose.status == Status.TRACKING:
            self._poor.append(pose.poor_fit)
            if sum(self._poor) > _POOR_SHARE * len(self._poor):
                fit_warnings[POOR_FIT] = (
                    f"the image fits {self._name} poorly, so the pose may be off by more than its bounds: "
                    "if the robot is only like it, give the robot's own URDF as the model"
                )
        if result:
            fit_warnings = self._scale_doubt(result.assessment.memory) | fit_warnings
            self._test_intrinsics(result, bool(fit_warnings))
        if contradiction := next(filter(None, self._intrinsics.values()), None):
            warnings[INTRINSICS] = contradiction
            fit_warnings.pop(DEPTH_SCALE, None)  # A wrong focal length also looks like a wrong scale.
        warnings |= fit_warnings
        if pose.other_robot is not None:
            place = ", ".join(f"{metres:.1f}" for metres in pose.other_robot)
            warnings[OTHER_ROBOT] = (
                f"a second robot like {self._name} is in view, at ({place}) m, and is not followed: list both in a "
                "cell file, or choose one by its joint states or a workspace"
            )
        return warnings

    def _scale_doubt(self, memory: CameraMemory) -> dict[str, str]:
        """A supplied camera pose fixes the distance whatever the scale, so there is no doubt with one."""
        self._scale_doubts.append(memory.scale.is_suspect and memory.fit.problem.supplied.camera_from_base is None)
        if sum(self._scale_doubts) <= _POOR_SHARE * len(self._scale_doubts):
            return {}
        return {
            DEPTH_SCALE: f"the robot's size suggests that the camera reads {abs(memory.scale.mean):.1%} too "
            f"{'far' if memory.scale.mean < 0 else 'near'}; that is too unsure to correct, so the bounds are wider and "
            "joints may be left out: check the camera's depth calibration"
        }

    def _test_intrinsics(self, result: Result, suspect: bool) -> None:
        fit = result.assessment.fit
        camera = fit.problem.camera
        self._pose_counts[camera] += 1
        again = (suspect or self._intrinsics.get(camera)) and self._pose_counts[camera] % _TEST_EVERY == _RECENT
        if self._pose_counts[camera] == _FIRST_TEST or again:
            self._intrinsics[camera] = wrong_intrinsics([fit])

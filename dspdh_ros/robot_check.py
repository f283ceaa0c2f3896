"""The warnings about one robot: its encoders, its fit, and the faults that it shows of the cameras."""

from collections import deque

import numpy as np

from dspdh_ros.estimation.faults import GROSS, SOUND
from dspdh_ros.estimation.posterior import Posterior
from dspdh_ros.estimation.state import FOCAL, OFFSET, SCALE, pose_difference
from dspdh_ros.geometry import Array
from dspdh_ros.pose import Pose, Status, scale_warning
from dspdh_ros.robot.description import Robot
from dspdh_ros.safety.encoders import CAMERA, EncoderCheck
from dspdh_ros.tracking.track import Track

DEPTH_SCALE = "depth_scale"
"""The key of the warning that a camera's depth is wrong."""
INTRINSICS = "intrinsics"
"""The key of the warning that a camera's focal length is, or may be."""
LAG = "lag"
"""The key of the warning that the joint states' stamps are."""
LIMITS = "limits"
"""The key of the warning that a joint lies beyond the limits of its description."""
POOR_FIT = "poor_fit"
"""The key of the warning that the robot differs from its model."""
OTHER_ROBOT = "other_robot"
"""The key of the warning that another robot like this one is in view."""
_CLEAR, _POSSIBLE = 0.98, 0.05
"""The probability from which a fault is reported, and that from which a cause is named as one that may explain it."""
_LEAST_LAG, _LEAST_EXCESS = 0.01, np.radians(1)
"""The seconds of lag, and the angle beyond a limit and its bound, that are worth a warning."""
_RECENT = 30
"""How many of the latest poses are counted for the warning of a poor fit."""
_POOR_SHARE = 0.6
"""The share of those that must fit poorly, since one poor fit may be a passing error."""
_GOOD_AT_START = 4
"""The count starts with this many good fits, so that the first poses alone raise no warning."""


class RobotCheck:
    """Keeps one robot's warnings up to date. Give it every pose in turn."""

    def __init__(self, robot: Robot, check_encoders: bool) -> None:
        self._robot = robot
        self._encoders = EncoderCheck(robot)
        self._check_encoders = check_encoders
        self._poor: deque[bool] = deque([False] * _GOOD_AT_START, _RECENT)

    def update(self, pose: Pose, readings: Array, track: Track | None) -> dict[str, str]:
        """The current warnings, by joint name, by `encoders.CAMERA` or by one of this module's keys."""
        name = self._robot.name
        warnings = self._encoders.update(pose, readings if self._check_encoders else np.full_like(readings, np.nan))
        if pose.status == Status.TRACKING:
            self._poor.append(pose.poor_fit)
            if sum(self._poor) > _POOR_SHARE * len(self._poor):
                warnings[POOR_FIT] = (
                    f"the image fits {name} poorly, so the pose may be off by more than its bounds: check the "
                    "camera's intrinsics and, if the robot is only like it, give the robot's own URDF as the model"
                )
        if track and pose.status == Status.TRACKING:
            warnings |= _beyond_limits(track, pose)
            if track.posterior.levels.any():
                warnings |= _wrong_pose(track.posterior) | _lag(track.posterior)
                for camera in track.looks if POOR_FIT not in warnings else ():  # Another shape has another size too.
                    warnings |= _wrong_lens(track, camera)
        if pose.other_robot is not None:
            place = ", ".join(f"{metres:.1f}" for metres in pose.other_robot)
            warnings[OTHER_ROBOT] = (
                f"a second robot like {name} is in view, at ({place}) m, and is not followed: list both in a "
                "cell file, or choose one by its joint states or a workspace"
            )
        return warnings


def _wrong_lens(track: Track, camera: int) -> dict[str, str]:
    """A wrong focal length, depth scale or depth offset. All that the images do not rule out are named."""
    posterior, first = track.posterior, track.posterior.belief.variables.biases[camera].start
    biases = first + np.array([FOCAL, SCALE, OFFSET])
    if posterior.fault_probability(biases) < _CLEAR:
        return {}
    stated, causes = track.looks[camera].fit.problem.image.lens.pinhole[0], {}
    for bias in biases.tolist():
        if posterior.fault_probability(bias) > _POSSIBLE:
            levels = posterior.levels.copy()
            levels[biases], levels[bias] = SOUND, GROSS
            causes[bias - first] = float(
                posterior.given(posterior.levels if posterior.levels[bias] else levels)[0][bias]
            )
    if list(causes) == [SCALE]:
        return {DEPTH_SCALE: scale_warning(np.exp(causes[SCALE]))}
    words = {
        FOCAL: lambda x: f"the focal length is {stated:.0f} but about {stated * np.exp(x):.0f} would fit",
        SCALE: lambda x: f"the camera reads {abs(np.expm1(-x)):.1%} too {'far' if x < 0 else 'near'}",
        OFFSET: lambda x: f"the camera reads {1000 * abs(x):.0f} mm too {'far' if x < 0 else 'near'}",
    }
    needed = [bias for bias in causes if posterior.levels[first + bias] != SOUND]  # Those are wrong together.
    cases = filter(None, [needed, *([bias] for bias in causes if bias not in needed)])
    named = ", or ".join(" and ".join(words[bias](causes[bias]) for bias in case) for case in cases)
    cause = "the camera's intrinsics" if list(causes) == [FOCAL] else "the camera's intrinsics or its depth"
    return {
        INTRINSICS if FOCAL in causes else DEPTH_SCALE: f"the robot's size contradicts {cause}: {named}; the pose is "
        "corrected for the likeliest, and its bounds allow for the rest, but calibrate the camera"
    }


def _wrong_pose(posterior: Posterior) -> dict[str, str]:
    """A supplied pose that is wrong, or may be: a shift along the line of sight looks like an error in depth."""
    at = posterior.belief.variables
    for camera, supplied in posterior.sources.poses.items():
        pose, levels = at.bases[camera], posterior.levels.copy()
        is_likeliest, either = levels[pose.start] != SOUND, np.r_[pose.start, at.biases[camera]]
        if not is_likeliest:
            if posterior.fault_probability(pose.start) < _POSSIBLE or posterior.fault_probability(either) < _CLEAR:
                continue
            levels[at.biases[camera]], levels[pose] = SOUND, GROSS
        base = posterior.belief.state(camera, posterior.given(levels)[0]).base
        turn, shift = np.linalg.norm(pose_difference(supplied, base).reshape(2, 3), axis=1)
        return {
            CAMERA: f"the camera or the robot's base has moved{'' if is_likeliest else ', or the depth is wrong'}: the "
            f"base is seen {1000 * shift:.0f} mm and {np.degrees(turn):.1f} deg from where the calibration or TF puts "
            "it, so calibrate again"
        }
    return {}


def _lag(posterior: Posterior) -> dict[str, str]:
    index = posterior.belief.variables.lag
    lag = posterior.best[0][index]
    if abs(lag) < _LEAST_LAG or posterior.fault_probability(index) < _CLEAR:
        return {}
    return {
        LAG: f"the joint states are about {1000 * abs(lag):.0f} ms {'late' if lag > 0 else 'early'}; the pose is "
        f"corrected for that, but add {lag:.3f} to time_offset"
    }


def _beyond_limits(track: Track, pose: Pose) -> dict[str, str]:
    space = track.fit.fitter.space
    excess = space.beyond_limits(pose.joint_positions)
    joints = np.flatnonzero(abs(excess) > pose.joint_uncertainty + _LEAST_EXCESS * space.units).tolist()
    named = ", ".join(
        f"{pose.joint_names[joint]} by {space.kinematics.amount(joint, excess[joint])}" for joint in joints
    )
    return {LIMITS: f"the robot is seen beyond the limits of its description ({named}): check those"} if joints else {}

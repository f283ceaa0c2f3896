"""The camera's pose from depth frames of the robot, with no marker."""

import shlex
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from dspdh_ros.calibration_file import Calibration
from dspdh_ros.errors import DspdhError
from dspdh_ros.estimator import Estimator
from dspdh_ros.geometry import Array, quaternions, rigid, turn_between
from dspdh_ros.pose import Status
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.frames import Origin
from dspdh_ros.sensing.timeline import Timeline

_FEWEST = 3
_OUTLIER = 25.0
"""Chi-squared, of six degrees of freedom."""
_WORST = 0.03, np.radians(3)
"""The largest 95% bounds that a result may have."""


class _Reading(NamedTuple):
    camera_from_base: Array
    information: Array
    """Of (move, turn)."""
    determined: bool
    shape: Array
    """The keypoints in the optical frame."""
    residual: float
    encoders: bool


class Calibrator:
    """Gathers frames of a camera that stands still. Each is fitted alone, so a bad one spoils no other."""

    def __init__(self, estimator: Estimator) -> None:
        if estimator.settings.keypoints_only:
            raise DspdhError("calibration needs the fit: turn keypoints_only off")
        self._estimator, self._readings, self.frames = estimator.fork(), list[_Reading](), 0

    def add(self, depth: ArrayLike, camera: Camera, encoders: Mapping[str, float] | None = None) -> None:
        """One frame, with the joint positions at its stamp if there are any."""
        pose = self._estimator.estimate(depth, camera, None, encoders)
        self.frames += 1
        if pose.status is Status.TRACKING and np.isfinite(pose.base_covariance).all():
            determined = bool(np.isfinite(pose.camera_from_base).all())
            shape, information = self._estimator.robot.locate(pose.fitted_poses), np.linalg.inv(pose.base_covariance)
            self._readings.append(
                _Reading(
                    pose.fitted_poses[0],
                    information,
                    determined,
                    shape,
                    pose.residual,
                    any(np.isfinite(value) for value in (encoders or {}).values()),
                )
            )

    def result(self, camera_frame: str = "") -> Calibration:
        """The pose that the frames agree on. Raises `DspdhError`, with what is needed, if there is none."""
        robot = self._estimator.robot
        if len(self._readings) < _FEWEST:
            raise DspdhError(
                f"the robot was verified in {len(self._readings)} of {self.frames} frames, and {_FEWEST} are "
                "needed: keep it "
                f"in view, {robot.camera_distance[0]} to {robot.camera_distance[1]} m away, and check the model "
                "and the joint states"
            )
        readings = [reading for reading in self._readings if reading.determined]
        first_joint = robot.kinematics.variables[0]
        motion = f"stretch the arm out sideways and swing it about {first_joint} while recording"
        if len(readings) < _FEWEST:
            if any(reading.encoders for reading in self._readings):
                raise DspdhError(f"the frames do not determine the turn about the base's axis: {motion}")
            raise DspdhError(
                f"the frames do not determine the turn about the base's axis, since turning {first_joint} looks "
                "the same: "
                f"give joint states, and {motion}"
            )
        seed = max(
            (r.camera_from_base for r in readings[:: len(readings) // 20 + 1]),
            key=lambda b: len(_agreeing(readings, b)),
        )
        base, information = _mean(_agreeing(readings, seed), seed)
        kept = _agreeing(readings, base)
        if len(kept) < max(_FEWEST, 0.7 * len(readings)):
            raise DspdhError(
                f"only {len(kept)} of {len(readings)} frames agree on one camera pose: keep the camera and the "
                "base still, "
                "and check that the joint states belong to the images' stamps"
            )
        base, information = _mean(kept, base)
        # Frames of one pose share their errors, and a sensor's own bias never averages out.
        covariance = np.linalg.inv(information / len(kept) * min(_distinct(kept), 4))
        position, rotation = (
            1.6 * float(np.sqrt(np.trace(block))) for block in (covariance[:3, :3], covariance[3:, 3:])
        )
        if position > _WORST[0] or rotation > _WORST[1]:
            raise DspdhError(
                f"the frames give the pose only to {1000 * position:.0f} mm and {np.degrees(rotation):.1f} deg: "
                f"{motion}"
            )
        figures = 1000 * float(np.median([r.residual for r in kept])), 1000 * position, float(np.degrees(rotation))
        frames = len(kept), self.frames - len(kept)
        return Calibration(
            np.linalg.inv(base), robot.kinematics.links[0], camera_frame, *frames, *(round(f, 2) for f in figures)
        )


def _step(base: Array, reading: _Reading) -> Array:
    return np.append(reading.camera_from_base[:3, 3] - base[:3, 3], turn_between(base, reading.camera_from_base))


def _agreeing(readings: list[_Reading], base: Array) -> list[_Reading]:
    return [r for r in readings if (step := _step(base, r)) @ r.information @ step < _OUTLIER]


def _mean(readings: list[_Reading], near: Array) -> tuple[Array, Array]:
    information = np.sum([reading.information for reading in readings], axis=0)
    step = np.linalg.solve(information, np.sum([r.information @ _step(near, r) for r in readings], axis=0))
    base = rigid(step[3:]) @ near
    base[:3, 3] = near[:3, 3] + step[:3]
    return base, information


def _distinct(readings: list[_Reading]) -> int:
    shapes: list[Array] = []
    for reading in readings:
        if all(np.nanmax(abs(reading.shape - shape), initial=0) > 0.15 for shape in shapes):
            shapes.append(reading.shape)
    return len(shapes)


def describe(calibration: Calibration, timeline: Timeline | None, origin: Origin, base_frame: str = "") -> str:
    """The result in words, with the command that hangs the root of the camera's TF tree from the robot's base."""
    timeline, base = timeline or Timeline(0, 0), base_frame or calibration.base_frame
    origin = replace(origin, frame_id=origin.frame_id or "camera_optical_frame")
    root, robots = origin.frame_id, {*timeline.ancestry(base), "world", "map", "odom"}
    for parent in timeline.ancestry(root)[1:]:
        if parent in robots or np.isnan(timeline.camera_from([parent], origin)).any():
            break
        root = parent
    transform = calibration.base_from_camera @ timeline.camera_from([root], origin)[0]
    numbers = zip(("x", "y", "z", "qx", "qy", "qz", "qw"), (*transform[:3, 3], *quaternions(transform)), strict=True)
    lines = [
        f"Calibrated from {calibration.frames} frames ({calibration.rejected_frames} left out), with a residual of "
        f"{calibration.residual_mm} mm, to within {calibration.position_uncertainty_mm} mm at the base and "
        f"{calibration.rotation_uncertainty_deg} deg (95%).",
        "ros2 run tf2_ros static_transform_publisher "
        + " ".join(f"--{name} {value:.6f}" for name, value in numbers)
        + f" --frame-id {shlex.quote(base)} --child-frame-id {shlex.quote(root)}",
    ]
    if root in timeline.parents:
        lines.append(
            f"First stop whatever publishes {timeline.parents[root]} -> {root}: a frame can have only one parent."
        )
    return "\n".join(lines)

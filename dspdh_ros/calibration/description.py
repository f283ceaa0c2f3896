"""A calibration in words, with the command that publishes it."""

import shlex
from dataclasses import replace

import numpy as np

from dspdh_ros.calibration_file import Calibration
from dspdh_ros.geometry import quaternions
from dspdh_ros.pose import scale_warning
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.frames import Origin
from dspdh_ros.sensing.timeline import Timeline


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


def remarks(calibration: Calibration, robot: Robot, time_offset: float = 0.0) -> list[str]:
    """What the calibration found wrong with the encoders and the depth, and what it could not check."""
    kinematics, lines = robot.kinematics, []
    for name, offset in (calibration.encoder_offsets or {}).items():
        amount = kinematics.amount(kinematics.variables.index(name), offset)
        lines.append(f"{name} is seen {amount} from its encoder. That was allowed for; check the joint's zero.")
    if lag := calibration.encoder_lag_s:
        lines.append(
            f"The joint states are stamped {1000 * abs(lag):.0f} ms {'later' if lag > 0 else 'earlier'} than the "
            f"images. That was allowed for; give --time-offset {time_offset + lag:.3f} to the other commands."
        )
    if calibration.depth_scale:
        lines.append(f"{scale_warning(calibration.depth_scale)}.".capitalize())
    for name in calibration.unchecked_encoders or ():
        lines.append(f"An offset of {name} cannot be seen: it would turn the result about that joint's axis.")
    return lines

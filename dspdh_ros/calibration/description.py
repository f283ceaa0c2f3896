"""A calibration in words, with the command that publishes it."""

import shlex
from dataclasses import replace

import numpy as np

from dspdh_ros.calibration.agreement import LeftOut
from dspdh_ros.calibration.calibrator import Calibrator
from dspdh_ros.calibration_file import Calibration
from dspdh_ros.errors import DspdhError
from dspdh_ros.geometry import Array, quaternions
from dspdh_ros.pose import scale_warning
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.frames import Origin
from dspdh_ros.sensing.names import listed
from dspdh_ros.sensing.robot_state import RobotState
from dspdh_ros.sensing.timeline import Timeline


def conclude(calibrator: Calibrator, robot: Robot, state: RobotState | None, origin: Origin) -> tuple[Calibration, str]:
    """The result and its full report. A refusal gains the frames that were left out and the joint states' faults.

    `origin` is that of one of the camera's images.
    """
    unused = state.why_no_joints if state and state.has_joint_topics and not calibrator.has_encoders else ""
    try:
        calibration = calibrator.result(origin.frame_id)
    except DspdhError as error:
        causes = (
            [f"the joint states could not be used: {unused}"] if unused else state.remarks.values() if state else []
        )
        lines = [str(error), *map(_sentence, causes), *left_out(calibrator.left_out, robot)]
        raise type(error)("\n".join(lines)) from None
    timeline, base = (state.timeline, state.base_frame) if state else (None, "")
    lines = [
        describe(calibration, timeline, origin, base),
        *[f"The joint states were not used: {unused}."] * bool(unused),
    ]
    if timeline and base not in timeline.frames and _has_more_than_the_camera(timeline, origin):
        lines.append(
            f"TF has no frame {base}, so check that this is the name of the robot's root link; its frames are "
            f"{listed(timeline.frames)}."
        )
    lines += remarks(calibration, robot, state.joint_clock.seconds if state else 0.0)
    return calibration, "\n".join([*lines, *left_out(calibrator.left_out, robot)])


def _has_more_than_the_camera(timeline: Timeline, origin: Origin) -> bool:
    root, _ = mount(np.eye(4), timeline, origin, "")
    return any(root not in timeline.ancestry(frame) for frame in timeline.frames)


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."


def left_out(frames: list[LeftOut], robot: Robot) -> list[str]:
    """A line for each reason, which names its frames."""
    lines = []
    for reason in dict.fromkeys(frame.reason for frame in frames):
        names = [
            f"frame {number}" + (f" at {stamp:.3f} s" if stamp is not None else "") + f" ({detail})" * bool(detail)
            for number, stamp, own, detail in frames
            if own is reason
        ]
        lines.append(f"Left out: {', '.join(names)}. The reason is {reason.about(robot.name)}.")
    return lines


def mount(base_from_camera: Array, timeline: Timeline, origin: Origin, base: str) -> tuple[str, Array]:
    """The root of the camera's own part of the TF tree, and its pose in the robot's base frame."""
    root, robots = origin.frame_id, {*timeline.ancestry(base), "world", "map", "odom"}
    for parent in timeline.ancestry(root)[1:]:
        if parent in robots or np.isnan(timeline.camera_from([parent], origin)).any():
            break
        root = parent
    return root, base_from_camera @ timeline.camera_from([root], origin)[0]


def describe(calibration: Calibration, timeline: Timeline | None, origin: Origin, base_frame: str = "") -> str:
    """The result in words, with the command that attaches the camera's TF tree to the robot's base."""
    timeline, base = timeline or Timeline(0, 0), base_frame or calibration.base_frame
    origin = replace(origin, frame_id=origin.frame_id or "camera_optical_frame")
    root, transform = mount(calibration.base_from_camera, timeline, origin, base)
    numbers = zip(("x", "y", "z", "qx", "qy", "qz", "qw"), (*transform[:3, 3], *quaternions(transform)), strict=True)
    residual = "" if calibration.residual_mm is None else f", with a residual of {calibration.residual_mm} mm"
    lines = [
        f"Calibrated from {calibration.frames} frames ({calibration.rejected_frames} left out){residual}, "
        f"to within {calibration.position_uncertainty_mm} mm at the base and "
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

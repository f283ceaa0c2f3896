"""A calibration in words, with the command that publishes it."""

import shlex
from dataclasses import replace

import numpy as np

from dspdh_ros.calibration.agreement import LeftOut
from dspdh_ros.calibration.calibrator import Calibrator
from dspdh_ros.calibration_file import Calibration
from dspdh_ros.camera_mounts import in_base_frame
from dspdh_ros.errors import DspdhError
from dspdh_ros.geometry import BODY_FROM_OPTICAL, Array, quaternions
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
    lines = [
        describe_in_tf(calibration, state, origin),
        *[f"The joint states were not used: {unused}."] * bool(unused),
        *(_doubts_about_tf(state, origin) if state else ()),
    ]
    lines += remarks(calibration, robot, state.joint_clock.seconds if state else 0.0)
    return calibration, "\n".join([*lines, *left_out(calibrator.left_out, robot)])


def _doubts_about_tf(state: RobotState, origin: Origin) -> list[str]:
    """What the printed command rests on, and TF could not confirm."""
    timeline, root, lines = state.timeline, state.frames.names[0], []
    if not {root, state.base_frame} & timeline.frames and _has_more_than_the_camera(timeline, origin):
        lines.append(
            f"TF has no frame {root}, so check that this is the name of the robot's root link; its frames are "
            f"{listed(timeline.frames)}."
        )
    elif state.identity.base_frame and not root.endswith(own := state.mechanism.links[0]) and root == state.base_frame:
        lines.append(f"TF has no frame {own}, so {root} was taken to be that link: check that it is.")
    if origin.frame_id and origin.frame_id not in timeline.frames:
        lines.append(
            f"TF has no frame {origin.frame_id}. If the camera's driver publishes it, the command would give it a "
            "second parent: calibrate again with both /tf_static and /tf."
        )
    return lines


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


def mount(base_from_camera: Array, timeline: Timeline, origin: Origin, *robot_frames: str) -> tuple[str, Array]:
    """The root of the camera's own part of the TF tree, and its pose in the frame that the camera's is given in.

    That part ends below any of the `robot_frames`, and below whatever they hang from.
    """
    root = origin.frame_id
    robots = {"world", "map", "odom"}.union(*map(timeline.ancestry, robot_frames))
    for parent in timeline.ancestry(root)[1:]:
        if parent in robots or np.isnan(timeline.lasting(root, parent)).any():
            break
        root = parent
    camera_from_frame = BODY_FROM_OPTICAL.T if origin.x_forward else np.eye(4)
    return root, base_from_camera @ camera_from_frame @ timeline.lasting(origin.frame_id, root, origin.nanoseconds)


def describe_in_tf(calibration: Calibration, state: RobotState | None, origin: Origin) -> str:
    """Like `describe`, in the base frame and with the names that the robot has in TF."""
    if state is None:
        return describe(calibration, None, origin)
    return describe(in_base_frame(calibration, state), state.timeline, origin, state.base_frame, *state.frames.names)


def describe(calibration: Calibration, timeline: Timeline | None, origin: Origin, *robot_frames: str) -> str:
    """The result in words, with the command that attaches the camera's TF tree to the first of `robot_frames`."""
    timeline, (base, *others) = timeline or Timeline(0, 0), robot_frames or [calibration.base_frame]
    origin = replace(origin, frame_id=origin.frame_id or "camera_optical_frame")
    root, transform = mount(calibration.base_from_camera, timeline, origin, base, *others)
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

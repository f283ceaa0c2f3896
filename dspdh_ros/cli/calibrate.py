"""Find the camera's pose from a few seconds of depth, with no marker."""

import argparse
from pathlib import Path

from dspdh_ros.cli.options import add_reading, add_settings, check_outputs, chosen, positive, read_options
from dspdh_ros.errors import FrameError, RecordingError
from dspdh_ros.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE", help="a recording in which the camera and the base stand still")
    add("--json", type=Path, metavar="FILE", help="write the calibration file")
    add(
        "--frames",
        type=positive(int),
        default=100,
        metavar="N",
        help="use at most this many, spread evenly (default: 100)",
    )
    add("--no-encoders", action="store_true", help="ignore the recording's joint states")
    add_settings(parser, Settings, "model", "device", "threads", "workspace")
    add_reading(parser)


def main(arguments: argparse.Namespace) -> None:
    from tqdm import tqdm

    from dspdh_ros.calibration.calibrator import Calibrator
    from dspdh_ros.calibration.description import describe, remarks
    from dspdh_ros.estimator import Estimator
    from dspdh_ros.recordings.sources import open_recording, read_ahead
    from dspdh_ros.sensing.frames import BadFrame

    check_outputs(arguments, arguments.json)
    arguments.joint_states = "" if arguments.no_encoders else arguments.joint_states
    with open_recording(arguments.source, read_options(arguments)) as recording:
        estimator = Estimator(**chosen(arguments, Settings))
        calibrator, every, fault = Calibrator(estimator), -(-recording.count // arguments.frames), None
        items = read_ahead(recording.items(estimator.robot))
        for number, (frame, truth) in enumerate(tqdm(items, total=recording.count, unit="frame", disable=None)):
            readings = dict(zip(estimator.robot.kinematics.variables, truth.positions if truth else (), strict=False))
            calibrator.add_encoders(frame.origin.seconds, readings)
            if number % every:
                continue
            try:
                if isinstance(frame, BadFrame):
                    raise frame.error
                calibrator.add(frame.depth, frame.camera, readings, frame.origin.seconds)
                origin = frame.origin
            except FrameError as error:
                fault = error
        if not calibrator.frames:
            raise RecordingError(f"no frame of {recording.path} can be used: {fault}")
        calibration = calibrator.result(origin.frame_id)
        if arguments.json:
            calibration.save(arguments.json)
        state = recording.state
        words = describe(calibration, state and state.timeline, origin, state.base_frame if state else "")
        print(words, *remarks(calibration, estimator.robot, arguments.time_offset), sep="\n")
        if recording.damage:
            raise RecordingError(recording.damage)

"""Find each camera's pose from a few seconds of depth, with no marker."""

import argparse
from dataclasses import replace
from pathlib import Path

from dspdh_ros.cli.options import add_reading, add_settings, chosen, positive, read_cell, read_options
from dspdh_ros.cli.output_paths import check_outputs
from dspdh_ros.errors import DspdhError, RecordingError
from dspdh_ros.settings import CellSettings, Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE", help="a recording in which the camera and the base stand still")
    add("--json", type=Path, metavar="FILE", help="write the calibration file")
    add("--picture", type=Path, metavar="FILE", help="draw the robot at the calibrated pose in a frame: .png or .jpg")
    add(
        "--frames",
        type=positive(int),
        default=100,
        metavar="N",
        help="use at most this many of each camera, spread evenly (default: 100)",
    )
    add(
        "--base-frame", default="", metavar="FRAME", help="give the result in this fixed frame (default: the root link)"
    )
    add("--no-encoders", action="store_true", help="ignore the recording's joint states")
    add_settings(parser, CellSettings)
    add_settings(parser, Settings, "model", "device", "threads", "workspace")
    add_reading(parser)


def main(arguments: argparse.Namespace) -> None:
    from dspdh_ros.calibration_file import save_calibrations
    from dspdh_ros.camera_mounts import in_base_frame
    from dspdh_ros.cell import Cell
    from dspdh_ros.cell_file import CellFile
    from dspdh_ros.outputs import overlay
    from dspdh_ros.recordings.calibrating import calibrate
    from dspdh_ros.recordings.cell_recording import CellRecording

    check_outputs(arguments, arguments.json, arguments.picture)
    if arguments.picture:
        overlay.check_picture_name(arguments.picture)
    file = read_cell(arguments)
    robots = [replace(robot, joint_states_topic="") if arguments.no_encoders else robot for robot in file.robots]
    robots[0] = replace(robots[0], base_frame=arguments.base_frame or robots[0].base_frame)
    options = replace(read_options(arguments), renamed_root=not arguments.base_frame)
    file = CellFile(tuple(replace(camera, calibration="") for camera in file.cameras), tuple(robots))
    with CellRecording(arguments.source, file, options) as recording:
        cell = Cell(file, **chosen(arguments, Settings), encoders=not arguments.no_encoders)
        result = calibrate(recording, cell, arguments.frames)
        if result.calibrations:
            print(result.report)
        if arguments.json and result.calibrations:
            given = {name: in_base_frame(found, recording.states[0]) for name, found in result.calibrations.items()}
            save_calibrations(arguments.json, given, len(file.cameras))
        if arguments.picture and result.examples:
            pictures = [overlay.draw_calibration(cell.robots[0], *example) for example in result.examples.values()]
            sheet = overlay.contact_sheet(pictures, columns=2, width=640) if len(pictures) > 1 else pictures[0]
            overlay.save(sheet, arguments.picture)
        if result.refusals:
            raise DspdhError(result.refusal)
        if recording.damage:
            raise RecordingError(recording.damage)

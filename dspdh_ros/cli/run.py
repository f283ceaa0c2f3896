"""Estimate the pose in every frame of a bag or of depth images."""

import argparse
from pathlib import Path

from dspdh_ros.cli.options import add_reading, add_settings, chosen, positive, read_cell, read_options
from dspdh_ros.cli.output_paths import check_outputs
from dspdh_ros.errors import DspdhError, RecordingError
from dspdh_ros.settings import CellSettings, SafetySettings, Settings, ViewSettings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("source", type=Path, metavar="SOURCE", help="a bag, a SimBa folder, a depth image or a folder of them")
    add("--csv", type=Path, metavar="FILE", help="write a row for every frame")
    add("--video", type=Path, metavar="FILE", help="write the overlay, as .mp4 or .avi")
    add("--bag", type=Path, metavar="FOLDER", help="write a bag of the node's outputs")
    add("--self-filter", action="store_true", help="add the mask and the filtered depth to --bag")
    add("--learn-scene", type=positive(float), metavar="S", help="learn the fixed scene from the first seconds")
    add("--save-scene", type=Path, metavar="FILE", help="save what --learn-scene learns")
    add("--check-encoders", action="store_true", help="warn where the joint states and the camera disagree")
    add("--tf-pose", action="store_true", help="take the camera's pose from the bag's TF")
    add_settings(parser, CellSettings)
    add_settings(parser, Settings)
    add_settings(parser, SafetySettings)
    add_settings(parser, ViewSettings)
    add_reading(parser)


def main(arguments: argparse.Namespace) -> None:
    from dspdh_ros.cell import Cell
    from dspdh_ros.outputs.export_run import RunOutputs, export_run
    from dspdh_ros.pipeline import Pipeline
    from dspdh_ros.recordings.cell_recording import CellRecording
    from dspdh_ros.safety.monitor import Monitor
    from dspdh_ros.view import open_view

    a = arguments
    check_outputs(a, a.csv, a.video, a.bag, a.save_scene)
    for option, needs in (("self_filter", "bag"), ("save_scene", "learn_scene")):
        if getattr(a, option) and not getattr(a, needs):
            raise DspdhError(f"--{option} needs --{needs}".replace("_", "-"))
    if a.keypoints_only and (a.self_filter or a.learn_scene or a.scene or a.check_encoders):
        raise DspdhError("the self-filter, the clearance and the encoder check need the fit: drop --keypoints-only")
    outputs = RunOutputs(a.csv, a.video, a.bag, a.self_filter, a.learn_scene, a.save_scene, a.check_encoders)
    with CellRecording(a.source, read_cell(a), read_options(a)) as recording:
        cell = Cell(recording.file, **chosen(a, Settings))
        pipeline = Pipeline(cell, Monitor(cell, **chosen(a, SafetySettings)), a.check_encoders)
        with open_view(ViewSettings(**chosen(a, ViewSettings)), pipeline) as view:
            print(export_run(recording, pipeline, outputs, view.add if view else None), flush=True)
        if recording.damage:
            raise RecordingError(recording.damage)

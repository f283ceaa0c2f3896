"""Write a model folder from a robot description and trained weights."""

import argparse
from pathlib import Path

from dspdh_ros.cli.options import add_robot
from dspdh_ros.errors import DspdhError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_robot(parser)
    add = parser.add_argument
    add("--weights", required=True, metavar="FILE|MODEL", help="a safetensors file, or a model to take them from")
    add("--out", type=Path, required=True, metavar="FOLDER", help="the model folder to make")
    add("--history", action="append", default=[], metavar="TEXT", help="a step of the training, for the model card")


def main(arguments: argparse.Namespace) -> None:
    from dspdh_ros.inference.model import WEIGHTS, Model
    from dspdh_ros.networks import catalogue
    from dspdh_ros.robot.importer import import_robot
    from dspdh_ros.training.export import export

    if arguments.out.exists() and any(arguments.out.iterdir()):
        raise DspdhError(f"{arguments.out} is not empty: choose a new folder for --out")
    robot, weights, history = import_robot(arguments.robot), Path(arguments.weights), arguments.history
    if not weights.is_file():
        source = Model.load(arguments.weights)
        if source.robot.keypoints != robot.keypoints:
            raise DspdhError(f"{arguments.weights} was trained for other keypoints: use `dspdh train --init`")
        weights, history = source.folder / WEIGHTS, source.history + history
    network = catalogue.load(arguments.architecture, len(robot.keypoints), weights)
    verdict = export(network, arguments.architecture, robot, history or ["Not recorded."], arguments.out)
    print(f"Wrote {arguments.out}. {verdict}")

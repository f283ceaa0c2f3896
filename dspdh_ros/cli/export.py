"""Write a model folder from a robot description and trained weights."""

import argparse
from pathlib import Path

from dspdh_ros.cli.options import add_robot
from dspdh_ros.errors import DspdhError


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_robot(parser)
    add = parser.add_argument
    add("--weights", required=True, metavar="FILE|MODEL", help="a safetensors file, a checkpoint or a model")
    add("--out", type=Path, required=True, metavar="FOLDER", help="the model folder to make")
    add("--history", action="append", default=[], metavar="TEXT", help="a step of the training, for the model card")


def main(arguments: argparse.Namespace) -> None:
    from dspdh_ros.inference.folder import open_folder
    from dspdh_ros.training.export import export
    from dspdh_ros.training.start import stored_network, take_error_model
    from dspdh_ros.training.subject import TrainingTarget

    if arguments.out.exists() and any(arguments.out.iterdir()):
        raise DspdhError(f"{arguments.out} is not empty: choose a new folder for --out")
    subject = TrainingTarget.named(arguments.robot)
    network, history = stored_network(arguments.weights, arguments.architecture, subject)
    history = (history + arguments.history) or ["Not recorded."]
    verdict = export(network, arguments.architecture, subject, history, arguments.out)
    if not Path(arguments.weights).is_file():
        take_error_model(open_folder(arguments.weights), arguments.out)
    print(f"Wrote {arguments.out}. {verdict}")

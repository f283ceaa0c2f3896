"""Fit a model's error model: how far its network's keypoints are off at each height of their peaks."""

import argparse

from dspdh_ros.cli.options import add_settings, positive, seed
from dspdh_ros.settings import Settings


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("model", metavar="MODEL", help="the model folder, into which error_model.json is written")
    add("--frames", type=positive(int), default=1000, metavar="N", help="simulated frames (default: 1000)")
    add("--seed", type=seed, default=0, help="of those frames (default: 0)")
    add_settings(parser, Settings, "device", "threads")


def main(arguments: argparse.Namespace) -> None:
    from dspdh_ros.evaluation.error_fit import write_error_model

    print(write_error_model(arguments.model, arguments.frames, arguments.seed, arguments.device, arguments.threads))

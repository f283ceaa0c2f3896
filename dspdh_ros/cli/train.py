"""Train a model for a robot from its URDF. Run the same command again to resume."""

import argparse
from dataclasses import fields
from pathlib import Path

from dspdh_ros.cli.options import add_robot, positive, seed


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_robot(parser)
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="FOLDER", help="the model folder to make")
    add("--minutes", type=positive(float), metavar="N", help="stop after this much training (default: 60)")
    add("--frames", type=positive(int), metavar="N", help="stop after this many frames")
    add("--init", metavar="MODEL", help="the weights to start from, or `none` (default: the nearest shipped model)")
    add("--retrain", action="store_true", help="train in full, and not only fine-tune, from weights for the same robot")
    add("--data", type=Path, metavar="FOLDER", help="train on a synthetic SimBa folder, not on the simulator")
    add("--batch", type=positive(int), metavar="N", help="frames per step and process (default: by preset and device)")
    add("--device", choices=("auto", "cpu", "cuda"), default="auto", help="where to train (default: auto)")
    add("--seed", type=seed, default=0, help="the seed of the weights and the scenes (default: 0)")
    add(
        "--validation-frames", type=positive(int), default=200, metavar="N", help="frames to validate on (default: 200)"
    )
    add(
        "--checkpoint-seconds",
        type=positive(float),
        default=120,
        metavar="N",
        help="how often to validate and save a checkpoint (default: 120)",
    )


def main(arguments: argparse.Namespace) -> None:
    from dspdh_ros.training.train import Run, train

    train(Run(**{field.name: getattr(arguments, field.name) for field in fields(Run)}))

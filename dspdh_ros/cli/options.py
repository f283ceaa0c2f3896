"""Arguments that several commands share."""

import argparse
import math
from collections.abc import Callable
from typing import TypeVar

from dspdh_ros.settings import ARCHITECTURES

Number = TypeVar("Number", int, float)


def positive(kind: Callable[[str], Number]) -> Callable[[str], Number]:
    """An argument type for numbers above zero."""

    def number(text: str) -> Number:
        if not 0 < kind(text) < math.inf:
            raise argparse.ArgumentTypeError(f"must be above 0, not {text}")
        return kind(text)

    return number


def seed(text: str) -> int:
    """An argument type for random seeds."""
    if not 0 <= int(text) < 2**32:
        raise argparse.ArgumentTypeError(f"must be from 0 to {2**32 - 1}, not {text}")
    return int(text)


def add_robot(parser: argparse.ArgumentParser) -> None:
    """The robot and the network that is made for it."""
    parser.add_argument("robot", metavar="URDF|NAME", help="a URDF, xacro or robot file, or a name such as panda")
    parser.add_argument(
        "--preset", dest="architecture", choices=ARCHITECTURES, default="compact", help="the network (default: compact)"
    )

"""Arguments that several commands share."""

import argparse
import math
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from dspdh_ros.errors import DspdhError
from dspdh_ros.settings import ARCHITECTURES, Group, StreamSettings

if TYPE_CHECKING:
    from dspdh_ros.cell_file import CellFile
    from dspdh_ros.recordings.recording import ReadOptions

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
    """Add the arguments that choose a robot and the architecture of its network."""
    parser.add_argument("robot", metavar="URDF|NAME", help="a URDF, xacro or robot file, or a name such as panda")
    parser.add_argument(
        "--preset", dest="architecture", choices=ARCHITECTURES, default="compact", help="the network (default: compact)"
    )


def add_settings(parser: argparse.ArgumentParser, group: type[Group], *only: str) -> None:
    """Add an option for each setting of a group or, if `only` names some, for those."""
    for entry in fields(group):
        if only and entry.name not in only:
            continue
        flag = "--" + entry.name.replace("_", "-")
        kind: type = type(entry.default)
        text = entry.metadata["help"].replace("%", "%%") + (f" Default: {entry.default}." if entry.default else "")
        if kind is bool:
            parser.add_argument(flag, action="store_true", help=text)
        elif kind is tuple:
            parser.add_argument(flag, type=float, nargs=6, default=(), metavar="M", help=text)
        else:
            parser.add_argument(
                flag, type=kind, default=entry.default, choices=entry.metadata["choices"] or None, help=text
            )


def chosen(arguments: argparse.Namespace, group: type[Group]) -> dict[str, Any]:
    """The values of those of a group's settings that the command has."""
    return {entry.name: getattr(arguments, entry.name) for entry in fields(group) if hasattr(arguments, entry.name)}


def add_topics(parser: argparse.ArgumentParser) -> None:
    """Add the options that choose one of a bag's cameras."""
    parser.add_argument("--depth-topic", metavar="TOPIC", help="needed only if a bag has several")
    parser.add_argument("--info-topic", metavar="TOPIC", help="needed only if it is not beside the depth topic")


def add_reading(parser: argparse.ArgumentParser) -> None:
    """Add the options that say how a recording is read."""
    add_topics(parser)
    add = parser.add_argument
    add("--camera", type=Path, metavar="FILE", help="ROS calibration YAML, for images or a bag without camera_info")
    add(
        "--fps", type=positive(float), help="track through image files taken at this rate; without it each stands alone"
    )
    add("--joint-states", metavar="TOPIC", help="needed only if several topics name the robot's joints")
    add(
        "--prefix",
        default="",
        metavar="TEXT",
        help="before the robot's frames or joints; needed only among several robots",
    )
    add(
        "--time-offset",
        type=_offset,
        default=0.0,
        metavar="S",
        help="added to an image's stamp to find the robot's state",
    )
    add_settings(parser, StreamSettings)


def _offset(text: str) -> float:
    if not abs(float(text)) < 1e10:
        raise argparse.ArgumentTypeError(f"must be a number of seconds, not {text}")
    return float(text)


def read_options(arguments: argparse.Namespace) -> "ReadOptions":
    """The values of `add_reading`'s options."""
    from dspdh_ros.recordings.recording import ReadOptions

    names = ("depth_topic", "info_topic", "camera", "fps", "joint_states", "prefix", "time_offset")
    given = {name: getattr(arguments, name) for name in names}
    return ReadOptions(
        StreamSettings(**chosen(arguments, StreamSettings)), tf_pose=getattr(arguments, "tf_pose", False), **given
    )


def read_cell(arguments: argparse.Namespace) -> "CellFile":
    """The cell of `--cell`, or that of the one camera and the one robot of the other options."""
    from dspdh_ros.cell_file import CameraEntry, CellFile, RobotEntry

    given = {name: value for name, value in vars(arguments).items() if value is not None}
    stream = StreamSettings(**chosen(arguments, StreamSettings))
    camera = CameraEntry(
        "", given.get("depth_topic", ""), given.get("info_topic", ""), stream, given.get("calibration", "")
    )
    robot = RobotEntry(
        model=arguments.model,
        joint_states_topic=given.get("joint_states"),
        attachments=given.get("attachments", ""),
        prefix=given.get("prefix", ""),
        workspace=tuple(given.get("workspace", ())),
    )
    file = CellFile.load(arguments.cell, camera, robot)
    if given.get("camera") and len(file.cameras) > 1:
        raise DspdhError("--camera describes one camera, and the cell has several: each needs its camera_info")
    return file

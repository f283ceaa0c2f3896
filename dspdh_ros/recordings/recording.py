"""What every kind of recording offers."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from dspdh_ros.calibration_file import Calibration
from dspdh_ros.geometry import Array
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.frames import BadFrame, Frame
from dspdh_ros.sensing.robot_state import RobotState
from dspdh_ros.settings import StreamSettings


@dataclass(frozen=True)
class ReadOptions:
    """How to read a recording. A topic that is None is found automatically."""

    stream: StreamSettings = field(default_factory=StreamSettings)
    depth_topic: str | None = None
    info_topic: str | None = None
    camera: Path | None = None
    fps: float | None = None
    """The rate at which image files were taken. Without it, each image stands alone."""
    joint_states: str | None = None
    prefix: str = ""
    """What the recording puts before the robot's link names, its joint names, or both."""
    base_frame: str = ""
    """The robot's root link in TF, or another frame that is fixed to that."""
    renamed_root: bool = True
    """Whether a `base_frame` that cannot be placed otherwise is taken for the root link."""
    time_offset: float = 0.0
    """Seconds added to an image's stamp to look up the robot's state."""
    calibration: Calibration | None = None
    """A known camera pose. With it, the truth comes from the joint states and not from TF."""
    tf_pose: bool = False
    """The camera's pose is wanted from TF, so it is an error if TF does not join the camera to the robot."""


class Truth(NamedTuple):
    """What the recording says of the robot at one frame, in the optical frame. NaN where it is silent."""

    keypoints: Array
    positions: Array
    camera_from_base: Array


class Item(NamedTuple):
    """One depth image of a recording."""

    frame: Frame | BadFrame
    truth: Truth | None = None


class Recording:
    """A stream of frames. Use it in a `with` block."""

    path: Path
    count: int
    continuous = True
    """Whether stamps say how far apart the frames are."""
    options = ReadOptions()
    state: RobotState | None = None
    """The robot's joint states and TF, once `items` has begun to read a bag for a robot."""

    @property
    def damage(self) -> str | None:
        """Why not all of it could be read."""
        return None

    def items(self, robot: Robot | None = None) -> Iterator[Item]:
        """Every image, in order; with a robot, also the truth about it."""
        raise NotImplementedError

    def close(self) -> None:
        """Release the files."""

    def __enter__(self) -> "Recording":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

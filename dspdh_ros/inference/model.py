"""Everything that the estimator needs to know of one robot: its description, and a network that finds it."""

from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np

from dspdh_ros import resources
from dspdh_ros.errors import ModelError
from dspdh_ros.estimation.error_model import ErrorModel
from dspdh_ros.geometry import Array
from dspdh_ros.inference.folder import ERROR_MODEL, GENERAL, MANIFEST, ModelFolder, find_folder, open_folder
from dspdh_ros.robot.arm import STANDARD_DISTANCES, NotAnArmError, find_arm
from dspdh_ros.robot.cache import load_robot
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.robot_file import is_description, is_urdf_text, shipped_robots


@dataclass(frozen=True)
class Model(ModelFolder):
    """A robot with its own network, or with the general one."""

    robot: Robot
    channels: tuple[int, ...]
    """For each channel of the network, the index of its keypoint in `robot.keypoints`. Empty if the network
    cannot find this robot."""
    scale: float = 1.0
    """The factor by which points must be scaled before the network sees them."""
    general: bool = False
    """Whether the network is the general one, which was not trained for this robot."""
    no_network_reason: str = ""
    """Why there are no channels and what to do about it, as a message for the user."""

    @property
    def channel_count(self) -> int:
        return len(self.channels)

    @property
    def judged(self) -> Array:
        """The indices of the keypoints by which a detection is scored.

        A robot's own network often misplaces the helper keypoints, so those are left out.
        """
        return np.array(self.channels if self.general else range(len(self.robot.names)), int)

    @property
    def trained_distance(self) -> tuple[float, float]:
        """The range of distances at which the network was trained, in metres after scaling by `scale`."""
        return STANDARD_DISTANCES if self.general else self.robot.camera_distance

    @cached_property
    def errors(self) -> ErrorModel:
        """The model's own error model or, if none was fitted for it, that of a shipped model."""
        own = self.folder / ERROR_MODEL
        shipped = GENERAL if self.general else "xarm7"
        try:
            return ErrorModel.load(own if own.exists() else find_folder(shipped) / ERROR_MODEL)
        except (ValueError, TypeError, KeyError) as error:
            raise ModelError(f"{own} is damaged ({error}): make it again with `dspdh fit`") from error

    @classmethod
    def load(cls, source: str | Path, general: str | Path = GENERAL) -> "Model":
        """Open a model by its name or folder, or pair a robot's description with the network `general`.

        A description is a URDF, xacro or robot file, the name of a shipped robot file, or the text of a URDF.
        """
        if not is_urdf_text(source):
            # A user's own folder may well be named like the general network.
            folder = Path(GENERAL) if source == GENERAL and Path(GENERAL, MANIFEST).is_file() else find_folder(source)
            if (folder / MANIFEST).is_file():
                return cls._trained(folder)
        if not is_description(source):
            names = sorted({*resources.shipped("models", "*"), *shipped_robots()} - {GENERAL})
            raise ModelError(
                f"{source} is neither a folder with a {MANIFEST}, a URDF, xacro or robot file, nor one of the models "
                + ", ".join(names)
            )
        return cls.of(load_robot(source), open_folder(general))

    @classmethod
    def of(cls, robot: Robot, network: ModelFolder) -> "Model":
        """Pair a robot with a general network. The five arm points are added to its keypoints as helpers."""
        if network.robot:
            raise ModelError(f"{network.folder} was trained for {network.robot.name} alone, not for arms in general")
        model = cls(network.folder, robot, network.architecture, network.layout, network.history, (), general=True)
        try:
            arm = find_arm(robot.kinematics, robot.surface)
        except NotAnArmError as error:
            reason = (
                f"{robot.name} is no serial arm of five to seven revolute joints ({error}), so the general network "
                "cannot find it: supply its joint states (and --encoders, except to calibrate), or a model of its "
                "own, which `dspdh train` makes"
            )
            return replace(model, no_network_reason=reason)
        keypoints = (*robot.keypoints, *arm.keypoints)
        channels = tuple(range(len(robot.keypoints), len(keypoints)))
        robot = replace(robot, keypoints=keypoints, arm_axis=arm.axis)
        return replace(model, robot=robot, channels=channels, scale=arm.scale)

    @classmethod
    def _trained(cls, folder: Path) -> "Model":
        own = open_folder(folder)
        if not own.robot:
            raise ModelError(f"{folder} is the network for arms in general: give your robot's URDF as the model")
        channels = tuple(range(len(own.robot.keypoints)))
        return cls(own.folder, own.robot, own.architecture, own.layout, own.history, channels)

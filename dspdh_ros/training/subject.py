"""What a network is trained for: one robot, or arms in general."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from dspdh_ros.inference.folder import GENERAL, ModelFolder
from dspdh_ros.robot.arm import ARM_POINTS
from dspdh_ros.robot.cache import load_robot
from dspdh_ros.robot.description import Robot
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.simulation.scene import World
from dspdh_ros.training.arms import Arms
from dspdh_ros.training.feed import Simulated, Source


@dataclass(frozen=True)
class TrainingTarget:
    """A robot or, if `robot` is None, the five arm points of any serial arm."""

    robot: Robot | None

    @classmethod
    def named(cls, source: str) -> "TrainingTarget":
        """The subject for a command-line argument, which is `arm` or a robot's description."""
        return cls(None if source == GENERAL else load_robot(source))

    @property
    def name(self) -> str:
        return self.robot.name if self.robot else GENERAL

    @property
    def published(self) -> tuple[str, ...]:
        """The names of the first channels, which are the ones that are validated."""
        return self.robot.names if self.robot else ARM_POINTS

    @property
    def channels(self) -> list[Any]:
        """What each channel means, as JSON."""
        return [[k.name, k.link, list(k.offset)] for k in self.robot.keypoints] if self.robot else list(ARM_POINTS)

    def is_known_to(self, model: ModelFolder) -> bool:
        """Whether the model was trained for exactly this subject."""
        if not self.robot or not model.robot:
            return self.robot is model.robot
        ours, theirs = self.robot.kinematics, model.robot.kinematics
        same_names = (self.robot.keypoints, ours.links) == (model.robot.keypoints, theirs.links)
        # Origins may differ in their last digit from one release of the importer to the next.
        return same_names and all(np.allclose(a, b, atol=1e-9) for a, b in zip(ours.tree, theirs.tree, strict=True))

    def simulated(self, camera: Camera) -> Source:
        """A source of simulated frames of this subject."""
        return Simulated(World(self.robot), camera) if self.robot else Arms(camera)

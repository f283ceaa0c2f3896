"""Self-filter and clearance for one estimator's robot."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from dspdh_ros.estimator import Estimator
from dspdh_ros.geometry import Array
from dspdh_ros.pose import Pose
from dspdh_ros.reasons import Reason
from dspdh_ros.robot.description import Robot
from dspdh_ros.safety import clearance, self_filter
from dspdh_ros.safety.attachments import with_attachments
from dspdh_ros.safety.clearance import Clearance
from dspdh_ros.safety.envelope import Envelope
from dspdh_ros.safety.fixed_scene import FixedScene, SceneLearner
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.depth import as_depth, metres
from dspdh_ros.settings import SafetySettings


def warm_up() -> None:
    """Compile now, and not on a live frame."""
    clearance.warm_up()
    self_filter.warm_up()


class Monitor:
    """`settings` are the fields of `SafetySettings`. This is not a certified safety function."""

    def __init__(self, estimator: Estimator, **settings: Any) -> None:
        self._set_up([estimator.robot], [""], 1, SafetySettings(**settings))

    @classmethod
    def of_cell(cls, robots: Sequence[Robot], attachments: Sequence[str], cameras: int, **settings: Any) -> "Monitor":
        """For several robots, each with its file of attachments or "", and several cameras."""
        monitor = cls.__new__(cls)
        monitor._set_up(robots, attachments, cameras, SafetySettings(**settings))
        return monitor

    def _set_up(self, robots: Sequence[Robot], files: Sequence[str], cameras: int, settings: SafetySettings) -> None:
        self.settings, self._robot = settings, robots[0]
        attachments, scene = files[0] or self.settings.attachments, self.settings.scene
        self._surface = (
            with_attachments(self._robot, Path(attachments).expanduser()) if attachments else self._robot.surface
        )
        self.scene = FixedScene.load(scene) if scene else None
        self._learner = SceneLearner()

    @cached_property
    def envelope(self) -> Envelope:
        """Built on first use, which takes about a second."""
        return Envelope(self._robot, self._surface, self.settings.margin)

    def prepare(self) -> None:
        """Build now what the first frame would have to wait for. Another thread may call it."""
        _ = self.envelope

    def look(self, depth: ArrayLike, camera: Camera, pose: Pose) -> "Look":
        """What follows from one frame and its pose. Each result is worked out when it is first asked for."""
        return self.look_at_cell(depth, camera, [pose], 0, np.eye(4), pose.stamp)

    def look_at_cell(
        self,
        depth: ArrayLike,
        camera: Camera,
        poses: Sequence[Pose],
        index: int,
        camera_from_cell: Array | None,
        stamp: float | None,
    ) -> "Look":
        """The same for an image of camera `index`, with every robot's pose in that camera's optical frame."""
        return Look(self, as_depth(depth), camera, poses)

    def start_learning(self) -> None:
        """Forget the frames given to `learn` so far, and be ready for new ones."""
        self._learner, _ = SceneLearner(), self.envelope

    def learn(self, look: "Look") -> None:
        """Take a frame, in which nobody is near, towards a new fixed scene."""
        if self.envelope.is_whole(look.pose):
            self._learner.add(
                look.metres, look.mask, look.camera, look.pose.fitted_poses[0, :3, 3] / look.pose.depth_scale
            )

    def finish_learning(self) -> FixedScene:
        """Make the frames given to `learn` the fixed scene."""
        learner, self._learner = self._learner, SceneLearner()
        self.scene = learner.result()
        return self.scene


class Look:
    """One frame."""

    def __init__(self, monitor: Monitor, depth: Array, camera: Camera, poses: Sequence[Pose]) -> None:
        self._monitor, self.depth, self.camera, self.poses, self.pose = monitor, depth, camera, poses, poses[0]

    @property
    def clearances(self) -> list[Clearance]:
        """By robot."""
        return [self.clearance, *[Clearance(np.nan, Reason.NO_SCENE)] * (len(self.poses) - 1)]

    @cached_property
    def metres(self) -> Array:
        """The image as float32 metres, as the camera read it. The fixed scene is kept so too."""
        return metres(self.depth)

    @cached_property
    def mask(self) -> Array:
        """uint8 of the image's size: 255 on the robot and within its margin."""
        corrected = self.metres if self.pose.depth_scale == 1 else self.metres * np.float32(self.pose.depth_scale)
        return self_filter.robot_mask(self._monitor.envelope, self.pose, corrected, self.camera)

    @cached_property
    def filtered(self) -> Array:
        """The image without the robot: 0 there if it is integer, NaN if float."""
        image = self.depth.copy()
        np.copyto(image, image.dtype.type(0 if image.dtype == np.uint16 else np.nan), where=self.mask > 0)
        return image

    @cached_property
    def clearance(self) -> Clearance:
        """The distance to the nearest thing that does not belong."""
        monitor = self._monitor
        limit = monitor.settings.max_clearance
        return clearance.measure(monitor.envelope, monitor.scene, self.pose, self.metres, self.mask, self.camera, limit)

"""The messages that the node publishes and that `dspdh run --bag` writes."""

import math
from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from dspdh_ros.geometry import BODY_FROM_OPTICAL, Array, apply, rigid
from dspdh_ros.outputs import overlay
from dspdh_ros.outputs.builder import Builder
from dspdh_ros.outputs.robot_messages import RobotMessages
from dspdh_ros.pipeline import Outcome, Pipeline
from dspdh_ros.pose import Pose
from dspdh_ros.safety.clearance import Clearance
from dspdh_ros.safety.monitor import MonitorResult
from dspdh_ros.sensing.frames import Frame, Origin

TOPICS = {
    "~/keypoints": "sensor_msgs/PointCloud2",
    "/tf": "tf2_msgs/TFMessage",
    "~/joint_states": "sensor_msgs/JointState",
    "~/uncertainty": "sensor_msgs/PointCloud2",
    "~/joint_uncertainty": "sensor_msgs/JointState",
    "~/base_pose": "geometry_msgs/PoseWithCovarianceStamped",
    "~/skeleton": "visualization_msgs/MarkerArray",
    "~/surface": "sensor_msgs/PointCloud2",
    "~/clearance": "sensor_msgs/Range",
    "~/clearance_seen": "sensor_msgs/Range",
    "~/clearance_marker": "visualization_msgs/MarkerArray",
    "~/camera_info": "sensor_msgs/CameraInfo",
    "~/depth_filtered": "sensor_msgs/Image",
    "~/mask": "sensor_msgs/Image",
    "~/overlay": "sensor_msgs/Image",
    "~/scene": "sensor_msgs/PointCloud2",
}
"""The type of each topic, with the small and urgent ones first. In a cell, a robot's or camera's name follows `~`."""
SELF_FILTER = ("~/camera_info", "~/depth_filtered", "~/mask")
CLEARANCE = ("~/clearance", "~/clearance_seen", "~/clearance_marker")
OF_CAMERA = (*SELF_FILTER, "~/overlay", "~/scene")
_WITHOUT_FIT = ("~/keypoints", "/tf", "~/uncertainty", "~/skeleton", "~/overlay")
_UPRIGHT = [rigid((0, 0, turns * np.pi / 2)) @ BODY_FROM_OPTICAL.T for turns in range(4)]


def named(topic: str, name: str) -> str:
    """A topic of the robot or the camera with that name, which is empty without a cell file."""
    return topic.replace("~", f"~/{name}") if name else topic


class Outputs:
    """Every frame that is published has the name `<prefix><link>`, or `<prefix><robot>/<link>` in a cell."""

    def __init__(
        self,
        builder: Builder,
        pipeline: Pipeline,
        prefix: str,
        kinds: Collection[str] = TOPICS,
        upright: bool = False,
        ahead: float = 0.0,
        robot_model: bool = False,
    ) -> None:
        """`kinds` are keys of `TOPICS`. The poses are forecast `ahead` seconds."""
        self._build, self._pipeline, self._prefix = builder, pipeline, prefix
        self._upright, self._ahead, self._robot_model = upright, ahead, robot_model
        self._quarter_turns = 0
        cell = pipeline.cell
        fitted = not cell.settings.keypoints_only
        limit = pipeline.monitor.settings.max_clearance
        self._robots = [
            RobotMessages(builder, robot, _frame_prefix(prefix, entry.name, entry.tf_prefix), fitted, limit)
            for robot, entry in zip(cell.robots, cell.file.robots, strict=True)
        ]
        self.topics: dict[str, tuple[str, int]] = {
            named(kind, name): (kind, index)
            for kind in TOPICS
            if kind in kinds and (fitted or kind in _WITHOUT_FIT)
            for index, name in enumerate(cell.camera_names if kind in OF_CAMERA else cell.robot_names)
        }
        """The kind of each topic, and the index of its robot or its camera."""
        self.first = Origin(0)
        """The stamp and the frame of the first camera's latest image."""
        self._x_forward: dict[int, str] = {}
        """The frame of each other camera whose images name an x-forward one."""

    def messages(self, outcome: Outcome, wanted: Callable[[str], bool] = bool) -> Iterator[tuple[str, Any]]:
        """Topic and message, for the topics that are wanted. Without a pose they clear what was shown."""
        origin, look, poses = outcome.frame.origin, outcome.look, outcome.poses
        if outcome.camera == 0 and (look or not self.first.frame_id):
            self.first = origin
        if outcome.camera and look and origin.x_forward and origin.frame_id:
            self._x_forward[outcome.camera] = origin.frame_id
        at_image = ahead = self._build.header(origin.nanoseconds, self._optical_frame)
        if self._ahead:
            ahead = self._build.header(origin.nanoseconds + round(self._ahead * 1e9), self._optical_frame)
            poses = list(self._pipeline.cell.predict(origin.seconds + self._ahead).values()) if look else poses
        for topic, (kind, index) in self.topics.items():
            if not wanted(topic):
                continue
            if kind == "/tf":
                message = self._transforms(origin.nanoseconds + round(self._ahead * 1e9), poses) if look else None
            elif kind in OF_CAMERA:
                message = self._of_camera(kind, outcome, look) if look and index == outcome.camera else None
            elif kind in CLEARANCE:
                message = getattr(self._robots[index], kind[2:])(at_image, self._clearance(outcome, index))
            else:
                message = getattr(self._robots[index], kind[2:])(ahead, poses[index])
            if message is not None:
                yield topic, message

    def descriptions(self) -> dict[str, Any]:
        """With `robot_model`, the message of each robot's latched `~/robot_description`."""
        robots = zip(self._pipeline.cell.robot_names, self._robots, strict=True)
        return {named("~/robot_description", name): robot.description() for name, robot in robots if self._robot_model}

    @property
    def _optical_frame(self) -> str:
        first = self.first
        return first.frame_id if first.frame_id and not first.x_forward else self._optical_child(0)

    def _optical_child(self, camera: int) -> str:
        """The optical frame that is published under a camera's x-forward one."""
        name = f"{self._pipeline.cell.camera_names[camera]}/" if camera else ""
        return f"{self._prefix}{name}optical_frame"

    def _clearance(self, outcome: Outcome, robot: int) -> Clearance:
        """A robot's clearance, with its points in the first camera's optical frame."""
        clearance = outcome.look.clearances[robot] if outcome.look else Clearance(math.nan)
        if outcome.camera == 0 or clearance.point is None or clearance.robot_point is None:
            return clearance
        if (camera_from_first := self._pipeline.cell.camera_from_first(outcome.camera)) is None:
            return clearance._replace(robot_point=None, point=None)
        ends = apply(np.linalg.inv(camera_from_first), np.array([clearance.robot_point, clearance.point]))
        return clearance._replace(robot_point=ends[0], point=ends[1])

    def _of_camera(self, kind: str, outcome: Outcome, look: MonitorResult) -> Any:
        build, frame, cell = self._build, outcome.frame, self._pipeline.cell
        assert isinstance(frame, Frame)
        optical = f"{self._prefix}{cell.camera_names[outcome.camera]}" if outcome.camera else self._optical_frame
        own = frame.origin.frame_id
        if own and frame.origin.x_forward:
            own = self._optical_child(outcome.camera)
        header = build.header(frame.origin.nanoseconds, own or optical)
        if kind == "~/camera_info":
            return build.camera_info(header, look.camera)
        if kind == "~/scene":
            points = self._pipeline.monitor.learnt_points(outcome.camera)
            return build.cloud(build.header(frame.origin.nanoseconds, optical), ("x", "y", "z"), points)
        if kind == "~/overlay":
            clearances = look.clearances if self._pipeline.monitor.scene else None
            return build.image(header, overlay.draw_result(cell.robots, look, clearances, cell.robot_names))
        return build.image(header, look.mask if kind == "~/mask" else frame.as_sent(look.filtered))

    def _transforms(self, nanoseconds: int, poses: list[Pose]) -> Any:
        """One TF message with the robots' known frames, the cameras' and `upright`. None if it would be empty."""
        names: list[str] = []
        stacks: list[Array] = []
        for robot, pose in zip(self._robots, poses, strict=True):
            own, transforms = robot.frames(pose)
            if own and not names:  # The first robot that is seen says which way is up.
                self._quarter_turns = pose.quarter_turns
            names += own
            stacks.append(transforms)
            if self._robot_model:
                drawn, fitted = robot.model_frames(pose)
                names += drawn
                stacks.append(fitted)
        others = {"upright": _UPRIGHT[self._quarter_turns]} if self._upright else {}
        if len(self._pipeline.cell.camera_names) > 1:
            placed = list(self._pipeline.cell.camera_poses.items())[1:]
            others |= {name: pose for name, pose in placed if pose is not None}
        names += [self._prefix + name for name in others]
        stacks += [transform[None] for transform in others.values()]
        parents = [self._optical_frame] * len(names)
        first = {0: self.first.frame_id} if self.first.frame_id and self.first.x_forward else {}
        for camera, parent in (first | self._x_forward).items():
            parents.append(parent)
            names.append(self._optical_child(camera))
            stacks.append(BODY_FROM_OPTICAL[None])
        if not names:
            return None
        return self._build.transforms(nanoseconds, parents, names, np.vstack(stacks))


def _frame_prefix(node_prefix: str, name: str, own: str) -> str:
    """What goes before a robot's link names in TF: its `own` prefix, or else the node's and the robot's name."""
    if own:
        return own.strip("/") + "/"
    return f"{node_prefix}{name}/" if name else node_prefix

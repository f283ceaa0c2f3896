"""The messages that the node publishes and that `dspdh run --bag` writes."""

import math
from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np

from dspdh_ros.geometry import BODY_FROM_OPTICAL, Array, apply, rigid
from dspdh_ros.outputs import overlay
from dspdh_ros.outputs.builder import Builder
from dspdh_ros.pose import Pose
from dspdh_ros.robot.description import Robot
from dspdh_ros.safety.clearance import Clearance
from dspdh_ros.safety.monitor import Look
from dspdh_ros.sensing.frames import Origin

TOPICS = {
    "~/keypoints": "sensor_msgs/PointCloud2",
    "/tf": "tf2_msgs/TFMessage",
    "~/joint_states": "sensor_msgs/JointState",
    "~/base_pose": "geometry_msgs/PoseWithCovarianceStamped",
    "~/skeleton": "visualization_msgs/MarkerArray",
    "~/surface": "sensor_msgs/PointCloud2",
    "~/clearance": "sensor_msgs/Range",
    "~/clearance_marker": "visualization_msgs/MarkerArray",
    "~/camera_info": "sensor_msgs/CameraInfo",
    "~/depth_filtered": "sensor_msgs/Image",
    "~/mask": "sensor_msgs/Image",
    "~/overlay": "sensor_msgs/Image",
}
"""In the order of publishing: the small and urgent first."""
SELF_FILTER = ("~/camera_info", "~/depth_filtered", "~/mask")
CLEARANCE = ("~/clearance", "~/clearance_marker")
_LINE_LIST, _SPHERE_LIST, _DELETE = 5, 7, 2
_UPRIGHT = [rigid((0, 0, turns * np.pi / 2)) @ BODY_FROM_OPTICAL.T for turns in range(4)]
_ALARM = (255, 60, 60)


class Outputs:
    """Every frame that is published has the name `<prefix><link>`."""

    def __init__(
        self, builder: Builder, robot: Robot, prefix: str, fitted: bool, max_clearance: float, upright: bool = False
    ) -> None:
        self._build, self._robot, self._prefix, self._fitted, self._limit = (
            builder,
            robot,
            prefix,
            fitted,
            max_clearance,
        )
        kinematics = robot.kinematics
        self._frames = np.unique([0, *kinematics.variable_link, *robot.keypoint_links[: len(robot.names)]])
        self._upright, self._turns = upright, 0
        self._identity = builder.pose(np.eye(4))

    def messages(
        self, origin: Origin, pose: Pose, look: Look | None, wanted: Callable[[str], bool]
    ) -> Iterator[tuple[str, Any]]:
        """Topic and message, for the topics that are wanted. Without a pose they clear what was shown."""
        build, frame = self._build, self._optical_frame(origin)
        header, own = (
            build.header(origin.nanoseconds, frame),
            build.header(origin.nanoseconds, origin.frame_id or frame),
        )
        unknown = Clearance(math.nan)
        makers: dict[str, Callable[[], Any]] = {
            "~/keypoints": lambda: build.cloud(
                header, ("x", "y", "z", "confidence"), np.column_stack([pose.keypoints, pose.confidence])
            ),
            "/tf": lambda: look and self._transforms(origin, pose),
            "~/joint_states": lambda: self._joint_state(origin, pose),
            "~/base_pose": lambda: self._base_pose(header, pose),
            "~/skeleton": lambda: self._skeleton(header, pose),
            "~/surface": lambda: build.cloud(header, ("x", "y", "z"), self._surface(pose)),
            "~/clearance": lambda: self._range(header, look.clearance if look else unknown),
            "~/clearance_marker": lambda: self._gap(header, look.clearance if look else unknown),
            "~/camera_info": lambda: look and build.camera_info(own, look.camera),
            "~/depth_filtered": lambda: look and build.image(own, look.filtered),
            "~/mask": lambda: look and build.image(own, look.mask),
            "~/overlay": lambda: look and build.image(own, overlay.draw(self._robot, look.depth, look.camera, pose)),
        }
        for topic in TOPICS:
            if wanted(topic) and (message := makers[topic]()) is not None:
                yield topic, message

    def _optical_frame(self, origin: Origin) -> str:
        return origin.frame_id if origin.frame_id and not origin.x_forward else f"{self._prefix}optical_frame"

    def _transforms(self, origin: Origin, pose: Pose) -> Any:
        """A link whose rotation is not known gets no frame of its name, but `<link>/origin` with the camera's axes."""
        if self._fitted:
            chosen = self._frames[np.isfinite(pose.link_poses[self._frames, 0, 3])]
            poses = pose.link_poses[chosen]
            turned = np.isfinite(poses[:, 0, 0])
            poses[~turned, :3, :3] = np.eye(3)
            names = [
                pose.link_names[link] + ("" if known else "/origin") for link, known in zip(chosen, turned, strict=True)
            ]
        else:
            names = [name for name, known in zip(pose.names, pose.known, strict=True) if known]
            poses = np.tile(np.eye(4), (len(names), 1, 1))
            poses[:, :3, 3] = pose.keypoints[pose.known]
        self._turns = pose.quarter_turns if names else self._turns
        if self._upright:
            names, poses = [*names, "upright"], np.vstack([poses, [_UPRIGHT[self._turns]]])
        if not names:
            return None
        frame = self._optical_frame(origin)
        parents, children = [frame] * len(names), [self._prefix + name for name in names]
        if origin.frame_id and origin.x_forward:
            parents, children, poses = (
                [*parents, origin.frame_id],
                [*children, frame],
                np.vstack([poses, [BODY_FROM_OPTICAL]]),
            )
        return self._build.transforms(origin.nanoseconds, parents, children, poses)

    def _joint_state(self, origin: Origin, pose: Pose) -> Any:
        if np.isnan(pose.joint_positions).all():
            return None
        return self._build.joint_state(origin.nanoseconds, pose.joint_names, pose.joint_positions)

    def _base_pose(self, header: Any, pose: Pose) -> Any:
        if not np.isfinite(pose.base_covariance[0, 0] + pose.fitted_poses[0, 0, 0]):
            return None
        make, base = self._build.make, self._build.pose(pose.fitted_poses[0])
        estimate = make("geometry_msgs/PoseWithCovariance", pose=base, covariance=pose.base_covariance.ravel())
        return make("geometry_msgs/PoseWithCovarianceStamped", header=header, pose=estimate)

    def _marker(self, header: Any, name: str, kind: int, points: list[Any], size: float, rgb: tuple[int, ...]) -> Any:
        """A list of points, or its removal. It also expires, in case this node is killed."""
        make, (r, g, b) = self._build.make, (channel / 255 for channel in rgb)
        return make(
            "visualization_msgs/Marker",
            header=header,
            ns=name,
            type=kind,
            action=0 if points else _DELETE,
            pose=self._identity,
            scale=self._build.vector(size, size, size),
            color=make("std_msgs/ColorRGBA", r=r, g=g, b=b, a=1.0),
            lifetime=make("builtin_interfaces/Duration", sec=1),
            points=points,
        )

    def _skeleton(self, header: Any, pose: Pose) -> Any:
        known, points, ends = pose.known, self._build.points(pose.keypoints), self._robot.bone_ends
        joints, bones = (
            [points[i] for i in chosen] for chosen in (np.flatnonzero(known), ends[known[ends].all(1)].ravel())
        )
        markers = [
            self._marker(header, "joints", _SPHERE_LIST, joints, 0.045, overlay.JOINT),
            self._marker(header, "bones", _LINE_LIST, bones, 0.015, overlay.BONE),
        ]
        return self._build.make("visualization_msgs/MarkerArray", markers=markers)

    @cached_property
    def _samples(self) -> tuple[Array, Array]:
        points, links = self._robot.surface.sample(8000)
        return points[self._robot.essential[links]], links[self._robot.essential[links]]

    def _surface(self, pose: Pose) -> Array:
        points, links = self._samples
        placed = apply(pose.fitted_poses[links], points)
        return np.asarray(placed[np.isfinite(placed[:, 0])])

    def _range(self, header: Any, clearance: Clearance) -> Any:
        fields = {"radiation_type": 1, "field_of_view": math.tau, "min_range": 0.0, "max_range": self._limit}
        return self._build.make("sensor_msgs/Range", header=header, range=clearance.distance, **fields)

    def _gap(self, header: Any, clearance: Clearance) -> Any:
        ends = [] if clearance.point is None else self._build.points(np.array([clearance.robot_point, clearance.point]))
        marker = self._marker(header, "clearance", _LINE_LIST, ends, 0.012, _ALARM)
        marker.text = clearance.link
        return self._build.make("visualization_msgs/MarkerArray", markers=[marker])

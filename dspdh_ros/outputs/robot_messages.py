"""One robot's pose and clearance as messages."""

import math
from functools import cached_property
from typing import Any

import numpy as np

from dspdh_ros.geometry import Array, apply
from dspdh_ros.outputs import overlay
from dspdh_ros.outputs.builder import Builder
from dspdh_ros.outputs.drawn_urdf import drawn_urdf
from dspdh_ros.pose import Pose
from dspdh_ros.robot.description import Robot
from dspdh_ros.safety.clearance import Clearance
from dspdh_ros.sensing.frames import nanoseconds
from dspdh_ros.sensing.names import MODEL

_LINE_LIST, _SPHERE_LIST, _DELETE = 5, 7, 2
_ALARM = (255, 60, 60)


class RobotMessages:
    """Has a method for each of a robot's topics, named after it. It returns None if there is nothing to publish."""

    def __init__(self, builder: Builder, robot: Robot, prefix: str, fitted: bool, max_clearance: float) -> None:
        self._build, self._robot, self._prefix = builder, robot, prefix
        self._fitted, self._limit = fitted, max_clearance
        self._identity = builder.pose(np.eye(4))
        self._links = np.unique([0, *robot.kinematics.variable_link, *robot.keypoint_links[: len(robot.names)]])

    def frames(self, pose: Pose) -> tuple[list[str], Array]:
        """The names and the poses of the TF frames that are known.

        `<link>` needs the link's orientation. `<link>/origin` has the camera's axes, and `<link>/axis` is a tool's.
        """
        if not self._fitted:
            names = [self._prefix + name for name, known in zip(pose.names, pose.known, strict=True) if known]
            return names, _frames_at(pose.keypoints[pose.known])
        links = [pose.link_names[link] for link in self._links]
        names = [*links, *(f"{name}/origin" for name in links), *(f"{name}/axis" for name in pose.tool_names)]
        poses = np.vstack(
            [pose.link_poses[self._links], _frames_at(pose.link_poses[self._links, :3, 3]), pose.tool_poses]
        )
        known = np.flatnonzero(np.isfinite(poses[:, 0, 0] + poses[:, 0, 3]))
        return [self._prefix + names[index] for index in known.tolist()], poses[known]

    def model_frames(self, pose: Pose) -> tuple[list[str], Array]:
        """The frames of `description`: every link whose place is known, even if its roll is only a guess."""
        placed = np.flatnonzero(np.isfinite(pose.fitted_poses[:, 0, 0]))
        return [self._prefix + MODEL + pose.link_names[link] for link in placed.tolist()], pose.fitted_poses[placed]

    def description(self) -> Any:
        """The URDF that draws the robot on its `model_frames`."""
        return self._build.make("std_msgs/String", data=drawn_urdf(self._robot, self._prefix + MODEL))

    def keypoints(self, header: Any, pose: Pose) -> Any:
        return self._build.cloud(header, ("x", "y", "z", "confidence"), np.c_[pose.keypoints, pose.confidence])

    def uncertainty(self, header: Any, pose: Pose) -> Any:
        return self._build.cloud(header, ("x", "y", "z", "uncertainty"), np.c_[pose.keypoints, pose.uncertainty])

    def joint_states(self, header: Any, pose: Pose) -> Any:
        return self._joints(header, pose, pose.joint_positions, pose.joint_velocities)

    def joint_uncertainty(self, header: Any, pose: Pose) -> Any:
        return self._joints(header, pose, pose.joint_uncertainty, None)

    def _joints(self, header: Any, pose: Pose, positions: Array, velocities: Array | None) -> Any:
        if np.isnan(positions).all():
            return None
        return self._build.joint_state(nanoseconds(header.stamp), pose.joint_names, positions, velocities)

    def base_pose(self, header: Any, pose: Pose) -> Any:
        if not np.isfinite(pose.base_covariance[0, 0] + pose.fitted_poses[0, 0, 0]):
            return None
        make = self._build.make
        base = self._build.pose(pose.fitted_poses[0])
        estimate = make("geometry_msgs/PoseWithCovariance", pose=base, covariance=pose.base_covariance.ravel())
        return make("geometry_msgs/PoseWithCovarianceStamped", header=header, pose=estimate)

    def skeleton(self, header: Any, pose: Pose) -> Any:
        known, ends = pose.known, self._robot.bone_ends
        points = self._build.points(pose.keypoints)
        joints = [points[i] for i in np.flatnonzero(known)]
        bones = [points[i] for i in ends[known[ends].all(1)].ravel()]
        markers = [
            self._marker(header, "joints", _SPHERE_LIST, joints, 0.045, overlay.JOINT),
            self._marker(header, "bones", _LINE_LIST, bones, 0.015, overlay.BONE),
        ]
        return self._build.make("visualization_msgs/MarkerArray", markers=markers)

    def surface(self, header: Any, pose: Pose) -> Any:
        points, links = self._samples
        placed = apply(pose.fitted_poses[links], points)
        return self._build.cloud(header, ("x", "y", "z"), placed[np.isfinite(placed[:, 0])])

    def clearance(self, header: Any, clearance: Clearance) -> Any:
        return self._range(header, clearance.distance)

    def clearance_seen(self, header: Any, clearance: Clearance) -> Any:
        return self._range(header, clearance.seen)

    def clearance_marker(self, header: Any, clearance: Clearance) -> Any:
        ends = [] if clearance.point is None else self._build.points(np.array([clearance.robot_point, clearance.point]))
        marker = self._marker(header, "clearance", _LINE_LIST, ends, 0.012, _ALARM)
        marker.text = clearance.link
        return self._build.make("visualization_msgs/MarkerArray", markers=[marker])

    def _range(self, header: Any, metres: float) -> Any:
        fields = {"radiation_type": 1, "field_of_view": math.tau, "min_range": 0.0, "max_range": self._limit}
        return self._build.make("sensor_msgs/Range", header=header, range=float(metres), **fields)

    def _marker(self, header: Any, name: str, kind: int, points: list[Any], size: float, rgb: tuple[int, ...]) -> Any:
        """A list of points, or its removal. It also expires, in case this node is killed."""
        make = self._build.make
        r, g, b = (channel / 255 for channel in rgb)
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

    @cached_property
    def _samples(self) -> tuple[Array, Array]:
        points, links = self._robot.surface.sample(8000)
        return points[self._robot.essential[links]], links[self._robot.essential[links]]


def _frames_at(places: Array) -> Array:
    """(N, 4, 4) poses at (N, 3) places, with the camera's axes."""
    poses = np.tile(np.eye(4), (len(places), 1, 1))
    poses[:, :3, 3] = places
    return poses

"""What the estimator says of one frame."""

from dataclasses import dataclass, field, replace

import numpy as np

from dspdh_ros.geometry import Array, apply
from dspdh_ros.reasons import Reason
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.tools import find_tools
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.text_enum import TextEnum


class Status(TextEnum):
    """Whether a frame gave a pose. Each member compares equal to its text."""

    TRACKING = "tracking"
    NO_ROBOT = "no_robot"
    BAD_FRAME = "bad_frame"


@dataclass(frozen=True, eq=False)
class Pose:
    """Metres and radians, in the camera's optical frame. NaN always means "not known".

    Every uncertainty is a 95% bound on the size of the error.
    """

    status: Status
    stamp: float | None
    names: tuple[str, ...]
    keypoints: Array
    """(K, 3), in the order of `names`."""
    confidence: Array
    """(K,): the height of the network's peak, from 0 to 1."""
    uncertainty: Array
    """(K,): the bound on each keypoint's error, in metres."""
    joint_names: tuple[str, ...]
    joint_positions: Array
    """(J,), in the order of `joint_names`."""
    joint_uncertainty: Array
    """(J,): the bound on each joint's error, in radians or metres."""
    joint_velocities: Array
    """(J,), per second."""
    link_names: tuple[str, ...]
    link_poses: Array
    """(L, 4, 4) `camera_from_link`, the base first. A position can be known while the rotation is NaN."""
    base_covariance: Array
    """(6, 6) of the base's x, y, z and its turns about the camera's axes, as in ROS."""
    fitted_poses: Array
    """(L, 4, 4): where the fit put each link whose place is known, even if its roll is only a guess."""
    tool_names: tuple[str, ...]
    tool_poses: Array
    """(T, 4, 4): for the link that ends each arm, a frame at its origin whose z is the axis about which it rolls. The
    frame does not roll with the link, so it is known even if that roll is not."""
    encoders_used: Array
    """(J,): the joints whose encoders were taken as measurements."""
    encoders_rejected: Array
    """(J,): the joints whose encoders the image contradicts. Their offsets were estimated."""
    depth_scale: float = 1.0
    """The factor by which the depth was corrected, where the robot's size makes it likeliest to be off."""
    depth_offset: float = 0.0
    """The metres that were then added to it, likewise."""
    focal_scale: float = 1.0
    """The factor by which the focal length was corrected, likewise."""
    residual: float = np.nan
    """Median distance between the fitted surface and the depth readings on it."""
    poor_fit: bool = False
    """The robot in the image differs from the model by more than the camera's noise, as a near relative would."""
    hidden_share: float = np.nan
    """How much of the surface that faces the camera is behind something else, or out of view."""
    quarter_turns: int = 0
    """How many anticlockwise quarter turns would stand the robot upright in the image."""
    camera_moved: bool = False
    """The base is not where the supplied camera pose puts it or, without one, has just left where it had settled."""
    other_robot: Array | None = None
    """The place of the base of another robot of this kind that is in view and is not followed."""
    reason: Reason | None = None
    """Why there is no pose."""
    missing: dict[str, Reason] = field(default_factory=dict)
    """Why each keypoint or joint of a pose is not known, by its name."""

    @classmethod
    def unknown(cls, robot: Robot, status: Status, stamp: float | None = None, reason: Reason | None = None) -> "Pose":
        """A pose in which nothing is known."""
        keypoints, joints, links = robot.names, tuple(robot.kinematics.variables), tuple(robot.kinematics.links)
        tools = tuple(links[link] for link in find_tools(robot).links)

        def blank(*shape: int) -> Array:
            return np.full(shape, np.nan)

        return cls(
            status,
            stamp,
            names=keypoints,
            keypoints=blank(len(keypoints), 3),
            confidence=blank(len(keypoints)),
            uncertainty=blank(len(keypoints)),
            joint_names=joints,
            joint_positions=blank(len(joints)),
            joint_uncertainty=blank(len(joints)),
            joint_velocities=blank(len(joints)),
            link_names=links,
            link_poses=blank(len(links), 4, 4),
            base_covariance=blank(6, 6),
            fitted_poses=blank(len(links), 4, 4),
            tool_names=tools,
            tool_poses=blank(len(tools), 4, 4),
            encoders_used=np.zeros(len(joints), bool),
            encoders_rejected=np.zeros(len(joints), bool),
            reason=reason,
        )

    def seen_from(self, other_from_camera: Array) -> "Pose":
        """The same pose in another frame."""
        turn = np.kron(np.eye(2), other_from_camera[:3, :3])

        def moved(poses: Array) -> Array:
            result = poses.copy()
            result[:, :3] = other_from_camera[:3, :3] @ poses[:, :3]  # a rotation of NaN leaves the position alone
            result[:, :3, 3] += other_from_camera[:3, 3]
            return result

        return replace(
            self,
            keypoints=apply(other_from_camera, self.keypoints),
            link_poses=moved(self.link_poses),
            fitted_poses=moved(self.fitted_poses),
            tool_poses=moved(self.tool_poses),
            base_covariance=turn @ self.base_covariance @ turn.T,
            other_robot=None if self.other_robot is None else apply(other_from_camera, self.other_robot),
        )

    def corrected_camera(self, camera: Camera) -> Camera:
        """A camera with the focal length by which this pose was found, to the nearest half per cent."""
        factor = round(200 * self.focal_scale) / 200
        return camera if factor == 1 else replace(camera, fx=camera.fx * factor, fy=camera.fy * factor)

    @property
    def depth_factor(self) -> float:
        """The one factor that corrects the depth's scale and its offset where the robot stands."""
        if not self.depth_offset or not self.known.any():
            return self.depth_scale
        return self.depth_scale / (1 - self.depth_offset / float(self.keypoints[self.known, 2].mean()))

    @property
    def known(self) -> Array:
        """(K,): a mask of the keypoints that are known."""
        return np.asarray(np.isfinite(self.keypoints[:, 0]))

    @property
    def camera_from_base(self) -> Array:
        """(4, 4): the pose of the robot's root link in the optical frame."""
        return np.asarray(self.link_poses[0])


def scale_warning(depth_scale: float) -> str:
    """What a corrected depth scale means, in words."""
    error = 1 / depth_scale - 1
    return (
        f"the robot's size shows that the camera reads {abs(error):.1%} too {'far' if error > 0 else 'near'}; the pose "
        "is corrected for that, but check the camera's depth calibration"
    )

"""A robot as the rest of the package knows it: kinematics, surface and keypoints."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from dspdh_ros.geometry import Array, apply, rigid
from dspdh_ros.robot.kinematics import Kinematics
from dspdh_ros.robot.mesh import Mesh

Z_UP = (0.0, 0.0, 1.0)


@dataclass(frozen=True)
class Keypoint:
    """A point that is fixed to a link."""

    name: str
    link: str
    offset: tuple[float, ...] = (0.0, 0.0, 0.0)
    """Its position in the link's frame, in metres."""
    helper: bool = False
    """Whether it only helps the fit, and is not published."""


@dataclass(frozen=True, eq=False)
class Robot:
    """The kinematics, surface and keypoints that are imported from a URDF and stored in a model folder."""

    name: str
    kinematics: Kinematics
    surface: Mesh
    """The mesh, with one piece for each link."""
    keypoints: tuple[Keypoint, ...]
    """The published keypoints come first, and then the helpers."""
    bones: tuple[tuple[str, str], ...]
    """The pairs of keypoints that are joined when the skeleton is drawn."""
    camera_distance: tuple[float, float]
    """The working range, in metres from the camera to the robot's middle."""
    optional_links: tuple[str, ...] = ()
    """Links that a real robot may lack, together with all their descendants."""
    licence: str = ""
    up: tuple[float, ...] = Z_UP
    """The direction against gravity, in the base's frame, as the description mounts the robot."""
    arm_axis: tuple[float, ...] | None = None
    """The direction of the first axis, away from the base. It is set only for use with the general network."""

    @property
    def network_up(self) -> Array:
        """The direction, in the base's frame, that points up in the images on which the network was trained."""
        return np.array(self.arm_axis or self.up)

    @cached_property
    def room_from_base(self) -> Array:
        """(4, 4): the smallest rotation that takes `up` to the z axis."""
        axis = np.cross(self.up, Z_UP)
        sine = np.linalg.norm(axis)
        return rigid((axis / sine if sine > 1e-9 else np.array([1.0, 0, 0])) * np.arctan2(sine, self.up[2]))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the published keypoints."""
        return tuple(keypoint.name for keypoint in self.keypoints if not keypoint.helper)

    @cached_property
    def bone_ends(self) -> Array:
        """(B, 2): the indices of the two keypoints of each bone."""
        return np.array([[self.names.index(end) for end in bone] for bone in self.bones], int).reshape(-1, 2)

    @cached_property
    def keypoint_links(self) -> Array:
        """The link index of every keypoint."""
        return np.array([self.kinematics.link(keypoint.link) for keypoint in self.keypoints], np.int64)

    @cached_property
    def keypoint_offsets(self) -> Array:
        """(K, 3): each keypoint's position in its link's frame."""
        return np.array([keypoint.offset for keypoint in self.keypoints], float)

    @cached_property
    def keypoint_samples(self) -> Array:
        """(N, K, 3): the keypoints in the base's frame, over many random poses."""
        rng = np.random.default_rng(0)
        low, high = self.kinematics.span
        # The samples crowd towards the joint limits, where the keypoints' distances are extreme.
        positions = low + (high - low) * rng.beta(0.7, 0.7, (1000, len(low)))
        return np.array([self.locate(self.kinematics.forward(row)) for row in positions])

    @cached_property
    def keypoint_distance_range(self) -> Array:
        """(2, K, K): the least and the greatest distance between two keypoints."""
        gaps = np.linalg.norm(self.keypoint_samples[:, :, None] - self.keypoint_samples[:, None], axis=3)
        margin = 0.15 * np.ptp(gaps, axis=0)  # Random poses stop short of the true extremes.
        return np.array([gaps.min(0) - margin, gaps.max(0) + margin])

    def keypoints_moved_by(self, variables: Array) -> Array:
        """(K,): which keypoints are moved by the joints in the mask `variables`. Those on a joint's axis are not."""
        positions = self.kinematics.random_positions(np.random.default_rng(0))
        before, after = (self.locate(self.kinematics.forward(positions + step * variables)) for step in (0, 1))
        return np.asarray(np.linalg.norm(after - before, axis=1) > 0.002)

    @cached_property
    def shifts(self) -> Array:
        """(J, K): whether joint j moves the published keypoint k."""
        return np.array(
            [self.keypoints_moved_by(mask)[: len(self.names)] for mask in np.eye(len(self.kinematics.variables))]
        )

    @cached_property
    def shaping(self) -> Array:
        """(J,): whether each joint moves any published keypoint."""
        return np.asarray(self.shifts.any(1))

    @cached_property
    def tied(self) -> Array:
        """(K, L): whether keypoint k is fixed in link l's frame. One on a joint's axis is fixed in both its links."""
        rng = np.random.default_rng(0)
        poses = [self.kinematics.forward(self.kinematics.random_positions(rng)) for _ in range(4)]
        local = [apply(np.linalg.inv(links), self.locate(links)[:, None]) for links in poses]
        return np.asarray(np.ptp(local, axis=0).max(2) < 0.002)

    @cached_property
    def essential(self) -> Array:
        """(L,): whether each link is always present, that is, neither an optional link nor a descendant of one."""
        optional = [self.kinematics.link(name) for name in self.optional_links]
        return np.asarray(~self.kinematics.below[:, optional].any(1))

    def locate(self, link_poses: Array) -> Array:
        """Every keypoint (K, 3), helpers included, from the links' poses."""
        return apply(link_poses[self.keypoint_links], self.keypoint_offsets)

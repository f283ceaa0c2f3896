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
    """A point that rides on a link, and has a heatmap channel. Helpers serve the fit alone."""

    name: str
    link: str
    offset: tuple[float, ...] = (0.0, 0.0, 0.0)
    helper: bool = False


@dataclass(frozen=True, eq=False)
class Robot:
    """What a model folder stores of a URDF."""

    name: str
    kinematics: Kinematics
    surface: Mesh
    """A piece per link."""
    keypoints: tuple[Keypoint, ...]
    """The published ones first, then the helpers."""
    bones: tuple[tuple[str, str], ...]
    camera_distance: tuple[float, float]
    """The working range, in metres from the camera to the robot's middle."""
    optional_links: tuple[str, ...] = ()
    """Links that, with all that hangs from them, a real robot may lack."""
    licence: str = ""
    up: tuple[float, ...] = Z_UP
    """The direction against gravity, in the base's frame, as the description mounts the robot."""
    arm_axis: tuple[float, ...] | None = None
    """Set when the general network finds the robot: the direction of the first axis, away from the base."""

    @property
    def network_up(self) -> Array:
        """The direction, in the base's frame, that points up in the images on which the network was trained."""
        return np.array(self.arm_axis or self.up)

    @cached_property
    def room_from_base(self) -> Array:
        """(4, 4): the smallest turn of the base's frame that makes its z axis `up`."""
        axis = np.cross(self.up, Z_UP)
        sine = np.linalg.norm(axis)
        return rigid((axis / sine if sine > 1e-9 else np.array([1.0, 0, 0])) * np.arctan2(sine, self.up[2]))

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The published keypoints."""
        return tuple(keypoint.name for keypoint in self.keypoints if not keypoint.helper)

    @cached_property
    def bone_ends(self) -> Array:
        """(B, 2) indices into the keypoints."""
        return np.array([[self.names.index(end) for end in bone] for bone in self.bones], int).reshape(-1, 2)

    @cached_property
    def keypoint_links(self) -> Array:
        """The link index of every keypoint."""
        return np.array([self.kinematics.link(keypoint.link) for keypoint in self.keypoints], np.int64)

    @cached_property
    def keypoint_offsets(self) -> Array:
        """(K, 3), each in its link's frame."""
        return np.array([keypoint.offset for keypoint in self.keypoints], float)

    @cached_property
    def keypoint_paths(self) -> Array:
        """(N, K, 3): the keypoints in the base's frame, over many random poses."""
        rng, (low, high) = np.random.default_rng(0), self.kinematics.span
        positions = low + (high - low) * rng.beta(0.7, 0.7, (1000, len(low)))  # the limits give the extremes
        return np.array([self.locate(self.kinematics.forward(row)) for row in positions])

    @cached_property
    def keypoint_gaps(self) -> Array:
        """(2, K, K): the least and the greatest distance between two keypoints."""
        gaps = np.linalg.norm(self.keypoint_paths[:, :, None] - self.keypoint_paths[:, None], axis=3)
        play = 0.15 * np.ptp(gaps, axis=0)  # random poses stop short of the true extremes
        return np.array([gaps.min(0) - play, gaps.max(0) + play])

    def shifted_by(self, variables: Array) -> Array:
        """Which keypoints change their place with any of the masked joints. A roll leaves those on its axis."""
        positions = self.kinematics.random_positions(np.random.default_rng(0))
        before, after = (self.locate(self.kinematics.forward(positions + step * variables)) for step in (0, 1))
        return np.asarray(np.linalg.norm(after - before, axis=1) > 0.002)

    @cached_property
    def shifts(self) -> Array:
        """(J, K): which joint changes the place of which published keypoint."""
        return np.array([self.shifted_by(mask)[: len(self.names)] for mask in np.eye(len(self.kinematics.variables))])

    @cached_property
    def shaping(self) -> Array:
        """Which joints move a published keypoint."""
        return np.asarray(self.shifts.any(1))

    @cached_property
    def tied(self) -> Array:
        """(K, L): the links in whose frames each keypoint stands still. One on a joint's axis is tied to both sides."""
        rng = np.random.default_rng(0)
        poses = [self.kinematics.forward(self.kinematics.random_positions(rng)) for _ in range(4)]
        local = [apply(np.linalg.inv(links), self.locate(links)[:, None]) for links in poses]
        return np.asarray(np.ptp(local, axis=0).max(2) < 0.002)

    @cached_property
    def essential(self) -> Array:
        """Which links every such robot has."""
        optional = [self.kinematics.link(name) for name in self.optional_links]
        return np.asarray(~self.kinematics.below[:, optional].any(1))

    def locate(self, link_poses: Array) -> Array:
        """Every keypoint (K, 3), helpers included, from the links' poses."""
        return apply(link_poses[self.keypoint_links], self.keypoint_offsets)

"""Choosing keypoints and bones from a kinematic tree."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from dspdh_ros.geometry import Array, apply, rigid
from dspdh_ros.robot.description import Keypoint
from dspdh_ros.robot.kinematics import Kinematics
from dspdh_ros.robot.mesh import Mesh

_APART = 0.02
"""Points closer than this, in metres, are one to a depth camera."""


class Survey:
    """A robot in many random poses, from which its size and what is rigid in it can be read."""

    def __init__(self, kinematics: Kinematics, surface: Mesh) -> None:
        rng = np.random.default_rng(0)
        self.kinematics = kinematics
        self.poses = np.array([kinematics.forward(kinematics.random_positions(rng)) for _ in range(64)])
        self.points, self.links = surface.sample(20000)
        clouds = apply(self.poses[:, self.links[::20]], self.points[::20])
        self.size = float(np.median(np.linalg.norm(np.ptp(clouds, axis=1), axis=1)))
        """The typical diagonal of the robot's bounding box, in metres."""

    def path(self, keypoint: Keypoint) -> Array:
        """Where the keypoint is in each pose."""
        return apply(self.poses[:, self.kinematics.link(keypoint.link)], np.array(keypoint.offset))

    def carried(self, link: int) -> Array:
        """Surface points of a link and of all that hangs from it, in the link's frame."""
        chosen = self.kinematics.below[self.links, link]
        link_from_others = np.linalg.inv(self.poses[0, link]) @ self.poses[0]
        return apply(link_from_others[self.links[chosen]], self.points[chosen])

    def major_links(self) -> list[int]:
        """Links with a joint of their own, without a gripper's fingers and other short slides."""
        kinematics = self.kinematics
        moving = np.flatnonzero(kinematics.tree.variable >= 0)
        above = kinematics.below[moving][:, moving] & ~np.eye(len(moving), dtype=bool)
        # Fingers are small, far out, and hang side by side from the same joint.
        forks = (above[:, None] == above).all(2).sum(1) > 1
        small = kinematics.below[self.links][:, moving].mean(0) < 0.05
        fingers = moving[forks & small & (above.sum(1) >= 3)]
        long = kinematics.revolute | (kinematics.upper - kinematics.lower > 0.05 * self.size)
        return [
            int(link)
            for link in kinematics.variable_link[long]
            if kinematics.below[self.links, link].any() and not kinematics.below[link, fingers].any()
        ]


def choose_keypoints(survey: Survey) -> list[Keypoint]:
    """The base and the origins of the major links, without any that coincides with an earlier one; and the far
    end of a last link that swings wide."""
    kinematics, chosen = survey.kinematics, list[Keypoint]()
    major = survey.major_links()
    for link in (0, *major):
        keypoint = Keypoint(kinematics.links[link], kinematics.links[link])
        gaps = [np.linalg.norm(survey.path(keypoint) - survey.path(other), axis=1).max() for other in chosen]
        if min(gaps, default=np.inf) > _APART:
            chosen.append(keypoint)
    for link in (link for link in major if kinematics.below[major, link].sum() == 1):
        cloud, name = survey.carried(link), kinematics.links[link]
        swing = np.linalg.norm(np.cross(cloud, kinematics.tree.axis[link]), axis=1)
        if swing.max() > 0.25 * survey.size:  # a forearm, and not just a hand
            end = cloud[swing > swing.max() - _APART].mean(0).round(4)
            chosen.append(Keypoint(f"{name}_tip", name, tuple(end.tolist())))
    return chosen


def choose_helpers(survey: Survey, keypoints: Sequence[Keypoint]) -> list[Keypoint]:
    """An off-axis point for each joint that moves no keypoint, where the link's shape shows its angle."""
    kinematics, helpers = survey.kinematics, list[Keypoint]()
    for link in reversed(survey.major_links()):
        axis = kinematics.tree.axis[link]
        riders = [k for k in (*keypoints, *helpers) if kinematics.below[kinematics.link(k.link), link]]
        local = [apply(np.linalg.inv(survey.poses[:, link]), survey.path(k)) for k in riders]
        moved = any(np.linalg.norm(np.cross(points, axis), axis=1).mean() > _APART for points in local)
        if moved or not kinematics.revolute[kinematics.tree.variable[link]]:
            continue
        cloud = survey.carried(link)
        turned = [apply(rigid(axis * quarter * np.pi / 2), cloud) for quarter in (1, 2, 3)]
        distinctness = np.min([KDTree(cloud).query(points)[0] for points in turned], axis=0)
        if distinctness.max() > _APART:
            name, offset = kinematics.links[link], cloud[distinctness.argmax()].round(4)
            helpers.insert(0, Keypoint(f"{name}_off_axis", name, tuple(offset.tolist()), helper=True))
    return helpers


def choose_bones(kinematics: Kinematics, keypoints: Sequence[Keypoint]) -> list[tuple[str, str]]:
    """Join each keypoint to the nearest one above it in the tree."""
    # Of two on one link, the one further from its origin hangs from the other.
    places = [(kinematics.link(keypoint.link), float(np.linalg.norm(keypoint.offset))) for keypoint in keypoints]
    bones = []
    for keypoint, place in zip(keypoints, places, strict=True):
        if above := [other for other in places if other < place and kinematics.below[place[0], other[0]]]:
            bones.append((keypoints[places.index(max(above))].name, keypoint.name))
    return bones

"""Choosing keypoints and bones from a kinematic tree."""

from collections.abc import Sequence

import numpy as np
from scipy.spatial import KDTree

from dspdh_ros.geometry import Array, apply, rigid
from dspdh_ros.robot.description import Keypoint
from dspdh_ros.robot.kinematics import REVOLUTE, Kinematics
from dspdh_ros.robot.mesh import Mesh

_MIN_SEPARATION = 0.02
"""A depth camera cannot tell apart points that are closer than this, in metres."""
_MAX_BASE_GAP = 0.2
"""A frame that is further from the surface than this share of the robot's size is taken for a mounting frame."""


class Survey:
    """Samples of a robot's poses and surface, which show its size and which of its parts are rigid."""

    def __init__(self, kinematics: Kinematics, surface: Mesh, frame_from_base: Array | None = None) -> None:
        """The poses are in the base's frame, or in the one given."""
        rng = np.random.default_rng(0)
        self.kinematics = kinematics
        self.poses = np.array(
            [kinematics.forward(kinematics.random_positions(rng), frame_from_base) for _ in range(64)]
        )
        """(N, L, 4, 4): every link's pose, for N random joint positions."""
        self.points, self.links = surface.sample(20000)
        """Surface points (P, 3), each in its link's frame, and the link (P,) of each."""
        clouds = apply(self.poses[:, self.links[::20]], self.points[::20])
        self.size = float(np.median(np.linalg.norm(np.ptp(clouds, axis=1), axis=1)))
        """The typical diagonal of the robot's bounding box, in metres."""

    def path(self, keypoint: Keypoint) -> Array:
        """(N, 3): the keypoint's position in each pose."""
        return apply(self.poses[:, self.kinematics.link(keypoint.link)], np.array(keypoint.offset))

    def carried(self, link: int) -> Array:
        """The surface points of a link and of all its descendants, in the link's frame."""
        chosen = self.kinematics.below[self.links, link]
        link_from_others = np.linalg.inv(self.poses[0, link]) @ self.poses[0]
        return apply(link_from_others[self.links[chosen]], self.points[chosen])

    def major_links(self) -> list[int]:
        """Moving links, without a gripper's fingers, other short slides, and the rods of a parallel linkage."""
        kinematics = self.kinematics
        tree = kinematics.tree
        moving = np.flatnonzero(tree.variable >= 0)
        share = kinematics.below[self.links].mean(0)
        above = kinematics.below[moving][:, moving] & ~np.eye(len(moving), dtype=bool)
        siblings = (above[:, None] == above).all(2) & ~np.eye(len(moving), dtype=bool)
        # Fingers are small, far out, and hang side by side from the same joint.
        fingers = moving[siblings.any(1) & (share[moving] < 0.05) & (above.sum(1) >= 3)]
        travel = (kinematics.upper - kinematics.lower)[tree.variable[moving]]
        long = (tree.kind[moving] == REVOLUTE) | (travel > 0.05 * self.size / abs(tree.multiplier[moving]).clip(1e-9))
        eligible = long & (share[moving] > 0) & ~kinematics.below[moving][:, fingers].any(1)
        major = eligible & np.isin(moving, kinematics.variable_link)
        # A mimic joint counts if it carries a major link, or if it is the main continuation of one.
        for index in np.flatnonzero(eligible & ~major):
            continues = major[above[index]][-1:].all()
            dominant = share[moving[index]] > 2 * share[moving[siblings[index]]].max(initial=0)
            major[index] = above[major, index].any() or (continues and dominant)
        return [int(link) for link in moving[major]]

    def base_link(self) -> int:
        """The first link, from the root outwards, whose origin is near the robot's surface."""
        kinematics = self.kinematics
        carriers = np.flatnonzero(kinematics.below[kinematics.variable_link].all(0) & (kinematics.carrier == 0))
        surface = apply(self.poses[0, self.links], self.points)
        gaps = np.array([np.linalg.norm(surface - self.poses[0, link, :3, 3], axis=1).min() for link in carriers])
        return int(carriers[np.argmax(gaps < _MAX_BASE_GAP * self.size)])


def choose_keypoints(survey: Survey) -> list[Keypoint]:
    """The base, the origins of the major links, and the far end of any last link that is long.

    An origin that coincides with an earlier keypoint is left out.
    """
    kinematics = survey.kinematics
    chosen: list[Keypoint] = []
    major = survey.major_links()
    for link in (survey.base_link(), *major):
        keypoint = Keypoint(kinematics.links[link], kinematics.links[link])
        gaps = [np.linalg.norm(survey.path(keypoint) - survey.path(other), axis=1).max() for other in chosen]
        if min(gaps, default=np.inf) > _MIN_SEPARATION:
            chosen.append(keypoint)
    for link in (link for link in major if kinematics.below[major, link].sum() == 1):
        cloud = survey.carried(link)
        name = kinematics.links[link]
        swing = np.linalg.norm(np.cross(cloud, kinematics.tree.axis[link]), axis=1)
        if swing.max() > 0.25 * survey.size:  # It is as long as a forearm, and not just a hand.
            end = cloud[swing > swing.max() - _MIN_SEPARATION].mean(0).round(4)
            chosen.append(Keypoint(f"{name}_tip", name, tuple(end.tolist())))
    return chosen


def choose_helpers(survey: Survey, keypoints: Sequence[Keypoint]) -> list[Keypoint]:
    """An off-axis point for each joint that moves no keypoint, if the link's shape shows the joint's angle."""
    kinematics = survey.kinematics
    helpers: list[Keypoint] = []
    for link in reversed(survey.major_links()):
        axis = kinematics.tree.axis[link]
        downstream = [k for k in (*keypoints, *helpers) if kinematics.below[kinematics.link(k.link), link]]
        local = [apply(np.linalg.inv(survey.poses[:, link]), survey.path(k)) for k in downstream]
        moved = any(np.linalg.norm(np.cross(points, axis), axis=1).mean() > _MIN_SEPARATION for points in local)
        if moved or kinematics.tree.kind[link] != REVOLUTE:
            continue
        cloud = survey.carried(link)
        turned = [apply(rigid(axis * quarter * np.pi / 2), cloud) for quarter in (1, 2, 3)]
        distinctness = np.min([KDTree(cloud).query(points)[0] for points in turned], axis=0)
        if distinctness.max() > _MIN_SEPARATION:
            name = kinematics.links[link]
            offset = cloud[distinctness.argmax()].round(4)
            helpers.insert(0, Keypoint(f"{name}_off_axis", name, tuple(offset.tolist()), helper=True))
    return helpers


def choose_bones(kinematics: Kinematics, keypoints: Sequence[Keypoint]) -> list[tuple[str, str]]:
    """Join each keypoint to the nearest one above it in the tree."""
    # Of two keypoints on one link, the one that is further from its origin counts as the child.
    places = [(kinematics.link(keypoint.link), float(np.linalg.norm(keypoint.offset))) for keypoint in keypoints]
    bones = []
    for keypoint, place in zip(keypoints, places, strict=True):
        if above := [other for other in places if other < place and kinematics.below[place[0], other[0]]]:
            bones.append((keypoints[places.index(max(above))].name, keypoint.name))
    return bones

"""Where a robot with known joint positions may be, from several images of a camera that stands still.

What moves is the robot. The readings behind which another image saw further are aligned with the posed robot, in all
the images at once, by point-to-plane ICP from many random starts. No image needs to show much of it.
"""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
from numba import njit
from scipy.ndimage import distance_transform_edt
from scipy.spatial.transform import Rotation

from dspdh_ros.detection.oriented_points import OrientedPoints, Skin, random_order, reduced, scene_points, skin_of
from dspdh_ros.detection.point_pairs import Candidate, merged
from dspdh_ros.detection.rough_score import rough_scores
from dspdh_ros.estimation.linear import solve_in_place
from dspdh_ros.estimation.state import advance_pose
from dspdh_ros.geometry import Array, apply
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.tools import find_tools
from dspdh_ros.sensing.image import DepthImage

_ROUNDS = (600, 100, np.geomspace(4, 0.8, 14)), (150, 250, np.geomspace(1, 0.4, 10))
"""For each round of ICP: how many poses, how many readings, and the inliers' width at each step, in spacings."""
_FEWEST = 30
"""Moving points."""
_SPECK = np.ones((5, 5), np.uint8)
"""The pixels that a hole, or a thing that has moved, must at least cover."""
_DISPARITY_NOISE = 0.03
"""In 1/m, the most by which a still surface seems to move."""
_CELL = 0.7
"""The side, in spacings, of the cells for which the nearest point of the robot is looked up."""
_TOOL = 1.2, 5.0, 40
"""The radius and the length, in spacings, and the points of a tool that the description lacks."""
_ROUGH_WEIGHT = 3.0
"""Of the rough score, which knows what is seen through, against the share of the moving points that are explained."""


class Shot(NamedTuple):
    """An image, and the position of every joint in it."""

    image: DepthImage
    positions: Array


class _Lookup(NamedTuple):
    """The posed robot of each image, in the base's frame."""

    points: Array
    normals: Array
    nearest: Array
    """(images, X, Y, Z): the index of the point that is nearest to each cell."""
    origin: Array
    cell: float


def find_by_motion(robot: Robot, shots: Sequence[Shot], count: int, seed: int = 0) -> list[Candidate]:
    """Up to `count` distinct poses, best first; none if nothing moves. The caller must verify them."""
    skin, rng = _with_tools(robot), np.random.default_rng(seed)
    depths, (camera, *_) = zip(*(reduced(shot.image) for shot in shots), strict=True)
    clouds: list[Array] = []
    for depth, moving in zip(depths, _moving(np.array(depths), 2 * skin.spacing), strict=True):
        points, normals = scene_points(depth * cv2.dilate(moving, _SPECK), camera, skin.spacing)
        clouds.append(np.column_stack([points, normals, np.full(len(points), len(clouds))]))
    readings = np.concatenate(clouds)
    if len(readings) < _FEWEST:
        return []
    readings = readings[random_order(readings, rng)]
    link_poses = [robot.kinematics.forward(shot.positions) for shot in shots]
    lookup = _lookup([skin.posed(poses) for poses in link_poses], _CELL * skin.spacing)
    poses, shares = _starts(lookup.points, readings[: _ROUNDS[-1][1]], rng), np.zeros(_ROUNDS[0][0])
    for kept, used, widths in _ROUNDS:
        poses = poses[np.argsort(-shares)[:kept]]
        shares = _align(poses, readings[:used], lookup, widths * skin.spacing)
    shapes = [skin_of(robot).posed(poses) for poses in link_poses]
    rough = np.sum([rough_scores(poses, *both, camera, skin.spacing) for both in zip(shapes, depths, strict=True)], 0)
    return merged(poses, shares + _ROUGH_WEIGHT * np.divide(*rough), shapes[-1].points, skin.spacing, count)


@lru_cache(maxsize=32)
def _with_tools(robot: Robot) -> Skin:
    """The whole description, with a cylinder on each bare flange. A tool is often half of what is seen to move."""
    (points, normals), links, spacing = skin_of(robot, whole=True)
    tools, (radius, length, count) = find_tools(robot), _TOOL
    turns = 2.4 * np.arange(count)
    outwards = np.column_stack([np.cos(turns), np.sin(turns), np.zeros(count)])
    cylinder = spacing * (radius * outwards + np.outer(np.linspace(0, length, count), (0, 0, 1)))
    for link, parent, frame in zip(*tools, strict=True):
        if robot.essential[links[robot.kinematics.below[links, link]]].all():
            points, normals = np.r_[points, apply(frame, cylinder)], np.r_[normals, outwards @ frame[:3, :3].T]
            links = np.r_[links, [parent] * count]
    return Skin(OrientedPoints(points, normals), links, spacing)


def _moving(depths: Array, least: float) -> list[Array]:
    """For each image, 1 where another shows something that lies `least` metres further, or a hole."""
    furthest = np.max([np.where(cv2.dilate(depth, _SPECK) > 0, depth, np.inf) for depth in depths], axis=0)
    masks = (depths > 0) & (furthest > depths + least + _DISPARITY_NOISE * depths**2)
    return [cv2.morphologyEx(mask.astype(np.uint8), cv2.MORPH_OPEN, _SPECK) for mask in masks]


def _lookup(shapes: list[OrientedPoints], cell: float) -> _Lookup:
    points, normals = map(np.array, zip(*shapes, strict=True))
    origin = points.min((0, 1)) - 3 * cell
    cells = ((points - origin) / cell).astype(int)
    nearest = np.full((len(points), *cells.max((0, 1)) + 4), -1, np.int16)
    for grid, own in zip(nearest, cells, strict=True):
        grid[tuple(own.T)] = np.arange(len(own))
        grid[:] = grid[tuple(distance_transform_edt(grid < 0, return_distances=False, return_indices=True))]
    return _Lookup(points, normals, nearest, origin, cell)


def _starts(points: Array, readings: Array, rng: np.random.Generator) -> Array:
    """Poses at random orientations. Each puts a point of the robot, likelier one that moves much, amid the readings."""
    count, travel = _ROUNDS[0][0], points.std(0).sum(1) + 1e-6
    anchors = points[readings[:, 6].astype(int)].mean(0)[rng.choice(len(travel), count, p=travel / travel.sum())]
    poses = np.tile(np.eye(4), (count, 1, 1))
    poses[:, :3, :3] = Rotation.from_quat(rng.normal(size=(count, 4))).as_matrix()
    poses[:, :3, 3] = np.median(readings[:, :3], axis=0) - apply(poses, anchors)
    return poses


@njit(cache=True, nogil=True, fastmath=True)
def _align(poses: Array, readings: Array, lookup: _Lookup, widths: Array) -> Array:
    """Move each `camera_from_base` in place, and return the share of the readings that it explains.

    A reading is a point, its normal and the number of its image.
    """
    points, normals, nearest, origin, cell = lookup
    shares, hessian, gradient, row = np.zeros(len(poses)), np.empty((6, 6)), np.empty(6), np.empty(6)
    p, facing, at = np.empty(3), np.empty(3), np.empty(3, np.int64)
    for n, pose in enumerate(poses):
        for width in widths:
            hessian[:], gradient[:], total = 0.0, 0.0, 0.0
            for k in range(len(readings)):
                for i in range(3):
                    p[i] = facing[i] = 0.0
                    for j in range(3):
                        p[i] += pose[j, i] * (readings[k, j] - pose[j, 3])
                        facing[i] += pose[j, i] * readings[k, 3 + j]
                    at[i] = min(max(int((p[i] - origin[i]) / cell), 0), nearest.shape[i + 1] - 1)
                image, residual, square, cosine = int(readings[k, 6]), 0.0, 0.0, 0.0
                m = nearest[image, at[0], at[1], at[2]]
                for i in range(3):
                    gap, row[3 + i] = p[i] - points[image, m, i], normals[image, m, i]
                    residual, square = residual + gap * row[3 + i], square + gap * gap
                    cosine += facing[i] * row[3 + i]
                for i in range(3):
                    row[i] = p[(i + 1) % 3] * row[3 + (i + 2) % 3] - p[(i + 2) % 3] * row[3 + (i + 1) % 3]
                # Along the surface, a reading may lie anywhere between the robot's points.
                square = max(square - 1.5 * cell * cell, residual * residual)
                weight = ((1 + cosine) / 2 / (1 + square / width**2)) ** 2
                total += weight
                for i in range(6):
                    gradient[i] += weight * row[i] * residual
                    for j in range(i + 1):
                        hessian[i, j] += weight * row[i] * row[j]
            for i in range(6):
                hessian[i, i] += (total + 1) * (3e-5 if i < 3 else 1e-3)
            solve_in_place(hessian, gradient)
            pose[:] = advance_pose(pose, 1.3 * gradient)  # Reweighted steps fall short.
            shares[n] = total / len(readings)
    return shares

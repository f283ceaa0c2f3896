"""Evenly spaced points with normals, from a posed robot and from a depth image."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.detection.view import View
from dspdh_ros.geometry import Array, apply, look_at
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.raster import render
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.image import DepthImage

_ROBOT_VOXELS = 450
"""The robot's surface is divided into about this many squares, whose side is the spacing of all points."""
_LEAST_FACING = 0.3
"""The cosine below which a surface is seen too obliquely to give a point."""
_VIEWS = np.array([(x, y, z) for x in (-1, 1) for y in (-1, 1) for z in (-1, 1)] + [*np.eye(3), *-np.eye(3)])
_VIEW_CAMERA = Camera(160, 160, 460, 460, 79.5, 79.5)
"""Just frames a sphere from six radii away."""
_MAX_FOCAL, _MAX_PIXELS = 240.0, 150_000
_LEAST_PIXELS = 1.2
"""Readings so far away that the spacing covers fewer pixels are left out."""
_NORMAL_RADIUS, _FLAT_RADIUS = 0.8, 2.5
"""In spacings."""
_FLAT_DIRECTIONS, _DIRECTIONS = 5, 12
"""A point is on a plane if the surface runs straight on from it in that many of these directions."""
_FLAT_SLACK, _DISPARITY_NOISE = 0.3, 0.006
"""How far a straight surface may bend: in spacings, and in 1/m on top of that."""


class OrientedPoints(NamedTuple):
    """Points (N, 3) in metres, and their outward unit normals (N, 3)."""

    points: Array
    normals: Array


def robot_points(robot: Robot, positions: Array, whole: bool = False) -> tuple[OrientedPoints, Array, float]:
    """The outside of the posed robot in its base's frame, the link of each point, and their spacing in metres.

    They are read from renderings, so faces that other links hide give none, and a mesh's winding does not matter.
    Grippers and stands are left out, unless the `whole` description is asked for.
    """
    surface, links = robot.surface, np.flatnonzero(robot.essential | whole)
    poses, face_normals = robot.kinematics.forward(positions), surface.normals()
    face_links = np.repeat(np.arange(len(poses)), np.diff(surface.face_start))
    areas = np.linalg.norm(face_normals, axis=1)
    spacing = math.sqrt(areas[robot.essential[face_links]].sum() / _ROBOT_VOXELS)
    face_normals = np.einsum("fij,fj->fi", poses[face_links, :3, :3], face_normals) / np.maximum(areas, 1e-30)[:, None]
    pieces = surface.pieces()
    vertices = np.concatenate([pieces[link][0] @ poses[link, :3, :3].T + poses[link, :3, 3] for link in links])
    middle = (vertices.min(0) + vertices.max(0)) / 2
    radius, seen = np.linalg.norm(vertices - middle, axis=1).max(), []
    for direction in _VIEWS / np.linalg.norm(_VIEWS, axis=1, keepdims=True):
        view = look_at(middle + 6 * radius * direction, middle)
        image = render(surface, view @ poses[links], _VIEW_CAMERA, links)
        rows, columns = np.nonzero(image.depth)
        points = (_unproject(image.depth, _VIEW_CAMERA, rows, columns) - view[:3, 3]) @ view[:3, :3]
        faces = image.face[rows, columns]
        facing = face_normals[faces] @ direction
        normals = face_normals[faces] * np.sign(facing)[:, None]
        seen.append(np.column_stack([points, normals, face_links[faces]])[abs(facing) > _LEAST_FACING])
    samples = np.concatenate(seen)
    # The two sides of a thin part may share a voxel, and must not be averaged.
    sides = abs(samples[:, 3:6]).argmax(1)
    sides = 2 * sides + (samples[np.arange(len(samples)), 3 + sides] > 0)
    keys = 6 * _voxels(samples[:, :3], spacing) + sides
    _, first, cell, counts = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    kept = np.argsort(-counts, kind="stable")[: 2 * _ROBOT_VOXELS]
    means = np.column_stack([np.bincount(cell, column) / counts for column in samples.T[:6]])[kept]
    normals = means[:, 3:] / np.linalg.norm(means[:, 3:], axis=1, keepdims=True)
    return OrientedPoints(means[:, :3].copy(), normals), samples[first[kept], 6].astype(int), spacing


class Skin(NamedTuple):
    """Oriented points that ride on a robot's links, each in its link's frame."""

    own: OrientedPoints
    links: Array
    spacing: float

    def posed(self, link_poses: Array) -> OrientedPoints:
        """In the frame that these poses are given in."""
        poses = link_poses[self.links]
        return OrientedPoints(apply(poses, self.own.points), apply(poses * (1, 1, 1, 0), self.own.normals))


@lru_cache(maxsize=32)
def skin_of(robot: Robot, whole: bool = False) -> Skin:
    """The `robot_points` of the pose in the middle of the joints' ranges."""
    middle = np.mean(robot.kinematics.span, axis=0)
    skin = Skin(*robot_points(robot, middle, whole))
    return skin._replace(own=skin.posed(np.linalg.inv(robot.kinematics.forward(middle))))


def reduced(image: DepthImage) -> tuple[Array, Camera]:
    """The depth in metres, without lens distortion and with no more pixels than voting needs, and its camera."""
    left, top, right, bottom = image.lens.field
    focal = min(image.lens.pinhole[0], _MAX_FOCAL, math.sqrt(_MAX_PIXELS / ((right - left) * (bottom - top))))
    width, height = math.ceil((right - left) * focal), math.ceil((bottom - top) * focal)
    camera = Camera(width, height, focal, focal, -left * focal - 0.5, -top * focal - 0.5)
    return View().resample(image, camera), camera


def scene_points(depth: Array, camera: Camera, spacing: float) -> OrientedPoints:
    """A point per voxel of a pinhole camera's depth image, in its frame, but none on floors, walls and tables."""
    rows, columns = np.nonzero((depth > 0) & (depth < camera.fx * spacing / _LEAST_PIXELS))
    points = _unproject(depth, camera, rows, columns)
    _, cell, counts = np.unique(_voxels(points, spacing), return_inverse=True, return_counts=True)
    chosen = np.argsort(cell, kind="stable")[counts.cumsum() - (counts + 1) // 2]  # each voxel's middle pixel
    fits = _fit_patches(depth, rows[chosen], columns[chosen], camera.fx, camera.fy, spacing)
    curved = fits[:, 0] > 0
    nearness, across, down = fits[curved].T
    x, y = (points[chosen[curved], :2] / points[chosen[curved], 2:]).T
    # The plane 1/z = nearness + across (x' - x) + down (y' - y), where x' and y' are the slopes of any ray.
    normals = -np.column_stack([across, down, nearness - across * x - down * y])
    points = np.column_stack([x, y, np.ones_like(x)]) / nearness[:, None]
    return OrientedPoints(points, normals / np.linalg.norm(normals, axis=1, keepdims=True))


def random_order(points: Array, rng: np.random.Generator) -> Array:
    """An order of a scene's points that favours near ones, since far clutter has many more voxels for its pixels."""
    return np.argsort(rng.exponential(size=len(points)) * points[:, 2] ** 2)


def _unproject(depth: Array, camera: Camera, rows: Array, columns: Array) -> Array:
    z = depth[rows, columns]
    return np.column_stack([(columns - camera.cx) / camera.fx * z, (rows - camera.cy) / camera.fy * z, z])


def _voxels(points: Array, side: float) -> Array:
    """One number for each point's voxel."""
    return np.asarray(np.floor(points / side).astype(np.int64) @ (1 << 32, 1 << 16, 1))


@njit(cache=True, nogil=True, fastmath=True)
def _fit_patches(depth: Array, rows: Array, columns: Array, fx: float, fy: float, spacing: float) -> Array:
    """(N, 3): inverse depth at each pixel and its gradient over ray slopes, or zeros where it is flat or sparse."""
    (height, width), fits = depth.shape, np.zeros((len(rows), 3))
    for n in range(len(rows)):
        row, column, z = rows[n], columns[n], depth[rows[n], columns[n]]
        if _is_flat(depth, row, column, fx, fy, spacing):
            continue
        reach = max(_NORMAL_RADIUS * spacing * fx / z, 1.0)
        stride = int(reach / 4) + 1
        steps = int(reach / stride + 0.5)
        count = su = sv = sw = suu = suv = svv = suw = svw = 0.0
        for v in range(-steps * stride, steps * stride + 1, stride):
            for u in range(-steps * stride, steps * stride + 1, stride):
                if 0 <= row + v < height and 0 <= column + u < width:
                    other = depth[row + v, column + u]
                    if other > 0 and abs(other - z) < 1.5 * spacing:
                        w = 1.0 / other
                        count, su, sv, sw = count + 1, su + u, sv + v, sw + w
                        suu, suv, svv, suw, svw = suu + u * u, suv + u * v, svv + v * v, suw + u * w, svw + v * w
        suu, suv, svv = suu - su * su / count, suv - su * sv / count, svv - sv * sv / count
        suw, svw, determinant = suw - su * sw / count, svw - sv * sw / count, suu * svv - suv * suv
        if count > 0.4 * (2 * steps + 1) ** 2 and determinant > 0.5:
            across, down = (svv * suw - suv * svw) / determinant, (suu * svw - suv * suw) / determinant
            fits[n, 0], fits[n, 1], fits[n, 2] = (sw - across * su - down * sv) / count, across * fx, down * fy
    return fits


@njit(cache=True, nogil=True, fastmath=True)
def _is_flat(depth: Array, row: int, column: int, fx: float, fy: float, spacing: float) -> bool:
    """On a plane, inverse depth is linear along every line of the image. That holds up to its edges too."""
    z, straight = depth[row, column], 0
    slack, reach = _FLAT_SLACK * spacing / (z * z) + _DISPARITY_NOISE, _FLAT_RADIUS * spacing / z
    for direction in range(_DIRECTIONS):
        angle = 2 * np.pi * direction / _DIRECTIONS
        u, v = round(reach * fx * math.cos(angle)), round(reach * fy * math.sin(angle))
        if 0 <= row + 2 * v < depth.shape[0] and 0 <= column + 2 * u < depth.shape[1]:
            near, far = depth[row + v, column + u], depth[row + 2 * v, column + 2 * u]
            if near > 0 and far > 0 and abs(1 / z - 2 / near + 1 / far) < slack:
                straight += 1
    return straight >= _FLAT_DIRECTIONS

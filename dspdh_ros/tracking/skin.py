"""The part of the robot's surface that the camera should see, and how the depth image bears on it."""

from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.geometry import Array
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.raster import Rendering, render
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.resample import View

MATCH, HIDDEN, THROUGH, BLANK, OUTLINE, FREE = range(6)
"""Columns of `compare`: areas where the image shows the surface, something before it, something behind it,
or nothing; and the length of the matched outline, and of its part with free space beside it."""
_SAMPLES = 2500
_BIN = 0.0004
_PATCH = 0.03
"""Depth errors are alike over about this many metres, so a patch counts as one reading."""


class Skin(NamedTuple):
    """Visible surface samples, each in its link's frame."""

    points: Array
    normals: Array
    links: Array
    areas: Array
    """Square metres across the line of sight that each stands for."""
    outward: Array
    """(N, 2): for a sample on the outline, the image direction away from the robot; else 0."""


class Depth(NamedTuple):
    """A view for compiled code."""

    image: Array
    rays: Array
    pinhole: tuple[float, float, float, float]

    @classmethod
    def of(cls, view: View) -> "Depth":
        camera = view.optics.target
        return cls(view.depth, view.optics.rays, (camera.fx, camera.fy, camera.cx, camera.cy))


NO_SKIN = Skin(np.empty((0, 3)), np.empty((0, 3)), np.empty(0, np.int64), np.empty(0), np.empty((0, 2)))


class Surface:
    """Finds a robot's visible skin in any pose."""

    def __init__(self, robot: Robot, camera: Camera) -> None:
        self._robot, self._camera = robot, camera
        normals = robot.surface.normals()
        self._normals = normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-20)
        # Grippers and stands differ from robot to robot, so they neither steer the fit nor judge it.
        self._drawn = np.flatnonzero(robot.essential)

    def visible(self, poses: Array) -> Skin:
        """Samples of what the model camera sees of the links at these poses."""
        camera = self._camera
        image = render(self._robot.surface, poses[self._drawn], camera, self._drawn)
        return Skin(*_sample(image, self._drawn, poses, self._normals, (camera.fx, camera.fy, camera.cx, camera.cy)))


@njit(cache=True, nogil=True)
def _sample(
    image: Rendering, drawn: Array, poses: Array, face_normals: Array, pinhole: tuple[float, float, float, float]
) -> tuple[Array, Array, Array, Array, Array]:
    (depth, instance, face), (fx, fy, cx, cy) = image, pinhole
    height, width = depth.shape
    covered = np.zeros(len(drawn), np.int64)
    for value in instance.ravel():
        if value >= 0:
            covered[value] += 1
    # Large links are thinned out more, so that small ones keep enough samples.
    every = np.maximum(1, np.sqrt(covered * np.sqrt(covered).sum() ** 2).astype(np.int64) // _SAMPLES) | 1
    most = (covered // every + 1).sum()
    points, normals, links = np.empty((most, 3)), np.empty((most, 3)), np.empty(most, np.int64)
    areas, outward, count, met = np.empty(most), np.zeros((most, 2)), 0, np.zeros(len(drawn), np.int64)
    for v in range(1, height - 1):
        for u in range(1, width - 1):
            piece = instance[v, u]
            if piece < 0:
                continue
            met[piece] += 1
            if met[piece] % every[piece]:
                continue
            z, pose, normal = float(depth[v, u]), poses[drawn[piece]], face_normals[face[v, u]]
            x, y, w = (u - cx) / fx * z - pose[0, 3], (v - cy) / fy * z - pose[1, 3], z - pose[2, 3]
            for i in range(3):
                points[count, i], normals[count, i] = pose[0, i] * x + pose[1, i] * y + pose[2, i] * w, normal[i]
            links[count], areas[count] = drawn[piece], every[piece] * z * z / (fx * fy)
            outward[count, 0] = int(instance[v, u + 1] < 0) - int(instance[v, u - 1] < 0)
            outward[count, 1] = int(instance[v + 1, u] < 0) - int(instance[v - 1, u] < 0)
            count += 1
    return points[:count], normals[:count], links[:count], areas[:count], outward[:count]


@njit(cache=True, inline="always")
def _place(pose: Array, vectors: Array, n: int, moved: float) -> tuple[float, float, float]:
    x, y, z = vectors[n, 0], vectors[n, 1], vectors[n, 2]
    return (
        pose[0, 0] * x + pose[0, 1] * y + pose[0, 2] * z + pose[0, 3] * moved,
        pose[1, 0] * x + pose[1, 1] * y + pose[1, 2] * z + pose[1, 3] * moved,
        pose[2, 0] * x + pose[2, 1] * y + pose[2, 2] * z + pose[2, 3] * moved,
    )


@njit(cache=True, inline="always")
def _pixel(depth: Depth, x: float, y: float, z: float) -> tuple[int, int]:
    """Row and column of a point, or (-1, -1) outside the image."""
    fx, fy, cx, cy = depth.pinhole
    if z > 0.05:
        u, v = x / z * fx + cx + 0.5, y / z * fy + cy + 0.5
        if 0 <= u < depth.image.shape[1] and 0 <= v < depth.image.shape[0]:
            return int(v), int(u)
    return -1, -1


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def pull(skin: Skin, poses: Array, depth: Depth, noise: float, reach: float) -> tuple[Array, Array, float]:
    """Point-to-plane normal equations for each link's twist, (L, 6, 6) and (L, 6), and the median residual.

    Each sample is paired with the reading in its own pixel. Weights fall off beyond `reach` metres and are
    zero past a few times that, so what merely touches the robot does not drag it.
    """
    hessians, gradients, row = np.zeros((len(poses), 6, 6)), np.zeros((len(poses), 6)), np.empty(6)
    histogram = np.zeros(100)
    for n in range(len(skin.links)):
        link = skin.links[n]
        x, y, z = _place(poses[link], skin.points, n, 1.0)
        v, u = _pixel(depth, x, y, z)
        if v < 0:
            continue
        seen = depth.image[v, u]
        a, b, c = _place(poses[link], skin.normals, n, 0.0)
        facing = abs(a * x + b * y + c * z) / z
        if seen <= 0 or abs(seen - z) > 0.02 + 2 * reach or facing < 0.2:
            continue
        residual = a * (depth.rays[v, u, 0] * seen - x) + b * (depth.rays[v, u, 1] * seen - y) + c * (seen - z)
        histogram[min(int(abs(residual) / _BIN), 99)] += skin.areas[n]
        weight = facing * min(skin.areas[n] / _PATCH**2, 1.0) / (noise * (1 + (residual / reach) ** 2)) ** 2
        row[0], row[1], row[2], row[3], row[4], row[5] = y * c - z * b, z * a - x * c, x * b - y * a, a, b, c
        for i in range(6):
            gradients[link, i] += weight * row[i] * residual
            for j in range(6):
                hessians[link, i, j] += weight * row[i] * row[j]
    return hessians, gradients, _quantile(histogram, 0.5)


@njit(cache=True, nogil=True, error_model="numpy")
def compare(skin: Skin, poses: Array, depth: Depth, tolerance: float) -> tuple[Array, float]:
    """What the image shows where each link's skin should be, (L, 6) as told at `MATCH`; and the distance within
    which four fifths of the nearby readings lie."""
    tally, histogram, (height, width) = np.zeros((len(poses), 6)), np.zeros(100), depth.image.shape
    for n in range(len(skin.links)):
        link, area = skin.links[n], skin.areas[n]
        x, y, z = _place(poses[link], skin.points, n, 1.0)
        v, u = _pixel(depth, x, y, z)
        if v < 0 or depth.image[v, u] <= 0:
            tally[link, BLANK] += area
            continue
        a, b, c = _place(poses[link], skin.normals, n, 0.0)
        gap = depth.image[v, u] - z
        facing = abs(a * x + b * y + c * z) / z
        du, dv = skin.outward[n, 0], skin.outward[n, 1]
        if du == 0 and dv == 0:
            tally[link, MATCH if abs(gap) * max(facing, 0.5) < tolerance else HIDDEN if gap < 0 else THROUGH] += area
            histogram[min(int(abs(gap) * facing / _BIN), 99)] += abs(gap) < 0.04
        elif gap > -3 * tolerance:  # the outline itself is too noisy to judge, but what lies beside it is not
            step = 2.5 + 0.012 * depth.pinhole[0] / z
            column, row = int(u + 0.5 + du * step), int(v + 0.5 + dv * step)
            if 0 <= column < width and 0 <= row < height:
                beside = depth.image[row, column]
                tally[link, OUTLINE] += area
                tally[link, FREE] += area * (beside <= 0 or beside > z + 0.03)
    return tally, _quantile(histogram, 0.8)


@njit(cache=True)
def _quantile(histogram: Array, share: float) -> float:
    running = np.cumsum(histogram)
    return float((np.argmax(running >= running[-1] * share) + 0.5) * _BIN)

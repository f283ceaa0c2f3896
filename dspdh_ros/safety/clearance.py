"""The least distance from the robot to anything that is neither the robot nor the fixed scene."""

import math
from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.geometry import Array
from dspdh_ros.pose import Pose
from dspdh_ros.safety.envelope import SPARSE, Envelope
from dspdh_ros.safety.fixed_scene import FixedScene
from dspdh_ros.safety.self_filter import pixel_rays
from dspdh_ros.sensing.camera import Camera

_MOST_POINTS = 3000


class Clearance(NamedTuple):
    """In metres and the optical frame."""

    distance: float
    """+Inf when clear, NaN when not known, and 0 when something reaches into the margin."""
    reason: str = ""
    """Why it is not known."""
    link: str = ""
    robot_point: Array | None = None
    point: Array | None = None


def measure(
    envelope: Envelope, scene: FixedScene | None, pose: Pose, depth: Array, mask: Array, camera: Camera, limit: float
) -> Clearance:
    """The clearance in one frame (in metres) with the robot's mask; beyond `limit` it is clear."""
    if scene is None:
        return Clearance(math.nan, "no fixed scene has been learnt")
    if scene.camera != camera:
        return Clearance(math.nan, "the scene was learnt with other intrinsics or another image size")
    if not envelope.is_whole(pose) or pose.hidden_share > 0.5:
        return Clearance(math.nan, "the robot, or a part of it, is lost or hidden")
    if np.linalg.norm(pose.fitted_poses[0, :3, 3] - scene.base) > 0.04:
        return Clearance(math.nan, "the camera has moved since the scene was learnt")
    bodies = envelope.placed(pose)
    sparse = np.hstack([_moved(transform, solid.sparse) for solid, transform in bodies])
    points = _foreign(depth, mask, scene.depth, pixel_rays(camera), max(round(camera.fx / 300), 1))
    points = points[((points > sparse.min(1) - limit) & (points < sparse.max(1) + limit)).all(1)]
    points = points[:: len(points) // _MOST_POINTS + 1]
    rough = _distances(points, sparse)
    if not len(points) or rough.min() > limit + SPARSE:
        return Clearance(math.inf)
    points = points[np.argsort(rough)[:100]]
    dense = np.hstack([_moved(transform, solid.points) for solid, transform in bodies])
    distances = _distances(points, dense)
    # The very nearest reading is as near as noise ever makes it.
    index = np.argsort(distances)[min(2, len(points) - 1)]
    distance, nearest = float(distances[index]), np.square(dense.T - points[index]).sum(1).argmin()
    if distance > limit:
        return Clearance(math.inf)
    link = pose.link_names[np.concatenate([solid.links for solid, _ in bodies])[nearest]]
    return Clearance(distance * (distance > envelope.margin + 0.005), "", link, dense[:, nearest], points[index])


def _moved(transform: Array, points: Array) -> Array:
    """(3, N) float32."""
    matrix = transform.astype(np.float32)
    return np.asarray(matrix[:3, :3] @ points.T + matrix[:3, 3:])


@njit(cache=True, nogil=True)
def _foreign(depth: Array, mask: Array, fixed: Array, rays: Array, step: int) -> Array:
    """The readings before the fixed scene that form a surface. Flying pixels scatter in depth, and do not."""
    rows, columns = depth.shape[0] // step, depth.shape[1] // step
    new = np.zeros((rows, columns), np.float32)
    for v in range(rows):
        for u in range(columns):
            z = depth[v * step, u * step]
            if z > 0 and not mask[v * step, u * step] and z < fixed[v * step, u * step] - 0.02 - 0.003 * z * z:
                new[v, u] = z
    points, count = np.empty((rows * columns, 3), np.float32), 0
    for v in range(2, rows - 2):
        for u in range(2, columns - 2):
            z = new[v, u]
            if z > 0:
                support, total = 0, 0.0
                for row in range(v - 2, v + 3):
                    for column in range(u - 2, u + 3):
                        if abs(new[row, column] - z) < 0.015 + 0.005 * z:
                            support, total = support + 1, total + new[row, column]
                if support >= 12:
                    points[count, 2] = total / support
                    for axis in range(2):
                        points[count, axis] = rays[v * step, u * step, axis] * points[count, 2]
                    count += 1
    return points[:count]


@njit(cache=True, nogil=True, fastmath=True)
def _distances(points: Array, surface: Array) -> Array:
    """From each point (N, 3) to the nearest of (3, M). The inner loop runs over points, so it vectorises."""
    x, y, z = points[:, 0].copy(), points[:, 1].copy(), points[:, 2].copy()
    least = np.full(len(points), 1e9, np.float32)
    for m in range(surface.shape[1]):
        a, b, c = surface[0, m], surface[1, m], surface[2, m]
        for n in range(len(x)):
            dx, dy, dz = x[n] - a, y[n] - b, z[n] - c
            least[n] = min(least[n], dx * dx + dy * dy + dz * dz)
    return np.sqrt(least)


def warm_up() -> None:
    """Compile now, and not on a live frame."""
    image = np.zeros((8, 8), np.float32)
    points = _foreign(image, image.astype(np.uint8), image, np.zeros((8, 8, 2), np.float32), 1)
    _distances(points, np.zeros((3, 2), np.float32))

"""The least distance from the robot to anything that is neither the robot nor the fixed scene."""

import math
from enum import Enum
from typing import Literal, NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.geometry import Array
from dspdh_ros.pose import Pose
from dspdh_ros.reasons import Reason
from dspdh_ros.safety.envelope import SPARSE, Envelope
from dspdh_ros.safety.fixed_scene import FixedScene
from dspdh_ros.safety.self_filter import pixel_rays
from dspdh_ros.sensing.camera import Camera

_MOST_POINTS = 3000


class Limit(str, Enum):
    """What the nearest place where somebody could be is. Compares equal to its text."""

    SEEN = "seen"
    HIDDEN = "hidden"
    NO_READINGS = "no_readings"
    VIEW_EDGE = "view_edge"

    def __str__(self) -> str:
        return self.value


class Clearance(NamedTuple):
    """In metres and the optical frame."""

    distance: float
    """+Inf when clear, NaN when not known, and 0 when something reaches into the margin."""
    reason: Reason | Literal[""] = ""
    """Why it is not known."""
    link: str = ""
    robot_point: Array | None = None
    point: Array | None = None
    seen: float = math.nan
    limit: Limit | Literal[""] = ""


def measure(
    envelope: Envelope, scene: FixedScene | None, pose: Pose, depth: Array, mask: Array, camera: Camera, limit: float
) -> Clearance:
    """The clearance in one frame (in metres) with the robot's mask; beyond `limit` it is clear."""
    if scene is None:
        return Clearance(math.nan, Reason.NO_SCENE)
    if scene.camera != camera:
        return Clearance(math.nan, Reason.SCENE_OF_OTHER_CAMERA)
    if not envelope.is_whole(pose) or pose.hidden_share > 0.5:
        return Clearance(math.nan, Reason.ROBOT_NOT_WHOLE)
    if np.linalg.norm(pose.fitted_poses[0, :3, 3] / pose.depth_scale - scene.base) > 0.04:
        return Clearance(math.nan, Reason.SCENE_MOVED)
    bodies = envelope.placed(pose)
    sparse = np.hstack([_moved(transform, solid.sparse) for solid, transform in bodies])
    step = max(round(camera.fx / 300), 1)
    points = _foreign(depth, mask, scene.depth, pixel_rays(camera), step) * np.float32(pose.depth_scale)
    points = points[((points > sparse.min(1) - limit) & (points < sparse.max(1) + limit)).all(1)]
    points = points[:: len(points) // _MOST_POINTS + 1]
    rough = _distances(points, sparse)
    if not len(points) or rough.min() > limit + SPARSE:
        return Clearance(math.inf, seen=math.inf)
    points = points[np.argsort(rough)[:100]]
    dense = np.hstack([_moved(transform, solid.points) for solid, transform in bodies])
    distances = _distances(points, dense)
    # The very nearest reading is as near as noise ever makes it.
    index = np.argsort(distances)[min(1, len(points) - 1)]
    distance, nearest = float(distances[index]), np.square(dense.T - points[index]).sum(1).argmin()
    if distance > limit:
        return Clearance(math.inf, seen=math.inf)
    link = pose.link_names[np.concatenate([solid.links for solid, _ in bodies])[nearest]]
    touching = distance <= envelope.margin(pose) + 0.005
    distance -= float(points[index, 2]) * step / camera.fx  # sensors lose the outermost pixel of a thing
    distance = 0.0 if touching else max(distance, 0.0)
    return Clearance(distance, "", link, dense[:, nearest], points[index], distance, Limit.SEEN)


def _moved(transform: Array, points: Array) -> Array:
    """(3, N) float32."""
    matrix = transform.astype(np.float32)
    return np.asarray(matrix[:3, :3] @ points.T + matrix[:3, 3:])


@njit(cache=True, nogil=True)
def _foreign(depth: Array, mask: Array, fixed: Array, rays: Array, step: int) -> Array:
    """The readings before the fixed scene that form a surface. Flying pixels scatter in depth, and do not.

    Where the robot hid the scene while it was learnt, a reading behind its place counts if it continues a new one.
    """
    rows, columns = depth.shape[0] // step, depth.shape[1] // step
    new, open_to_doubt = np.zeros((rows, columns), np.float32), np.zeros((rows, columns), np.float32)
    for v in range(2, rows - 2):
        for u in range(2, columns - 2):
            z, limit = depth[v * step, u * step], fixed[v * step, u * step]
            if z > 0 and not mask[v * step, u * step]:
                if z < abs(limit) - 0.02:
                    new[v, u] = z
                elif limit <= 0:
                    open_to_doubt[v, u] = z
    cells, count = np.empty((rows * columns, 2), np.int32), 0
    for v in range(2, rows - 2):
        for u in range(2, columns - 2):
            if new[v, u] > 0 and _surface(new, v, u, 12) > 0:
                cells[count, 0], cells[count, 1], count = v, u, count + 1
            elif new[v, u] > 0:  # perhaps the rim of a surface, which is often its nearest part
                open_to_doubt[v, u] = new[v, u]
    done = 0
    while done < count:
        v, u, done = cells[done, 0], cells[done, 1], done + 1
        for row in range(v - 2, v + 3):
            for column in range(u - 2, u + 3):
                if open_to_doubt[row, column] > 0 and abs(open_to_doubt[row, column] - new[v, u]) < 0.02:
                    new[row, column], open_to_doubt[row, column] = open_to_doubt[row, column], 0
                    cells[count, 0], cells[count, 1], count = row, column, count + 1
    points = np.empty((count, 3), np.float32)
    for n in range(count):
        v, u = cells[n, 0], cells[n, 1]
        points[n, 2] = _surface(new, v, u, 3)
        for axis in range(2):
            points[n, axis] = rays[v * step, u * step, axis] * points[n, 2]
    return points[points[:, 2] > 0]


@njit(cache=True)
def _surface(depth: Array, v: int, u: int, fewest: int) -> float:
    """The mean depth of the readings that lie with a pixel's, or 0 if they are too few to be a surface."""
    support, total = 0, 0.0
    for row in range(v - 2, v + 3):
        for column in range(u - 2, u + 3):
            if abs(depth[row, column] - depth[v, u]) < 0.015 + 0.005 * depth[v, u]:
                support, total = support + 1, total + depth[row, column]
    return total / support if support >= fewest else 0.0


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

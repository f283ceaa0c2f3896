"""A rough score for thousands of poses of a rigid shape. Its points are compared with the depth, without drawing it."""

import math

import numpy as np
from numba import njit

from dspdh_ros.detection.oriented_points import OrientedPoints
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.camera import Camera

_MATCH = 1.0
"""A reading this close to the robot's surface matches it."""
_OUTLINE_FACING, _OUTLINE_MARGIN = 0.3, 1.2
"""Points that face the camera by a smaller cosine are on the outline, and there should be free space this far out."""
_SEEN_THROUGH_COST, _OUTLINE_WEIGHT = 1.0, 0.5
_BY_CHANCE = 0.35
"""The score of a point in view that any wall or table can give."""


def rough_scores(
    poses: Array, shape: OrientedPoints, depth: Array, camera: Camera, spacing: float, hidden_cost: float = 0.5
) -> Array:
    """(2, N): each pose's score, and the most that it could be. `depth` is in metres.

    The score counts the matched points and the free outline, less what is seen through, hidden or due to chance.
    Without the cost for each hidden point, any pose behind a wall would do.
    """
    points, normals = (np.ascontiguousarray(array[::2]) for array in shape)
    intrinsics = np.array([camera.fx, camera.fy, camera.cx, camera.cy])
    return _scores(poses, points, normals, depth, intrinsics, spacing, hidden_cost)


@njit(cache=True, nogil=True, fastmath=True)
def _scores(
    poses: Array, points: Array, normals: Array, depth: Array, intrinsics: Array, spacing: float, hidden_cost: float
) -> Array:
    scores, p, normal = np.zeros((2, len(poses))), np.empty(3), np.empty(3)
    margin, tolerance = _OUTLINE_MARGIN * spacing, _MATCH * spacing
    for n in range(len(poses)):
        m, total, mass = poses[n], 0.0, 1e-9
        for j in range(len(points)):
            for i in range(3):
                p[i] = m[i, 0] * points[j, 0] + m[i, 1] * points[j, 1] + m[i, 2] * points[j, 2] + m[i, 3]
                normal[i] = m[i, 0] * normals[j, 0] + m[i, 1] * normals[j, 1] + m[i, 2] * normals[j, 2]
            facing = -(p[0] * normal[0] + p[1] * normal[1] + p[2] * normal[2])
            facing /= math.sqrt(p[0] ** 2 + p[1] ** 2 + p[2] ** 2) + 1e-9
            if facing < -_OUTLINE_FACING:
                continue
            own = _reading(depth, intrinsics, p[0], p[1], p[2])
            gap = (own - p[2]) / tolerance
            weight = facing if facing > _OUTLINE_FACING else _OUTLINE_WEIGHT
            mass += weight
            if own < 0:  # What is out of view counts neither way.
                continue
            if own > 0 and gap < -2:
                total -= hidden_cost * weight
                continue
            total -= _BY_CHANCE * weight
            if facing > _OUTLINE_FACING:
                if own > 0:
                    total += facing * max(1 - gap * gap, -_SEEN_THROUGH_COST if gap > 0 else 0.0)
            else:
                x, y, z = p[0] + margin * normal[0], p[1] + margin * normal[1], p[2] + margin * normal[2]
                beside = _reading(depth, intrinsics, x, y, z)
                x, y, z = p[0] - margin * normal[0], p[1] - margin * normal[1], p[2] - margin * normal[2]
                within = _reading(depth, intrinsics, x, y, z)
                if within > 0 and abs(within - z) < 2.5 * tolerance and (beside == 0 or beside > within + tolerance):
                    total += _OUTLINE_WEIGHT
        scores[0, n], scores[1, n] = total, mass
    return scores


@njit(cache=True, nogil=True, fastmath=True)
def _reading(depth: Array, intrinsics: Array, x: float, y: float, z: float) -> float:
    """The depth that is read in a point's direction: 0 for none, and -1 outside the image."""
    if z < 0.01:
        return -1.0
    u, v = intrinsics[0] * x / z + intrinsics[2] + 0.5, intrinsics[1] * y / z + intrinsics[3] + 0.5
    return depth[int(v), int(u)] if 0 <= u < depth.shape[1] and 0 <= v < depth.shape[0] else -1.0

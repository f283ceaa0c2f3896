"""Which pixels of a depth image are the robot."""

from functools import lru_cache
from itertools import product

import numpy as np
from numba import njit

from dspdh_ros.geometry import Array, apply
from dspdh_ros.pose import Pose
from dspdh_ros.safety.envelope import Envelope
from dspdh_ros.sensing.camera import Camera

_CORNERS = np.array(list(product((0, 1), repeat=3)))


@lru_cache(maxsize=2)
def pixel_rays(camera: Camera) -> Array:
    """(H, W, 2): every pixel's x/z and y/z."""
    pixels = np.indices((camera.height, camera.width))[::-1].reshape(2, -1).T
    return camera.rays(pixels).astype(np.float32).reshape(camera.height, camera.width, 2)


def robot_mask(envelope: Envelope, pose: Pose, depth: Array, camera: Camera) -> Array:
    """uint8, 255 for readings (in metres) on the robot or flying off its edges. Empty without a pose."""
    mask, rays = np.zeros(depth.shape, np.uint8), pixel_rays(camera)
    size = np.array([camera.width, camera.height])
    for solid, camera_from_body in envelope.placed(pose):
        box = camera.project(apply(camera_from_body, solid.corner + _CORNERS * solid.distances.shape * solid.voxel))
        slack = 0.1 * np.ptp(box, axis=0) * bool(camera.distortion)  # a lens bends the box's edges
        window = np.array([box.min(0) - slack, box.max(0) + slack + 2]) if np.isfinite(box).all() else [0 * size, size]
        grid_from_camera = np.linalg.inv(camera_from_body)[:3]
        grid_from_camera[:, 3] -= solid.corner
        _mark(
            mask,
            depth,
            rays,
            solid.distances,
            envelope.margin(pose),
            grid_from_camera / solid.voxel,
            np.clip(window, 0, size).astype(np.int64),
        )
    _mark_strays(mask, depth, max(round(camera.fx / 300), 1))
    return mask


@njit(cache=True, nogil=True, fastmath=True)
def _mark(mask: Array, depth: Array, rays: Array, distances: Array, margin: float, m: Array, window: Array) -> None:
    for v in range(window[0, 1], window[1, 1]):
        for u in range(window[0, 0], window[1, 0]):
            z = depth[v, u]
            x, y = rays[v, u, 0] * z, rays[v, u, 1] * z
            i = m[0, 0] * x + m[0, 1] * y + m[0, 2] * z + m[0, 3]
            j = m[1, 0] * x + m[1, 1] * y + m[1, 2] * z + m[1, 3]
            k = m[2, 0] * x + m[2, 1] * y + m[2, 2] * z + m[2, 3]
            within = (
                (z > 0)
                & (min(i, j, k) >= 0)
                & (i < distances.shape[0])
                & (j < distances.shape[1])
                & (k < distances.shape[2])
            )
            if within and distances[int(i), int(j), int(k)] <= margin:
                mask[v, u] = 255


@njit(cache=True, nogil=True)
def _mark_strays(mask: Array, depth: Array, reach: int) -> None:
    """Add the readings beside the robot that belong to no surface: those that mix it with what lies behind."""
    height, width = mask.shape
    edge = 2 * reach
    for v in range(edge, height - edge):
        for u in range(edge, width - edge):
            near = 0
            for step in (reach, edge):
                near |= mask[v - step, u] | mask[v + step, u] | mask[v, u - step] | mask[v, u + step]
            if near < 255 or mask[v, u] or depth[v, u] <= 0:
                continue
            support = 0
            for row in range(v - 2, v + 3):
                for column in range(u - 2, u + 3):
                    support += mask[row, column] < 255 and abs(depth[row, column] - depth[v, u]) < 0.015 * depth[v, u]
            if support < 5:
                mask[v, u] = 1
    for v in range(height):
        for u in range(width):
            mask[v, u] = 255 if mask[v, u] else 0


def warm_up() -> None:
    """Compile now, and not on a live frame."""
    mask, depth, rays = np.zeros((8, 8), np.uint8), np.zeros((8, 8), np.float32), np.zeros((8, 8, 2), np.float32)
    _mark(mask, depth, rays, np.zeros((2, 2, 2), np.float32), 0.0, np.zeros((3, 4)), np.zeros((2, 2), np.int64))
    _mark_strays(mask, depth, 1)

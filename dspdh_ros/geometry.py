"""Rigid transforms as 4x4 matrices. `a_from_b` takes points in frame b to frame a."""

from typing import Any

import numpy as np
from numba import njit
from numpy.typing import ArrayLike, NDArray
from scipy.spatial.transform import Rotation

Array = NDArray[Any]

BODY_FROM_OPTICAL = np.array([[0, 0, 1, 0], [-1, 0, 0, 0], [0, -1, 0, 0], [0, 0, 0, 1]], float)
"""From the optical frame (x right, y down, z forward) to a body frame (x forward, y left, z up)."""


def rigid(rotation_vector: ArrayLike = (0, 0, 0), translation: ArrayLike = (0, 0, 0)) -> Array:
    """The transform that rotates by a rotation vector, in radians, and then translates."""
    matrix = np.eye(4)
    matrix[:3, :3] = Rotation.from_rotvec(np.array(rotation_vector, float)).as_matrix()
    matrix[:3, 3] = translation
    return matrix


def from_quaternion(quaternion: Array, translation: ArrayLike) -> Array:
    """The transform of an (x, y, z, w) quaternion and a translation, or a stack of them."""
    matrix = np.zeros((*quaternion.shape[:-1], 4, 4))
    matrix[..., :3, :3] = Rotation.from_quat(quaternion).as_matrix()
    matrix[..., :3, 3] = translation
    matrix[..., 3, 3] = 1
    return matrix


def quaternions(transforms: Array) -> Array:
    """The (x, y, z, w) quaternions of one transform or of a stack."""
    rotations = np.array(transforms[..., :3, :3], float, order="C")
    return _quaternions(rotations.reshape(-1, 3, 3)).reshape(*rotations.shape[:-2], 4)


@njit(cache=True)
def _quaternions(rotations: Array) -> Array:
    """Shepperd's method. Every frame needs it, and SciPy's checks of its input take thirty times as long."""
    result = np.empty((len(rotations), 4))
    for m, q in zip(rotations, result):  # noqa: B905 (Numba has no `strict`)
        i = 0 if m[0, 0] >= max(m[1, 1], m[2, 2]) else 1 if m[1, 1] >= m[2, 2] else 2
        j, k, trace = (i + 1) % 3, (i + 2) % 3, m[0, 0] + m[1, 1] + m[2, 2]
        if trace > m[i, i]:
            q[0], q[1], q[2], q[3] = m[2, 1] - m[1, 2], m[0, 2] - m[2, 0], m[1, 0] - m[0, 1], 1 + trace
        else:
            q[i], q[j], q[k], q[3] = 1 - trace + 2 * m[i, i], m[j, i] + m[i, j], m[k, i] + m[i, k], m[k, j] - m[j, k]
        length = np.sqrt(q[0] ** 2 + q[1] ** 2 + q[2] ** 2 + q[3] ** 2)
        for n in range(4):
            q[n] /= length
    return result


def rotation_between(a: Array, b: Array) -> Array:
    """The rotation vector that takes orientation `a` to `b`, in the frame that both are given in."""
    return np.asarray(Rotation.from_matrix(b[:3, :3] @ a[:3, :3].T).as_rotvec())


def apply(transform: Array, points: Array) -> Array:
    """Transform points (..., 3) by one matrix (4, 4), or each point by its own matrix (..., 4, 4)."""
    return np.asarray((transform[..., :3, :3] @ points[..., None])[..., 0] + transform[..., :3, 3])


@njit(cache=True)
def relative(a: Array, b: Array) -> Array:
    """`inv(a) @ b` of two rigid transforms."""
    out = np.eye(4)
    for i in range(3):
        for j in range(4):
            out[i, j] = 0.0
            for k in range(3):
                out[i, j] += a[k, i] * (b[k, j] - (a[k, 3] if j == 3 else 0.0))
    return out


def look_at(eye: Array, target: Array, roll: float = 0.0) -> Array:
    """`camera_from_world` of an optical frame at `eye` that faces `target`, in a world whose z is up."""
    x, y, z = target - eye
    yaw, pitch = np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))
    turn = Rotation.from_euler("ZXZ", [yaw - np.pi / 2, pitch - np.pi / 2, roll])
    return np.linalg.inv(rigid(turn.as_rotvec(), eye))


def align(source: Array, target: Array, weights: Array) -> Array:
    """The rigid transform that maps `source` (N, 3) onto `target` with the least weighted squared error (Kabsch)."""
    source_centre = weights @ source / weights.sum()
    target_centre = weights @ target / weights.sum()
    u, _, vt = np.linalg.svd((target - target_centre).T * weights @ (source - source_centre))
    matrix = np.eye(4)
    matrix[:3, :3] = u * (1, 1, np.linalg.det(u @ vt)) @ vt
    matrix[:3, 3] = target_centre - matrix[:3, :3] @ source_centre
    return matrix

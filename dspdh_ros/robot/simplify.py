"""Mesh simplification by quadric error (Garland and Heckbert, SIGGRAPH 1997)."""

import numpy as np
from numba import njit

from dspdh_ros.geometry import Array

_MAX_PASSES = 60
_MIN_REDUCTION = 0.002
"""A pass that removes a smaller share of the faces is the last."""
_BOUNDARY_WEIGHT = 10.0
"""The weight of the planes that keep the boundary of an open mesh in place."""
_MIN_NORMAL_COSINE = 0.25
"""The least cosine between a face's normals before and after a collapse."""


def simplify(vertices: Array, faces: Array, tolerance: float) -> Array:
    """Return fewer faces on the same vertices, which stay within about `tolerance` of the original surface.

    Each pass collapses edges, cheapest first, by moving a vertex onto a neighbour. The cost of a move is the mean
    squared distance from the new position to the planes of the original faces that were merged into the vertex.
    """
    vertices = np.ascontiguousarray(vertices, float)
    faces = _non_degenerate(np.asarray(faces, np.int64))
    quadrics = _quadrics(vertices, faces)
    for _ in range(_MAX_PASSES):
        costs, targets = _cheapest_moves(vertices, faces, quadrics)
        movers = np.flatnonzero(costs <= tolerance**2)
        corners = faces.ravel()
        starts = np.append(0, np.bincount(corners, minlength=len(vertices)).cumsum())
        moved = faces.copy()
        # Flat regions give many equal costs, which NumPy's default sort orders differently on different CPUs.
        movers = movers[costs[movers].argsort(kind="stable")]
        _collapse(vertices, moved, quadrics, movers, targets, corners.argsort() // 3, starts)
        before = len(faces)
        faces = _non_degenerate(moved)
        if len(faces) >= (1 - _MIN_REDUCTION) * before:
            break
    return faces[np.sort(np.unique(np.sort(faces, axis=1), axis=0, return_index=True)[1])]


def _non_degenerate(faces: Array) -> Array:
    """The faces that have three different corners."""
    a, b, c = faces.T
    return np.asarray(faces[(a != b) & (b != c) & (c != a)])


def _quadrics(vertices: Array, faces: Array) -> Array:
    """(V, 4, 4): each vertex's weighted sum of p p', over the planes p of its faces and of its boundary edges."""
    starts, ends = faces.ravel(), faces[:, [1, 2, 0]].ravel()
    edges = vertices[ends] - vertices[starts]
    normals = np.cross(edges[::3], edges[1::3])
    _, edge, uses = np.unique(
        np.minimum(starts, ends) * len(vertices) + np.maximum(starts, ends), return_inverse=True, return_counts=True
    )
    boundary = np.flatnonzero(uses[edge] == 1)
    directions = np.concatenate([normals, np.cross(edges[boundary], normals[boundary // 3])])
    lengths = np.linalg.norm(directions, axis=1)
    directions /= np.maximum(lengths, 1e-30)[:, None]
    planes = np.column_stack([directions, -(directions * vertices[np.append(faces[:, 0], starts[boundary])]).sum(1)])
    weights = np.append(np.sqrt(lengths[: len(faces)]), _BOUNDARY_WEIGHT * np.linalg.norm(edges[boundary], axis=1))
    owners = np.concatenate([starts, starts[boundary], ends[boundary]])
    which = np.append(np.arange(len(starts)) // 3, np.tile(len(faces) + np.arange(len(boundary)), 2))
    quadrics = np.empty((len(vertices), 4, 4))
    for i, j in zip(*np.triu_indices(4), strict=True):
        terms = (weights * planes[:, i] * planes[:, j])[which]
        quadrics[:, i, j] = quadrics[:, j, i] = np.bincount(owners, terms, len(vertices))
    return quadrics


@njit(cache=True, nogil=True)
def _cheapest_moves(vertices: Array, faces: Array, quadrics: Array) -> tuple[Array, Array]:
    """For each vertex, the least cost of moving onto a neighbour, and that neighbour."""
    costs = np.full(len(vertices), np.inf)
    targets = np.zeros(len(vertices), np.int64)
    for face in range(len(faces)):
        for pair in range(6):
            a, b = faces[face, pair % 3], faces[face, (pair + 1 + pair // 3) % 3]
            q = quadrics[a]
            error = q[3, 3]
            for i in range(3):
                row = q[i, 0] * vertices[b, 0] + q[i, 1] * vertices[b, 1] + q[i, 2] * vertices[b, 2]
                error += vertices[b, i] * (row + 2 * q[i, 3])
            error /= q[0, 0] + q[1, 1] + q[2, 2] + 1e-30  # The normals have unit length, so this sums the weights.
            if error < costs[a]:
                costs[a], targets[a] = error, b
    return costs, targets


@njit(cache=True, nogil=True)
def _collapse(
    vertices: Array, faces: Array, quadrics: Array, movers: Array, targets: Array, around: Array, starts: Array
) -> None:
    """Make, in place, those moves that share no vertex with an earlier one and fold no face over.

    The faces of vertex v are `around[starts[v]:starts[v + 1]]`.
    """
    used = np.zeros(len(vertices), np.bool_)
    for a in movers:
        b = targets[a]
        allowed = not (used[a] or used[b])
        for face in around[starts[a] : starts[a + 1]]:
            corner = 0 if faces[face, 0] == a else 1 if faces[face, 1] == a else 2
            c, d = faces[face, (corner + 1) % 3], faces[face, (corner + 2) % 3]
            if allowed and c != b and d != b:
                allowed = not _folds(vertices, a, b, c, d)
        if not allowed:
            continue
        used[a] = used[b] = True
        for i in range(16):
            quadrics[b, i // 4, i % 4] += quadrics[a, i // 4, i % 4]
        for face in around[starts[a] : starts[a + 1]]:
            for corner in range(3):
                if faces[face, corner] == a:
                    faces[face, corner] = b


@njit(cache=True)
def _folds(vertices: Array, a: int, b: int, c: int, d: int) -> bool:
    """Whether the face (a, c, d) turns sharply when a moves to b."""
    product = old = new = 0.0
    for i in range(3):
        j, k = (i + 1) % 3, (i + 2) % 3
        u, v = vertices[d, j] - vertices[c, j], vertices[d, k] - vertices[c, k]
        before = u * (vertices[a, k] - vertices[c, k]) - v * (vertices[a, j] - vertices[c, j])
        after = u * (vertices[b, k] - vertices[c, k]) - v * (vertices[b, j] - vertices[c, j])
        product += before * after
        old += before * before
        new += after * after
    return product < _MIN_NORMAL_COSINE * (old * new) ** 0.5

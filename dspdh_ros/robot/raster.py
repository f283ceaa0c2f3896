"""The one depth renderer: a z-buffer rasteriser that needs no display, OpenGL or torch."""

from typing import NamedTuple

import numpy as np
from numba import get_num_threads, njit, prange

from dspdh_ros.geometry import Array
from dspdh_ros.robot.mesh import Mesh
from dspdh_ros.sensing.camera import Camera

_NEAR = 0.02


class Rendering(NamedTuple):
    """Images of the camera's size."""

    depth: Array
    """float32 metres; 0 where nothing was hit."""
    instance: Array
    """int16 index of the transform that placed the surface; -1 where nothing was hit."""
    face: Array
    """int32 index into the mesh's faces; only meaningful where something was hit."""


def render(
    mesh: Mesh, camera_from_piece: Array, camera: Camera, pieces: Array | None = None, parallel: bool = False
) -> Rendering:
    """Draw `pieces` (by default each once), placed by affine transforms (N, 4, 4), through an ideal pinhole.

    Both sides of a face are drawn. `parallel` shares the rows among all cores; leave it off where other
    work keeps them busy.
    """
    shape = camera.height, camera.width
    out = Rendering(np.zeros(shape, np.float32), np.full(shape, -1, np.int16), np.empty(shape, np.int32))
    which = np.arange(len(camera_from_piece)) if pieces is None else np.asarray(pieces, np.int64)
    image_from_piece = camera.matrix @ camera_from_piece[:, :3]
    if parallel:
        _draw_bands(mesh, which, image_from_piece, out, get_num_threads())
    else:
        _draw(mesh, which, image_from_piece, out, 0, camera.height)
    return out


@njit(cache=True, parallel=True)
def _draw_bands(mesh: Mesh, pieces: Array, image_from_piece: Array, out: Rendering, bands: int) -> None:
    vertices, faces, vertex_start, face_start = mesh  # a parallel loop cannot take named tuples in
    depth, instance, face = out
    for band in prange(bands):
        top, bottom = np.int64(band) * len(depth) // bands, np.int64(band + 1) * len(depth) // bands
        whole = Mesh(vertices, faces, vertex_start, face_start)
        _draw(whole, pieces, image_from_piece, Rendering(depth, instance, face), top, bottom)


@njit(cache=True, nogil=True, error_model="numpy")
def _draw(mesh: Mesh, pieces: Array, image_from_piece: Array, out: Rendering, top: int, bottom: int) -> None:
    """Rasterise rows top to bottom in homogeneous coordinates, so that no triangle needs clipping."""
    nearness, instance, face_image = out  # holds 1/z, which is linear across a face, until the end
    width, most_vertices, most_faces = nearness.shape[1], 0, 0
    for piece in pieces:
        most_vertices = max(most_vertices, mesh.vertex_start[piece + 1] - mesh.vertex_start[piece])
        most_faces = max(most_faces, mesh.face_start[piece + 1] - mesh.face_start[piece])
    point, box = np.empty((3, most_vertices)), np.empty((4, most_vertices), np.int32)
    covering = np.empty((most_faces + 1, 5), np.int32)
    for n, piece in enumerate(pieces):
        vertices = mesh.vertices[mesh.vertex_start[piece] : mesh.vertex_start[piece + 1]]
        faces = mesh.faces[mesh.face_start[piece] : mesh.face_start[piece + 1]]
        _project(vertices, image_from_piece[n], width, top, bottom, point, box)
        for k in range(_list_covering(faces, box, covering)):
            index, left, right = np.uint32(covering[k, 0]), covering[k, 1], covering[k, 2]
            a, b, c = np.uint32(faces[index, 0]), np.uint32(faces[index, 1]), np.uint32(faces[index, 2])
            e0, e1, e2 = _cross(point, b, c), _cross(point, c, a), _cross(point, a, b)
            volume = e0[0] * point[0, a] + e0[1] * point[1, a] + e0[2] * point[2, a]
            if not abs(volume) > 1e-12 or max(point[2, a], point[2, b], point[2, c]) <= _NEAR:
                continue
            scale, face = 1 / volume, mesh.face_start[piece] + index
            gains = e0[0] * scale, e1[0] * scale, e2[0] * scale
            slope = gains[0] + gains[1] + gains[2]
            # An edge bounds a row's span from the left or from the right. A level one passes all of it, or none.
            shifts = _per_bias(gains[0]), _per_bias(gains[1]), _per_bias(gains[2])
            for row in range(np.uint32(covering[k, 3]), np.uint32(covering[k, 4] + 1)):
                biases = (e0[1] * row + e0[2]) * scale, (e1[1] * row + e1[2]) * scale, (e2[1] * row + e2[2]) * scale
                start, end, level = float(left), float(right), biases[0] + biases[1] + biases[2]
                for edge in range(3):
                    crossing = biases[edge] * shifts[edge]
                    start = max(start, crossing - 1e-6 if shifts[edge] < 0 else start)
                    end = min(end, crossing + 1e-6 if shifts[edge] > 0 else end)
                if start > end:
                    continue
                for column in range(np.uint32(np.ceil(start)), np.uint32(end + 1)):
                    near = np.float32(level + slope * column)
                    if near > nearness[row, column]:
                        nearness[row, column], instance[row, column], face_image[row, column] = near, n, face
    for row in range(top, bottom):
        line = nearness[row]
        for column in range(width):
            line[column] = np.float32(1) / line[column] if line[column] > 0 else np.float32(0)


@njit(cache=True, error_model="numpy", fastmath={"nnan", "nsz", "contract"})
def _project(vertices: Array, m: Array, width: int, top: int, bottom: int, point: Array, box: Array) -> None:
    """Write each vertex's homogeneous pixel, and the first and last column and row that a face with it can reach."""
    for k in range(3):
        a, b, c, d, coordinates = m[k, 0], m[k, 1], m[k, 2], m[k, 3], point[k]
        for i in range(len(vertices)):
            coordinates[i] = a * vertices[i, 0] + b * vertices[i, 1] + c * vertices[i, 2] + d
    for axis, (low, high) in enumerate(((0.0, width - 1.0), (float(top), bottom - 1.0))):
        along, depths, first, last = point[axis], point[2], box[2 * axis], box[2 * axis + 1]
        for i in range(len(vertices)):
            place, ahead = along[i] / depths[i], depths[i] > _NEAR
            first[i] = np.int32(np.ceil(min(max(place, low), high + 1)) if ahead else low)
            last[i] = np.int32(np.floor(min(max(place, low - 1), high)) if ahead else high)


@njit(cache=True)
def _list_covering(faces: Array, box: Array, covering: Array) -> int:
    """List the faces whose box holds a pixel's centre, each with that box, and count them.

    Most faces of a distant robot hold none, in no order that a branch predictor could learn, so there is no branch.
    """
    count = np.uint32(0)
    for face in range(len(faces)):
        a, b, c = np.uint32(faces[face, 0]), np.uint32(faces[face, 1]), np.uint32(faces[face, 2])
        left, right = min(box[0, a], box[0, b], box[0, c]), max(box[1, a], box[1, b], box[1, c])
        upper, lower = min(box[2, a], box[2, b], box[2, c]), max(box[3, a], box[3, b], box[3, c])
        covering[count, 0], covering[count, 1], covering[count, 2] = face, left, right
        covering[count, 3], covering[count, 4] = upper, lower
        count += np.uint32((left <= right) & (upper <= lower))
    return int(count)


@njit(cache=True, inline="always", error_model="numpy")
def _per_bias(gain: float) -> float:
    """The column at which `gain * column + bias` is zero, per unit of `bias`."""
    return -1 / (gain if gain != 0 else 1e-30)


@njit(cache=True, inline="always")
def _cross(p: Array, a: int, b: int) -> tuple[float, float, float]:
    return (
        p[1, a] * p[2, b] - p[2, a] * p[1, b],
        p[2, a] * p[0, b] - p[0, a] * p[2, b],
        p[0, a] * p[1, b] - p[1, a] * p[0, b],
    )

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
    vertices, faces = mesh.vertices, mesh.faces
    width = nearness.shape[1]
    point, box = np.empty((len(vertices), 3)), np.empty((len(vertices), 4), np.int32)
    for n in range(len(pieces)):
        m, first = image_from_piece[n], mesh.vertex_start[pieces[n]]
        for i in range(mesh.vertex_start[pieces[n] + 1] - first):
            x, y, z = vertices[first + i, 0], vertices[first + i, 1], vertices[first + i, 2]
            for k in range(3):
                point[i, k] = m[k, 0] * x + m[k, 1] * y + m[k, 2] * z + m[k, 3]
            if point[i, 2] > _NEAR:
                u = min(max(point[i, 0] / point[i, 2], -1.0), width)
                v = min(max(point[i, 1] / point[i, 2], top - 1.0), bottom)
                box[i, 0], box[i, 1], box[i, 2], box[i, 3] = np.ceil(u), np.floor(u), np.ceil(v), np.floor(v)
            else:
                box[i, 0], box[i, 1], box[i, 2], box[i, 3] = 0, width, top, bottom
        for face in range(mesh.face_start[pieces[n]], mesh.face_start[pieces[n] + 1]):
            a, b, c = faces[face, 0], faces[face, 1], faces[face, 2]
            left, right = max(min(box[a, 0], box[b, 0], box[c, 0]), 0), max(box[a, 1], box[b, 1], box[c, 1])
            upper, lower = max(min(box[a, 2], box[b, 2], box[c, 2]), top), max(box[a, 3], box[b, 3], box[c, 3])
            right, lower = min(right, width - 1), min(lower, bottom - 1)
            if (left > right) | (upper > lower) or max(point[a, 2], point[b, 2], point[c, 2]) <= _NEAR:
                continue
            e0, e1, e2 = _cross(point, b, c), _cross(point, c, a), _cross(point, a, b)
            volume = e0[0] * point[a, 0] + e0[1] * point[a, 1] + e0[2] * point[a, 2]
            if not abs(volume) > 1e-12:
                continue
            scale = 1 / volume
            slope = (e0[0] + e1[0] + e2[0]) * scale
            for row in range(upper, lower + 1):
                start, end, level = float(left), float(right), 0.0
                for edge in (e0, e1, e2):
                    gain, bias = edge[0] * scale, (edge[1] * row + edge[2]) * scale
                    level += bias
                    if gain > 0:
                        start = max(start, -bias / gain - 1e-6)
                    elif gain < 0:
                        end = min(end, -bias / gain + 1e-6)
                    elif bias < 0:
                        end = -1.0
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


@njit(cache=True, inline="always")
def _cross(p: Array, a: int, b: int) -> tuple[float, float, float]:
    return (
        p[a, 1] * p[b, 2] - p[a, 2] * p[b, 1],
        p[a, 2] * p[b, 0] - p[a, 0] * p[b, 2],
        p[a, 0] * p[b, 1] - p[a, 1] * p[b, 0],
    )

"""Reducing a CAD mesh to a surface that is quick to render: its outside only, in as few faces as keep its shape."""

import numpy as np

from dspdh_ros.geometry import Array, look_at
from dspdh_ros.robot.mesh import Mesh
from dspdh_ros.robot.raster import render
from dspdh_ros.robot.simplify import simplify
from dspdh_ros.sensing.camera import Camera

_CAMERA = Camera(400, 400, 1160, 1160, 200, 200)
"""A sphere at a distance of six radii just fills this camera's image."""


def decimate(vertices: Array, faces: Array, tolerance: float) -> tuple[Array, Array]:
    """Simplify one link's (vertices, faces) to within about `tolerance` metres, and drop the faces never seen."""
    if not len(faces):
        return vertices, faces
    fewer = simplify(vertices, faces, min(tolerance, 0.02 * np.ptp(vertices, axis=0).max()))
    vertices, faces = _with_used_vertices(vertices, fewer if len(fewer) else faces)
    middle = (vertices.min(0) + vertices.max(0)) / 2
    radius = max(np.linalg.norm(vertices - middle, axis=1).max(), 0.01)
    mesh = Mesh.of([(vertices, faces)])
    seen = np.zeros(len(faces), bool)
    for direction in np.random.default_rng(0).normal(size=(64, 3)):
        eye = middle + 6 * radius * direction / np.linalg.norm(direction)
        image = render(mesh, look_at(eye, middle)[None], _CAMERA)
        seen[image.face[image.depth > 0]] = True
    return _with_used_vertices(vertices, faces[seen])


def _with_used_vertices(vertices: Array, faces: Array) -> tuple[Array, Array]:
    used, renumbered = np.unique(faces, return_inverse=True)
    return vertices[used], renumbered.reshape(-1, 3)

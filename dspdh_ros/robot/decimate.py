"""CAD meshes to a surface that is quick to draw: only the outside, in as few faces as keep its shape."""

import numpy as np

from dspdh_ros.geometry import Array, look_at
from dspdh_ros.robot.mesh import Mesh
from dspdh_ros.robot.raster import render
from dspdh_ros.robot.simplify import simplify
from dspdh_ros.sensing.camera import Camera

_CAMERA = Camera(400, 400, 1160, 1160, 200, 200)
"""Just frames a sphere from six radii away."""


def decimate(vertices: Array, faces: Array, tolerance: float) -> tuple[Array, Array]:
    """One link, simplified to within about `tolerance` metres and without its hidden faces."""
    if not len(faces):
        return vertices, faces
    fewer = simplify(vertices, faces, min(tolerance, 0.02 * np.ptp(vertices, axis=0).max()))
    vertices, faces = _with_used_vertices(vertices, fewer if len(fewer) else faces)
    middle = (vertices.min(0) + vertices.max(0)) / 2
    radius = max(np.linalg.norm(vertices - middle, axis=1).max(), 0.01)
    mesh, seen = Mesh.of([(vertices, faces)]), np.zeros(len(faces), bool)
    for direction in np.random.default_rng(0).normal(size=(64, 3)):
        eye = middle + 6 * radius * direction / np.linalg.norm(direction)
        image = render(mesh, look_at(eye, middle)[None], _CAMERA)
        seen[image.face[image.depth > 0]] = True
    return _with_used_vertices(vertices, faces[seen])


def _with_used_vertices(vertices: Array, faces: Array) -> tuple[Array, Array]:
    used, renumbered = np.unique(faces, return_inverse=True)
    return vertices[used], renumbered.reshape(-1, 3)

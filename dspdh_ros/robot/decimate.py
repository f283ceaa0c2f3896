"""CAD meshes to a surface that is quick to draw: only the outside, in as few faces as keep its shape."""

import meshoptimizer
import numpy as np

from dspdh_ros.geometry import Array, look_at
from dspdh_ros.robot.mesh import Mesh
from dspdh_ros.robot.raster import render
from dspdh_ros.sensing.camera import Camera

_CAMERA = Camera(400, 400, 1160, 1160, 200, 200)
"""Just frames a sphere from six radii away."""


def decimate(vertices: Array, faces: Array, tolerance: float) -> tuple[Array, Array]:
    """One link, simplified to within about `tolerance` metres and without its hidden faces."""
    if not len(faces):
        return vertices, faces
    indices = np.zeros(faces.size, np.uint32)
    count = meshoptimizer.simplify(
        indices,
        faces.astype(np.uint32).ravel(),
        vertices.astype(np.float32),
        target_index_count=0,
        target_error=min(tolerance / np.ptp(vertices, axis=0).max(), 0.02),
    )
    faces = indices[:count].reshape(-1, 3) if count else faces
    middle = (vertices.min(0) + vertices.max(0)) / 2
    radius = max(np.linalg.norm(vertices - middle, axis=1).max(), 0.01)
    mesh, seen = Mesh.of([(vertices, faces)]), np.zeros(len(faces), bool)
    for direction in np.random.default_rng(0).normal(size=(64, 3)):
        eye = middle + 6 * radius * direction / np.linalg.norm(direction)
        image = render(mesh, look_at(eye, middle)[None], _CAMERA)
        seen[image.face[image.depth > 0]] = True
    used, renumbered = np.unique(faces[seen], return_inverse=True)
    return vertices[used], renumbered.reshape(-1, 3)

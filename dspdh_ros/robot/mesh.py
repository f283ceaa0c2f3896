"""Triangle meshes in rigid pieces: a robot's links, or the shapes that scenes are built from."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dspdh_ros.geometry import Array


class Mesh(NamedTuple):
    """Piece i owns `vertices[vertex_start[i]:vertex_start[i + 1]]`, and likewise its faces."""

    vertices: Array
    """(V, 3) float32, metres, each in its piece's frame."""
    faces: Array
    """(F, 3) int32, counted from the piece's first vertex."""
    vertex_start: Array
    face_start: Array

    @classmethod
    def of(cls, pieces: Sequence[tuple[Array, Array]]) -> "Mesh":
        """Build a mesh from (vertices, faces) pairs, any of which may be empty."""
        return cls(
            np.concatenate([np.reshape(vertices, (-1, 3)) for vertices, _ in pieces]).astype(np.float32),
            np.concatenate([np.reshape(faces, (-1, 3)) for _, faces in pieces]).astype(np.int32),
            np.cumsum([0, *(len(vertices) for vertices, _ in pieces)], dtype=np.int64),
            np.cumsum([0, *(len(faces) for _, faces in pieces)], dtype=np.int64),
        )

    def pieces(self) -> list[tuple[Array, Array]]:
        """The (vertices, faces) of each piece."""
        vertices = np.split(self.vertices, self.vertex_start[1:-1])
        return list(zip(vertices, np.split(self.faces, self.face_start[1:-1]), strict=True))

    def triangles(self) -> tuple[Array, Array]:
        """Every face's corners (F, 3, 3), and its piece (F,)."""
        piece = np.repeat(np.arange(len(self.face_start) - 1), np.diff(self.face_start))
        return self.vertices[self.faces + self.vertex_start[piece, None]].astype(float), piece

    def normals(self) -> Array:
        """(F, 3): each face's normal, whose length is the face's area."""
        corners, _ = self.triangles()
        return np.cross(corners[:, 1] - corners[:, 0], corners[:, 2] - corners[:, 0]) / 2

    def areas(self) -> Array:
        """(F,): each face's area."""
        return np.linalg.norm(self.normals(), axis=1)

    def sample(self, count: int) -> tuple[Array, Array]:
        """Points (count, 3) spread evenly over the area, the same every time, and the piece of each."""
        corners, piece = self.triangles()
        areas = self.areas()
        chosen = np.searchsorted(np.cumsum(areas), (np.arange(count) + 0.5) / count * areas.sum())
        weights = np.random.default_rng(0).dirichlet((1, 1, 1), count)
        return np.einsum("nc,nci->ni", weights, corners[chosen]), piece[chosen]


def _revolve(profile: Sequence[tuple[float, float]], sides: int) -> tuple[Array, Array]:
    """The (vertices, faces) of the surface that a profile of (radius, height) pairs sweeps about the z axis."""
    angles = (np.arange(sides) + 0.5) * 2 * np.pi / sides
    vertices = [(r * math.cos(a), r * math.sin(a), z) for r, z in profile for a in angles]
    faces = []
    for ring in range(len(profile) - 1):
        for side in range(sides):
            a, b = ring * sides + side, ring * sides + (side + 1) % sides
            if profile[ring][0] > 0:
                faces.append((a, b, a + sides))
            if profile[ring + 1][0] > 0:
                faces.append((b, b + sides, a + sides))
    return np.array(vertices), np.array(faces)


BOX, CYLINDER, BALL = range(3)
SHAPES = [
    _revolve([(0, -1), (2**0.5, -1), (2**0.5, 1), (0, 1)], 4),
    _revolve([(0, -1), (1, -1), (1, 1), (0, 1)], 14),
    _revolve([(round(math.sin(a), 9), -math.cos(a)) for a in np.linspace(0, np.pi, 8)], 12),
]
"""The meshes of a box, a cylinder and a ball, each of which spans -1 to 1."""

"""Samples of the robot's surface and outline, as a camera should see them."""

from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.geometry import Array, apply
from dspdh_ros.robot.description import Robot
from dspdh_ros.robot.raster import Rendering, render
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.image import Lens

_SURFACE_SAMPLES = 1600
_THINNING = 3
_STEP = 0.07
"""Metres by which the robot must lie before another of its parts for that edge to count as an outline."""
_LARGEST = 320
"""Pixels along a side of the drawing."""


class Samples(NamedTuple):
    """Points that ride on the robot's rigid bodies. Those of the surface come first, and then those of the outline.

    In both parts the samples of one body follow one another.
    """

    points: Array
    """(N, 3), each in the frame of its link."""
    normals: Array
    """(N, 3). On the outline they point away from the robot, across the line of sight."""
    links: Array
    """The carrier of each: see `Kinematics.carrier`."""
    extents: Array
    """What each stands for, across the line of sight: square metres of surface, or metres of outline."""
    first_outline: int

    def thinned(self) -> "Samples":
        """Every few of them, which is enough for the solver's first steps."""
        points, normals, links, extents = (np.ascontiguousarray(array[::_THINNING]) for array in self[:4])
        return Samples(points, normals, links, extents * _THINNING, -(-self.first_outline // _THINNING))


class Sampler:
    """Draws a robot at a resolution that suits its size, whatever the camera's, and samples the drawing."""

    def __init__(self, robot: Robot) -> None:
        self._mesh, pieces = robot.surface, robot.surface.pieces()
        # Grippers and stands differ from robot to robot, so they neither steer the fit nor judge it.
        self.drawn = np.flatnonzero(robot.essential & (np.diff(robot.surface.face_start) > 0))
        self._carriers = robot.kinematics.carrier[self.drawn]
        normals = robot.surface.normals()
        self._normals = normals / np.maximum(np.linalg.norm(normals, axis=1, keepdims=True), 1e-20)
        clouds = [pieces[link][0].astype(float) for link in self.drawn]
        self.centres = np.array([(cloud.min(0) + cloud.max(0)) / 2 for cloud in clouds])
        """The middle of each drawn link, in its own frame."""
        self._radii = np.array([np.linalg.norm(c - m, axis=1).max() for c, m in zip(clouds, self.centres, strict=True)])
        areas = np.diff(np.append(0, robot.surface.areas().cumsum())[robot.surface.face_start])
        self.areas = np.bincount(self._carriers, areas[self.drawn], len(areas))
        """The square metres of each rigid body's drawn surface."""
        self.spacing = 0.0075 * robot.surface.areas().sum() ** 0.2
        """Metres between the drawing's pixels on the robot."""

    def visible(self, poses: Array, lens: Lens) -> Samples:
        """What faces the camera with the links at these poses, in its image or just outside."""
        drawn = poses[self.drawn]
        camera = Camera(*_framing(apply(drawn, self.centres), self._radii, self.spacing, lens.pinhole[0], lens.field))
        drawing = render(self._mesh, drawn, camera, self.drawn)
        return Samples(*_sample(drawing, drawn, self._carriers, poses, self._normals, camera.fx, camera.cx, camera.cy))


@njit(cache=True)
def _framing(
    centres: Array, radii: Array, spacing: float, finest: float, field: tuple[float, float, float, float]
) -> tuple[int, int, float, float, float, float]:
    """The pinhole camera that just holds the links' bounding spheres, with pixels `spacing` metres apart on them."""
    left, top, right, bottom, distance = 9.0, 9.0, -9.0, -9.0, 0.0
    for n in range(len(radii)):
        x, y, z = centres[n, 0], centres[n, 1], max(centres[n, 2], radii[n] + 0.01)
        across, down = (radii[n] * np.hypot(x, z) / z / (z - radii[n]), radii[n] * np.hypot(y, z) / z / (z - radii[n]))
        left, right = min(left, x / z - across), max(right, x / z + across)
        top, bottom = min(top, y / z - down), max(bottom, y / z + down)
        distance += z / len(radii)
    left, top = max(left, field[0] - 0.3), max(top, field[1] - 0.3)
    width, height = max(min(right, field[2] + 0.3) - left, 1e-3), max(min(bottom, field[3] + 0.3) - top, 1e-3)
    focal = max(min(distance / spacing, finest, _LARGEST / max(width, height)), 1.0)
    return int(width * focal) + 5, int(height * focal) + 5, focal, focal, 2 - min(left, 9) * focal, 2 - top * focal


@njit(cache=True, nogil=True, error_model="numpy")
def _sample(
    drawing: Rendering, drawn: Array, carriers: Array, poses: Array, face_normals: Array, f: float, cx: float, cy: float
) -> tuple[Array, Array, Array, Array, int]:
    depth, instance, face = drawing
    covered, met = np.zeros(len(poses), np.int64), np.zeros(len(poses), np.int64)
    for piece in instance.ravel():
        if piece >= 0:
            covered[carriers[piece]] += 1
    # Large bodies are thinned out more, so that small ones keep enough samples.
    every, roots, most = np.empty(len(poses), np.int64), 0.0, 0
    for pixels in covered:
        roots, most = roots + np.sqrt(pixels), most + int(pixels)
    for link in range(len(poses)):
        every[link] = int(np.sqrt(covered[link]) * roots / _SURFACE_SAMPLES) | 1
    # Surface samples fill the list from its start, and outline samples from its end.
    chosen, surface, outline = np.empty((most, 4), np.int64), 0, most
    for v in range(2, depth.shape[0] - 2):
        for u in range(2, depth.shape[1] - 2):
            if instance[v, u] < 0:
                continue
            link, far = carriers[instance[v, u]], depth[v, u] + _STEP
            near = depth[v, u - 1], depth[v, u + 1], depth[v - 1, u], depth[v + 1, u]
            if min(near) > 0 and max(near) < far:
                met[link] += 1
                if met[link] % every[link] == 0:
                    chosen[surface, 0], chosen[surface, 1], surface = v, u, surface + 1
                continue
            down = across = 0
            for row in range(-2, 3):
                for column in range(-2, 3):
                    if not 0 < depth[v + row, u + column] < far:
                        down, across = down + row, across + column
            if down * down + across * across > 36:  # else it is a sliver, with no one way out
                outline -= 1
                chosen[outline, 0], chosen[outline, 1], chosen[outline, 2], chosen[outline, 3] = v, u, down, across
    count = surface + most - outline
    points, normals, links, extents = (
        np.empty((count, 3)),
        np.empty((count, 3)),
        np.empty(count, np.int64),
        np.empty(count),
    )
    places = np.zeros((2, len(poses)), np.int64)
    for k in range(count):
        at = k if k < surface else k - surface + outline
        places[int(k >= surface), carriers[instance[chosen[at, 0], chosen[at, 1]]]] += 1
    ends = np.cumsum(places)
    for k in range(count):
        at = k if k < surface else k - surface + outline
        v, u = chosen[at, 0], chosen[at, 1]
        piece, z, x, y = instance[v, u], float(depth[v, u]), (u - cx) / f, (v - cy) / f
        link = carriers[piece]
        run = link + len(poses) * (k >= surface)
        n = ends[run] = ends[run] - 1
        links[n] = link
        if n < surface:
            i, j, k = face_normals[face[v, u], 0], face_normals[face[v, u], 1], face_normals[face[v, u], 2]
            a = drawn[piece, 0, 0] * i + drawn[piece, 0, 1] * j + drawn[piece, 0, 2] * k
            b = drawn[piece, 1, 0] * i + drawn[piece, 1, 1] * j + drawn[piece, 1, 2] * k
            c = drawn[piece, 2, 0] * i + drawn[piece, 2, 1] * j + drawn[piece, 2, 2] * k
            if a * x + b * y + c > 0:  # meshes are wound either way
                a, b, c = -a, -b, -c
            extents[n] = every[link] * (z / f) ** 2
        else:
            length = np.hypot(chosen[at, 2], chosen[at, 3])
            a, b = chosen[at, 3] / length, chosen[at, 2] / length
            # The true outline lies between this pixel and its neighbour outside.
            width = max(abs(a), abs(b))
            x, y, extents[n] = x + 0.5 * width * a / f, y + 0.5 * width * b / f, z / f / width
            c = -(a * x + b * y)
        x, y, z = x * z - poses[link, 0, 3], y * z - poses[link, 1, 3], z - poses[link, 2, 3]
        for axis in range(3):
            points[n, axis] = poses[link, 0, axis] * x + poses[link, 1, axis] * y + poses[link, 2, axis] * z
            normals[n, axis] = poses[link, 0, axis] * a + poses[link, 1, axis] * b + poses[link, 2, axis] * c
    return points, normals, links, extents, surface

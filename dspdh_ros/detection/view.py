"""The virtual camera through which a network sees a depth image."""

from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.geometry import Array
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.image import DepthImage, project, reading

_NEAREST = 0.25
"""Metres. What would lie behind a view that has moved forward is put this far before it."""


class View(NamedTuple):
    """A camera at the real one's place that is turned, and that seems to stand nearer to the robot or further away.

    Turning is exact. The change of distance is a zoom by Z / Z' with Z - Z' taken off every depth, which is what a
    camera at Z' would see of a thing at Z, apart from its perspective.
    """

    camera_from_view: Array = np.eye(3)
    zoom: float = 1.0
    shift: float = 0.0
    """Metres that are taken off every depth, after `scale`."""
    scale: float = 1.0
    """The factor that brings the robot to the size that the network knows."""
    extent: tuple[float, float] = (np.inf, np.inf)
    """The largest x/z and y/z that the network needs to see."""

    @classmethod
    def towards(cls, target: Array, up: Array, distance: float, scale: float = 1.0) -> "View":
        """The view that has a point in its middle, seemingly `distance` away, with the direction `up` upwards."""
        actual = float(np.linalg.norm(target))
        ahead = target / actual
        right = np.cross(ahead, up)
        right /= np.linalg.norm(right)
        axes = np.column_stack([right, np.cross(ahead, right), ahead])
        return cls(axes, scale * actual / distance, scale * actual - distance, scale)

    def around(self, points: Array, margin: float | tuple[float, float]) -> "View":
        """The same view, cut down to points (N, 3) of the real camera's frame and `margin` metres round them.

        Two margins are across and down.
        """
        turned = points @ self.camera_from_view
        across, down = self.zoom * ((abs(turned[:, :2]) + margin) / turned[:, 2:].clip(0.1)).max(0)
        return self._replace(extent=(across, down))

    def resample(self, image: DepthImage, camera: Camera) -> Array:
        """float32 metres, 0 for no reading. Each pixel takes one reading: averaging would invent surfaces at edges."""
        ray_from_pixel = self.camera_from_view / (self.zoom, self.zoom, 1) @ np.linalg.inv(camera.matrix)
        depth = np.empty((camera.height, camera.width), np.float32)
        _resample(image, ray_from_pixel, self.scale * image.unit, self.shift, depth)
        return depth

    def to_camera(self, points: Array) -> Array:
        """Points (..., 3) that were found in the view, in the real camera's optical frame."""
        z = points[..., 2:]
        return points / z / (self.zoom, self.zoom, 1) * ((z + self.shift) / self.scale) @ self.camera_from_view.T


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _resample(image: DepthImage, ray_from_pixel: Array, unit: float, shift: float, out: Array) -> None:
    pixels, width, nearest = image.pixels, out.shape[1], _NEAREST if shift > 0 else 0.0
    u, v, factor = np.empty(width), np.empty(width), np.empty(width)
    dx, dy, dz = ray_from_pixel[0, 0], ray_from_pixel[1, 0], ray_from_pixel[2, 0]
    for row in range(out.shape[0]):
        x = ray_from_pixel[0, 1] * row + ray_from_pixel[0, 2]
        y = ray_from_pixel[1, 1] * row + ray_from_pixel[1, 2]
        z = ray_from_pixel[2, 1] * row + ray_from_pixel[2, 2]
        for column in range(width):
            at = float(np.int32(column))
            inverse = 1 / max(z + dz * at, 1e-3)
            u[column], v[column], factor[column] = (x + dx * at) * inverse, (y + dy * at) * inverse, unit * inverse
        project(image.lens, u, v)
        for column in range(width):
            count = reading(pixels, u[column], v[column])
            out[row, column] = max(count * factor[column] - shift, nearest) if count > 0 else 0.0

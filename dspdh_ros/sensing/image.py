"""A depth image with its lens, in the form that compiled code reads."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.errors import FrameError
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.depth import millimetres

_GRID = 193
"""Rays along each side of a distorting lens's table."""
_WIDEST = 3.0
"""The largest x/z or y/z that is read, which is 72° off the axis."""
NO_READING = 65535
"""Like 0, this value of a pixel stands for no reading."""


class Lens(NamedTuple):
    """A camera's projection."""

    pinhole: tuple[float, float, float, float]
    """fx, fy, cx, cy"""
    field: tuple[float, float, float, float]
    """The least x/z and y/z in the image, and then the greatest."""
    table: Array
    """(N, N, 2): the pixels of a grid of rays that spans `field`. It is empty if the lens does not distort."""


class DepthImage(NamedTuple):
    """The camera's own pixels, without resampling."""

    pixels: Array
    """uint16"""
    unit: float
    """Metres per count."""
    lens: Lens

    @classmethod
    def of(cls, depth: Array, camera: Camera) -> "DepthImage":
        """From uint16 millimetres or float32 metres."""
        if depth.shape != (camera.height, camera.width):
            raise FrameError(
                "size_mismatch",
                f"the image is {depth.shape[1]}x{depth.shape[0]} but its camera_info describes "
                f"{camera.width}x{camera.height}: use the camera_info of this image's own topic",
            )
        pixels = millimetres(depth).view()
        pixels.flags.writeable = False  # Numba would compile every kernel twice, for both kinds of array
        return cls(pixels, 0.001, _lens(camera))

    def copied(self) -> "DepthImage":
        """The same with pixels of its own, since the caller may reuse its buffer."""
        pixels = self.pixels.copy()
        pixels.flags.writeable = False
        return self._replace(pixels=pixels)

    def mirrored(self) -> "DepthImage":
        """The image with left and right swapped."""
        pixels = self.pixels[:, ::-1].copy()
        pixels.flags.writeable = False
        return self._replace(pixels=pixels)

    def sees(self, points: Array) -> Array:
        """Which points (N, 3) of the optical frame fall inside the image."""
        return _inside(self, np.ascontiguousarray(points))


@lru_cache(maxsize=16)
def _lens(camera: Camera) -> Lens:
    border = np.array([(u, v) for u in (0, 0.5, 1) for v in (0, 0.5, 1)]) * (camera.width, camera.height) - 0.5
    rays = np.nan_to_num(camera.rays(border)) * (1.1 if camera.distortion else 1)
    low, high = rays.min(0).clip(-_WIDEST, _WIDEST - 0.1), rays.max(0).clip(0.1 - _WIDEST, _WIDEST)
    table = np.empty((0, 0, 2))
    if camera.distortion:
        grid = np.stack(np.meshgrid(*np.linspace(low, high, _GRID).T, 1.0), -1)
        table = camera.project(grid.reshape(-1, 3)).reshape(_GRID, _GRID, 2)
    fx, fy, cx, cy, left, top, right, bottom = map(float, (camera.fx, camera.fy, camera.cx, camera.cy, *low, *high))
    return Lens((fx, fy, cx, cy), (left, top, right, bottom), np.nan_to_num(table, nan=-1e6).astype(np.float32))


@njit(cache=True, fastmath=True)
def project(lens: Lens, x: Array, y: Array) -> None:
    """Turn rays (x, y, 1) into pixel coordinates, in place. One that the lens does not take ends outside the image."""
    (fx, fy, cx, cy), (left, top, right, bottom), table = lens
    if not len(table):
        for n in range(len(x)):
            x[n], y[n] = x[n] * fx + cx, y[n] * fy + cy
        return
    for n in range(len(x)):
        across, down = (x[n] - left) / (right - left) * (_GRID - 1), (y[n] - top) / (bottom - top) * (_GRID - 1)
        x[n] = y[n] = -1e6
        if 0 <= across < _GRID - 1 and 0 <= down < _GRID - 1:
            row, column = int(down), int(across)
            s, t = across - column, down - row
            x[n] = y[n] = 0.0
            for corner in range(4):
                i, j = corner // 2, corner % 2
                weight = (t if i else 1 - t) * (s if j else 1 - s)
                x[n] += weight * table[row + i, column + j, 0]
                y[n] += weight * table[row + i, column + j, 1]


@njit(cache=True, forceinline=True)
def reading(pixels: Array, u: float, v: float) -> int:
    """The count in the pixel nearest to (u, v): 0 for no reading, and -1 outside the image."""
    height, width = pixels.shape
    inside = (u >= -0.5) & (u < width - 0.5) & (v >= -0.5) & (v < height - 0.5)
    count = int(pixels[np.uint32(v + 0.5 if inside else 0.0), np.uint32(u + 0.5 if inside else 0.0)])
    return (0 if count == NO_READING else count) if inside else -1


@njit(cache=True, error_model="numpy")
def _inside(image: DepthImage, points: Array) -> Array:
    inside, u, v = np.empty(len(points), np.bool_), np.empty(len(points)), np.empty(len(points))
    for n in range(len(points)):
        u[n], v[n] = points[n, 0] / max(points[n, 2], 1e-6), points[n, 1] / max(points[n, 2], 1e-6)
    project(image.lens, u, v)
    for n in range(len(points)):
        inside[n] = points[n, 2] > 0 and reading(image.pixels, u[n], v[n]) >= 0
    return inside

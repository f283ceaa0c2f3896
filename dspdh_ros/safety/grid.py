"""The coarse grid of pixels that the scene is learnt on and the clearance is measured on."""

from dataclasses import dataclass
from functools import cached_property, lru_cache

import cv2
import numpy as np

from dspdh_ros.geometry import Array
from dspdh_ros.sensing.camera import Camera

_CELLS_PER_RADIAN = 200
"""A cell is then about 1 cm wide at 2 m. Stored scenes depend on it."""
_WIDEST_RAY = 3.0
"""The largest x/z or y/z that `Grid.lookup` covers: a view of 143 degrees."""


@dataclass(frozen=True)
class Grid:
    """Every `step`-th pixel of a camera's image. Such a pixel is called a cell."""

    camera: Camera
    step: int

    @cached_property
    def shape(self) -> tuple[int, int]:
        """Rows and columns."""
        return -(-self.camera.height // self.step), -(-self.camera.width // self.step)

    @cached_property
    def pitch(self) -> float:
        """A cell's width at a depth of 1 m."""
        return self.step / min(self.camera.fx, self.camera.fy)

    @cached_property
    def rays(self) -> Array:
        """(rows, columns, 2) float32: each cell's x/z and y/z."""
        pixels = np.indices(self.shape)[::-1].reshape(2, -1).T * self.step
        return np.ascontiguousarray(self.camera.rays(pixels).reshape(*self.shape, 2), np.float32)

    @cached_property
    def lookup(self) -> tuple[Array, Array]:
        """The inverse of `rays`, through any lens: a table of flat cell indices or -1, and its first ray.

        Its entries are `pitch` apart in x/z and y/z.
        """
        rays = self.rays.reshape(-1, 2).clip(-_WIDEST_RAY, _WIDEST_RAY).astype(float)
        first, last = np.nanmin(rays, axis=0), np.nanmax(rays, axis=0)
        x, y = np.meshgrid(*(np.arange(a, b + self.pitch / 2, self.pitch) for a, b in zip(first, last, strict=True)))
        cells = np.rint(self.camera.project(np.column_stack([x.ravel(), y.ravel(), np.ones(x.size)])) / self.step)
        inside = ((cells >= 0) & (cells < self.shape[::-1])).all(1)
        return np.where(inside, cells @ (1, self.shape[1]), -1).astype(np.int32).reshape(x.shape), first

    def sample(self, image: Array) -> Array:
        """The cells of a whole image."""
        return np.ascontiguousarray(image[:: self.step, :: self.step])

    def points(self, depth: Array, chosen: Array) -> Array:
        """(N, 3) in the optical frame, of the masked cells of a depth image of this grid's shape."""
        return np.column_stack([self.rays[chosen] * depth[chosen, None], depth[chosen]])


@lru_cache(maxsize=16)
def coarse_grid(camera: Camera, corrected: Camera | None = None) -> Grid:
    """The clearance's grid for a camera. Its cells stay the same if their rays are those of a `corrected` one."""
    return Grid(corrected or camera, max(round(camera.fx / _CELLS_PER_RADIAN), 1))


@lru_cache(maxsize=8)
def full_grid(camera: Camera) -> Grid:
    """All of a camera's pixels."""
    return Grid(camera, 1)


def grown(image: Array, cells: int) -> Array:
    """The largest value within that many cells of each. The image may be a mask."""
    kernel = np.ones((2 * cells + 1,) * 2, np.uint8)
    return cv2.dilate(image.view(np.uint8), kernel).view(bool) if image.dtype == bool else cv2.dilate(image, kernel)


def opened(mask: Array) -> Array:
    """The cells of a mask that lie in a block of three by three."""
    return np.asarray(cv2.morphologyEx(mask.view(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)) > 0)

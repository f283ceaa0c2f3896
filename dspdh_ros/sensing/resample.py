"""Any camera's image as the model camera would have seen it."""

from functools import lru_cache
from typing import Any, NamedTuple

import cv2
import numpy as np

from dspdh_ros.errors import FrameError
from dspdh_ros.geometry import Array, rigid
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.depth import metres


class Resampler:
    """From one camera to a pinhole at the same place, turned about its axis by quarter turns."""

    def __init__(self, source: Camera, target: Camera, quarter_turns: int) -> None:
        self.source, self.target, self.quarter_turns = source, target, quarter_turns
        self.camera_from_view = rigid((0, 0, quarter_turns * np.pi / 2)).round()
        turn, shape = self.camera_from_view[:2, :2], (target.height, target.width)
        rays = target.rays(np.indices(shape)[::-1].reshape(2, -1).T) @ turn.T
        pixels = np.floor(source.project(np.column_stack([rays, np.ones(len(rays))])) + 0.5)
        inside: Any = ((pixels >= 0) & (pixels < (source.width, source.height))).all(1)
        self._map = np.where(inside[:, None], pixels, -1).astype(np.int16).reshape(*shape, 2)
        self.covered = inside.reshape(shape)
        """Which of the target's pixels the source has."""
        rays[inside] = source.rays(pixels[inside])
        self.rays = (rays @ turn).astype(np.float32).reshape(*shape, 2)
        """(x/z, y/z) of the source pixel that each target pixel took: its depth lies on this ray exactly."""

    def __call__(self, depth: Array) -> "View":
        """Take the nearest reading for each pixel; averaging would invent surfaces across edges."""
        if depth.shape != (self.source.height, self.source.width):
            raise FrameError(
                "size_mismatch",
                f"the image is {depth.shape[1]}x{depth.shape[0]} but its camera_info describes "
                f"{self.source.width}x{self.source.height}: use the camera_info of this image's own topic",
            )
        return View(metres(cv2.remap(depth, self._map, None, cv2.INTER_NEAREST)), self)

    def sees(self, points: Array) -> Array:
        """Which points (N, 3) of the view's frame lie in both cameras' images."""
        seen = self.target.sees(points)
        u, v = np.floor(self.target.project(points[seen]) + 0.5).astype(int).T
        seen[seen] = self.covered[v, u]
        return seen


class View(NamedTuple):
    """A resampled image."""

    depth: Array
    """float32 metres, 0 for no reading."""
    optics: Resampler


@lru_cache(maxsize=16)
def resampler(source: Camera, target: Camera, quarter_turns: int = 0) -> Resampler:
    """The resampler for a pair of cameras; its tables are built once."""
    return Resampler(source, target, quarter_turns)

"""From a depth image to sets of keypoints that could each be one robot."""

from dataclasses import replace
from functools import lru_cache

import numpy as np
from numba import njit

from dspdh_ros.detection.view import View
from dspdh_ros.estimation.error_model import ErrorModel
from dspdh_ros.estimation.keypoint_term import Keypoints
from dspdh_ros.geometry import Array
from dspdh_ros.inference.heatmaps import Layout, decode
from dspdh_ros.inference.model import Model
from dspdh_ros.inference.runtime import WINDOW_STEP, Runtime
from dspdh_ros.sensing.image import DepthImage
from dspdh_ros.stopwatch import Stopwatch

_PEAKS = 3
_SMALLEST_WINDOW = 160
"""Pixels. The network needs some of the robot's surroundings."""
_SLACK = 0.07
"""Metres by which two keypoints may be nearer or further apart than the kinematics allow."""
_FAINTEST = 0.15
"""The mean peak height below which a set of keypoints is dropped."""


class Detector:
    """Runs the network, and sorts its peaks by the distances that the robot allows between its keypoints."""

    def __init__(self, model: Model, runtime: Runtime, stopwatch: Stopwatch, errors: ErrorModel | None = None) -> None:
        self._errors = errors or model.errors
        self.model, self._runtime, self._stopwatch = model, runtime, stopwatch
        self._channels = np.array(model.channels, int)
        gaps = model.robot.keypoint_distance_range[:, self._channels][:, :, self._channels]
        self._gaps = np.ascontiguousarray(gaps + np.array([-_SLACK, _SLACK])[:, None, None])
        self.heatmaps: tuple[Array, Array] = np.zeros((1, 1, 1)), np.zeros((1, 1, 1))
        """Those of the last call, until the next."""

    def detect(self, image: DepthImage, view: View) -> list[Keypoints]:
        """Sets of peaks that fit together and share none, strongest first."""
        if not len(self._channels):
            return []
        self._stopwatch.lap("fit")
        layout, rays = self._window(view)
        xyz = rays * view.resample(image, layout.camera)
        self._stopwatch.lap("resample")
        self.heatmaps = self._runtime(xyz)
        self._stopwatch.lap("network")
        points, heights, cut = decode(*self.heatmaps, layout, _PEAKS)
        points = view.to_camera(points)
        heights = np.where(image.sees(points.reshape(-1, 3)).reshape(cut.shape) & ~cut, heights.clip(0, 1), 0)
        found = []
        for _ in range(_PEAKS):
            ranks = _best_group(points, heights, self._gaps)
            channels = np.flatnonzero(ranks >= 0)
            if len(channels) < 3:
                break
            found.append(
                self._keypoints(channels, points[channels, ranks[channels]], heights[channels, ranks[channels]])
            )
            heights[channels, ranks[channels]] = 0
        self._stopwatch.lap("decode")
        return [keypoints for keypoints in found if self.strength(keypoints) > _FAINTEST]

    def _window(self, view: View) -> tuple[Layout, Array]:
        """The layout of the middle part of the model camera's image that a view needs, and its rays."""
        layout, camera = self.model.layout, self.model.layout.camera
        size = np.array([camera.width, camera.height])
        if self._runtime.takes_windows:
            needed = np.ceil(2 * np.multiply(view.extent, (camera.fx, camera.fy)) / WINDOW_STEP) * WINDOW_STEP
            size = needed.clip(_SMALLEST_WINDOW, size)
        return _cut(layout, int(size[0]), int(size[1]))

    def _keypoints(self, channels: Array, points: Array, heights: Array) -> Keypoints:
        model = self.model
        every_point, every_height = np.zeros((len(model.robot.keypoints), 3)), np.zeros(len(model.robot.keypoints))
        every_point[self._channels[channels]], every_height[self._channels[channels]] = points, heights
        return Keypoints(every_point, self._errors.spreads(every_height) / model.scale, every_height)

    def strength(self, keypoints: Keypoints) -> float:
        """The mean peak height."""
        return float(keypoints.heights[self.model.judged].mean())


@lru_cache(maxsize=16)
def _cut(layout: Layout, width: int, height: int) -> tuple[Layout, Array]:
    camera = layout.camera
    cx, cy = camera.cx - (camera.width - width) / 2, camera.cy - (camera.height - height) / 2
    window = replace(layout, camera=replace(camera, width=width, height=height, cx=cx, cy=cy))
    return window, window.rays()


@njit(cache=True)
def _best_group(points: Array, heights: Array, gaps: Array) -> Array:
    """The rank of each channel's peak in the strongest consistent set, or -1.

    From each strong peak a set grows by the peak that is most tightly bound to it, so it follows the bones.
    """
    channels, count = heights.shape
    best, best_sum = np.full(channels, -1), 0.0
    for seed in range(channels * count):
        channel, rank = divmod(seed, count)
        if heights[channel, rank] < 0.2 or best[channel] == rank:
            continue
        ranks, allowed, bond, total = np.full(channels, -1), heights.copy(), np.zeros(channels), 0.0
        while channel >= 0:
            ranks[channel], total, allowed[channel] = rank, total + heights[channel, rank], 0
            added, top = (channel, rank), 0.0
            channel = -1
            for other in range(channels):
                near, far = gaps[0, added[0], other], gaps[1, added[0], other]
                bond[other] = max(bond[other], 1 / (far - near))
                for option in range(count):
                    gap = 0.0
                    for axis in range(3):
                        gap += (points[other, option, axis] - points[added[0], added[1], axis]) ** 2
                    if not near <= np.sqrt(gap) <= far:
                        allowed[other, option] = 0
                    if allowed[other, option] * bond[other] > top:
                        channel, rank, top = other, option, allowed[other, option] * bond[other]
        if total > best_sum:
            best, best_sum = ranks, total
    return best

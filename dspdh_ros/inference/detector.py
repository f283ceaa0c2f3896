"""From a resampled image to sets of keypoints that could each be one robot."""

from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.geometry import Array
from dspdh_ros.inference.heatmaps import Peaks, decode
from dspdh_ros.inference.model import Model
from dspdh_ros.inference.runtime import Runtime
from dspdh_ros.sensing.resample import View
from dspdh_ros.stopwatch import Stopwatch

_PEAKS = 3
_SLACK = 0.07
"""Metres by which two keypoints may be nearer or further apart than the kinematics allow."""


class Sighting(NamedTuple):
    """At most one peak per keypoint, helpers included."""

    points: Array
    """(K, 3) in the view's frame; meaningless where the height is 0."""
    heights: Array


def keypoint_spread(heights: Array) -> Array:
    """The network's error per axis, in metres, at a peak height. Fitted on simulated frames."""
    return np.asarray((0.0035 + 0.065 * (1 - heights) ** 1.3) / np.clip(heights / 0.25, 1e-4, 1))


class Detector:
    """Runs the network, and sorts its peaks by the distances that the robot allows between its keypoints."""

    def __init__(self, model: Model, runtime: Runtime, stopwatch: Stopwatch) -> None:
        self._stopwatch = stopwatch
        self._layout, self._runtime, self._rays = model.layout, runtime, model.layout.rays()
        self._xyz = np.empty_like(self._rays)
        self._gaps = model.robot.keypoint_gaps + np.array([-_SLACK, _SLACK])[:, None, None]
        self._published = len(model.robot.names)
        self.heatmaps: tuple[Array, Array] = np.empty(0), np.empty(0)
        """Those of the last call, until the next."""

    def peaks(self, view: View) -> Peaks:
        """Every channel's peaks; those outside the camera's field of view get height 0."""
        self.heatmaps = self._runtime(np.multiply(self._rays, view.depth, out=self._xyz))
        self._stopwatch.lap("network")
        points, heights, cut = decode(*self.heatmaps, self._layout, _PEAKS)
        inside = view.optics.sees(points.reshape(-1, 3)).reshape(cut.shape) & ~cut
        return Peaks(points, np.where(inside, heights.clip(0, 1), 0), cut)

    def sightings(self, peaks: Peaks) -> list[Sighting]:
        """Sets of peaks that fit together and share none, strongest first."""
        channels, heights, found = np.arange(len(peaks.heights)), peaks.heights.copy(), []
        for _ in range(_PEAKS):
            ranks = _best_group(peaks.points, heights, self._gaps)
            if (ranks >= 0).sum() < 3:
                break
            found.append(Sighting(peaks.points[channels, ranks], heights[channels, ranks] * (ranks >= 0)))
            heights[channels[ranks >= 0], ranks[ranks >= 0]] = 0
        return found

    def strength(self, sighting: Sighting) -> float:
        """The mean peak height over the published keypoints."""
        return float(sighting.heights[: self._published].mean())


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

"""How noisy a depth image is: on the fitted robot, and by itself."""

from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.estimation.pairing import PAIRED, Pairs
from dspdh_ros.estimation.surface import Samples
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.image import DepthImage, reading

_BIN, _BINS = 0.0002, 200
_NORMAL_MEDIAN = 0.6745
_NOISE_RANGE = 0.001, 0.02
"""Metres. Without the ceiling, a wrong pose would pass for a noisy one."""


class Noise(NamedTuple):
    """How far the readings lie from the fitted robot: standard deviations, in metres."""

    surface: float = 0.006
    """Of one reading."""
    patch: float = 0.006
    """Of the mean over a patch. It is small for time of flight, and nearly all of `surface` for stereo."""
    outline: float = 0.006


@njit(cache=True, nogil=True, fastmath=True)
def measure_noise(samples: Samples, pairs: Pairs) -> tuple[float, float, float, float]:
    """The fields of the `Noise` that the residuals show, and then their median on the surface."""
    extents, first_outline = samples.extents, samples.first_outline
    outcomes, residuals, _, gaps, facing, roughness, _ = pairs
    histograms = np.zeros((3, _BINS))
    histograms[2, -1] = 0.06  # A scrap of outline that happens to fit does not show that the noise is small.
    for n in range(len(extents)):
        if outcomes[n] == PAIRED and abs(gaps[n]) < 0.05 and facing[n] > 0.2:
            histograms[0 if n < first_outline else 2, min(int(abs(residuals[n]) / _BIN), _BINS - 1)] += extents[n]
            if roughness[n] >= 0:
                histograms[1, min(int(roughness[n] / _BIN), _BINS - 1)] += extents[n]
    surface, grain = _quantile(histograms[0], 0.5), _quantile(histograms[1], 0.5)
    # Noise that changes from pixel to pixel averages out over a patch, but for a tenth of its variance.
    patch = np.sqrt(max(surface**2 - grain**2, 0) + 0.1 * min(grain, surface) ** 2)
    return _spread(surface), _spread(patch), _spread(_quantile(histograms[2], 0.5)), surface


@njit(cache=True)
def _spread(median: float) -> float:
    return min(np.hypot(median / _NORMAL_MEDIAN, _NOISE_RANGE[0]), _NOISE_RANGE[1])


@njit(cache=True, nogil=True, fastmath=True)
def sensor_noise(image: DepthImage, distance: float) -> float:
    """The camera's own noise at a distance, in metres, whether or not a robot is there.

    It is read from the second differences of the inverse depth, which are zero on a plane. Most of a room is planes.
    """
    pixels, histogram, (height, width) = image.pixels, np.zeros(_BINS), image.pixels.shape
    apart = max(np.rint(0.025 * image.lens.pinhole[0]), 2.0)
    for n in range(1200):
        u, v = (n % 40 + 0.5) * width / 40, (n // 40 + 0.5) * height / 30
        du, dv = apart * (n % 2), apart * (1 - n % 2)
        a, b, c = reading(pixels, u - du, v - dv), reading(pixels, u, v), reading(pixels, u + du, v + dv)
        z = b * image.unit
        if min(a, b, c) > 0 and 0.4 * distance < z < 2.5 * distance:
            spread = abs(b / a + b / c - 2) * z / np.sqrt(6) * (distance / z) ** 1.6
            histogram[min(int(spread / _BIN), _BINS - 1)] += 1
    return min(np.hypot(_quantile(histogram, 0.45) / 0.6, _NOISE_RANGE[0]), _NOISE_RANGE[1])


@njit(cache=True)
def _quantile(histogram: Array, share: float) -> float:
    """The end of the histogram if it is empty."""
    left = 0.0
    for mass in histogram:
        left += share * mass
    for index in range(_BINS):
        if histogram[index] > left:
            return (index + left / histogram[index]) * _BIN
        left -= histogram[index]
    return _BINS * _BIN

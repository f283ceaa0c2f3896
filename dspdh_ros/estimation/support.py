"""How well a depth image supports each link of a fitted robot, and how noisy the image is."""

import math

import numpy as np
from numba import njit

from dspdh_ros.estimation.depth_term import INLIER, PATCH, Noise
from dspdh_ros.estimation.pairing import BLANK, NO_EDGE, PAIRED, Pairs
from dspdh_ros.estimation.surface import Samples
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.image import DepthImage, reading

MATCHED, HIDDEN, SEEN_THROUGH, UNSEEN, OUTLINE, ON_EDGE, CLOSE, SCORE = range(8)
"""The columns of `tally`, in patches. The first four split the surface that faces the camera: the image shows it,
something before it, something behind it, or nothing. Then come the length of the outline that could be checked, the
part of that which lies on a depth edge, the matched area discounted by its residuals, and the score by which states
are compared."""
SLIVER = 0.7
"""Patches: so small an area proves nothing either way."""
_REWARDS = 1.0, -0.25, -2.0, 0.5
"""The score of a patch that matches exactly, is hidden, or is seen through, and of a length of outline on its edge.
They stand for log-likelihood ratios: things often hide a robot, but a camera hardly ever sees through one."""
_BIN, _BINS = 0.0002, 200
_NORMAL_MEDIAN = 0.6745
_NOISE_RANGE = 0.001, 0.02
"""Metres. Without the ceiling, a wrong pose would pass for a noisy one."""


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def tally(samples: Samples, pairs: Pairs, surface: float, outline: float, link_count: int) -> tuple[Array, Array]:
    """(L, 8) as told at `MATCHED`, and which samples of the surface are matched.

    `surface` and `outline` are the standard deviations of `Noise`.
    """
    _, _, links, extents, first_outline = samples
    outcomes, residuals, _, gaps, facing, _ = pairs
    table, tolerance = np.zeros((link_count, SCORE + 1)), 0.008 + max(2.2 * surface, 0.006)
    matched = np.zeros(first_outline, np.bool_)
    for n in range(first_outline):
        link, share = links[n], extents[n] / PATCH**2
        if outcomes[n] == BLANK:
            table[link, UNSEEN] += share
            continue
        error = abs(gaps[n]) * max(facing[n], 0.5)
        kind = MATCHED if error < tolerance else HIDDEN if gaps[n] < 0 else SEEN_THROUGH
        closeness = 1 / (1 + (residuals[n] / (INLIER * surface)) ** 2) if kind == MATCHED else 1.0
        table[link, kind] += share
        matched[n] = kind == MATCHED
        table[link, CLOSE] += share * closeness * matched[n]
        table[link, SCORE] += share * _REWARDS[kind] * closeness
    for n in range(first_outline, len(links)):
        link, share = links[n], extents[n] / PATCH
        if outcomes[n] == PAIRED or outcomes[n] == NO_EDGE:
            table[link, OUTLINE] += share
        if outcomes[n] == PAIRED:
            closeness = 1 / (1 + (residuals[n] / (INLIER * outline)) ** 2)
            table[link, ON_EDGE] += share * closeness
            table[link, SCORE] += share * _REWARDS[3] * closeness
    return table, matched


@njit(cache=True, nogil=True, fastmath=True)
def matched_around(samples: Samples, matched: Array, poses: Array, points: Array, links: Array, radius: float) -> Array:
    """The patches of each of `links` that are matched within `radius` of the point that goes with it."""
    places, _, own, extents, _ = samples
    local, areas = np.zeros(3), np.zeros(len(points))
    for k in range(len(points)):
        for i in range(3):
            local[i] = 0.0
            for j in range(3):
                local[i] += poses[links[k], j, i] * (points[k, j] - poses[links[k], j, 3])
        for n in range(len(matched)):
            if own[n] == links[k] and matched[n]:
                x, y, z = places[n, 0] - local[0], places[n, 1] - local[1], places[n, 2] - local[2]
                areas[k] += extents[n] / PATCH**2 * (x * x + y * y + z * z < radius * radius)
    return areas


def measure_noise(samples: Samples, pairs: Pairs) -> tuple[Noise, float]:
    """The noise that the residuals show, and their median on the surface."""
    surface, grain, outline = _medians(samples, pairs)
    # Noise that changes from pixel to pixel averages out over a patch, but for a tenth of its variance.
    patch = math.sqrt(max(surface**2 - grain**2, 0) + 0.1 * min(grain, surface) ** 2)
    low, high = _NOISE_RANGE
    return Noise(*(min(math.hypot(x / _NORMAL_MEDIAN, low), high) for x in (surface, patch, outline))), surface


@njit(cache=True, nogil=True, fastmath=True)
def _medians(samples: Samples, pairs: Pairs) -> tuple[float, float, float]:
    """Of the surface's residuals, of its roughness, and of the outline's residuals."""
    extents, first_outline = samples.extents, samples.first_outline
    outcomes, residuals, _, gaps, facing, roughness = pairs
    histograms = np.zeros((3, _BINS))
    histograms[2, -1] = 2 * PATCH  # a scrap of outline that happens to fit does not show that the noise is small
    for n in range(len(extents)):
        if outcomes[n] == PAIRED and abs(gaps[n]) < 0.05 and facing[n] > 0.2:
            histograms[0 if n < first_outline else 2, min(int(abs(residuals[n]) / _BIN), _BINS - 1)] += extents[n]
            if roughness[n] >= 0:
                histograms[1, min(int(roughness[n] / _BIN), _BINS - 1)] += extents[n]
    return _quantile(histograms[0], 0.5), _quantile(histograms[1], 0.5), _quantile(histograms[2], 0.5)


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

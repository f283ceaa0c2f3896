"""Active stereo as a RealSense does it: two infrared images of a dot pattern, and semi-global matching between them.

Nothing here describes an error of depth. Fat edges, round corners, shadows and holes on gloss come from the matcher.
"""

import math
from functools import cache
from typing import NamedTuple

import cv2
import numpy as np
from numba import njit

from dspdh_ros.geometry import Array
from dspdh_ros.simulation.props import between

_PATTERN = 512
"""The side in pixels after which the dot pattern repeats. It is a power of two."""
_DENSITIES = (0.02, 0.03, 0.045, 0.07, 0.1)
_MOST_DISPARITIES = 96
"""Anything nearer than this disparity, in pixels, cannot be matched."""
_LEAST_DISPARITY = 1.5


class Matcher(NamedTuple):
    """One active stereo camera, and how the scene looks to it in infrared. Brightness runs from 0 to 255."""

    baseline: float
    """Metres from the left imager, whose depth is given, to the right one."""
    projector: float
    """The projector's place between them, as a share of the baseline."""
    density: float
    """Dots per pixel."""
    power: float
    """The brightness of a dot on a white surface at about 1 m."""
    noise: float
    """The standard deviation of a pixel's brightness."""
    gloss: float
    """The share of the scene's parts that are dark or glossy, and so show the dots faintly."""
    block: int
    """The side of the matching window, in pixels."""
    smoothness: float
    """The penalty for a step of one disparity, for each pixel of the window."""
    uniqueness: int
    """The percentage by which a match must beat the next best."""
    texture: float
    """A window is dropped unless its brightness varies by this multiple of the noise."""
    seed: int
    """Fixes the dots and the parts' finishes, so that a camera repeats its errors from frame to frame."""


def random_matcher(rng: np.random.Generator, harsh: bool) -> Matcher:
    """A camera like those of the D400 series. `harsh` adds weak projectors, more noise and more gloss."""
    return Matcher(
        baseline=between(rng, 0.045, 0.095),
        projector=between(rng, 0, 0.7),
        density=_DENSITIES[rng.integers(len(_DENSITIES))],
        power=between(rng, 60 if harsh else 140, 260),
        noise=between(rng, 0.6, 3.0 if harsh else 1.6),
        gloss=between(rng, 0, 0.5 if harsh else 0.2),
        block=int(rng.choice((3, 5, 7, 9) if harsh else (5, 7))),
        smoothness=between(rng, 2, 10),
        uniqueness=int(rng.integers(3, 16)),
        texture=between(rng, 0, 1.3),
        seed=int(rng.integers(2**32)),
    )


def match(depth: Array, instance: Array, focal: float, matcher: Matcher, rng: np.random.Generator) -> Array:
    """A reading (float32 metres, 0 for none) of clean depth taken with a focal length in pixels."""
    focal_baseline = np.float32(focal * matcher.baseline)
    # The matcher's time grows with the disparities that it searches, so it gets no more than the scene has.
    largest = focal_baseline / depth.min(where=depth > 0, initial=np.inf)
    count = min(16 * math.ceil((largest + 2) / 16), _MOST_DISPARITIES)
    fixed = np.random.default_rng(matcher.seed)
    dots = _dots(matcher.density)
    top, left = fixed.integers(_PATTERN, size=2)
    glossy = fixed.random(256) < matcher.gloss
    albedo = np.where(glossy, fixed.uniform(0.03, 0.35, 256), fixed.uniform(0.45, 1, 256))
    pair = _infrared_pair(depth, instance, focal, matcher, dots, top, left, albedo, glossy, count)
    pair += np.float32(matcher.noise) * rng.standard_normal(pair.shape, np.float32)
    images = pair.clip(0, 255).astype(np.uint8)
    penalty = round(matcher.smoothness * matcher.block**2)
    sixteenths = cv2.StereoSGBM.create(
        numDisparities=count,
        blockSize=matcher.block,
        P1=penalty,
        P2=6 * penalty,
        disp12MaxDiff=1,
        preFilterCap=31,
        uniquenessRatio=matcher.uniqueness,
        speckleWindowSize=40,
        speckleRange=2,
        mode=cv2.STEREO_SGBM_MODE_SGBM_3WAY,
    ).compute(*images)[:, count:]
    brightness, window = images[0, :, count:].astype(np.float32), (matcher.block + 2,) * 2
    variance = cv2.blur(brightness**2, window) - cv2.blur(brightness, window) ** 2
    valid = (sixteenths > 16 * _LEAST_DISPARITY) & (variance > (matcher.texture * matcher.noise) ** 2)
    valid &= cv2.dilate(depth, np.ones(window, np.uint8)) > 0  # Out in the void, it would match noise with noise.
    return np.divide(16 * focal_baseline, sixteenths, np.zeros(depth.shape, np.float32), where=valid)


@cache
def _dots(density: float) -> Array:
    """The projector's pattern, in which a dot's peak is about 1."""
    rng = np.random.default_rng(0)
    shape = _PATTERN, _PATTERN
    spots = (rng.random(shape) < density) * rng.uniform(0.5, 1.2, shape)
    return cv2.GaussianBlur(spots.astype(np.float32), (0, 0), 0.9) * np.float32(2 * np.pi * 0.9**2)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _infrared_pair(
    depth: Array,
    instance: Array,
    focal: float,
    matcher: Matcher,
    dots: Array,
    top: int,
    left: int,
    albedo: Array,
    glossy: Array,
    margin: int,
) -> Array:
    """The left and the right image (2, H, margin + W). The right one is the left one, moved by each pixel's disparity.

    That saves a second rendering. What only the right imager sees has no match anyway, so any dots will do there.
    """
    height, width = depth.shape
    pair = np.empty((2, height, margin + width), np.float32)
    disparity, from_right, wrap = np.empty(width), np.empty(width), _PATTERN - 1
    for row in range(height):
        pattern, unrelated = dots[(row + top) & wrap], dots[(row + top + _PATTERN // 2) & wrap]
        for column in range(margin + width):
            pair[0, row, column] = 15
            pair[1, row, column] = 15 + 0.1 * matcher.power * unrelated[column & wrap]
        above, here, below = depth[max(row - 1, 0)], depth[row], depth[min(row + 1, height - 1)]
        horizon = 1e9
        for column in range(width - 1, -1, -1):
            z = here[column]
            if z <= 0:
                disparity[column], from_right[column], pair[0, row, margin + column] = 0, 15, 15
                continue
            disparity[column] = focal * matcher.baseline / z
            across = _gentler(z - here[max(column - 1, 0)], here[min(column + 1, width - 1)] - z) * focal / z
            down = _gentler(z - above[column], below[column] - z) * focal / z
            # Seen from the projector, a pixel is in shadow if one to its right already lay further to the left.
            beam = column - matcher.projector * disparity[column]
            light = 35.0
            if beam < horizon + 0.5:
                place = beam + left + 4 * _PATTERN
                index, share = int(place), place - int(place)
                dot = (1 - share) * pattern[index & wrap] + share * pattern[(index + 1) & wrap]
                light += matcher.power * dot / (0.6 + 0.4 * z * z)
            horizon = min(horizon, beam)
            part = instance[row, column] & 255
            light = 15 + light * albedo[part] / np.sqrt(1 + across * across + down * down)
            # A highlight lies where the surface faces the imager, which is not the same place for the two.
            shine, turned = 200.0 * glossy[part], across + 0.5 * matcher.baseline / z
            pair[0, row, margin + column] = light + shine * max(1 - 60 * (across * across + down * down), 0)
            from_right[column] = light + shine * max(1 - 60 * (turned * turned + down * down), 0)
        # Nearer surfaces move further to the left, so drawing from left to right lets them cover the others.
        for column in range(width):
            before = column - 1 if column and abs(disparity[column] - disparity[column - 1]) < 0.9 else column
            end = margin + column - disparity[column]
            start = end - 1 + disparity[column] - disparity[before]
            for target in range(max(math.ceil(start), 0), math.floor(end) + 1):
                share = (target - start) / (end - start)
                pair[1, row, target] = (1 - share) * from_right[before] + share * from_right[column]
    return pair


@njit(cache=True, inline="always")
def _gentler(a: float, b: float) -> float:
    """The smaller of the steps in depth to either side. At an outline, that is the one on the pixel's own surface."""
    return a if abs(a) < abs(b) else b

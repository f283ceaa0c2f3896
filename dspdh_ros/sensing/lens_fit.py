"""Fitting a camera to points whose pixels are known."""

from collections.abc import Iterator
from contextlib import suppress
from functools import partial
from itertools import product

import cv2
import numpy as np
from scipy.optimize import least_squares

from dspdh_ros.errors import FrameError
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.camera import Camera

_DENOMINATORS = [
    np.convolve([1, -2 * depth / at, 1 / at**2], [1, slope])
    for depth, at, slope in product((-1, 0.6, 0.8, 0.9), (0.4, 0.6, 0.8, 1.0, 1.3, 3.0), (0.3, 1.5, 5.0))
]
"""Cubics in r² without a positive root, from which to start. Those of Azure Kinects' colour lenses dip near r² = 1."""
_NEARLY = 0.01
"""The share of the image's width within which five terms must fit most points, for other lenses to be worth trying."""
_MOST_POINTS = 1500


def fitted_cameras(width: int, height: int, points: Array, pixels: Array) -> Iterator[Camera]:
    """The best camera of each lens model for points (N, 3) and their pixels (N, 2), with the simplest model first."""
    pinhole, five = (_polynomial(width, height, points, pixels, distorted) for distorted in (False, True))
    yield from filter(None, (pinhole, five))
    if not five or np.mean(np.linalg.norm(five.project(points) - pixels, axis=1) < _NEARLY * width) < 0.5:
        return
    step = -(-len(points) // _MOST_POINTS)
    points, pixels = points[::step].copy(), pixels[::step]
    refined = partial(_refined, five, points, pixels)
    yield from refined(_rational_terms(five, points, pixels), fisheye=False)
    yield from refined((0, 0, 0, 0), fisheye=True)


def _polynomial(width: int, height: int, points: Array, pixels: Array, distorted: bool) -> Camera | None:
    """By least squares. OpenCV's model is linear in the focal length times each distortion term."""
    x, y = (points[:, :2] / points[:, 2:]).T
    r2, ones = x * x + y * y, np.ones(len(x))
    terms = (
        [ones, x, x * r2, x * r2**2, 2 * x * y, r2 + 2 * x * x, x * r2**3],
        [ones, y, y * r2, y * r2**2, r2 + 2 * y * y, 2 * x * y, y * r2**3],
    )
    (cx, fx, *along_x), (cy, fy, *along_y) = (
        np.linalg.lstsq(np.column_stack(columns if distorted else columns[:2]), target, rcond=None)[0].tolist()
        for columns, target in zip(terms, pixels.T, strict=True)
    )
    if min(fx, fy) < 1:
        return None
    distortion = tuple((a / fx + b / fy) / 2 for a, b in zip(along_x, along_y, strict=True))
    try:
        return Camera(width, height, fx, fy, cx, cy, distortion)
    except FrameError:
        return None


def _rational_terms(five: Camera, points: Array, pixels: Array) -> tuple[float, ...]:
    """A first guess at eight terms. For a given denominator, the radial model is linear in the others."""
    p1, p2 = (*five.distortion, 0, 0, 0, 0)[2:4]
    x, y = (points[:, :2] / points[:, 2:]).T
    r2 = x * x + y * y
    tangential = np.column_stack([2 * p1 * x * y + p2 * (r2 + 2 * x * x), p1 * (r2 + 2 * y * y) + 2 * p2 * x * y])
    seen = np.linalg.norm((pixels - (five.cx, five.cy)) / (five.fx, five.fy) - tangential, axis=1)
    powers = r2[:, None] ** np.arange(4)
    fits = []
    for k in _DENOMINATORS:
        columns = (np.sqrt(r2) / (powers @ k))[:, None] * powers
        numerator = np.linalg.lstsq(columns, seen, rcond=None)[0]
        fits.append((np.linalg.norm(columns @ numerator - seen), numerator / numerator[0], k))
    _, (_, k1, k2, k3), (_, k4, k5, k6) = min(fits, key=lambda fit: fit[0])
    return k1, k2, p1, p2, k3, k4, k5, k6


def _refined(start: Camera, points: Array, pixels: Array, terms: tuple[float, ...], fisheye: bool) -> Iterator[Camera]:
    """The camera that Levenberg-Marquardt reaches from a start and its distortion `terms`, if that is a valid one."""
    still = np.zeros(3)

    def projected(values: Array) -> tuple[Array, Array]:
        fx, fy, cx, cy = values[:4]
        lens = np.array([[fx, 0, cx], [0, fy, cy], [0, 0, 1]]), values[4:].copy()
        if fisheye:
            found, jacobian = cv2.fisheye.projectPoints(points[:, None], still, still, *lens)
            return found, jacobian[:, :8]
        found, jacobian = cv2.projectPoints(points, still, still, *lens)
        return found, jacobian[:, 6:]

    values = least_squares(
        lambda values: projected(values)[0].ravel() - pixels.ravel(),
        [start.fx, start.fy, start.cx, start.cy, *terms],
        lambda values: projected(values)[1],
        method="lm",
        x_scale="jac",
        max_nfev=60,
    ).x.tolist()
    with suppress(FrameError):
        yield Camera(start.width, start.height, values[0], values[1], values[2], values[3], tuple(values[4:]), fisheye)

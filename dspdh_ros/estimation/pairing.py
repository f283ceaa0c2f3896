"""Pairing the robot's samples with the depth image: the surface with readings, and the outline with depth edges."""

from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.estimation.state import BIASES, FOCAL, OFFSET, OUTLINE_SWELL, SCALE, SURFACE_SWELL
from dspdh_ros.estimation.surface import Samples
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.image import DepthImage, project, reading

PAIRED, OCCLUDED, NO_EDGE, FREE, BLANK = range(5)
"""What became of a sample. `FREE` is an outline with only empty space round it.
`BLANK` is a hole in the image, or a place outside it."""
COLUMNS = 6 + BIASES
_THICKEST = 0.12
"""Metres by which a link's surface can lie before its own outline. What is nearer still hides the outline."""
_BASELINE = 0.07
"""Metres from the left side of the view in which a stereo camera may read past a thing that one imager cannot see."""
_EDGE_STEP = 0.003
"""Metres between the readings that are tried in the search for an edge, if the pixels are finer than that."""


class Pairs(NamedTuple):
    """A row for each sample."""

    outcomes: Array
    residuals: Array
    """Metres along the sample's normal, from the swollen robot to what was measured."""
    rows: Array
    """(N, COLUMNS): how the prediction changes with the link's twist and with the camera's biases."""
    gaps: Array
    """Of the surface: the reading's depth less the sample's."""
    facing: Array
    """The cosine between the surface's normal and the line of sight; 1 on the outline."""
    roughness: Array
    """Of the surface: the noise from pixel to pixel along the normal, or -1 where it cannot be told."""
    placed: Array
    """(N, 6): the sample's point and normal, in the camera's frame."""


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def pair(
    samples: Samples, poses: Array, image: DepthImage, biases: Array, edge_reach: float, edge_depth: float
) -> Pairs:
    """Each surface sample takes the reading in its own pixel, point to plane. Each outline sample takes the nearest
    edge within `edge_reach` metres along its normal, where the depth falls away by more than `edge_depth`."""
    points, normals, links, _, first_outline = samples
    count, pixels, lens, unit = len(links), image.pixels, image.lens, image.unit * np.exp(biases[SCALE])
    outcomes, residuals, rows = np.full(count, BLANK, np.int8), np.zeros(count), np.empty((count, COLUMNS))
    gaps, facing, roughness = np.zeros(count), np.ones(count), np.full(count, -1.0)
    zoom, offset = np.exp(biases[FOCAL]), biases[OFFSET]
    fx, fy = lens.pinhole[0] * zoom, lens.pinhole[1] * zoom
    placed, columns, lines = np.empty((count, 6)), np.zeros(count), np.zeros(count)
    for n in range(count):
        link = np.uint64(links[n])
        for i in range(3):
            x, y, z = poses[link, i, 0], poses[link, i, 1], poses[link, i, 2]
            placed[n, i] = x * points[n, 0] + y * points[n, 1] + z * points[n, 2] + poses[link, i, 3]
            placed[n, 3 + i] = x * normals[n, 0] + y * normals[n, 1] + z * normals[n, 2]
        inverse = zoom / max(placed[n, 2], 1e-3)
        columns[n], lines[n] = placed[n, 0] * inverse, placed[n, 1] * inverse
    project(lens, columns, lines)
    for n in range(count):
        x, y, z, a, b, c = placed[n, 0], placed[n, 1], placed[n, 2], placed[n, 3], placed[n, 4], placed[n, 5]
        if z < 0.05:
            continue
        u, v = columns[n], lines[n]
        along, square, step = a * x + b * y + c * z, x * x + y * y + z * z, max(_EDGE_STEP * fx / z, 1.0)
        in_one_imager = u * z < _BASELINE * fx
        if n < first_outline:
            seen = reading(pixels, u, v)
            if seen <= 0 or (in_one_imager and seen * unit > z + edge_depth):
                continue
            cosine, depth = -along / np.sqrt(square), seen * unit + offset
            # The reading lies on the ray through its pixel's centre, which is not quite the sample's ray.
            ray_x, ray_y = x / z + (np.floor(u + 0.5) - u) / fx, y / z + (np.floor(v + 0.5) - v) / fy
            measured = (a * ray_x + b * ray_y + c) * depth
            outcomes[n], gaps[n], facing[n] = PAIRED, depth - z, cosine
            residuals[n] = measured - along - biases[SURFACE_SWELL] * (1 - cosine * cosine)
            rows[n, 6 + SCALE], rows[n, 6 + OFFSET] = -along, -along / z
            rows[n, 6 + SURFACE_SWELL], rows[n, 6 + OUTLINE_SWELL] = 1 - cosine * cosine, 0
            if n % 4 == 0:
                left, right = reading(pixels, u - step, v), reading(pixels, u + step, v)
                if min(left, right) > 0:
                    roughness[n] = abs(left + right - 2 * seen) * unit * abs(cosine) / np.sqrt(6)
        elif in_one_imager:
            continue
        else:
            a, b, c = a - along * x / square, b - along * y / square, c - along * z / square
            length = np.sqrt(a * a + b * b + c * c) + 1e-9
            a, b, c = a / length, b / length, c / length
            du, dv = fx * (a - x / z * c), fy * (b - y / z * c)
            length = np.hypot(du, dv) + 1e-9
            du, dv = du / length * step, dv / length * step
            metres = z * (a * du / fx + b * dv / fy) + 1e-9
            start = biases[OUTLINE_SWELL] / metres
            near, far = (z - offset - _THICKEST) / unit, (z - offset + edge_depth) / unit
            most = int(edge_reach / metres) + 2
            u, v = u + start * du, v + start * dv
            outcomes[n], last = _find_edge(pixels, u, v, du, dv, most, near, far)
            # The edge lies between the centre of the last pixel on the robot and the next step.
            across, down = np.floor(u + last * du + 0.5) - u, np.floor(v + last * dv + 0.5) - v
            residuals[n] = ((across * du + down * dv) / step**2 + 0.5) * metres
            rows[n, 6 + SCALE], rows[n, 6 + OFFSET], rows[n, 6 + SURFACE_SWELL], rows[n, 6 + OUTLINE_SWELL] = 0, 0, 0, 1
        rows[n, 0], rows[n, 1], rows[n, 2] = y * c - z * b, z * a - x * c, x * b - y * a
        rows[n, 3], rows[n, 4], rows[n, 5], rows[n, 6 + FOCAL] = a, b, c, a * x + b * y
    return Pairs(outcomes, residuals, rows, gaps, facing, roughness, placed)


@njit(cache=True, fastmath=True)
def _find_edge(
    pixels: Array, u: float, v: float, du: float, dv: float, most: int, near: float, far: float
) -> tuple[int, int]:
    """The outcome, and the steps of (du, dv) to the last reading between `near` and `far`."""
    last, steps, beyond = -1, 0, False
    while steps <= max(last + 2, 1):  # a single missing pixel is no edge
        seen = reading(pixels, u + steps * du, v + steps * dv)
        if seen < 0:
            return BLANK, 0
        if 0 < seen < near:
            return OCCLUDED, 0
        if steps > most:
            return NO_EDGE, 0
        last, beyond, steps = steps if 0 < seen <= far else last, beyond or seen > far, steps + 1
    if last >= 0:
        return PAIRED, last
    for steps in range(1, most + 1):
        seen = reading(pixels, u - steps * du, v - steps * dv)
        if 0 < seen <= far:
            # Where the camera sees past the outline, the robot must lie behind whatever comes next.
            return (OCCLUDED, 0) if seen < near and not beyond else (PAIRED, -steps)
        beyond = beyond or seen > far
    return FREE if beyond else BLANK, 0

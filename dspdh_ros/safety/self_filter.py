"""Which pixels of a depth image are the robots."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.geometry import Array
from dspdh_ros.safety.envelope import PlacedEnvelope
from dspdh_ros.safety.grid import Grid
from dspdh_ros.safety.solid import GAP_UNIT

OFF_ROBOT = 255
_WIDEST_BASELINE = 0.13
"""Metres between the lenses, or the lens and the projector, of the widest common camera: the ZED."""
_RIM = 0.012
"""Radians round a thing in which sensors lose readings or mix it with the background."""


class RobotDistances(NamedTuple):
    """Images that relate each reading to the robots."""

    gap: Array
    """uint8: the distance to the nearest solid in units of `GAP_UNIT`, or `OFF_ROBOT` beyond the margin."""
    solid: Array
    """That solid's number, counted through all the robots."""
    window: Array
    """Left, top, right and bottom of a rectangle outside which all is `OFF_ROBOT`."""


def nearness(robots: Sequence[PlacedEnvelope], depth: Array, grid: Grid) -> RobotDistances:
    """Relate the readings (in metres) of an image of the grid's shape to the robots' solids."""
    found = RobotDistances(
        np.full(depth.shape, OFF_ROBOT, np.uint8), np.zeros(depth.shape, np.int16), np.zeros(4, np.int64)
    )
    windows, number = [], 0
    for robot in robots:
        if not robot.solids:
            continue
        discs = _discs(robot, grid, robot.margin + 0.01)
        boxes, ranges = _extents(discs, robot.clusters.solids, len(robot.solids), *depth.shape)
        windows.append(boxes)
        limit = round(robot.margin / GAP_UNIT)
        to_voxels = np.array([solid.grid_from_link for solid in robot.solids]) @ np.linalg.inv(robot.poses)
        for solid, *place in zip(robot.solids, to_voxels.astype(np.float32), boxes, ranges, strict=True):
            _mark(found.gap, found.solid, number, depth, grid.rays, solid.distances, limit, *place)
            number += 1
    if windows:
        found.window[:2], found.window[2:] = np.vstack(windows)[:, :2].min(0), np.vstack(windows)[:, 2:].max(0)
    return found


def _discs(robot: PlacedEnvelope, grid: Grid, margin: float = 0.0) -> Array:
    """(C, 5): the column, row and radius of a disc that covers the image of each of a robot's spheres, widened by
    `margin` metres, and then that sphere's depth and radius.

    The first three are NaN for a sphere that is behind the camera or where the lens model folds.
    """
    camera = grid.camera
    return _sphere_images(robot.spheres, robot.pixels(camera), margin, float(max(camera.fx, camera.fy)), grid.step)


@njit(cache=True)
def _sphere_images(spheres: Array, pixels: Array, margin: float, focal: float, step: int) -> Array:
    discs = np.empty((len(spheres), 5))
    for n in range(len(spheres)):
        x, y, z, radius = spheres[n, 0], spheres[n, 1], spheres[n, 2], spheres[n, 3] + margin
        stretch = np.sqrt(x * x + y * y + z * z) / max(z, 0.01)  # away from the optical axis
        size = np.nan if np.isnan(pixels[n, 0]) else radius / max(z - radius, 0.01) * stretch * focal
        discs[n, 0], discs[n, 1], discs[n, 2] = pixels[n, 0] / step, pixels[n, 1] / step, size / step
        discs[n, 3], discs[n, 4] = z, radius
    return discs


@njit(cache=True)
def _extents(discs: Array, solids: Array, count: int, height: int, width: int) -> tuple[Array, Array]:
    """Each solid's left, top, right and bottom in the image, and its least and greatest depth."""
    low, high = np.full((count, 3), np.inf), np.full((count, 3), -np.inf)
    for n, solid in enumerate(solids):
        for axis in range(3):
            centre, reach = (discs[n, 3], discs[n, 4]) if axis == 2 else (discs[n, axis], discs[n, 2])
            if np.isnan(reach):  # it may be anywhere in the image
                centre, reach = 0.0, np.inf
            low[solid, axis] = min(low[solid, axis], centre - reach)
            high[solid, axis] = max(high[solid, axis], centre + reach)
    boxes, ranges = np.empty((count, 4), np.int64), np.empty((count, 2), np.float32)
    for solid in range(count):
        for axis, size in enumerate((width, height)):
            boxes[solid, axis] = min(max(low[solid, axis], 0), size)
            boxes[solid, 2 + axis] = min(max(high[solid, axis] + 2, 0), size)
        ranges[solid, 0], ranges[solid, 1] = max(low[solid, 2], 0), high[solid, 2]
    return boxes, ranges


@njit(cache=True, nogil=True, fastmath=True)
def _mark(
    gaps: Array,
    solids: Array,
    number: int,
    depth: Array,
    rays: Array,
    table: Array,
    limit: int,
    m: Array,
    box: Array,
    depths: Array,
) -> None:
    nearest, farthest = depths[0], depths[1]
    for v in range(np.uint32(box[1]), np.uint32(box[3])):  # unsigned indices are quicker
        for u in range(np.uint32(box[0]), np.uint32(box[2])):
            z = depth[v, u]
            if not nearest < z < farthest:
                continue
            x, y = rays[v, u, 0] * z, rays[v, u, 1] * z
            i = m[0, 0] * x + m[0, 1] * y + m[0, 2] * z + m[0, 3]
            j = m[1, 0] * x + m[1, 1] * y + m[1, 2] * z + m[1, 3]
            k = m[2, 0] * x + m[2, 1] * y + m[2, 2] * z + m[2, 3]
            if (min(i, j, k) >= 0) & (i < table.shape[0]) & (j < table.shape[1]) & (k < table.shape[2]):
                gap = table[np.uint32(i), np.uint32(j), np.uint32(k)]
                if gap <= limit and gap < gaps[v, u]:
                    gaps[v, u], solids[v, u] = gap, number


def robot_mask(near: RobotDistances, depth: Array, grid: Grid) -> Array:
    """uint8: 255 for the readings within the margin, and for those that fly off the robots' edges."""
    mask = np.zeros(depth.shape, np.uint8)
    _fill_mask(mask, near.gap, depth, max(round(grid.camera.fx / 300), 1), near.window)
    return mask


@njit(cache=True, nogil=True)
def _fill_mask(mask: Array, gaps: Array, depth: Array, reach: int, box: Array) -> None:
    """A flying pixel lies beside the robot and belongs to no surface: it mixes the robot with what is behind."""
    (height, width), edge = mask.shape, 2 * reach
    for v in range(max(box[1] - edge, 0), min(box[3] + edge, height)):
        for u in range(max(box[0] - edge, 0), min(box[2] + edge, width)):
            if gaps[v, u] != OFF_ROBOT:
                mask[v, u] = 255
            elif depth[v, u] > 0 and edge <= v < height - edge and edge <= u < width - edge:
                least = np.uint8(OFF_ROBOT)
                for step in (reach, edge):
                    least = min(least, gaps[v - step, u], gaps[v + step, u], gaps[v, u - step], gaps[v, u + step])
                if least == OFF_ROBOT:
                    continue
                support, z = 0, depth[v, u]
                for row in range(v - 2, v + 3):
                    for column in range(u - 2, u + 3):
                        support += (gaps[row, column] == OFF_ROBOT) & (abs(depth[row, column] - z) < 0.015 * z)
                if support < 5:
                    mask[v, u] = 255


def robot_cover(robots: Sequence[PlacedEnvelope], grid: Grid) -> Array:
    """The cells where the robots explain a missing reading, as a mask.

    Sensors lose readings on dark or glossy links and round their rims. A camera with a baseline also loses a band of
    the background to one side of them.
    """
    cover = np.zeros(grid.shape, np.bool_)
    for robot in robots:
        if robot.solids:
            _draw_discs(cover, _discs(robot, grid), _RIM / grid.pitch, _WIDEST_BASELINE / grid.pitch)
    return cover


@njit(cache=True, nogil=True)
def _draw_discs(image: Array, discs: Array, rim: float, baseline: float) -> None:
    for u, v, size, z, _ in discs:
        if size >= 0:
            radius = size + rim
            for row in range(int(max(v - radius + 1, 0)), int(min(v + radius + 1, image.shape[0]))):
                half = np.sqrt(max(radius**2 - (row - v) ** 2, 0)) + baseline / max(z, 0.3)
                image[row, int(max(u - half + 1, 0)) : int(max(min(u + half + 1, image.shape[1]), 0))] = True

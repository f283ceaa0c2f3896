"""The farthest surface that each cell shows steadily, so that somebody who passes by leaves no trace."""

from typing import NamedTuple

import cv2
import numpy as np
from numba import njit

from dspdh_ros.geometry import Array
from dspdh_ros.safety.fixed_scene import FAR
from dspdh_ros.safety.grid import grown

READING, ON_ROBOT, BESIDE_ROBOT, NO_READING, IN_HOLE = range(5)
"""What a cell showed in one frame. The last is no reading in a whole patch."""
FEWEST_VIEWS = 4
"""Frames in which a cell must be clear of the robots."""
_SPREADS = 3.0
"""Standard deviations of the noise that a reading may lie off the scene."""


class Background(NamedTuple):
    """The images of `SceneView` of the same names."""

    near: Array
    far: Array
    reliable: Array


def background(depths: Array, kinds: Array) -> Background:
    """From (frames, rows, columns) of readings in metres, and of what each showed."""
    nearest, farthest, noise, robot, reliable = _steady(depths, kinds)
    known, read = nearest > 0, ((nearest > 0) & (nearest < FAR)).astype(np.float32)
    noise = _SPREADS * np.maximum(noise, cv2.blur(noise, (5, 5)) / np.maximum(cv2.blur(read, (5, 5)), 0.01))
    near = -grown(-np.where(known, np.maximum(nearest - noise, 0.001), FAR), 1)  # edges jitter
    far = grown(np.where(known, farthest + 2 * noise + 0.04, FAR), 2)
    # Where the robots hid the scene, it is taken to be no nearer than it is round about.
    guess, distance = near.copy(), cv2.distanceTransform((~known).view(np.uint8), cv2.DIST_C, 3)
    for cells in (64, 32, 16, 8, 4):
        np.copyto(guess, -grown(-near, 2 * cells), where=distance <= cells)
    guess[distance > 64] = 0
    return Background(np.where(known, near, -np.maximum(guess, robot)), far, reliable)


@njit(cache=True, nogil=True)
def _episodes(happens: Array) -> int:
    """How many times something began."""
    count = int(happens[0])
    for frame in range(1, len(happens)):
        count += happens[frame] and not happens[frame - 1]
    return count


@njit(cache=True, nogil=True)
def _kth_largest(values: Array, k: int) -> float:
    """For a small k, without changing the values."""
    ceiling = np.float32(np.inf)
    while True:
        top, count = np.float32(0), 0
        for value in values:
            if top < value < ceiling:
                top, count = value, 1
            elif value == top:
                count += 1
        if count >= k or top == 0:
            return float(top)
        ceiling, k = top, k - count


@njit(cache=True, nogil=True)
def _steady(depths: Array, kinds: Array) -> tuple[Array, Array, Array, Array, Array]:
    """By cell: the scene's nearest and farthest depth, its noise, the depth of the robots, and if it is reliable.

    The nearest depth is 0 where the scene is not known, and `FAR` where it is empty. What comes and goes once or
    twice is a passer-by; what flickers is the sensor, as at an edge, and belongs to the scene.
    """
    frames, rows, columns = depths.shape
    nearest, farthest, noise, robot = np.zeros((4, rows, columns), np.float32)
    reliable = np.zeros((rows, columns), np.bool_)
    clear, on_robot, flags = np.empty(frames, np.float32), np.empty(frames, np.float32), np.empty(frames, np.bool_)
    in_hole = np.empty(frames, np.bool_)
    for v in range(rows):
        for u in range(columns):
            views = covered = readings = holes = 0
            for frame in range(frames):
                kind = kinds[frame, v, u]
                if kind == ON_ROBOT:
                    on_robot[covered], covered = depths[frame, v, u], covered + 1
                elif kind != BESIDE_ROBOT:
                    clear[views], flags[views], in_hole[views] = depths[frame, v, u], kind == READING, kind == IN_HOLE
                    views, readings, holes = views + 1, readings + (kind == READING), holes + (kind == IN_HOLE)
            robot[v, u] = _kth_largest(on_robot[:covered], min(covered, 2))
            if views < FEWEST_VIEWS:
                continue
            if readings < 2 or (2 * readings < views and _episodes(flags[:views]) <= 2):
                nearest[v, u] = farthest[v, u] = FAR
                continue
            top = _kth_largest(clear[:views], max(min(readings // 2, 3), readings // 20))
            if top < robot[v, u] - 0.03:  # a robot was seen behind it
                continue
            tolerance, count, total, squares = 0.03 + 0.015 * top * top, 0, 0.0, 0.0
            for view in range(views):
                offset = clear[view] - top
                flags[view] = clear[view] > 0 and offset <= -tolerance
                if abs(offset) < tolerance:
                    count, total, squares = count + 1, total + offset, squares + offset * offset
            nearest[v, u] = farthest[v, u] = top + total / count
            noise[v, u] = np.sqrt(max(squares / count - (total / count) ** 2, 0))
            if _episodes(flags[:views]) >= max(3, views // 8):
                nearest[v, u] = np.median(clear[:views][flags[:views]])
            often = 4 * (views - holes - readings) > views or 2 * holes > views
            reliable[v, u] = not often and _episodes(in_hole[:views]) <= views // 16
    return nearest, farthest, noise, robot, reliable

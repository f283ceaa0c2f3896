"""The space behind the robots and behind the fixed scene, which counts only while something leads into it.

Something leads into a shadow where one of its cells adjoins the shadow in the image. The shadow may then be occupied
up to an arm's length from there.
"""

from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.geometry import Array
from dspdh_ros.safety.changes import EXCUSED, FIXED, IN_MARGIN, IN_ZONE, ROBOT, Changes
from dspdh_ros.safety.fixed_scene import FAR
from dspdh_ros.safety.grid import Grid, grown, opened

REACH = 0.85
"""Metres that an arm reaches."""
SPEED = 2.0
"""Metres a second at which a hand is taken to move."""
STANDING = 0.08
"""Metres above the plane of a robot's base from which a fixed thing is high enough to hide a hand."""
_RIM = 2
"""Cells between two things that touch in the image, in which the sensor may have lost or mixed its readings."""
_STEPS = ((0, 1), (0, -1), (1, 0), (-1, 0), (0, _RIM), (0, -_RIM), (_RIM, 0), (-_RIM, 0))
_HAND, _BODY = 0.003, 0.1
"""Square metres that a patch must once have had to be missed when it vanishes: away from the shadows, and at one.

A patch that only ever appears beside a robot is more likely to be an error of its pose.
"""
_HAND_LENGTH = 0.2
_DARK_BODY = 0.03
"""Square metres of hole from which it may be a whole person, and not only a hand."""


class Shadows(NamedTuple):
    """Images on the coarse grid. Depths are as the camera reads them."""

    front: Array
    """The depth from which a shadow may be occupied; infinite where nothing leads into it."""
    end: Array
    """For every cell, the depth at which the space ends that it may hide."""


class _Vanished(NamedTuple):
    """Something that went wholly into a shadow."""

    cells: Array
    """A mask of where it may be."""
    depth: float


class ShadowWatch:
    """Follows what goes into the shadows of one camera."""

    def __init__(self) -> None:
        self._vanished: list[_Vanished] = []
        self._earlier: Changes | None = None
        self._solid = self._entering = np.zeros(1, bool)
        """By patch of the earlier image: whether it has been that large, and whether it led into a shadow."""

    def forget_patches(self) -> None:
        """What was seen so far may vanish without being missed, as when it has become a robot's load."""
        self._earlier = None

    def update(
        self,
        changes: Changes,
        depth: Array,
        scene: Array,
        grid: Grid,
        plane: Array,
        depths: tuple[float, float],
        seconds: float,
    ) -> Shadows:
        """The shadows of an image, `seconds` after the earlier one.

        `scene` is `SceneView.near`, and `plane` gives a raw point's height above the base. `depths` are that of the
        robots, and that beyond which nothing matters.
        """
        hiding, end = _hiding(changes.classes, changes.patches, depth, scene, grid.rays, plane)
        entries = _entries(changes, hiding, depth, scene) if len(changes.areas) > 1 else np.empty((0, 4))
        entering = np.zeros(len(changes.areas), bool)
        entering[entries[:, 3].astype(int)] = True
        cell, farthest = grid.pitch * depths[0], depths[1]
        self._follow(changes, entering, hiding, cell, seconds)
        for cells, z in self._vanished:
            rows, columns = np.nonzero(cells)
            entries = np.vstack([entries, np.column_stack([rows, columns, np.full((len(rows), 2), z)])])
        entries = entries[np.argsort(entries[:, 2], kind="stable")]
        front = _spread(entries, hiding, changes.classes, depth, REACH / cell, farthest)
        if len(changes.areas) > 1:
            _extend_holes(front, changes, depth, cell)
        return Shadows(front, end)

    def _follow(self, changes: Changes, entering: Array, hiding: Array, cell: float, seconds: float) -> None:
        """Remember a thing that has gone wholly into a shadow, until it comes out or the shadow moves off it."""
        earlier, remembered = self._earlier, []
        solid = changes.areas >= np.where(entering, _BODY, _HAND)
        for cells, z in self._vanished:
            around = np.unique(changes.patches[grown(cells, round(_HAND_LENGTH / cell))])
            emerged = around[entering[around]]
            solid[emerged] = True
            if not len(emerged) and (cells & hiding).sum() * cell**2 >= _HAND / 2:
                remembered.append(_Vanished(cells & hiding, z))
        if earlier is not None and earlier.patches.shape == changes.patches.shape:
            stride = min(SPEED * seconds, _HAND_LENGTH)
            if not solid[1:].all():
                solid[changes.patches[self._solid[earlier.patches]]] = True
            could_vanish = self._solid & self._entering & (earlier.areas < 2 * _HAND_LENGTH * stride)
            for number in np.flatnonzero(could_vanish):
                cells = earlier.patches == number
                step = round(stride / cell)
                if grown(hiding, step)[cells].all() and not changes.patches[grown(cells, step)].any():
                    room = grown(cells, round(_HAND_LENGTH / cell)) & hiding
                    remembered.append(_Vanished(room, float(earlier.front[cells].min())))
        solid[0] = False
        self._vanished, self._earlier, self._solid, self._entering = remembered, changes, solid, entering


def _extend_holes(front: Array, changes: Changes, depth: Array, cell: float) -> None:
    """Something that returns no depth may go on where the scene has no readings either. Marks that in `front`."""
    dark = (changes.patches > 0) & (changes.front == 0)
    if dark.any():
        blank = opened(depth <= 0) & ~dark
        starts = np.argwhere(grown(dark, _RIM) & blank)
        large = np.bincount(changes.patches[dark]).max() * cell**2 >= _DARK_BODY
        entries, length = np.zeros((len(starts), 4)), REACH if large else _HAND_LENGTH
        entries[:, :2] = starts
        np.minimum(front, _spread(entries, blank, changes.classes, depth, length / cell, 0.0), out=front)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _hiding(
    classes: Array, patches: Array, depth: Array, scene: Array, rays: Array, plane: Array
) -> tuple[Array, Array]:
    """The cells behind which nothing can be seen, and for every cell where the space ends that it may hide.

    It ends at the fixed scene or at the plane of the base, whichever is further, so never under the robot's table.
    """
    rows, columns = classes.shape
    hiding, end = np.empty((rows, columns), np.bool_), np.empty((rows, columns), np.float32)
    a, b, c, height = np.float32(plane[0]), np.float32(plane[1]), np.float32(plane[2]), np.float32(plane[3])
    for v in range(rows):
        for u in range(columns):
            kind, rise = classes[v, u], a * rays[v, u, 0] + b * rays[v, u, 1] + c
            stands = (kind == FIXED) & (rise * depth[v, u] + height > np.float32(STANDING))
            hiding[v, u] = (stands | (kind == ROBOT) | (kind == IN_ZONE) | (kind == IN_MARGIN)) & (patches[v, u] == 0)
            to_plane = -height / rise if (rise < 0) & (height > 0) else FAR
            end[v, u] = max(abs(scene[v, u]), depth[v, u], to_plane)
    for v in range(1, rows):
        for u in range(1, columns):
            # Blocks of lost readings hide something, but not the thin lines of them along edges.
            if EXCUSED == classes[v, u] == classes[v - 1, u - 1] == classes[v - 1, u] == classes[v, u - 1]:
                hiding[v - 1, u - 1] = hiding[v - 1, u] = hiding[v, u - 1] = hiding[v, u] = True
    return hiding, end


@njit(cache=True, nogil=True)
def _entries(changes: Changes, hiding: Array, depth: Array, scene: Array) -> Array:
    """The row, column, depth and patch of each place where a patch leads into a shadow."""
    classes, patches, front = changes.classes, changes.patches, changes.front
    rows, columns = classes.shape
    entries, count, untaken = np.empty((rows * columns, 4)), 0, hiding.copy()
    for v in range(1, rows - 1):
        for u in range(1, columns - 1):
            if not patches[v, u] or min(patches[v - 1, u], patches[v + 1, u], patches[v, u - 1], patches[v, u + 1]):
                continue
            # Nobody goes behind a fixed thing that they are in front of. In a hole they may be anywhere.
            behind = (front[v, u] if front[v, u] > 0 else abs(scene[v, u]) - STANDING) - 0.03
            for row in range(max(v - _RIM, 0), min(v + _RIM + 1, rows)):
                for column in range(max(u - _RIM, 0), min(u + _RIM + 1, columns)):
                    if untaken[row, column] and (classes[row, column] != FIXED or depth[row, column] < behind):
                        entries[count, 0], entries[count, 1], untaken[row, column] = row, column, False
                        entries[count, 2], entries[count, 3], count = front[v, u], patches[v, u], count + 1
    return entries[:count]


@njit(cache=True, nogil=True)
def _spread(entries: Array, hiding: Array, classes: Array, depth: Array, radius: float, farthest: float) -> Array:
    """Flood the shadows from each entry, the nearest first, to `radius` cells and `REACH` metres from it."""
    rows, columns = hiding.shape
    front, queue = np.full((rows, columns), np.inf, np.float32), np.empty((rows * columns, 2), np.int32)
    for entry in entries:
        top, left, nearest = int(entry[0]), int(entry[1]), entry[2] - REACH
        if front[top, left] < np.inf or nearest > farthest:
            continue
        front[top, left], queue[0, 0], queue[0, 1] = max(depth[top, left], nearest), top, left
        done, count = 0, 1
        while done < count:
            v, u, done = queue[done, 0], queue[done, 1], done + 1
            # The flood does not fall from a thing on to the wall behind it.
            deepest = min(max(entry[2], depth[v, u]) + 0.05, farthest)
            for down, across in _STEPS:
                row, column = v + down, u + across
                if not (0 <= row < rows and 0 <= column < columns and hiding[row, column]):
                    continue
                if front[row, column] < np.inf or (classes[row, column] == FIXED and depth[row, column] > deepest):
                    continue
                if (row - top) ** 2 + (column - left) ** 2 <= radius**2:
                    front[row, column] = max(depth[row, column], nearest)
                    queue[count, 0], queue[count, 1], count = row, column, count + 1
    return front

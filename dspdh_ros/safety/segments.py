"""The places where somebody could be, as segments of a camera's rays, and their least distance from a robot."""

from typing import Any, NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.geometry import Array
from dspdh_ros.safety.envelope import Clusters, PlacedEnvelope
from dspdh_ros.safety.grid import Grid
from dspdh_ros.text_enum import TextEnum

_TILE = 8
"""Cells along the side of a tile. The search rules out whole tiles at once."""
_CARVING_STEP = 0.03
"""Metres between the points of a segment that are looked up in the other cameras. A hand is thicker."""
_CLOSE_ENOUGH = np.float32(0.001)


class Limit(TextEnum):
    """The kind of place where somebody could be. Compares equal to its text."""

    SEEN = "seen"
    HIDDEN = "hidden"
    NO_READINGS = "no_readings"
    VIEW_EDGE = "view_edge"


class Segments(NamedTuple):
    """In one camera's optical frame."""

    rows: Array
    """(N, 5) float32: the ray's x/z and y/z, the depths at which the segment starts and ends, and a `Limit`'s index."""
    starts: Array
    """(T + 1,): where each tile's rows begin."""
    spread: float
    """A segment stands for the space within this share of its depth."""

    def chosen(self, mask: Array) -> "Segments":
        """Those of some rows."""
        return Segments(self.rows[mask], np.unique(np.append(0, np.cumsum(mask))[self.starts]), self.spread)


class Nearest(NamedTuple):
    """The closest pair of points of a robot and some segments."""

    distance: float
    """Metres, less the segments' spread."""
    limit: Limit
    link: int
    robot_point: Array
    point: Array


class FreeSpace(NamedTuple):
    """What a camera has shown to be empty: each cell's ray up to a depth, in metres."""

    depth: Array
    grid: Grid


def segments_of(front: Array, end: Array, limits: Array, grid: Grid, block: int, depths: Array) -> Segments:
    """One for each `block` by `block` cells of which any has a finite `front`, cut to the two `depths`."""
    rows, starts = _gather(front, end, limits, grid.rays, block, depths[0], depths[1])
    return Segments(rows, starts, 0.7 * block * grid.pitch)


@njit(cache=True, nogil=True)
def _gather(
    front: Array, end: Array, limits: Array, rays: Array, block: int, least: float, most: float
) -> tuple[Array, Array]:
    height, width = front.shape
    rows, starts, count = np.empty((height * width, 5), np.float32), [0], 0
    occupied = np.zeros((-(-height // _TILE), -(-width // _TILE)), np.bool_)
    for v in range(height):
        for u in range(width):
            if front[v, u] <= most:
                occupied[v // _TILE, u // _TILE] = True
    for tile_row, tile_column in np.argwhere(occupied):
        for top in range(tile_row * _TILE, min((tile_row + 1) * _TILE, height), block):
            for left in range(tile_column * _TILE, min((tile_column + 1) * _TILE, width), block):
                x = y = stop = 0.0
                start, cells, limit = np.inf, 0, 0
                for v in range(top, min(top + block, height)):
                    for u in range(left, min(left + block, width)):
                        if front[v, u] <= min(end[v, u], most):
                            x, y, cells, stop = x + rays[v, u, 0], y + rays[v, u, 1], cells + 1, max(stop, end[v, u])
                            if front[v, u] < start:
                                start, limit = front[v, u], limits[v, u]
                if cells and stop >= least:
                    rows[count, 0], rows[count, 1], rows[count, 4] = x / cells, y / cells, limit
                    rows[count, 2], rows[count, 3], count = max(start, least), min(stop, most), count + 1
        if count > starts[-1]:
            starts.append(count)
    return rows[:count].copy(), np.array(starts)


def carved(segments: Segments, free: FreeSpace, other_from_camera: Array) -> Segments:
    """What is left of the segments without the space that another camera sees through."""
    table, first = free.grid.lookup
    to_table = np.array([[1, 0, -first[0]], [0, 1, -first[1]], [0, 0, 0]]) / free.grid.pitch + (0, 0, 0.5)
    to_table[2] = 0, 0, 1
    matrix = (to_table @ other_from_camera[:3]).astype(np.float32)
    rows, starts = _carve(segments.rows, segments.starts, matrix, table, free.depth.ravel())
    return Segments(rows, starts, segments.spread)


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _carve(rows: Array, starts: Array, m: Array, table: Array, free: Array) -> tuple[Array, Array]:
    most = int(((rows[:, 3] - rows[:, 2]) / (2 * _CARVING_STEP) + 2).sum())
    kept, new_starts, count = np.empty((most, 5), np.float32), [0], 0
    for tile in range(len(starts) - 1):
        for n in range(starts[tile], starts[tile + 1]):
            x, y, start, end = rows[n, 0], rows[n, 1], rows[n, 2], rows[n, 3]
            du, dv = m[0, 0] * x + m[0, 1] * y + m[0, 2], m[1, 0] * x + m[1, 1] * y + m[1, 2]
            dz, steps = m[2, 0] * x + m[2, 1] * y + m[2, 2], int((end - start) / _CARVING_STEP) + 1
            step, in_run = (end - start) / np.float32(steps), False
            for k in range(steps):
                z = start + step * np.float32(k + 0.5)
                depth = dz * z + m[2, 3]
                u, v = (du * z + m[0, 3]) / depth, (dv * z + m[1, 3]) / depth
                if depth > 0.1 and 0 <= u < table.shape[1] and 0 <= v < table.shape[0]:
                    cell = table[np.uint32(v), np.uint32(u)]
                    if cell >= 0 and depth < free[cell]:
                        in_run = False
                        continue
                if not in_run:
                    kept[count, 0], kept[count, 1], kept[count, 2], kept[count, 4] = x, y, z - step / 2, rows[n, 4]
                    count, in_run = count + 1, True
                kept[count - 1, 3] = z + step / 2
        if count > new_starts[-1]:
            new_starts.append(count)
    return kept[:count].copy(), np.array(new_starts)


def nearest(robot: PlacedEnvelope, segments: Segments, within: float) -> Nearest | None:
    """The closest pair of points, if they are less than `within` metres apart."""
    if not len(segments.rows):
        return None
    spheres, poses = np.ascontiguousarray(robot.spheres.T), robot.poses.astype(np.float32)
    distance, row, index, depth, robot_point = _search(
        segments.rows, segments.starts, np.float32(segments.spread), robot.clusters, spheres, poses, np.float32(within)
    )
    if row < 0:
        return None
    point = np.append(segments.rows[row, :2], 1) * depth
    limit = list(Limit)[int(segments.rows[row, 4])]
    return Nearest(float(distance), limit, int(robot.clusters.links[index]), robot_point.astype(float), point)


@njit(cache=True, inline="always", fastmath=True, error_model="numpy")
def _to_segment(x: float, y: float, start: float, end: float, px: float, py: float, pz: float) -> tuple[float, float]:
    """A point's distance from a segment, and the depth of the segment's nearest point."""
    z: Any = min(max((px * x + py * y + pz) / (x * x + y * y + np.float32(1)), start), end)
    return np.sqrt((x * z - px) ** 2 + (y * z - py) ** 2 + (z - pz) ** 2), z


@njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
def _search(
    rows: Array, starts: Array, spread: float, clusters: Clusters, spheres: Array, poses: Array, best: float
) -> tuple[float, int, int, np.float32, Array]:
    """Branch and bound, over tiles of segments and clusters of the robot's points. `spheres` is (4, C)."""
    tiles, count = len(starts) - 1, spheres.shape[1]
    bounds, least = np.empty((tiles, count), np.float32), np.empty(tiles, np.float32)
    axes = np.empty((tiles, 5), np.float32)  # a cone round each tile's segments
    for tile in range(tiles):
        members = rows[starts[tile] : starts[tile + 1]]
        x, y = np.float32(members[:, 0].mean()), np.float32(members[:, 1].mean())
        start, end, width = members[:, 2].min(), members[:, 3].max(), np.float32(0)
        for member in members:
            width = max(width, np.sqrt((member[0] - x) ** 2 + (member[1] - y) ** 2))
        width += spread
        axes[tile, 0], axes[tile, 1], axes[tile, 2], axes[tile, 3], axes[tile, 4] = x, y, start, end, width
        for c in range(count):
            distance, z = _to_segment(x, y, start, end, spheres[0, c], spheres[1, c], spheres[2, c])
            bounds[tile, c] = distance - spheres[3, c] - width * (z + distance)
        least[tile] = bounds[tile].min()
    most, point = np.diff(starts).max(), np.zeros(3, np.float32)
    xs, ys, fronts, ends = [np.empty(most, np.float32) for _ in range(4)]
    numbers = np.empty(most, np.int64)
    best_row, best_point, best_depth = -1, 0, np.float32(0)
    for tile in np.argsort(least):
        if least[tile] > best - _CLOSE_ENOUGH or best <= 0:
            break
        first = bounds[tile].argmin()  # the likeliest cluster goes first, which tightens the bound for the others
        for turn in range(count):
            c = first if turn == 0 else 0 if turn == first else turn
            if bounds[tile, c] > best - _CLOSE_ENOUGH:
                continue
            m, local = poses[clusters.solids[c]], clusters.points[clusters.starts[c] : clusters.starts[c + 1]]
            size = 0
            for n in range(starts[tile], starts[tile + 1]):
                x, y, start, end = rows[n, 0], rows[n, 1], rows[n, 2], rows[n, 3]
                distance, z = _to_segment(x, y, start, end, spheres[0, c], spheres[1, c], spheres[2, c])
                if distance - spheres[3, c] - spread * (z + spheres[3, c]) <= best - _CLOSE_ENOUGH:
                    xs[size], ys[size], fronts[size], ends[size], numbers[size], size = x, y, start, end, n, size + 1
            for i in range(len(local) if size else 0):
                px = m[0, 0] * local[i, 0] + m[0, 1] * local[i, 1] + m[0, 2] * local[i, 2] + m[0, 3]
                py = m[1, 0] * local[i, 0] + m[1, 1] * local[i, 1] + m[1, 2] * local[i, 2] + m[1, 3]
                pz = m[2, 0] * local[i, 0] + m[2, 1] * local[i, 1] + m[2, 2] * local[i, 2] + m[2, 3]
                distance, z = _to_segment(axes[tile, 0], axes[tile, 1], axes[tile, 2], axes[tile, 3], px, py, pz)
                if distance - axes[tile, 4] * (z + distance) > best - _CLOSE_ENOUGH:
                    continue
                closer = False
                for k in range(size):  # this loop vectorises, and seldom finds anything
                    distance, z = _to_segment(xs[k], ys[k], fronts[k], ends[k], px, py, pz)
                    closer |= distance - spread * z < best
                for k in range(size if closer else 0):
                    distance, z = _to_segment(xs[k], ys[k], fronts[k], ends[k], px, py, pz)
                    if distance - spread * z < best:
                        best, best_row, best_depth = distance - spread * z, numbers[k], z
                        best_point, point[0], point[1], point[2] = clusters.starts[c] + i, px, py, pz
    return best, best_row, best_point, best_depth, point

"""What the uv and uz heatmaps mean, and reading joints from them."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numba import njit

from dspdh_ros.geometry import Array
from dspdh_ros.sensing.camera import Camera

DECODERS = ("centroid", "argmax")
_WINDOW = 3
"""A peak's centroid is taken over this many cells on each side of it."""
_MIN_PEAK = 0.08
"""Apart from a channel's highest peak, only peaks above this height are listed."""


@dataclass(frozen=True)
class Layout:
    """The network's input camera and output grids.

    uv is (J, height / stride, width / stride); uz is (J, z_bins, width / stride), with row k at the depth
    `z_start + k * z_step` metres. A joint is a Gaussian of `sigma` metres in both.
    """

    camera: Camera
    stride: int
    z_start: float
    z_step: float
    z_bins: int
    sigma: float
    decoder: str

    @property
    def centre(self) -> float:
        """Cell i is centred on pixel `i * stride + centre`."""
        return (self.stride - 1) / 2

    @property
    def depths(self) -> Array:
        """The depth of each uz row."""
        return self.z_start + self.z_step * np.arange(self.z_bins)

    def rays(self) -> Array:
        """Each pixel's ray, as (3, height, width) float32. Multiplied by a depth image, it gives the XYZ image."""
        camera = self.camera
        v, u = np.mgrid[: camera.height, : camera.width]
        return np.array([(u - camera.cx) / camera.fx, (v - camera.cy) / camera.fy, np.ones_like(u)], np.float32)


class Peaks(NamedTuple):
    """Each channel's highest peaks, highest first."""

    points: Array
    """(J, N, 3) in the model camera's optical frame, in metres."""
    heights: Array
    """(J, N): each peak's height, or 0 where a channel has fewer peaks."""
    cut: Array
    """(J, N): whether the peak lies on an edge of a heatmap, so that the joint may be beyond it."""


def decode(uv: Array, uz: Array, layout: Layout, count: int = 1, decoder: str | None = None) -> Peaks:
    """Read up to `count` separate peaks from each channel."""
    found = _read_peaks(uv, uz, count, 12 // layout.stride, (decoder or layout.decoder) == "centroid")
    z = layout.z_start + layout.z_step * found[..., 2:3]
    rows, columns = uv.shape[1:]
    rays = layout.camera.rays(found[..., :2] * layout.stride + layout.centre)
    edge = np.array([0.5, 0.5, layout.sigma / layout.z_step])
    cut = ((found[..., :3] < edge) | (found[..., :3] > (columns - 1, rows - 1, layout.z_bins - 1) - edge)).any(2)
    return Peaks(np.concatenate([rays * z, z], 2), found[..., 3], cut)


@njit(cache=True, nogil=True)
def _read_peaks(uv: Array, uz: Array, count: int, separation: int, centroid: bool) -> Array:
    """(J, count, 4): each peak's column, row, depth bin and height. Peaks are more than `separation` cells apart."""
    joints, rows, columns = uv.shape
    found = np.zeros((joints, count, 4))
    for joint in range(joints):
        heat = uv[joint]
        column_maxima = np.full(columns, -np.inf, np.float32)
        for row in range(rows):
            for column in range(columns):
                column_maxima[column] = max(column_maxima[column], heat[row, column])
        for rank in range(count):
            height = -np.inf if rank == 0 else _MIN_PEAK
            u = v = -1
            for column in range(columns):
                if column_maxima[column] > height:
                    for row in range(rows):
                        if heat[row, column] > height and _is_new(heat, found[joint, :rank], row, column, separation):
                            height, u, v = heat[row, column], column, row
            if u < 0:
                break
            if centroid:
                found[joint, rank, :3] = _centroid(heat, uz[joint], v, u)
            else:
                depth_bin = uz[joint].argmax() // columns if rank == 0 else uz[joint, :, u].argmax()
                found[joint, rank, 0], found[joint, rank, 1], found[joint, rank, 2] = u, v, depth_bin
            found[joint, rank, 3] = height
    return found


@njit(cache=True)
def _is_new(heat: Array, earlier: Array, row: int, column: int, separation: int) -> bool:
    """Whether a cell is a local maximum, away from the peaks already taken."""
    for peak in earlier:
        if abs(peak[0] - column) <= separation and abs(peak[1] - row) <= separation:
            return False
    if len(earlier):
        for v in range(max(row - 1, 0), min(row + 2, heat.shape[0])):
            for u in range(max(column - 1, 0), min(column + 2, heat.shape[1])):
                if heat[v, u] > heat[row, column]:
                    return False
    return True


@njit(cache=True, fastmath=True)
def _centroid(uv: Array, uz: Array, row: int, column: int) -> tuple[float, float, float]:
    """A peak's (u, v, depth bin): the centroids of uv squared around it, and of uz squared in the same columns."""
    rows, columns = uv.shape
    mass = depth_mass = 1e-30
    u = v = z = 0.0
    for x in range(max(column - _WINDOW, 0), min(column + _WINDOW + 1, columns)):
        for y in range(max(row - _WINDOW, 0), min(row + _WINDOW + 1, rows)):
            weight = float(uv[y, x]) ** 2
            mass += weight
            u += weight * x
            v += weight * y
        for y in range(len(uz)):
            weight = float(uz[y, x]) ** 2
            depth_mass += weight
            z += weight * y
    # With nothing in uz, the joint lies beyond the depth bins.
    return u / mass, v / mass, z / depth_mass if depth_mass > 1e-4 * mass else len(uz)

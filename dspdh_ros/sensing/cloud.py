"""An organised PointCloud2 as a depth image. Each point lies on its pixel's ray, so the points give the intrinsics."""

from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from dspdh_ros.errors import FrameError
from dspdh_ros.geometry import BODY_FROM_OPTICAL, Array
from dspdh_ros.sensing.camera import Camera, check_size
from dspdh_ros.sensing.lens_fit import fitted_cameras

_FIELD_TYPES = {3: "i2", 5: "i4", 7: "f4", 8: "f8"}
"""The types of sensor_msgs/PointField that can hold a coordinate."""
_GRID = 24
"""About this many rows and columns are sampled to check a camera, and four times as many to fit one."""
_FEWEST = 30
"""Points that are needed to fit a camera."""
_EXACT, _TOLERABLE = 0.1, 0.7
"""Pixels by which nine in ten points may miss their own pixel: for a camera to be taken at once, and at all."""


class Projection(NamedTuple):
    """How a cloud's points map to its rows and columns."""

    camera: Camera
    x_forward: bool
    """The points have a body's axes (x forward, z up), as Gazebo's and the ZED's do."""
    tolerance: float
    """Pixels of error up to which later clouds are taken to come from the same camera."""


def is_cloud(message: Any) -> bool:
    """Whether a message is a PointCloud2 and no image."""
    return hasattr(message, "point_step")


def cloud_points(cloud: Any) -> list[Array]:
    """Views of x, y and z, each (height, width)."""
    if min(cloud.height, cloud.width) < 2:
        raise FrameError(
            "encoding",
            f"the point cloud is not organised ({cloud.width}x{cloud.height} points): use the driver's depth image, or "
            "turn on its ordered cloud (for a RealSense, pointcloud.ordered_pc)",
        )
    check_size(cloud.width, cloud.height)
    fields = {field.name: field for field in cloud.fields if field.datatype in _FIELD_TYPES}
    if not fields.keys() >= {*"xyz"}:
        raise FrameError("encoding", "the point cloud has no x, y and z of a signed type: use the driver's depth image")
    data = memoryview(cloud.data).cast("B") if len(cloud.data) else memoryview(b"")
    row = cloud.width * cloud.point_step
    # Some drivers leave row_step at zero, or set it to the size of the whole cloud.
    strides = row if len(data) == row * cloud.height else max(cloud.row_step, row), cloud.point_step
    order, shape = ">" if cloud.is_bigendian else "<", (cloud.height, cloud.width)
    try:
        return [
            np.ndarray(shape, order + _FIELD_TYPES[fields[axis].datatype], data, fields[axis].offset, strides)
            for axis in "xyz"
        ]
    except (TypeError, ValueError) as error:
        raise FrameError(
            "truncated",
            f"the point cloud is cut short: {len(data)} bytes cannot hold {cloud.width}x{cloud.height} points of "
            f"{cloud.point_step} bytes; check the driver or relay that sends it",
        ) from error


def decode_cloud(cloud: Any, previous: Projection | None, stated: Camera | None) -> tuple[Array, Projection]:
    """The depth of each point, and its camera.

    The previous cloud's camera is kept while it fits. `stated`, from a camera_info or a file, is believed only if it
    fits the points, since drivers decimate and rectify clouds without saying so.
    """
    axes = cloud_points(cloud)
    projection = previous if previous and _still_fits(previous, axes) else _find_projection(axes, stated)
    return axes[0 if projection.x_forward else 2], projection


def _sample(axes: list[Array], x_forward: bool, grid: int) -> tuple[Array, Array]:
    """Valid points (N, 3) in the optical frame, and their pixels (N, 2)."""
    step = max(min(axes[0].shape) // grid, 1)
    with np.errstate(all="ignore"):
        points = np.stack([axis[::step, ::step].astype(float) for axis in axes], axis=2)
        points = points @ BODY_FROM_OPTICAL[:3, :3] if x_forward else points
        valid = (abs(points[..., :2]).max(2) < 20 * points[..., 2]) & np.isfinite(points[..., 2])
    return points[valid], step * np.argwhere(valid)[:, ::-1].astype(float)


def _error(camera: Camera, points: Array, pixels: Array) -> float:
    """The pixels by which nine in ten points miss their own, beyond what the rounding of the points explains."""
    misses = np.linalg.norm(camera.project(points) - pixels, axis=1) - camera.fx * _rounding(points) / points[:, 2]
    return float(np.sort(np.nan_to_num(misses, nan=np.inf))[int(0.9 * len(misses))]) if len(misses) else 0.0


def _rounding(points: Array) -> float:
    """How far nine in ten points move sideways if they are whole counts or, like an Azure Kinect's, millimetres."""
    steps = (step for step in (1.0, 0.001) if np.allclose(points / step, np.rint(points / step), 0, 0.01))
    return 0.56 * next(steps, 0.0)


def _still_fits(projection: Projection, axes: list[Array]) -> bool:
    camera = projection.camera
    return (camera.height, camera.width) == axes[0].shape and (
        _error(camera, *_sample(axes, projection.x_forward, _GRID)) <= projection.tolerance
    )


def _find_projection(axes: list[Array], stated: Camera | None) -> Projection:
    (height, width), found = axes[0].shape, list[tuple[float, Camera, bool]]()
    for x_forward in (False, True):
        points, pixels = _sample(axes, x_forward, 4 * _GRID)
        if len(points) < _FEWEST:
            continue
        own = [stated] if stated and (stated.width, stated.height) == (width, height) else []
        for camera in chain(own, fitted_cameras(width, height, points, pixels)):
            found.append((_error(camera, points, pixels), camera, x_forward))
            if found[-1][0] <= _EXACT:
                return Projection(camera, x_forward, 2 * _EXACT)
    error, best, x_forward = min(found, key=lambda entry: entry[0], default=(np.inf, None, False))
    if best and error <= _TOLERABLE:
        return Projection(best, x_forward, 2 * error)
    if np.count_nonzero(np.isfinite(axes[2]) & (axes[2] != 0)) < _FEWEST:
        raise FrameError("no_points", "the point cloud has too few valid points to give the camera's intrinsics")
    raise FrameError(
        "not_a_camera",
        "the point cloud's rows and columns are not a camera's view from the origin of its frame: use the driver's "
        "depth image, or its cloud before any transform; a lidar's cloud cannot be used",
    )

"""The two forms of a depth image, uint16 millimetres and float32 metres, and conversions to them."""

from typing import Any

import cv2
import numpy as np

from dspdh_ros.errors import FrameError
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.camera import check_size

MILLIMETRE = 0.001


def metres(depth: Array) -> Array:
    """float32 metres, with 0 for every way of saying "no reading"."""
    if depth.dtype == np.uint16:
        return np.multiply(depth * (depth < 65535), np.float32(0.001), dtype=np.float32)
    readings = np.where((depth > 0) & (depth < 65535), depth, np.float32(0))
    if 2 * np.count_nonzero(readings > 100) > np.count_nonzero(readings):
        raise FrameError(
            "units",
            f"float depth must be in metres, but the median reading is {np.median(readings[readings > 0]):.0f}: "
            "divide by 1000, or send 16UC1",
        )
    return readings


def millimetres(depth: Array) -> Array:
    """uint16 millimetres, with 0 or 65535 for "no reading"."""
    if depth.dtype == np.uint16:
        return depth
    metres(depth[::8, ::8])  # refuses floats that are not in metres
    return cv2.multiply(depth, 1000.0, dtype=cv2.CV_16U)  # it saturates, so NaN and infinities become 0 or 65535


def as_depth(image: Any, unit: float = MILLIMETRE) -> Array:
    """A user's array as uint16 millimetres or float32 metres. Integers count `unit` metres each; floats are metres."""
    array = np.asarray(image)
    array = array[..., 0] if array.ndim == 3 and array.shape[2] == 1 else array
    if array.ndim != 2 or array.dtype.kind not in "uif" or array.itemsize == 1:
        raise FrameError(
            "encoding",
            f"depth must be a 2D array of integer millimetres or float metres, not {array.dtype} {array.shape}",
        )
    check_size(array.shape[1], array.shape[0])
    if array.dtype.kind != "f" and unit != MILLIMETRE:
        valid = (array > 0) & (array != 65535)
        return np.ascontiguousarray(np.multiply(array * valid, np.float32(unit), dtype=np.float32))
    if array.dtype.kind != "f" and array.dtype.newbyteorder("=") != np.uint16:
        array = array.astype(np.int64).clip(0, 65535)
    return np.ascontiguousarray(array, np.float32 if array.dtype.kind == "f" else np.uint16)

"""The camera model: a pinhole with OpenCV's distortion, in ROS's optical frame."""

import math
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from dspdh_ros.errors import FrameError
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.camera_file import CameraInfo, read_camera_file

MAX_SIDE = 4096
_UNTIL_EXACT = (cv2.TERM_CRITERIA_COUNT | cv2.TERM_CRITERIA_EPS, 50, 0.001)
"""OpenCV's default of five iterations misses by 8 pixels at the edge of an Azure Kinect's wide view."""
_FISHEYE_MODELS = ("equidistant", "fisheye", "kannala brandt4")
_PINHOLE_MODELS = ("", "none", "plumb_bob", "rational_polynomial", "brown conrady")


def check_size(width: int, height: int) -> None:
    """Refuse an empty image, or one past the size limit."""
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
        raise FrameError(
            "image_size",
            f"an image of {width}x{height} is outside the limit of 1x1 to {MAX_SIDE}x{MAX_SIDE}: "
            "choose another resolution in the driver",
        )


@dataclass(frozen=True)
class Camera:
    """Size and intrinsics, in pixels, of the image as it arrives. Pixel centres are whole numbers."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    distortion: tuple[float, ...] = ()
    """OpenCV's coefficients; empty for a rectified image."""
    fisheye: bool = False

    def __post_init__(self) -> None:
        terms = tuple(float(term) for term in self.distortion)
        object.__setattr__(self, "distortion", terms if any(terms) or self.fisheye else ())
        check_size(self.width, self.height)
        sane = all(abs(value) < 1e6 for value in (self.fx, self.fy, self.cx, self.cy, *terms))
        if not (sane and self.fx >= 1 and self.fy >= 1):
            raise FrameError(
                "uncalibrated",
                f"the camera is not calibrated (fx={self.fx:g}, fy={self.fy:g}, cx={self.cx:g}, "
                f"cy={self.cy:g}, D={list(terms)}): give the driver its calibration",
            )
        if len(self.distortion) not in ((4,) if self.fisheye else (0, 4, 5, 8, 12, 14)):
            raise FrameError(
                "distortion",
                f"{len(terms)} distortion terms fit no lens model: give 4 (fisheye), or 4, 5, 8, 12 or 14",
            )

    @classmethod
    def from_info(cls, info: Any, rectified: bool = False) -> "Camera":
        """From a sensor_msgs/CameraInfo of ROS 1 or 2, which cannot say whether the image is rectified."""
        k, d, p = (info.k, info.d, info.p) if hasattr(info, "k") else (info.K, info.D, info.P)
        roi = info.roi
        window = (roi.x_offset, roi.y_offset, roi.width or info.width, roi.height or info.height)
        binning = (info.binning_x, info.binning_y)
        return cls._of(CameraInfo(window, binning, k, d, p, info.distortion_model), rectified)

    @classmethod
    def from_file(cls, path: str | Path, rectified: bool = False) -> "Camera":
        """From ROS's or OpenCV's calibration file, or from a camera_info saved by `ros2 topic echo`."""
        info = read_camera_file(Path(path).expanduser())
        try:
            return cls._of(info, rectified)
        except FrameError as error:
            raise FrameError(error.kind, f"{path}: {error}") from error

    @classmethod
    def _of(cls, info: CameraInfo, rect: bool) -> "Camera":
        window, binning, k, d, p, model = info
        if k[6] and k[7] and not (k[2] or k[5]):
            raise FrameError("uncalibrated", "the camera's K is transposed: its rows must be fx 0 cx, 0 fy cy, 0 0 1")
        calibrated = all(map(math.isfinite, k)) and k[0] > 0  # a P beside a bad K is not to be believed
        fx, fy, cx, cy = (p[0], p[5], p[2], p[6]) if rect and p[0] and calibrated else (k[0], k[4], k[2], k[5])
        model = model.strip().lower()
        fisheye = model in _FISHEYE_MODELS and not rect
        terms = () if rect else tuple(d)
        if fisheye and not any(terms[4:]):
            terms = terms[:4]
        if any(terms) and not fisheye and model not in _PINHOLE_MODELS:
            raise FrameError(
                "distortion",
                f"unknown distortion model {model!r}: use plumb_bob, rational_polynomial or equidistant, "
                "or a rectified image",
            )
        left, top, width, height = map(int, window)
        bx, by = (max(1, int(b)) for b in binning)
        intrinsics = float(fx) / bx, float(fy) / by, (float(cx) - left) / bx, (float(cy) - top) / by
        return cls(width // bx, height // by, *intrinsics, terms, fisheye)

    @property
    def matrix(self) -> Array:
        """K, 3x3."""
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]], float)

    def project(self, points: Array) -> Array:
        """Pixels (N, 2) of points (N, 3). NaN for those behind the camera or where the lens model folds."""
        with np.errstate(all="ignore"):
            rays = points[:, :2] / np.where(points[:, 2:] > 0, points[:, 2:], math.nan)
        if not self.distortion or not len(rays):
            return np.asarray(rays * (self.fx, self.fy) + (self.cx, self.cy))
        inside = np.hypot(rays[:, :1], rays[:, 1:]) <= self._fold
        return np.where(inside, self._distort(np.where(inside, rays, 0)), math.nan)

    def rays(self, pixels: Array) -> Array:
        """(x/z, y/z), shape (N, 2), of pixels (N, 2)."""
        if not self.distortion or not len(pixels):
            return np.asarray((pixels - (self.cx, self.cy)) / (self.fx, self.fy))
        arguments: Any = pixels[:, None].astype(float), self.matrix, self._terms
        if self.fisheye:
            return np.reshape(cv2.fisheye.undistortPoints(*arguments), (-1, 2))
        undistort: Any = getattr(cv2, "undistortPointsIter", cv2.undistortPoints)  # OpenCV 5 has merged the two.
        return np.reshape(undistort(*arguments, R=None, P=None, criteria=_UNTIL_EXACT), (-1, 2))

    def sees(self, points: Array) -> Array:
        """Which points (N, 3) fall inside the image."""
        return self.contains(self.project(points))

    def contains(self, pixels: Array) -> Array:
        """Which pixel coordinates (N, 2) lie inside the image."""
        u, v = pixels.T
        return np.asarray((u >= -0.5) & (u < self.width - 0.5) & (v >= -0.5) & (v < self.height - 0.5))

    @cached_property
    def _fold(self) -> float:
        """The radius of the rays, far outside the calibrated field, at which the polynomial turns back."""
        radii = np.linspace(0, 4, 200)
        reach = np.linalg.norm(self._distort(np.outer(radii, [0.8, 0.6])) - (self.cx, self.cy), axis=1)
        return float(radii[np.argmin(np.append(np.diff(reach) > 0, False))])

    @property
    def _terms(self) -> Array:
        return np.array(self.distortion)

    def _distort(self, rays: Array) -> Array:
        if self.fisheye:
            return cv2.fisheye.distortPoints(rays[:, None], self.matrix, self._terms).reshape(-1, 2)
        points, still = np.column_stack([rays, np.ones(len(rays))]), np.zeros(3)
        return cv2.projectPoints(points, still, still, self.matrix, self._terms)[0].reshape(-1, 2)

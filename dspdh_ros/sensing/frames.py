"""A camera's messages to frames. The node and the bag reader both go through here."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dspdh_ros.errors import FrameError
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.cloud import Projection, decode_cloud, is_cloud
from dspdh_ros.sensing.depth import MILLIMETRE, as_depth, decode_message
from dspdh_ros.settings import StreamSettings

NOMINAL_GAP = 1 / 30
COMPRESSED = ("/compressedDepth", "/zstd", "/compressed")
"""image_transport's suffixes, best first: the last is often a JPEG."""


@dataclass(frozen=True)
class Origin:
    """When and where an image was taken."""

    nanoseconds: int
    frame_id: str = ""
    """Without a leading slash; may be empty."""
    x_forward: bool = False
    """The named frame has a body's axes, not optical ones."""

    @property
    def seconds(self) -> float:
        """The stamp."""
        return self.nanoseconds / 10**9  # exactly rounded, so it equals the stamp that is read back from text


@dataclass(frozen=True)
class Frame:
    """One depth image, and the camera that took it."""

    origin: Origin
    depth: Array
    """uint16 millimetres or float32 metres."""
    camera: Camera
    unit: float | None = None
    """Metres per count, if the image came as integers."""

    @classmethod
    def of(cls, origin: Origin, pixels: Array, camera: Camera, unit: float = MILLIMETRE) -> "Frame":
        """From pixels as they were sent: float metres, or integers that count `unit` metres each."""
        return cls(origin, as_depth(pixels, unit), camera, None if pixels.dtype.kind == "f" else unit)

    def as_sent(self, depth: Array) -> Array:
        """This frame's depth, or a filtered copy of it, in the encoding and the unit in which it came."""
        if self.unit is None or depth.dtype == np.uint16:
            return depth
        return np.rint(np.nan_to_num(depth) / self.unit).clip(0, 65535).astype(np.uint16)


@dataclass(frozen=True)
class BadFrame:
    """An image that could not be used."""

    origin: Origin
    error: FrameError


def nanoseconds(stamp: Any) -> int:
    """A builtin_interfaces/Time as one number."""
    return int(stamp.sec) * 10**9 + int(stamp.nanosec)


def elapsed(earlier: float | None, later: float) -> float:
    """Seconds to count between two frames, also where the stamps stand still, go back or leap."""
    gap = 0.0 if earlier is None else later - earlier
    return min(gap, 1.0) if gap > 0 else NOMINAL_GAP


def image_topic(topic: str) -> str:
    """A topic without image_transport's suffix."""
    return re.sub(f"({'|'.join(COMPRESSED)})$", "", topic)


def info_beside(topic: str) -> str:
    """The camera_info topic in an image topic's namespace, where image_transport publishes it."""
    return f"{image_topic(topic).rpartition('/')[0]}/camera_info"


class Stream:
    """Pairs each image with the latest camera_info: drivers send it once, late, or with other stamps."""

    def __init__(self, topic: str, settings: StreamSettings) -> None:
        self._topic, self._settings = image_topic(topic), settings
        self.camera: Camera | None = None
        """From a file; it takes the place of any camera_info."""
        self.info: Any = None
        self._projection: Projection | None = None

    def is_rectified(self, frame_id: str) -> bool:
        """Kinect v2 sends the same coefficients with both kinds; only its `image_depth` is raw."""
        if self._settings.rectified != "auto":
            return self._settings.rectified == "true"
        name = self._topic.rpartition("/")[2]
        if re.search(r"(^|[_/])rect(ified)?([_/]|$)|aligned_depth_to", self._topic):
            return True
        return bool(re.search(r"kinect2.*_optical_frame$", frame_id)) and name != "image_depth"

    def origin(self, image: Any) -> Origin:
        """An image's stamp and frame; the info's frame stands in for an empty one."""
        named = (message.header.frame_id.strip().lstrip("/") for message in (image, self.info) if message is not None)
        frame_id = next(filter(None, named), "")
        scoped = len(re.findall("/|::", frame_id)) >= 2 and not re.search("optical|(depth|rgb)_camera_link$", frame_id)
        axes = self._settings.frame_axes
        return Origin(nanoseconds(image.header.stamp), frame_id, axes == "x_forward" or (axes == "auto" and scoped))

    def frame(self, image: Any) -> Frame | BadFrame:
        """Decode an Image, a CompressedImage or an organised PointCloud2."""
        origin = self.origin(image)
        try:
            if is_cloud(image):
                return self._cloud_frame(image, origin)
            if self.camera is None and self.info is None:
                raise FrameError("no_info", "no camera_info has arrived yet: check the topic's name")
            return Frame.of(origin, decode_message(image), self._stated_camera(origin), self._settings.depth_unit)
        except FrameError as error:
            return BadFrame(origin, error)

    def _stated_camera(self, origin: Origin) -> Camera:
        return self.camera or Camera.from_info(self.info, self.is_rectified(origin.frame_id))

    def _cloud_frame(self, cloud: Any, origin: Origin) -> Frame:
        stated = None
        if self.camera or self.info is not None:
            with suppress(FrameError):  # the points give the intrinsics
                stated = self._stated_camera(origin)
        pixels, self._projection = decode_cloud(cloud, self._projection, stated)
        if self._settings.frame_axes == "auto":  # Gazebo labels its x-forward points with the optical frame's name
            origin = replace(origin, x_forward=self._projection.x_forward and "optical" not in origin.frame_id)
        return Frame.of(origin, pixels, self._projection.camera, self._settings.depth_unit)

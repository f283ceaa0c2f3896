"""A camera's messages to frames. The node and the bag reader both go through here."""

import re
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dspdh_ros.errors import FrameError
from dspdh_ros.geometry import Array
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.cloud import Projection, decode_cloud, is_cloud
from dspdh_ros.sensing.decoding import decode_message
from dspdh_ros.sensing.depth import MILLIMETRE, as_depth
from dspdh_ros.sensing.infos import SILENCE, CameraInfoCache, frame_of, is_scoped
from dspdh_ros.settings import StreamSettings

NOMINAL_GAP = 1 / 30
COMPRESSED = ("/compressedDepth", "/zstd", "/compressed")
"""image_transport's suffixes, best first: the last is often a JPEG."""


@dataclass(frozen=True)
class Origin:
    """When and where an image was taken."""

    nanoseconds: int
    frame_id: str = ""
    """The name of the TF frame, without a leading slash. It may be empty."""
    x_forward: bool = False
    """Whether that frame has x forward and z up, and not the optical axes."""

    @property
    def seconds(self) -> float:
        """The stamp in seconds."""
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


def has_optical_name(frame_id: str) -> bool:
    """Whether a frame's name shows that it has optical axes. The Azure Kinect's have them despite their names."""
    return bool(re.search("optical|(depth|rgb)_camera_link$", frame_id))


def image_topic(topic: str) -> str:
    """A topic without image_transport's suffix."""
    return re.sub(f"({'|'.join(COMPRESSED)})$", "", topic)


def info_beside(topic: str) -> str:
    """The camera_info topic in an image topic's namespace, where image_transport publishes it."""
    return f"{image_topic(topic).rpartition('/')[0]}/camera_info"


class Stream:
    """Turns one camera's images into frames, each with its latest camera_info.

    The first frame id is the camera's. Images with another are refused until that camera has fallen silent.
    Times of arrival are seconds on any one clock, by default the host's steady one.
    """

    def __init__(self, topic: str, settings: StreamSettings) -> None:
        self._topic, self._settings = image_topic(topic), settings
        self.camera: Camera | None = None
        """Intrinsics from a file, which take the place of any camera_info."""
        self._infos = CameraInfoCache()
        self._projection: Projection | None = None
        self._frame_id, self._heard = "", -np.inf
        self._other_frame_id, self._other_heard = "", -np.inf

    def add_info(self, info: Any, arrival: float | None = None) -> None:
        """Take in a CameraInfo."""
        self._infos.add(info, time.monotonic() if arrival is None else arrival)

    @property
    def warnings(self) -> dict[str, str]:
        """What is doubtful about the latest frame's source, by a fixed key."""
        found = {}
        if self._other_frame_id and self._heard - self._other_heard < SILENCE:
            found["other_camera"] = self._other_camera
        if self._infos.warning:
            found["other_info"] = self._infos.warning
        return found

    @property
    def _other_camera(self) -> str:
        return (
            f"images of {self._other_frame_id} arrive on the topic of {self._frame_id} and are not used: "
            "give each camera its own topic"
        )

    def newest(self, images: Sequence[Any]) -> Any:
        """Of some images that have just arrived, the last one from this camera, or else the last of all."""
        own = [image for image in images if frame_of(image) in ("", self._frame_id)]
        others = [image for image in images if frame_of(image) not in ("", self._frame_id)]
        if own and others and self._frame_id:
            self._other_frame_id, self._other_heard = frame_of(others[-1]), time.monotonic()
        return (own or images)[-1]

    def is_rectified(self, frame_id: str) -> bool:
        """Whether the driver has removed the lens distortion, going by the setting, the topic and the frame.

        The Kinect v2 driver sends the same coefficients with raw and rectified images. Only its `image_depth` is raw.
        """
        if self._settings.rectified != "auto":
            return self._settings.rectified == "true"
        name = self._topic.rpartition("/")[2]
        if re.search(r"(^|[_/])rect(ified)?([_/]|$)|aligned_depth_to", self._topic):
            return True
        return bool(re.search(r"kinect2.*_optical_frame$", frame_id)) and name != "image_depth"

    def origin(self, image: Any) -> Origin:
        """An image's stamp and frame; the info's frame stands in for an empty one."""
        frame_id = frame_of(image) or (frame_of(self._infos.latest) if self._infos.latest is not None else "")
        scoped = is_scoped(frame_id) and not has_optical_name(frame_id)
        axes = self._settings.frame_axes
        return Origin(nanoseconds(image.header.stamp), frame_id, axes == "x_forward" or (axes == "auto" and scoped))

    def frame(self, image: Any, arrival: float | None = None) -> Frame | BadFrame:
        """Decode an Image, a CompressedImage or an organised PointCloud2."""
        origin = self.origin(image)
        if arrival is None:
            arrival = time.monotonic()
        try:
            self._admit(frame_of(image), arrival)
            if is_cloud(image):
                return self._cloud_frame(image, origin, arrival)
            camera = self._stated_camera(image, origin, arrival)
            return Frame.of(origin, decode_message(image), camera, self._settings.depth_unit)
        except FrameError as error:
            return BadFrame(origin, error)

    def _admit(self, frame_id: str, arrival: float) -> None:
        """Raise `FrameError` for another camera's image, unless our camera has fallen silent."""
        if frame_id and self._frame_id not in ("", frame_id):
            if arrival - self._heard < SILENCE:
                self._other_frame_id, self._other_heard = frame_id, arrival
                raise FrameError("other_camera", self._other_camera)
            self._other_frame_id = ""
        self._frame_id, self._heard = frame_id or self._frame_id, arrival

    def _stated_camera(self, image: Any, origin: Origin, arrival: float) -> Camera:
        return self.camera or Camera.from_info(
            self._infos.of(frame_of(image), arrival), self.is_rectified(origin.frame_id)
        )

    def _cloud_frame(self, cloud: Any, origin: Origin, arrival: float) -> Frame:
        stated = None
        with suppress(FrameError):  # the points give the intrinsics
            stated = self._stated_camera(cloud, origin, arrival)
        pixels, self._projection = decode_cloud(cloud, self._projection, stated)
        if self._settings.frame_axes == "auto":  # Gazebo labels its x-forward points with the optical frame's name
            origin = replace(origin, x_forward=self._projection.x_forward and "optical" not in origin.frame_id)
        return Frame.of(origin, pixels, self._projection.camera, self._settings.depth_unit)

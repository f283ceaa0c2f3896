"""The node's subscriptions to one camera."""

import time
from collections.abc import Callable
from typing import Any

from dspdh_ros.cell_file import CameraEntry
from dspdh_ros.ros.inbox import ImageInbox, Inbox
from dspdh_ros.sensing.camera_pairs import delayed
from dspdh_ros.sensing.frames import BadFrame, Frame, Origin, Stream, info_beside, nanoseconds

_QUEUE = 8
"""Images that may wait. Only the newest is used; the others are counted as dropped."""


class CameraFeed:
    """Calls `on_image` when an image has arrived. `newest` then gives the frame."""

    def __init__(self, node: Any, entry: CameraEntry, on_image: Callable[[], None]) -> None:
        self._node, self._entry, self._on_image = node, entry, on_image
        self._waiting: list[Any] = []
        self._images = ImageInbox(node, entry.depth_topic, "sensor_msgs/Image", _QUEUE, self._arrive)
        self._infos = Inbox(node, entry.info_topic or info_beside(self._images.topic), "sensor_msgs/CameraInfo", 10)
        self._stream = Stream(self._images.topic, entry.stream)
        self.heard = time.monotonic()
        """When the last image arrived, on the host's steady clock."""
        self._latest: Origin | None = None

    @property
    def origin(self) -> Origin | None:
        """The stamp and frame of the last image that could be decoded or, before any, those of the camera_info."""
        if self._latest is None:
            for info in self._infos.take():
                self._stream.add_info(info)
                self._latest = self._stream.origin(info)
        return self._latest

    def _arrive(self, image: Any) -> None:
        self._waiting.append(image)
        self._on_image()

    def waiting_stamp(self) -> float | None:
        """The stamp, in seconds, of the newest image that waits, or None if none does."""
        self._waiting += self._images.take()
        return nanoseconds(self._waiting[-1].header.stamp) / 1e9 + self._entry.time_offset if self._waiting else None

    def newest(self) -> tuple[Frame | BadFrame, int]:
        """Decode the newest of the images that wait. Also return how many were dropped."""
        self.heard = time.monotonic()
        waiting, self._waiting = self._waiting, []
        for info in self._infos.take():
            self._stream.add_info(info)
        image = self._stream.newest(waiting)
        if nanoseconds(image.header.stamp) <= 0:  # tf2 would keep only the first of a driver's unstamped frames
            image.header.stamp = self._node.get_clock().now().to_msg()
        frame = delayed(self._stream.frame(image), self._entry.time_offset)
        if isinstance(frame, Frame):
            self._latest = frame.origin
        return frame, len(waiting) - 1

    def fault(self, frame: BadFrame) -> str:
        """What is wrong with an image, in words."""
        text = f"nothing has arrived on {self._infos.topic}" if frame.error.kind == "no_info" else str(frame.error)
        return f"{self._entry.name}: {text}" if self._entry.name else text

    @property
    def silence(self) -> str:
        """Why no images arrive."""
        cause = "its publisher is silent" if self._images.publishers else "nothing publishes it"
        return f"no images on {self._images.topic}: {cause}"

    @property
    def warnings(self) -> dict[str, str]:
        """The warnings that other cameras publish on this one's topics."""
        shared = f"{self._images.publishers} nodes publish on {self._images.topic}: give each camera its own topic"
        return self._stream.warnings | ({"publishers": shared} if self._images.publishers > 1 else {})

    def match(self) -> None:
        """Follow changes of the publishers."""
        self._images.match()
        self._infos.match()

    def close(self) -> None:
        """Unsubscribe."""
        self._images.close()
        self._infos.close()

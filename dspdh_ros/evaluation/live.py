"""Feeding the real node from this process at a steady rate, and timing its answers."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any

from dspdh_ros.geometry import Array
from dspdh_ros.ros.conversion import BUILD
from dspdh_ros.ros.probe import Probe
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.frames import nanoseconds
from dspdh_ros.simulation.takes import to_and_fro


class Feeder:
    """A reliable driver with default DDS settings, and a subscriber to the node's keypoints."""

    def __init__(
        self, probe: Probe, camera: Camera, images: Sequence[Array], compress: bool = False, **parameters: Any
    ) -> None:
        self._probe, self.latencies = probe, list[float]()
        """Seconds from publishing each image to hearing its pose. Frames without a pose are left out."""
        header = BUILD.header(0, "camera")
        self._messages = to_and_fro(
            [(BUILD.compressed_depth if compress else BUILD.image)(header, image) for image in images]
        )
        kind = "sensor_msgs/CompressedImage" if compress else "sensor_msgs/Image"
        self._images = probe.advertise("/depth" + "/compressedDepth" * compress, kind)
        self._infos, self._info = (
            probe.advertise("/camera_info", "sensor_msgs/CameraInfo"),
            BUILD.camera_info(header, camera),
        )
        probe.listen("/dspdh/keypoints", callback=self._hear)
        began, self.node = time.monotonic(), probe.start("node", **parameters)
        while not self.latencies and time.monotonic() - began < 180 and self.node.process.poll() is None:
            self.feed(30, 1 / 30)
        self.first_pose = time.monotonic() - began
        probe.wait(lambda: self.latencies, "the first pose", 0)

    def _hear(self, cloud: Any) -> None:
        if any(map(math.isfinite, memoryview(cloud.data).cast("f"))):
            self.latencies.append((time.time_ns() - nanoseconds(cloud.header.stamp)) / 1e9)

    def feed(self, rate: float, seconds: float, spoil: Callable[[Any], Any] | None = None) -> int:
        """Publish for a while, each image through `spoil` if that is given; return how many were sent."""
        began, count = time.monotonic(), round(rate * seconds)
        for number in range(count):
            message = next(self._messages)
            message.header.stamp = BUILD.time(time.time_ns())
            self._infos.publish(self._info)
            self._images.publish(spoil(message) if spoil else message)
            self._probe.spin(max(began + (number + 1) / rate - time.monotonic(), 1e-4))
        return count

    def measure(self, rate: float, seconds: float) -> tuple[int, float, list[float]]:
        """Frames sent, the seconds that it took, and the latencies of the poses that came of them."""
        self.feed(rate, 0.5)
        self._probe.spin(0.15)
        self.latencies, began = [], time.monotonic()
        sent, elapsed = self.feed(rate, seconds), time.monotonic() - began
        self._probe.spin(0.25)
        return sent, elapsed, self.latencies

"""Feeding the real node from this process at a steady rate, and timing its answers."""

import math
import time
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from dspdh_ros.cell_file import CameraEntry
from dspdh_ros.evaluation.probe import Probe
from dspdh_ros.geometry import Array
from dspdh_ros.outputs.messages import named
from dspdh_ros.outputs.simulated import camera_messages
from dspdh_ros.ros.conversion import BUILD
from dspdh_ros.sensing.camera import Camera
from dspdh_ros.sensing.frames import nanoseconds
from dspdh_ros.simulation.simulator import ping_pong


class Source(NamedTuple):
    """One camera's images, which are played to and fro."""

    camera: Camera
    images: Sequence[Array]
    entry: CameraEntry = CameraEntry(depth_topic="depth")


class Feeder:
    """Starts the node, publishes to it as reliable drivers would, and listens to the keypoints of its `robot`."""

    def __init__(
        self, probe: Probe, sources: Sequence[Source], compress: bool = False, robot: str = "", **parameters: Any
    ) -> None:
        self._probe = probe
        self.latencies: list[float] = []
        """Seconds from publishing each image to hearing its pose. Frames without a pose are left out."""
        self._streams = []
        for camera, images, entry in sources:
            frames = [list(camera_messages(BUILD, entry, camera, image, 0, compress)) for image in images]
            for topic, message in frames[0]:
                probe.advertise(topic, f"sensor_msgs/{type(message).__name__}")
            self._streams.append(ping_pong(frames))
        probe.listen(named("~/keypoints", robot).replace("~", "/dspdh"), callback=self._hear)
        began = time.monotonic()
        self.node = probe.start("node", **parameters)
        while not self.latencies and time.monotonic() - began < 180 and self.node.process.poll() is None:
            self.feed(30, 1 / 30)
        self.first_pose = time.monotonic() - began
        probe.wait(lambda: self.latencies, "the first pose", 0)

    def _hear(self, cloud: Any) -> None:
        if any(map(math.isfinite, memoryview(cloud.data).cast("f"))):
            self.latencies.append((time.time_ns() - nanoseconds(cloud.header.stamp)) / 1e9)

    def feed(self, rate: float, seconds: float, spoil: Callable[[Any], Any] | None = None) -> int:
        """Publish for a while, each image through `spoil` if that is given; return how many were sent."""
        began = time.monotonic()
        cameras = len(self._streams)
        count = round(rate * seconds) * cameras
        for number in range(count):
            (info_topic, info), (topic, image) = next(self._streams[number % cameras])
            image.header.stamp = BUILD.time(time.time_ns())
            self._probe.publishers[info_topic].publish(info)
            self._probe.publishers[topic].publish(spoil(image) if spoil else image)
            self._probe.spin(max(began + (number + 1) / rate / cameras - time.monotonic(), 1e-4))
        return count

    def measure(self, rate: float, seconds: float) -> tuple[int, float, list[float]]:
        """Frames sent, the seconds that it took, and the latencies of the poses that came of them."""
        self.feed(rate, 0.5)
        self._probe.spin(0.15)
        self.latencies = []
        began = time.monotonic()
        sent = self.feed(rate, seconds)
        elapsed = time.monotonic() - began
        self._probe.spin(0.25)
        return sent, elapsed, self.latencies

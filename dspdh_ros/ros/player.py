"""Replays what the node needs of a bag, ROS 1 or 2, with simulated time."""

import time
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from rclpy.node import Node
from rosbags.typesys import Stores, get_typestore
from rosgraph_msgs.msg import Clock

from dspdh_ros.cell_file import CameraEntry, CellFile, RobotEntry
from dspdh_ros.recordings.bag import Bag, existing
from dspdh_ros.recordings.topics import camera_topics
from dspdh_ros.ros import parameters
from dspdh_ros.ros.camera import LATCHED
from dspdh_ros.ros.conversion import BUILD, message_type
from dspdh_ros.settings import Group, setting

_LONGEST_PAUSE = 1.0


@dataclass(frozen=True)
class PlayerSettings(Group):
    """The player's."""

    bag: str = setting("", "The bag's file or folder.")
    depth_topic: str = setting("", "The depth topic. Playing starts when somebody subscribes to it.")
    info_topic: str = setting("", "Its camera_info topic; a point cloud needs none.")
    cell: str = setting("", "A cell file, all of whose cameras are played.")
    speed: float = setting(1.0, "Times real time. Pauses are cut to a second.", limits=(0.01, 100))
    loop: bool = setting(False, "Start again at the end.")


class Player(Node):
    """Unlike `ros2 bag play` it waits for the node, which so misses no frame while it loads."""

    def __init__(self) -> None:
        super().__init__("dspdh_play")
        parameters.declare(self, [PlayerSettings], changeable=lambda: False)
        self._settings = settings = parameters.read(self, PlayerSettings)
        self._bag = bag = Bag(existing(Path(settings.bag).expanduser()))
        kinds = dict.fromkeys(bag.of_type("TFMessage", "tfMessage"), "tf2_msgs/msg/TFMessage")
        file = CellFile.load(settings.cell, CameraEntry("", settings.depth_topic, settings.info_topic), RobotEntry())
        self._depths, self._infos = zip(*(camera_topics(bag, camera) for camera in file.cameras), strict=True)
        for topic in filter(None, (*self._depths, *self._infos, *bag.of_type("JointState"))):
            kinds[topic] = bag.types[topic]
        self._kinds, self._store = kinds, get_typestore(Stores.ROS2_HUMBLE)
        self._outlets = {
            topic: self.create_publisher(
                message_type(kind), topic, LATCHED if topic.endswith(("tf_static", "info")) else 10
            )
            for topic, kind in kinds.items()
        }
        self._time = self.create_publisher(Clock, "/clock", 10)
        self._records = bag.raw(kinds)
        self._next: tuple[str, int, bytes] | None = None
        self._due: float | None = None
        self._timer = self.create_timer(0.002, self._play)

    def _send(self, topic: str, data: bytes) -> None:
        self._outlets[topic].publish(
            bytes(self._store.ros1_to_cdr(data, self._kinds[topic]) if self._bag.ros1 else data)
        )

    def _play(self) -> None:
        if self._due is None:
            if all(self._outlets[topic].get_subscription_count() for topic in self._depths):
                for info in self._infos:
                    for topic, _, data in islice(self._bag.raw([info]), 1):
                        self._send(topic, data)
                self._due, self._next = time.monotonic() + 1, next(self._records, None)  # discovery of the rest
            return
        for _ in range(1000):
            if self._next is None or time.monotonic() < self._due:
                break
            topic, recorded, data = self._next
            if topic in self._depths:
                self._time.publish(Clock(clock=BUILD.time(recorded)))
            self._send(topic, data)
            self._next = next(self._records, None)
            if self._next:
                self._due += min((self._next[1] - recorded) / 1e9, _LONGEST_PAUSE) / self._settings.speed
        if self._next is None and self._settings.loop:
            self._records = self._bag.raw(self._kinds)
            self._next, self._due = next(self._records), time.monotonic() + 0.03
        elif self._next is None:
            self._timer.cancel()
            self.get_logger().info(self._bag.damage or "The bag has ended.")

"""What the robot and the driver say of themselves: TF and joint states."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

from dspdh_ros.geometry import Array
from dspdh_ros.ros.inbox import Inbox
from dspdh_ros.sensing.frames import Origin
from dspdh_ros.sensing.timeline import Timeline

_UNMATCHED = 2.0
"""Seconds for which joint states may arrive without fitting an image before that is a warning."""


class RobotFeed:
    """Read once a frame. `/tf` is busy, so it is heard only while something needs it."""

    def __init__(self, node: Any, joints_topic: str) -> None:
        self._node, self.timeline = node, Timeline(keep=2.0, hold=0.05)
        self.inboxes = {"static": Inbox(node, "/tf_static", "tf2_msgs/TFMessage", 100)}
        if joints_topic:
            self.inboxes["joints"] = Inbox(node, joints_topic, "sensor_msgs/JointState", 200)
        self._heard = 0.0
        self._unmatched: float | None = None

    def read(self, moving_tf: bool) -> None:
        """Take in what has arrived."""
        if moving_tf and "moving" not in self.inboxes:
            self.inboxes["moving"] = Inbox(self._node, "/tf", "tf2_msgs/TFMessage", 200)
        elif not moving_tf and "moving" in self.inboxes:
            self.inboxes.pop("moving").close()
        now = time.monotonic()
        for kind, inbox in self.inboxes.items():
            for message in inbox.take():
                if kind == "joints":
                    self._heard = now
                    self.timeline.add_joints(message, now)
                else:
                    self.timeline.add_transforms(message, now, static=kind == "static")

    def encoders(self, names: Sequence[str], origin: Origin) -> tuple[Array, dict[str, str]]:
        """The positions at an image's stamp, and a warning if joint states keep coming that cannot be used."""
        positions, now = self.timeline.joints(names, origin.nanoseconds), time.monotonic()
        useless = np.isnan(positions).all() and now - self._heard < _UNMATCHED
        self._unmatched = (self._unmatched or now) if useless else None
        if self._unmatched and now - self._unmatched > _UNMATCHED:
            return positions, {
                "unmatched": "the joint states are not checked: their names or stamps do not fit the images"
            }
        return positions, {}

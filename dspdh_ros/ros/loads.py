"""Attaching and detaching a robot's loads while the node runs."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from dspdh_ros.errors import DspdhError
from dspdh_ros.ros.conversion import LATCHED, message_type
from dspdh_ros.safety.monitor import Monitor
from dspdh_ros.typed_files import parse_documents, plain_typography

_LONGEST = 20_000
"""Characters in a request."""


class LoadTopics:
    """The topics `attach`, `detach` and `attached` of one robot, all std_msgs/String.

    A request is a load's name. To `attach`, it may also be YAML that maps a name to its shapes. `attached` is latched,
    and answers every request with JSON: the names that are attached, and the error if there was one.
    """

    def __init__(self, node: Any, monitor: Monitor, robot_index: int, topic_prefix: str) -> None:
        self._node, self._monitor, self._robot = node, monitor, robot_index
        self._string, prefix = message_type("std_msgs/String"), topic_prefix.rstrip("/")
        self._publisher = node.create_publisher(self._string, f"{prefix}/attached", LATCHED)
        self._subscriptions = [
            node.create_subscription(self._string, f"{prefix}/{topic}", partial(self._serve, action), 10)
            for topic, action in (("attach", self._attach), ("detach", self._detach))
        ]
        self._answer("")

    def _serve(self, action: Callable[[str], None], message: Any) -> None:
        try:
            if len(message.data) > _LONGEST:
                raise DspdhError(f"the request is over the limit of {_LONGEST} characters")
            action(plain_typography(message.data).strip())
        except DspdhError as error:
            self._node.get_logger().error(f"the loads are unchanged: {error}")
            self._answer(str(error))
        else:
            self._answer("")

    def _attach(self, text: str) -> None:
        if ":" not in text:
            self._monitor.attach(text, robot=self._robot)
            return
        loads = [load for document in parse_documents(text, Path("the request")) for load in document.items()]
        if len(loads) != 1:
            raise DspdhError("attach one load at a time, as in `part: {link: link7, box: [0.1, 0.07, 0.08]}`")
        self._monitor.attach(*loads[0], robot=self._robot)

    def _detach(self, text: str) -> None:
        self._monitor.detach(text, self._robot)

    def _answer(self, error: str) -> None:
        state = {"attached": self._monitor.attached(self._robot), "error": error}
        self._publisher.publish(self._string(data=json.dumps(state, ensure_ascii=False)))

    def close(self) -> None:
        """Leave the graph. The loads stay as they are."""
        for subscription in self._subscriptions:
            self._node.destroy_subscription(subscription)
        self._node.destroy_publisher(self._publisher)

"""The URDF that robot_state_publisher offers on a topic."""

import time
from contextlib import closing
from pathlib import Path
from typing import Any

from dspdh_ros.errors import DspdhError
from dspdh_ros.robot.expand import plain_urdf
from dspdh_ros.robot.robot_file import is_urdf_text
from dspdh_ros.ros.inbox import Inbox

_TOPIC = "robot_description"
_MANAGED_WAIT = 10.0
"""The longest time for which a lifecycle manager is kept waiting, in seconds."""
_LOG_EVERY = 5.0
"""The time between reminders in the log, in seconds."""


def resolve(node: Any, model: str, patient: bool) -> str:
    """The model to load: the URDF on a topic if `model` names one. Text from a topic or a parameter is not trusted."""
    if model.rpartition("/")[2] == _TOPIC and not Path(model).is_file():
        model = _receive(node, model, patient)
    return plain_urdf(model) if is_urdf_text(model) else model


def _receive(node: Any, topic: str, patient: bool) -> str:
    """Wait for the URDF's text on a topic.

    If `patient`, it waits for ever. That suits a node that starts by itself, since the robot may be launched later.
    """
    began = time.monotonic()
    topic = node.resolve_topic_name(topic)
    with closing(Inbox(node, topic, "std_msgs/String", 1)) as inbox:
        while not (messages := inbox.take()):
            waited = time.monotonic() - began
            if waited > _MANAGED_WAIT and not patient:
                raise DspdhError(f"nothing has arrived on {topic}: start robot_state_publisher first")
            if waited > 1:
                node.get_logger().warning(f"Waiting for the URDF on {topic}", throttle_duration_sec=_LOG_EVERY)
            time.sleep(0.05)
            inbox.match()
    if not is_urdf_text(messages[-1].data):
        raise DspdhError(f"what arrived on {topic} is no URDF: {messages[-1].data[:60]!r}")
    return str(messages[-1].data)

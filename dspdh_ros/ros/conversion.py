"""Looking up rclpy's message classes by name, and building messages of them."""

from array import array
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
from rclpy.qos import DurabilityPolicy, QoSProfile

from dspdh_ros.outputs.builder import Builder

LATCHED = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)


@cache
def message_type(kind: str) -> Any:
    """The class of `pkg/Type` or `pkg/msg/Type`."""
    package, *_, name = kind.split("/")
    return getattr(import_module(f"{package}.msg"), name)


def _make(kind: str, /, **fields: Any) -> Any:
    # rclpy copies an array.array in one piece, but anything else byte by byte.
    if isinstance(fields.get("data"), np.ndarray):
        fields["data"] = array("B", fields["data"].tobytes())
    return message_type(kind)(**fields)


BUILD = Builder(_make)

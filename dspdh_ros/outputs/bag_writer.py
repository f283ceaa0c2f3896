"""Writing ROS 2 bags without ROS."""

from pathlib import Path
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype, Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore

from dspdh_ros.outputs.builder import Builder

_NEVER = QosTime(0, 0)
_LATCHED = Qos(
    QosHistory.KEEP_LAST, 1, QosReliability.RELIABLE, QosDurability.TRANSIENT_LOCAL, _NEVER, _NEVER, QosLiveliness.AUTOMATIC, _NEVER, False
)


class BagWriter:
    """Version 8 and sqlite3, which both Humble and Jazzy play. Use it in a `with` block."""

    def __init__(self, path: Path) -> None:
        self._store: Any = get_typestore(Stores.ROS2_JAZZY)
        self._writer, self._connections = Writer(path, version=8), dict[str, Any]()
        self._defaults: dict[str, dict[str, Any]] = {}
        self.builder = Builder(self._make)

    def __enter__(self) -> "BagWriter":
        self._writer.open()
        return self

    def __exit__(self, *_: object) -> None:
        self._writer.close()

    def write(self, topic: str, nanoseconds: int, message: Any) -> None:
        """Add a message from `builder`."""
        kind = message.__msgtype__
        if topic not in self._connections:
            qos = [_LATCHED] * (topic == "/tf_static")
            self._connections[topic] = self._writer.add_connection(topic, kind, typestore=self._store, offered_qos_profiles=qos)
        self._writer.write(self._connections[topic], nanoseconds, self._store.serialize_cdr(message, kind))

    def _make(self, kind: str, /, **fields: Any) -> Any:
        kind = kind if "/msg/" in kind else kind.replace("/", "/msg/")
        if kind not in self._defaults:
            self._defaults[kind] = {name: self._default(*field) for name, field in self._store.fielddefs[kind][1]}
        defaults = self._defaults[kind]
        for name, value in fields.items():
            if isinstance(defaults[name], np.ndarray):
                fields[name] = np.asarray(value, defaults[name].dtype)
        return self._store.types[kind](**{**defaults, **fields})

    def _default(self, node: Nodetype, detail: Any) -> Any:
        if node == Nodetype.NAME:
            return self._make(detail)
        if node == Nodetype.BASE:
            return "" if detail[0] == "string" else 0
        (inner, item), length = detail
        if inner == Nodetype.NAME or item[0] == "string":
            return []
        return np.zeros(length if node == Nodetype.ARRAY else 0, item[0])

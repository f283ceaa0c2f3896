"""Writing ROS 2 bags without ROS."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
from rosbags.interfaces import Nodetype, Qos, QosDurability, QosHistory, QosLiveliness, QosReliability, QosTime
from rosbags.rosbag2 import Writer
from rosbags.typesys import Stores, get_typestore

from dspdh_ros.errors import DspdhError
from dspdh_ros.outputs.builder import Builder

_UNSPECIFIED = QosTime(0, 0)
_LATCHED = Qos(
    QosHistory.KEEP_LAST,
    1,
    QosReliability.RELIABLE,
    QosDurability.TRANSIENT_LOCAL,
    _UNSPECIFIED,
    _UNSPECIFIED,
    QosLiveliness.AUTOMATIC,
    _UNSPECIFIED,
    False,
)


_STORE: Any = get_typestore(Stores.ROS2_JAZZY)


def _make(kind: str, /, **fields: Any) -> Any:
    kind = kind if "/msg/" in kind else kind.replace("/", "/msg/")
    defaults = _defaults(kind)
    for name, value in fields.items():
        if isinstance(defaults[name], np.ndarray):
            fields[name] = np.asarray(value, defaults[name].dtype)
    return _STORE.types[kind](**{**defaults, **fields})


@cache
def _defaults(kind: str) -> dict[str, Any]:
    """The default value of each field of a message type. rosbags' classes have no defaults of their own."""
    return {name: _default(*field) for name, field in _STORE.fielddefs[kind][1]}


def _default(node: Nodetype, detail: Any) -> Any:
    if node == Nodetype.NAME:
        return _make(detail)
    if node == Nodetype.BASE:
        return "" if detail[0] == "string" else 0
    (inner, item), length = detail
    if inner == Nodetype.NAME or item[0] == "string":
        return []
    return np.zeros(length if node == Nodetype.ARRAY else 0, item[0])


class BagWriter:
    """Writes a version 8 sqlite3 bag, which both Humble and Jazzy can read. Use it in a `with` block."""

    builder = Builder(_make)

    def __init__(self, path: Path) -> None:
        if "#" in str(path) or "?" in str(path):  # rosbags gives SQLite the path as a URI, which would end there.
            raise DspdhError(f"cannot write the bag {path.name}: its path must not contain # or ?")
        self._writer = Writer(path, version=8)
        self._connections: dict[str, Any] = {}

    def __enter__(self) -> "BagWriter":
        with self._storage_errors():
            self._writer.open()
        return self

    def __exit__(self, *failure: Any) -> None:
        with self._storage_errors():
            self._writer.__exit__(*failure)

    @contextmanager
    def _storage_errors(self) -> Iterator[None]:
        try:
            yield
        except sqlite3.OperationalError as error:
            raise DspdhError(f"cannot write the bag {self._writer.path.name}: {error}") from error

    def write(self, topic: str, nanoseconds: int, message: Any) -> None:
        """Add a message that was made by `builder`."""
        kind = message.__msgtype__
        with self._storage_errors():
            if topic not in self._connections:
                qos = [_LATCHED] if topic == "/tf_static" else []
                self._connections[topic] = self._writer.add_connection(
                    topic, kind, typestore=_STORE, offered_qos_profiles=qos
                )
            self._writer.write(self._connections[topic], nanoseconds, _STORE.serialize_cdr(message, kind))

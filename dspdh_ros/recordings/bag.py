"""ROS 1 and ROS 2 bags as streams of messages, whole or damaged."""

import re
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import ExitStack, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import yaml
from rosbags.highlevel import AnyReader
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from dspdh_ros.errors import RecordingError
from dspdh_ros.recordings.salvage import Record, scan, with_log_applied

SUFFIXES = (".db3", ".mcap", ".bag")


def in_order(paths: Collection[Path]) -> list[Path]:
    """Sorted as people number files: 2 before 10."""
    return sorted(
        paths, key=lambda path: [f"{part:0>24}" if part.isdigit() else part for part in re.split(r"(\d+)", str(path))]
    )


def existing(path: Path) -> Path:
    """The recording that a user means by a path; a bag's `metadata.yaml` stands for its folder."""
    path = path.parent if path.name == "metadata.yaml" else path
    if not path.exists():
        raise RecordingError(f"no such file or folder: {path}")
    return path


def is_bag(path: Path) -> bool:
    """A bag file, or a folder of them."""
    return path.suffix in SUFFIXES or (path / "metadata.yaml").exists() or bool(_storage_files(path))


def _storage_files(path: Path) -> list[Path]:
    if path.is_dir():
        return in_order([*path.glob("*.db3"), *path.glob("*.mcap")])
    return [path] if path.suffix in SUFFIXES else []


def _names_its_storage(path: Path) -> bool:
    """Whether a folder has metadata that rosbags can follow. `ros2 bag reindex` leaves the storage's name empty."""
    metadata = path / "metadata.yaml"
    return metadata.exists() and bool(
        yaml.safe_load(metadata.read_bytes())["rosbag2_bagfile_information"]["storage_identifier"]
    )


class Bag:
    """An open bag, which must be closed. Several `messages` streams may be read at once."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.ros1 = path.suffix == ".bag"
        self.damage: str | None = None
        """Set once it is known that not all of the bag can be read."""
        self.types: dict[str, str] = {}
        self.counts: Counter[str] = Counter()
        self._stack = ExitStack()
        self._readers: list[AnyReader] = []
        self._store: Any = get_typestore(Stores.ROS1_NOETIC if self.ros1 else Stores.ROS2_HUMBLE)
        if self.ros1:
            for name in ("tf/msg/tfMessage", "tf2_msgs/msg/TFMessage"):
                self._store.register(get_types_from_msg("geometry_msgs/TransformStamped[] transforms", name))
        try:
            self._open()
        except Exception as error:  # rosbags, SQLite and the codecs each raise their own
            self.close()
            self._salvage(error)

    def _open(self) -> None:
        files = _storage_files(self.path)
        if any(log.exists() and log.stat().st_size for log in (Path(f"{file}-wal") for file in files)):
            raise RecordingError("it was not closed")
        for path in [self.path] if _names_its_storage(self.path) else files:
            self._readers.append(self._stack.enter_context(AnyReader([path], default_typestore=self._store)))
            for connection in self._readers[-1].connections:
                self.types[connection.topic] = connection.msgtype
                self.counts[connection.topic] += connection.msgcount

    def _salvage(self, cause: Exception) -> None:
        self.types, self.counts = {}, Counter()
        scratch = Path(self._stack.enter_context(TemporaryDirectory()))
        self._files = [with_log_applied(file, scratch) for file in _storage_files(self.path)]
        for topic, kind, _, _ in self._scan():
            self.types[topic] = kind
            self.counts[topic] += 1
        reason = " ".join(str(cause).split()).rstrip(".") or type(cause).__name__
        if not self.counts:
            raise RecordingError(f"cannot read the bag {self.path}: {reason}")
        self.damage = (
            f"{self.path} is cut off or damaged ({reason}); the {self.counts.total()} messages that could be read "
            "were used"
        )

    def _scan(self) -> Iterator[Record]:
        for file in self._files:
            with suppress(Exception):
                yield from scan(file)

    def raw(self, topics: Collection[str]) -> Iterator[tuple[str, int, bytes]]:
        """Topic, record time and serialised message, in the order recorded."""
        if not self._readers:
            yield from ((topic, time, data) for topic, _, time, data in self._scan() if topic in topics)
        for reader in self._readers:
            if connections := [connection for connection in reader.connections if connection.topic in topics]:
                try:
                    for connection, time, data in reader.messages(connections):
                        yield connection.topic, time, data
                except Exception as error:
                    self.damage = f"{self.path} is damaged ({error}); the messages before that point were used"

    def decode(self, topic: str, data: bytes) -> Any:
        """The message, or None if its bytes are not one."""
        with suppress(Exception):
            return (self._store.deserialize_ros1 if self.ros1 else self._store.deserialize_cdr)(data, self.types[topic])
        return None

    def messages(self, topics: Collection[str]) -> Iterator[tuple[str, int, Any]]:
        """Like `raw`, but decoded. Messages that cannot be decoded are left out."""
        for topic, time, data in self.raw(topics):
            if (message := self.decode(topic, data)) is not None:
                yield topic, time, message

    def first(self, topic: str) -> Any:
        """A topic's first message, or None."""
        return next((message for _, _, message in self.messages([topic])), None)

    def of_type(self, *names: str) -> list[str]:
        """The topics that have messages of these types, named without their package."""
        return sorted(t for t, kind in self.types.items() if kind.rpartition("/")[2] in names and self.counts[t])

    def close(self) -> None:
        """Release the files."""
        self._stack.close()
        self._readers = []
